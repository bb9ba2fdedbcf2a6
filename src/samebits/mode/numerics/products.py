"""Matrix products."""

from functools import lru_cache

import torch
from torch import Tensor

from samebits.mode import kernels
from samebits.mode.definition import Axis, Contraction
from samebits.mode.numerics.sums import scattered_total

Strides = tuple[int, ...]
_MOST_TERMS = 1 << 24  # in memory at once


def product(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """Return `a @ b` for two matrices, or two stacks of one shape, both float32 or both float64."""
    if out is None:
        out = a.new_empty(*a.shape[:-1], b.shape[-1])
    if a.numel() == 0 or b.numel() == 0:
        return out.zero_()
    how = _contraction(out.shape, b.shape[-2], a.stride(), b.stride(), out.stride())
    kernels.contract(how, a, b, out)
    return out


def sparse_product(rows: Tensor, columns: Tensor, values: Tensor, height: int, b: Tensor) -> Tensor:
    """Multiply the matrix that has these entries by `b`, adding terms in the order given."""
    width = max(1, _MOST_TERMS // max(len(values), 1))
    terms = (part.index_select(0, columns).mul_(values[:, None]) for part in b.split(width, 1))
    return torch.cat([scattered_total(part, rows, height) for part in terms], 1)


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
