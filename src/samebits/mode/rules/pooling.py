"""Max, average and adaptive pooling. In a window, the first of equal maxima wins."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.mode.numerics.basic import divide
from samebits.mode.numerics.resampling import Recipe, Taps, resample
from samebits.mode.numerics.windows import Window, per_axis
from samebits.mode.refusal import UnsupportedError, require
from samebits.mode.rules.indexing import flat_indices, scatter, sum_at
from samebits.mode.rules.registry import Sizes, rule, run_on_cpu

aten = torch.ops.aten

_CACHED_ELEMENTS = 1 << 18


def _max_pool(op: Any, x: Tensor, *args: Any) -> Any:
    # torch's kernels for contiguous input all scan a window in order, and only compare.
    x = x.contiguous()
    return op(x, *args) if x.is_floating_point() else run_on_cpu(op, x, *args)


@rule("max_pool2d_with_indices")
def max_pool2d(x: Tensor, *args: Any) -> Any:
    op = aten.max_pool2d_with_indices.default
    if not (x.is_cpu and x.ndim == 4 and x.shape[1] >= 8 and x.is_floating_point() and x.numel()):
        return _max_pool(op, x, *args)
    # The CPU's kernel for this layout scans in the same order, a vector of channels at once.
    pieces = x.split(max(1, _CACHED_ELEMENTS // x[0].numel()))
    found = [op(piece.contiguous(memory_format=torch.channels_last), *args) for piece in pieces]
    return tuple(
        torch.cat(parts, out=parts[0].new_empty(len(x), *parts[0].shape[1:]))
        for parts in zip(*found, strict=True)
    )


def _to_maxima(rank: int, grad: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    starts = flat_indices((*x.shape[:-rank], *[1] * rank), x.device) * math.prod(x.shape[-rank:])
    return sum_at(starts + indices, grad, x.shape)


def _max_pool_backward(
    rank: int,
    grad: Tensor,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Tensor,
) -> Tensor:
    window = Window.of(per_axis(kernel, rank), stride or kernel, padding, dilation)
    if window.overlaps:
        return _to_maxima(rank, grad, x, indices)
    result = x.new_zeros(x.shape)  # no two windows share a value, so there is nothing to add
    result.flatten(-rank).scatter_(-1, indices.flatten(-rank), grad.flatten(-rank))
    return result


def _max_unpool(rank: int, x: Tensor, indices: Tensor, space: Sizes, *window: Sizes) -> Tensor:
    require(indices.shape == x.shape, "Expected the indices to have the input's shape")
    empty = x.new_zeros(*x.shape[:-rank], math.prod(space))
    return scatter(empty, -1, indices.flatten(-rank), x.flatten(-rank)).unflatten(-1, space)


def _window_taps(
    size: int, kernel: int, stride: int, padding: int, ceil_mode: bool, divisor: str
) -> Taps:
    if stride < 1 or not 0 <= padding <= kernel // 2:
        raise RuntimeError("stride should be positive, and pad at most half of the kernel size")
    outputs = (size + 2 * padding - kernel + (stride - 1 if ceil_mode else 0)) // stride + 1
    if ceil_mode and (outputs - 1) * stride >= size + padding:
        outputs -= 1
    if outputs < 1:
        raise RuntimeError(f"Output size is too small: a kernel of {kernel} on a size of {size}")
    taps = []
    for start in range(-padding, outputs * stride - padding, stride):
        inside = range(max(start, 0), min(start + kernel, size))
        counts = {"padded": min(kernel, size + padding - start), "inside": len(inside), "none": 1}
        taps.append([(source, 1 / counts[divisor]) for source in inside])
    return taps


def _average(
    rank: int,
    values: Tensor,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
    *,
    adjoint: bool,
) -> Tensor:
    _check_pooled(rank, x)
    require(divisor != 0, "divisor must be not zero")
    counted = "none" if divisor else "padded" if count_padding else "inside"
    window = (per_axis(sizes, rank) for sizes in (kernel, stride or kernel, padding))
    axes = zip(x.shape[-rank:], *window, strict=True)
    recipes: list[Recipe] = [(_window_taps, (*axis, ceil_mode, counted)) for axis in axes]
    result = resample(values, recipes, adjoint=adjoint)
    return divide(result, divisor) if divisor else result


def _average_pool(rank: int, x: Tensor, *args: Any) -> Tensor:
    return _average(rank, x, x, *args, adjoint=False)


def _adaptive_taps(size: int, outputs: int) -> Taps:
    spans = [range(i * size // outputs, -(-(i + 1) * size // outputs)) for i in range(outputs)]
    return [[(source, 1 / len(span)) for source in span] for span in spans]


def _adaptive_recipes(x: Tensor, space: Sizes) -> list[Recipe]:
    _check_pooled(len(space), x)
    return [(_adaptive_taps, sizes) for sizes in zip(x.shape[-len(space) :], space, strict=True)]


def _adaptive_pool(x: Tensor, space: Sizes) -> Tensor:
    if 0 in space:
        return x.new_empty(*x.shape[: -len(space)], *space)
    return resample(x, _adaptive_recipes(x, space))


def _adaptive_pool_backward(rank: int, grad: Tensor, x: Tensor) -> Tensor:
    return resample(grad, _adaptive_recipes(x, grad.shape[-rank:]), adjoint=True)


def _check_pooled(rank: int, x: Tensor) -> None:
    if not x.is_floating_point():
        raise UnsupportedError(f"it uses {x.dtype}. Average float32 or float64 tensors")
    if x.ndim - rank not in (1, 2):
        raise RuntimeError(f"Expected a {rank + 1}D or {rank + 2}D tensor, but got {x.shape}")


for _name in ("max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d"):
    rule(_name)(partial(_max_pool, getattr(aten, _name).default))
for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    rule(f"adaptive_max_pool{_rank}d_backward")(partial(_to_maxima, _rank))
    rule(f"max_unpool{_rank}d")(partial(_max_unpool, _rank))
    rule(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    rule(f"avg_pool{_rank}d_backward")(partial(_average, _rank, adjoint=True))
    rule(f"_adaptive_avg_pool{_rank}d")(_adaptive_pool)
    rule(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_pool_backward, _rank))
