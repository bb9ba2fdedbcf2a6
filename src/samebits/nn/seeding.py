"""Run other people's code with its random draws seeded, and in a chosen arithmetic."""

import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from samebits.mode.block import quietly_exact

CPU = torch.device("cpu")


@contextmanager
def seeded(stream: int) -> Iterator[None]:
    """Seed the global generators of torch, numpy and Python, and put them back afterwards."""
    before = torch.get_rng_state(), np.random.get_state(), random.getstate()
    # Within `samebits.exact`, this name leads to the block's generator.
    torch.random.default_generator.manual_seed(stream % 2**63)  # type: ignore[attr-defined]
    np.random.seed(stream % 2**32)
    random.seed(stream)
    try:
        yield
    finally:
        torch.set_rng_state(before[0])
        np.random.set_state(before[1])
        random.setstate(before[2])


@contextmanager
def computing(
    settings: Mapping[str, Any], stream: int, device: torch.device = CPU
) -> Iterator[None]:
    """A block whose draws follow from `stream` alone, so that a resumed run draws the same."""
    with ExitStack() as stack:
        stack.enter_context(seeded(stream))
        if settings["arithmetic"] == "exact":
            stack.enter_context(quietly_exact(stream % 2**63, settings.get("edition", 1)))
        elif device.type != "cpu":
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
            torch.get_device_module(device).manual_seed(stream % 2**63)
        yield
