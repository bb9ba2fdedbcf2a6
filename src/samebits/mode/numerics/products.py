"""Matrix products."""

from functools import lru_cache

import torch
from torch import Tensor

from samebits.mode import kernels
from samebits.mode.definition import Axis, Contraction

Strides = tuple[int, ...]


def product(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """`a @ b` for two matrices, or two stacks of one shape, both float32 or both float64."""
    if out is None:
        out = a.new_empty(*a.shape[:-1], b.shape[-1])
    if a.numel() == 0 or b.numel() == 0:
        return out.zero_()
    kernels.contract(
        _contraction(out.shape, b.shape[-2], a.stride(), b.stride(), out.stride()), a, b, out
    )
    return out


@lru_cache(4096)
def _contraction(
    shape: torch.Size, terms: int, a: Strides, b: Strides, out: Strides
) -> Contraction:
    *stack, height, width = shape
    return Contraction(
        batch=tuple(map(Axis, stack, a, b, out)),
        rows=(Axis(height, a=a[-2], out=out[-2]),),
        columns=(Axis(width, b=b[-1], out=out[-1]),),
        terms=(Axis(terms, a[-1], b[-2]),),
    )
