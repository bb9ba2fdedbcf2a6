"""torch's own samples, values and gradients, on a card against the CPU. It needs expecttest.

python -m tests.card.opinfo [DTYPE [SHARE SHARES]]

This finds the branches on a device's type that lie in torch's C++, such as in a gradient's formula.
"""

import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map

from samebits import digest, exact
from tests.mode.opinfo import copied, samples, values_and_gradients


def outcome(info, sample, device):
    def moved(x):
        if isinstance(x, torch.Tensor):
            return x.detach().to(device).requires_grad_(x.requires_grad)
        return device if isinstance(x, str | torch.device) and str(x) == "cpu" else x

    call = tree_map(moved, copied((sample.input, sample.args, sample.kwargs)))
    try:
        with exact():
            return digest({"": values_and_gradients(info, call, lambda y: y)})
    except Exception as error:
        return error


def fault(info, dtype):
    try:
        found = samples(info, dtype, exact)
    except Exception:
        return None
    for sample in found[:: max(1, len(found) // 10)]:
        if isinstance(expected := outcome(info, sample, "cpu"), str):
            on_card = outcome(info, sample, "cuda")
            if on_card != expected:
                problem = "other bits" if isinstance(on_card, str) else f"{on_card!r:.200}"
                return f"{problem} on {sample.summary():.200}"
    return None


def main(dtype="float32", share="0", shares="1"):
    warnings.simplefilter("ignore")
    kind = getattr(torch, dtype)
    for info in op_db[int(share) :: int(shares)]:
        is_shared = all(kind in info.supported_dtypes(device) for device in ("cpu", "cuda"))
        if is_shared and info.name != "tensor_split" and (found := fault(info, kind)):
            print(f"{info.full_name}: {found}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
