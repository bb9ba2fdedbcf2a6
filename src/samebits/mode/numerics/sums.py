"""Sums, scans and scattered sums, whose order the shapes alone decide."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from samebits.mode import kernels
from samebits.mode.numerics.basic import divide, floating, power_of_two
from samebits.mode.refusal import require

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
    """Return the sum over `dims`, in the type of `x`."""
    if x.numel() == 0 or x.ndim == 0 or not x.is_floating_point():
        return fold(x, dims, keepdim, torch.add, 0.0)
    return total_of(kernels.identity, [x], dims, keepdim)


def total_of(
    function: Callable[..., Any], args: Sequence[Any], dims: Dims, keepdim: bool = False
) -> Any:
    """The `total` of the floats that an elementwise `function` returns, or of each in a tuple.

    They are not stored. The first of `args` has as many axes as they do.
    """
    found = axes(args[0], dims)
    is_empty = any(isinstance(x, Tensor) and x.numel() == 0 for x in args)
    if is_empty or not found:
        terms = function(*args)
        return _map_results(lambda x: total(x, dims, keepdim), terms)
    spans = _spans(tuple(found))

    def finish(x: Tensor) -> Tensor:
        for span in spans:
            while x.shape[slice(*span)].numel() > 1:
                x = kernels.block_totals(kernels.identity, [x], span)
        return x if keepdim else x.squeeze(found)

    return _map_results(finish, kernels.block_totals(function, args, spans[0]))


def _map_results(function: Callable[[Tensor], Tensor], found: Any) -> Any:
    return function(found) if isinstance(found, Tensor) else tuple(map(function, found))


@cache
def _spans(found: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return the runs of adjacent axes, the last first."""
    starts = [axis for axis in found if axis - 1 not in found]
    ends = [axis + 1 for axis in found if axis + 1 not in found]
    return list(zip(starts, ends, strict=True))[::-1]


def mean(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return divide(total(x, dims, keepdim), count(x, dims))


def _gaps(x: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    gap = x - centre
    return gap, gap * gap


@kernels.fused
def _correct(centre: Tensor, gaps: Tensor, squares: Tensor, n: int) -> tuple[Tensor, Tensor]:
    shift = divide(gaps, n).nan_to_num_(0.0, 0.0, 0.0)
    return centre + shift, (squares - shift * gaps).clamp_(min=0.0).add_(0.0)


def moments(x: Tensor, dims: Dims) -> tuple[Tensor, Tensor]:
    """Return the mean, and the sum of the squared gaps from it, with `dims` kept.

    The gaps' own mean corrects both, so that equal values have no gap at all.
    """
    centre = mean(x, dims, True)
    gaps, squares = total_of(_gaps, [x, centre], dims, True)
    return _correct(centre, gaps, squares, count(x, dims))


def rescale(x: Tensor, dims: Dims) -> tuple[Tensor, Tensor]:
    """Return `x` over a power of two, so that no square overflows or vanishes, and that power."""
    if x.dtype != torch.float32 or x.numel() == 0:
        return floating(x), floating(x.new_ones(()))
    exponent = torch.frexp(x.abs().amax(axes(x, dims), keepdim=True).nan_to_num_(1.0, 1.0))[1]
    unit = power_of_two(exponent.clamp_(-126, 127), x.dtype)
    return x / unit, unit


def scan(x: Tensor, dim: int, combine: Combine) -> Tensor:
    """Running results along `dim`, by doubling strides. None sees a later value."""
    result = floating(x).clone(memory_format=torch.contiguous_format)
    size, stride = count(x, dim), 1
    while stride < size:
        later = result.narrow(dim, stride, size - stride)
        later.copy_(combine(result.narrow(dim, 0, size - stride), later))
        stride *= 2
    return result.to(x.dtype)


def scattered_total(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Return `size` rows, of which row i is the sum of the rows of `values` whose `index` is i."""
    shape, index = (size, *values.shape[1:]), index.long()
    if values.numel() == 0:
        return values.new_zeros(shape)
    least, most = index.aminmax()
    require((least >= 0) & (most < size), lambda: IndexError("index out of range in self"))
    rows = values.reshape(len(index), -1)
    return kernels.scattered_total(rows, index.to(values.device), size).view(shape)
