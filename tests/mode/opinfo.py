"""torch's own sample inputs, run through the mode. It needs the package expecttest.

python -m tests.mode.opinfo [DTYPE [FILE for each sample's digest]]
python -m tests.mode.opinfo errors
"""

import json
import sys
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

from samebits import SamebitsError
from samebits import exact as exact_mode
from samebits.mode import digest
from tests.mode.audit import Audit

SAMPLES = 40
# Their values are random, undefined, or free among ties, so only shapes and digests are compared.
UNCOMPARED = (
    "rand", "empty", "dropout", "bernoulli", "normal", "multinomial", "uniform", "exponential",
    "cauchy", "geometric", "rrelu", "resize", "multi_head_attention_forward", "gumbel",
    "lowrank",
)  # fmt: skip
TOLERANCE = {torch.float32: 2e-4, torch.float64: 1e-9}


def copied(tree, dtype=None):
    def copy(x):
        if not isinstance(x, torch.Tensor):
            return dtype if dtype and x is torch.float32 else x
        y = x.detach().to(dtype if dtype and x.is_floating_point() else x.dtype, copy=True)
        return y.requires_grad_(x.requires_grad)

    return tree_map(copy, tree)


def values_and_gradients(info, call, settled):
    x, args, kwargs = call
    outputs = [y for y in tree_leaves(settled(info(x, *args, **kwargs))) if y is not None]
    outputs = [y if isinstance(y, torch.Tensor) else torch.tensor(y) for y in outputs]
    outputs = [y.to_dense() for y in outputs]
    outputs = [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in outputs]
    inputs = [x for x in tree_leaves(call) if isinstance(x, torch.Tensor) and x.requires_grad]
    ends = [y for y in outputs if y.requires_grad]
    if not (inputs and ends):
        return outputs
    weights = [(torch.arange(y.numel()) % 7 - 2).view(y.shape).to(y) for y in ends]
    gradients = torch.autograd.grad(ends, inputs, weights, materialize_grads=True)
    return [*outputs, *(gradient.to_dense() for gradient in gradients)]


def disagreement(found, plain, wide, tolerance):
    """Each value must be near float64 torch's, or else near torch's in its own type."""
    for place, (ours, theirs, best) in enumerate(zip(found, plain, wide, strict=True)):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"result {place} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        if tolerance is None or ours.numel() == 0:
            continue
        ours, theirs, best = (x.detach().double() for x in (ours, theirs, best))
        slack = tolerance * float(theirs.nan_to_num(0, 0, 0).abs().median().clamp(min=0.1))
        near = ours.isclose(theirs, tolerance, slack, equal_nan=True)
        if best.shape == ours.shape:
            near |= ours.isclose(best, tolerance, slack, equal_nan=True)
        if not near.all():
            return f"result {place} has {ours[~near][:3].tolist()} for {theirs[~near][:3].tolist()}"
    return None


def samples(info, dtype, exact):
    """Drawn inside the mode where that can be, so that every machine gets the same inputs."""
    grad = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    with exact():
        found = list(info.sample_inputs("cpu", dtype, requires_grad=grad, set_seed=False))
    return found[:: max(1, len(found) // SAMPLES)]


@dataclass
class Outcome:
    digests: dict = field(default_factory=dict)  # of each sample's results, by that of its inputs
    refusals: list = field(default_factory=list)
    faults: list = field(default_factory=list)


def references(info, call, settled):
    """torch's results, in the sample's type and in float64. None if torch rejects the sample."""
    try:
        plain = values_and_gradients(info, copied(call), settled)
    except (AssertionError, RuntimeError, TypeError, ValueError):
        return None
    try:
        return plain, values_and_gradients(info, copied(call, torch.float64), settled)
    except RuntimeError:
        return plain, plain


def check(info, sample, dtype, exact, outcome):
    call = (sample.input, sample.args, sample.kwargs)
    # A singular vector or an eigenvector is free in its sign, which such samples take out.
    settled = sample.output_process_fn_grad if info.name.endswith(("svd", "eigh")) else lambda y: y
    if not (expected := references(info, call, settled)):
        return
    arguments = copied(call)
    with Audit() as audit, exact():
        ours = values_and_gradients(info, arguments, settled)
    described = [
        x if isinstance(x, torch.Tensor | int | float | str) else 0 for x in tree_leaves(call)
    ]
    outcome.digests[digest({"": described})[:12]] = digest({"": ours})[:12]
    is_free = any(word in info.name for word in UNCOMPARED) or sample.kwargs.get("dropout_p")
    fault = disagreement(ours, *expected, None if is_free else TOLERANCE.get(dtype, 1e-5))
    if fault or audit.doubtful:
        outcome.faults.append(f"{fault or audit.doubtful} on {sample.summary():.300}")


def outcome_of(info, dtype, exact):
    outcome = Outcome()
    try:
        found = samples(info, dtype, exact)
    except SamebitsError as error:
        return Outcome(refusals=[str(error).splitlines()[0]])
    for sample in found:
        try:
            check(info, sample, dtype, exact, outcome)
        except SamebitsError as error:
            outcome.refusals.append(str(error).splitlines()[0])
        except Exception as error:
            outcome.faults.append(f"{error!r:.200} on {sample.summary():.300}")
    return outcome


def sweep(dtype, exact):
    chosen = [info for info in op_db if dtype in info.supported_dtypes("cpu")]
    return {info.full_name: outcome_of(info, dtype, exact) for info in chosen}


def raises(function, call, block):
    x, args, kwargs = call
    try:
        with block:
            function(x, *args, **kwargs)
    except Exception:
        return True
    return False


def accepted_errors():
    """The inputs that torch rejects and the mode does not, and how many were tried."""
    found, tried = [], 0
    for info in op_db:
        for bad in info.error_inputs("cpu") if info.error_inputs_func else ():
            call = (sample := bad.sample_input).input, sample.args, sample.kwargs
            if raises(info, call, nullcontext()):
                tried += 1
                if not raises(info, call, exact_mode()):
                    found.append(f"{info.full_name} accepts {bad.error_regex!r:.90}")
    return found, tried


def main(dtype="float32", path=None):
    warnings.simplefilter("ignore")
    if dtype == "errors":
        found, tried = accepted_errors()
        return print(*found, f"{tried - len(found)} of {tried} bad inputs were rejected", sep="\n")
    found = sweep(getattr(torch, dtype), exact_mode)
    if path:
        Path(path).write_text(json.dumps({name: vars(one) for name, one in found.items()}))
    ran = [one for one in found.values() if one.digests]
    print(f"{sum(not one.refusals for one in ran)} of {len(found)} entries ran on every sample")
    print(f"{sum(len(one.digests) for one in ran)} distinct samples were compared")
    for name, one in found.items():
        if one.faults:
            print(f"{name}: {one.faults[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
