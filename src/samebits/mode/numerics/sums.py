"""Sums and scans whose order is fixed, and scattered sums in which order cannot matter."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from samebits.mode.numerics.basic import binade, divide

Combine = Callable[[Tensor, Tensor], Tensor]
Dims = int | Sequence[int] | None


def axes(x: Tensor, dims: Dims) -> list[int]:
    """The axes that a reduction over `dims` covers, in rising order. None or [] means all."""
    if isinstance(dims, int):
        dims = [dims]
    if not dims:
        return list(range(x.ndim))
    rank = max(x.ndim, 1)
    if not all(-rank <= dim < rank for dim in dims):
        raise IndexError(f"Dimension out of range: {list(dims)} for a tensor of rank {x.ndim}")
    found = sorted(dim % rank for dim in dims)
    if len(set(found)) < len(found):
        raise RuntimeError(f"a dimension appears more than once in {list(dims)}")
    return found if x.ndim else []


def count(x: Tensor, dims: Dims) -> int:
    """How many values go into each result of a reduction over `dims`."""
    return math.prod(x.shape[axis] for axis in axes(x, dims))


def _fold_axis(x: Tensor, axis: int, combine: Combine) -> Tensor:
    # Folding at a power of two means that zeros appended as padding change no bit.
    size = x.shape[axis]
    half = 1 << (size - 1).bit_length() - 1
    if size < 2 * half:
        paired, alone, tail = x.split_with_sizes([size - half, 2 * half - size, size - half], axis)
        x, size = torch.cat([combine(paired, tail), alone], axis), half
    while size > 1:
        x, size = combine(*x.chunk(2, axis)), size // 2
    return x


def fold(x: Tensor, dims: Dims, keepdim: bool, combine: Combine, identity: float) -> Tensor:
    """Reduce one axis after another, each pairwise in one fixed tree. The result is new."""
    result, found = x, axes(x, dims)
    if x.numel() == 0:
        result = x.new_full([1 if axis in found else n for axis, n in enumerate(x.shape)], identity)
    for axis in found:
        if result.shape[axis] > 1:
            result = _fold_axis(result, axis, combine)
    result = x.clone(memory_format=torch.contiguous_format) if result is x else result.contiguous()
    return result if keepdim else result.squeeze(found)


def total(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    """The sum over `dims`, in the type of `x`."""
    return fold(x, dims, keepdim, torch.add, 0.0)


def mean(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return divide(total(x, dims, keepdim), count(x, dims))


def scan(x: Tensor, dim: int, combine: Combine) -> Tensor:
    """Running results along `dim`, by doubling strides in float64. None sees a later value."""
    result = x.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    size, stride = count(x, dim), 1
    while stride < size:
        later = result.narrow(dim, stride, size - stride)
        later.copy_(combine(result.narrow(dim, 0, size - stride), later))
        stride *= 2
    return result.to(x.dtype)


def scattered_total(values: Tensor, index: Tensor, size: int) -> Tensor:
    """`size` rows, of which row i is the sum of those rows of `values` whose `index` is i.

    Every element of the result has a grid of its own, on which its terms add up exactly.
    """
    index = index.long()
    rest = values.double()
    result = rest.new_zeros(size, *values.shape[1:])
    if values.numel() == 0:
        return result.to(values.dtype)
    column = (-1, *[1] * (values.ndim - 1))
    terms = index.new_zeros(size).index_add_(0, index, torch.ones_like(index)).view(column)
    for _ in range(1 if values.dtype == torch.float32 else 2):
        largest = torch.zeros_like(result).scatter_reduce_(
            0, index.view(column).expand_as(rest), rest.abs(), "amax"
        )
        # Adding this rounds a term so coarsely that no partial sum needs over 53 bits.
        # Beside an infinity or a NaN no grid is needed, since the finite terms cannot show.
        constant = (binade(largest * terms) * 6.0).nan_to_num_(posinf=0.0).index_select(0, index)
        rounded = (rest + constant).sub_(constant)
        result += torch.zeros_like(result).index_add_(0, index, rounded)
        if values.dtype == torch.float64:
            rest = (rest - rounded).nan_to_num_(nan=0.0)
    return result.to(values.dtype)
