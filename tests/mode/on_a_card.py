"""The mode on a real card, against the CPU. It needs no pytest, so a bare GPU host can run it.

python -m tests.mode.on_a_card [DEVICE]
"""

import sys
import warnings
from functools import partial

import torch
from torch.nn import functional as f

from samebits import SamebitsError, digest, exact
from samebits.train import loop
from tests.mode.table import TABLE, inputs, numbers
from tests.support.training import file_trainer, weight_bytes


def operation(name, dtype, device):
    with exact():
        arguments = [x.detach().to(device).requires_grad_() for x in inputs(name, dtype)]
        y = TABLE[name].function(*arguments)
        weights = numbers("weights", y.shape, dtype).to(device)
        return digest({"": [y, *torch.autograd.grad(y, arguments, weights)]})


def integers(device):
    with exact():
        x = torch.randint(-99, 99, (9, 8), device=device)
        odd = x.flip(0) * 2 + 1
        return digest({"": [x @ x.T, f.max_pool2d(x[None], 2), x // odd, x % odd, x.fmod(odd)]})


def training(name, device):
    trainer = file_trainer(name, device)
    return loop.train(trainer), weight_bytes(trainer)


CASES = {
    **{
        f"{name} in {dtype}": partial(operation, name, dtype)
        for name in TABLE
        for dtype in (torch.float32, torch.float64)
    },
    "integers": integers,
    **{
        f"training {name}": partial(training, name)
        for name in ("mlp", "cnn", "transformer", "resmlp")
    },
}


def faults(device, cases=CASES):
    for name, compute in cases.items():
        try:
            if compute(device) != compute("cpu"):
                yield f"{name}: other bits than on the CPU"
        except (RuntimeError, SamebitsError) as error:
            yield f"{name}: {error}"


def step_without_waiting(device):
    """The first steps compile and check their kernels, which does wait."""
    with exact():
        model = file_trainer("transformer", "cpu").architecture.build().to(device)
        optimizer = torch.optim.AdamW(model.parameters())
        x, y = torch.randn(16, 2, 5, 6, device=device), torch.randint(3, (16,), device=device)
        try:
            for mode in ("default", "default", "error"):
                torch.cuda.set_sync_debug_mode(mode)
                f.cross_entropy(model(x), y).backward()
                optimizer.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")


def main(device="cuda"):
    warnings.simplefilter("ignore")
    if found := list(faults(device)):
        sys.exit("\n".join(found))
    print(f"ok: {len(CASES)} cases give the CPU's bits on {device}")
    if device != "cpu":
        step_without_waiting(device)
        print("ok: a step does not wait for the card")


if __name__ == "__main__":
    main(*sys.argv[1:])
