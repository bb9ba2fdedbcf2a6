"""Large temporaries that one training step hands on to the next.

Freed and allocated anew at each step, they go back to the operating system and return as
thousands of page faults, which cost half as much time as the matrix products do.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_ACTIVE: "ContextVar[Scratch | None]" = ContextVar("scratch", default=None)


class Scratch:
    """Within `reused`, the nth call of `borrow` gets the same memory as it did last time."""

    def __init__(self) -> None:
        self._buffers: dict[tuple[int, torch.Size, torch.dtype], Tensor] = {}
        self._borrowed = 0

    @contextmanager
    def reused(self) -> Iterator[None]:
        self._borrowed = 0
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    @staticmethod
    def borrow(like: Tensor, dtype: torch.dtype) -> Tensor | None:
        """A buffer of `like`'s shape. None outside `reused`, where the caller may keep results."""
        if (active := _ACTIVE.get()) is None:
            return None
        active._borrowed += 1
        key = (active._borrowed, like.shape, dtype)
        if key not in active._buffers:
            active._buffers[key] = torch.empty(like.shape, dtype=dtype, device=like.device)
        return active._buffers[key]
