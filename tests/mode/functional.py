"""Counts the functions of torch.nn.functional that the mode covers. It needs expecttest.

python -m tests.mode.functional
"""

import inspect
import warnings
from functools import partial
from types import SimpleNamespace

import torch
from torch.nn import functional

from samebits import exact
from tests.mode.opinfo import op_db, outcome_of

HELPERS = ("boolean_dispatch", "assert_int_or_pair", "torch_function")
LINE, IMAGE, VOLUME = (2, 4, 6), (2, 4, 6, 6), (2, 4, 6, 6, 6)
# For functions that OpInfo lacks: the arguments, in which a tuple is a random tensor's shape.
OWN_SAMPLES = {
    "affine_grid": [(2, 2, 3), [2, 1, 4, 4], False],
    "conv_tbc": [(6, 2, 4), (3, 4, 5), (5,)],
    "dropout1d": [LINE],
    "fold": [(2, 8, 9), [4, 4], [2, 2]],
    "gumbel_softmax": [LINE],
    "lp_pool1d": [LINE, 2, 3],
    "lp_pool2d": [IMAGE, 2, 3],
    "lp_pool3d": [VOLUME, 2, 3],
    "native_channel_shuffle": [IMAGE, 2],
    "upsample": [IMAGE, 9],
}


def own_sample(arguments, device, dtype, requires_grad, **options):
    for grad in (False, requires_grad):  # torch has no gradient for some
        make = partial(torch.randn, dtype=dtype, requires_grad=grad)
        x, *args = (make(one) if isinstance(one, tuple) else one for one in arguments)
        yield SimpleNamespace(input=x, args=args, kwargs={}, summary=lambda: str(arguments))


class Entry:
    """One function, with the samples of an OpInfo entry or else of OWN_SAMPLES."""

    supports_autograd = True

    def __init__(self, name, sample_inputs):
        self.name, self.sample_inputs = name, sample_inputs

    def supported_backward_dtypes(self, device):
        return [torch.float32]

    def __call__(self, x, *args, **kwargs):
        x = x.clone() if self.name.endswith("_") else x
        if self.name.endswith("_"):
            kwargs.pop("inplace", None)
        return getattr(functional, self.name)(x, *args, **kwargs)


def entries(name):
    stem = name.removesuffix("_with_indices").removesuffix("_")
    found = [
        info
        for info in op_db
        if f"nn.functional.{stem}" in (info.name, *(alias.name for alias in info.aliases))
    ]
    if name in OWN_SAMPLES and not found:
        return [Entry(name, partial(own_sample, OWN_SAMPLES[name]))]
    return found if stem == name else [Entry(name, info.sample_inputs) for info in found]


def verdict(name):
    outcomes = [
        outcome_of(entry, torch.int64 if name == "one_hot" else torch.float32, exact)
        for entry in entries(name)
    ]
    ran, refused, wrong = (
        any(getattr(one, field) for one in outcomes) for field in ("digests", "refusals", "faults")
    )
    if wrong:
        return "wrong"
    return (
        ("covered in part" if refused else "covered")
        if ran
        else "refused"
        if refused
        else "untried"
    )


def main():
    warnings.simplefilter("ignore")
    names = [
        name
        for name, value in vars(functional).items()
        if inspect.isroutine(value) and value.__module__.startswith("torch")
        if not name.startswith("_") and not any(word in name for word in HELPERS)
    ]
    verdicts = {name: verdict(name) for name in names}
    for kind in sorted(set(verdicts.values())):
        found = [name for name in names if verdicts[name] == kind]
        print(f"{len(found)} of {len(names)} {kind}", *([] if kind == "covered" else found))


if __name__ == "__main__":
    main()
