"""Writes through indices that may repeat, which include the gradients of all reads through them.

Repeated writes add up exactly, or else the last one wins.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.mode.numerics.sums import scattered_total
from samebits.mode.refusal import UnsupportedError
from samebits.mode.rules.reductions import renorm
from samebits.mode.rules.registry import check_same_type, rule

aten = torch.ops.aten


def flat_indices(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return each element's flat position. Read through an index, it shows where writes go."""
    return torch.arange(math.prod(shape), device=device).view(tuple(shape))


def sum_at(targets: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a tensor of `shape`, with the `values` added up at their flat `targets`."""
    targets, values = targets.reshape(-1), values.reshape(-1)
    if not values.is_floating_point():
        return values.new_zeros(math.prod(shape)).index_add_(0, targets, values).view(tuple(shape))
    return scattered_total(values, targets, math.prod(shape)).view(tuple(shape))


def _write_at(x: Tensor, targets: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    check_same_type(x, values)
    values = values.to(x.device)
    if accumulate:
        return x + sum_at(targets, values, x.shape)
    targets = targets.reshape(-1)
    last = targets.new_full((x.numel(),), -1)
    last.scatter_reduce_(0, targets, flat_indices(targets.shape, x.device), "amax")
    result = x.clone(memory_format=torch.contiguous_format)
    # Every write to one place now carries the same value.
    result.view(-1)[targets] = values.reshape(-1)[last[targets]]
    return result


@rule("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(
    x: Tensor,
    indices: list[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    targets = aten.index(flat_indices(x.shape, x.device), indices)
    while values.ndim > targets.ndim and len(values) == 1:
        values = values[0]
    return _write_at(x, targets, values.expand(targets.shape), accumulate)


@rule("put")
def put(x: Tensor, index: Tensor, values: Tensor, accumulate: bool = False) -> Tensor:
    targets = flat_indices(x.shape, x.device).take(index)
    return _write_at(x, targets, values.reshape(targets.shape), accumulate)


def _scatter_pairs(x: Tensor, dim: int, index: Tensor, source: Any) -> tuple[Tensor, Tensor]:
    targets = flat_indices(x.shape, x.device).gather(dim, index)
    if not isinstance(source, Tensor) or index.numel() == 0:
        return targets, x.new_full(index.shape, 0 if index.numel() == 0 else source)
    source = torch.atleast_1d(source)
    for axis, size in enumerate(torch.atleast_1d(index).shape):
        source = source.narrow(axis, 0, size)
    return targets, source


@rule("scatter")
def scatter(x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None) -> Tensor:
    if reduce not in (None, "add"):
        raise UnsupportedError(f"reduce={reduce!r} has no exact form")
    return _write_at(x, *_scatter_pairs(x, dim, index, source), accumulate=reduce == "add")


@rule("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(x, dim, index, source, "add")


@rule("scatter_reduce")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if not x.is_floating_point():
        return x.scatter_reduce(dim, index, source, reduce, include_self=include_self)
    if reduce in ("amax", "amin"):
        return x.scatter_reduce(dim, index, source, reduce, include_self=include_self).add_(0.0)
    if reduce not in ("sum", "mean"):
        raise UnsupportedError(f"reduce={reduce!r} has no exact form")
    targets, values = _scatter_pairs(x, dim, index, source)
    counts = sum_at(targets, torch.ones_like(targets), x.shape)
    result = _write_at(x if include_self else x.masked_fill(counts > 0, 0), targets, values, True)
    return result / (counts + include_self).clamp(min=1) if reduce == "mean" else result


@rule("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    check_same_type(x, source)
    rows, values = (torch.atleast_1d(part).movedim(dim, 0) for part in (x, source))
    if values.shape != (index.numel(), *rows.shape[1:]):
        raise RuntimeError(f"index_add: source {source.shape} does not fit self and the index")
    sums = scattered_total(values if alpha == 1 else values * alpha, index.reshape(-1), len(rows))
    return x + sums.movedim(0, dim).reshape(x.shape)


@rule("index_reduce")
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    shape = [-1 if axis == dim % x.ndim else 1 for axis in range(x.ndim)]
    index = index.long().view(shape).expand_as(source)
    return scatter_reduce(x, dim, index, source, reduce, include_self)


@rule("index_copy")
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    targets = flat_indices(x.shape, x.device).index_select(dim, index)
    if torch.atleast_1d(targets).shape != torch.atleast_1d(source).shape:
        raise RuntimeError(f"index_copy: source {source.shape} does not fit self and the index")
    return _write_at(x, targets, source, False)


@rule("bincount")
def bincount(index: Tensor, weights: Tensor, minlength: int = 0) -> Tensor:
    return scattered_total(weights, index, len(torch.bincount(index, minlength=minlength)))


@rule("embedding_dense_backward")
def embedding_backward(
    grad: Tensor, index: Tensor, rows: int, padding_row: int, by_frequency: bool
) -> Tensor:
    index = index.reshape(-1).long()
    result = scattered_total(grad.reshape(len(index), grad.shape[-1]), index, rows)
    if by_frequency:
        result /= sum_at(index, torch.ones_like(index), [rows, 1]).clamp_(min=1)
    if padding_row >= 0:
        result[padding_row] = 0.0
    return result


@rule("embedding_renorm_")
def embedding_renorm_(weight: Tensor, index: Tensor, largest: float, order: float) -> Tensor:
    weight[index.reshape(-1)] = renorm(weight[index.reshape(-1)], order, 0, largest)
    return weight


@rule("unfold_backward")
def unfold_backward(grad: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    return sum_at(flat_indices(shape, grad.device).unfold(dim, size, step), grad, shape)


def _pad_backward(forward: Any, grad: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
    """Along one axis after another, each border value is added to the value that it copied."""
    for pair, axis in enumerate(range(-1, -1 - len(padding) // 2, -1)):
        line = flat_indices((1, x.shape[axis]), x.device)
        sources = forward(line, padding[2 * pair : 2 * pair + 2]).view(-1)
        grad = scattered_total(grad.movedim(axis, 0), sources, x.shape[axis]).movedim(0, axis)
    return grad.contiguous()


for _kind in ("reflection", "replication"):
    rule(*(f"{_kind}_pad{rank}d_backward" for rank in (1, 2, 3)))(
        partial(_pad_backward, getattr(aten, f"{_kind}_pad1d"))
    )
