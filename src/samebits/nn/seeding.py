"""Run other people's code with its random draws seeded, and in a chosen arithmetic."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from samebits.base.streams import seed_of
from samebits.mode import exact

CPU = torch.device("cpu")


@contextmanager
def seeded(stream: int) -> Iterator[None]:
    """Seed the global generators of torch, numpy and Python, and put them back afterwards."""
    before = torch.get_rng_state(), np.random.get_state(), random.getstate()
    # Within `samebits.exact`, this name leads to the block's generator.
    torch.random.default_generator.manual_seed(seed_of(stream))  # type: ignore[attr-defined]
    np.random.seed(stream % 2**32)
    random.seed(stream)
    try:
        yield
    finally:
        torch.set_rng_state(before[0])
        np.random.set_state(before[1])
        random.setstate(before[2])


@contextmanager
def seeded_arithmetic(
    stream: int, device: torch.device, is_exact: bool, only_torch: bool
) -> Iterator[None]:
    """Open a block whose draws follow from `stream` alone, so that a resumed run draws the same.

    Exact code that uses `only_torch` needs no global generator, which other threads may be using.
    """
    with ExitStack() as stack:
        if not (is_exact and only_torch):
            stack.enter_context(seeded(stream))
        if is_exact:
            stack.enter_context(exact(seed_of(stream)))
        elif device.type != "cpu":
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
            torch.get_device_module(device).manual_seed(seed_of(stream))
        yield
