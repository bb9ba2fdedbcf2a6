"""Matrix products."""

from functools import lru_cache

import torch
from torch import Tensor

from samebits.mode import kernels
from samebits.mode.definition import Axis, Contraction
from samebits.mode.numerics.grid import products as grid
from samebits.mode.scope import edition

Strides = tuple[int, ...]


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for two matrices, or two stacks of one shape, both float32 or both float64."""
    shape = *a.shape[:-1], b.shape[-1]
    if a.numel() == 0 or b.numel() == 0:
        return a.new_zeros(shape)
    if edition() == 1:
        return grid.product(*(x.reshape(-1, *x.shape[-2:]) for x in (a, b))).view(shape)
    result = a.new_empty(shape)
    kernels.contract(_contraction(a.shape, shape[-1], a.stride(), b.stride()), a, b, result)
    return result


@lru_cache(4096)
def _contraction(shape: torch.Size, width: int, a: Strides, b: Strides) -> Contraction:
    *stack, height, terms = shape
    out = [shape[axis + 1 : -1].numel() * width for axis in range(len(stack))]
    return Contraction(
        batch=tuple(map(Axis, stack, a, b, out)),
        rows=(Axis(height, a=a[-2], out=width),),
        columns=(Axis(width, b=b[-1], out=1),),
        terms=(Axis(terms, a[-1], b[-2]),),
    )
