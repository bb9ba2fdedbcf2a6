"""Selection and sorting. The first of equal values wins, and a selected zero is positive."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.mode.rules.registry import Pair, elementwise, rule
from samebits.mode.safe import SELECTING


def _with_positive_zeros(name: str, *args: Any, **kwargs: Any) -> Any:
    result = getattr(torch.ops.aten, name)(*args, **kwargs)
    for part in [result] if isinstance(result, Tensor) else result:
        if part.is_floating_point():
            part.add_(0.0)
    return result


for _name in SELECTING - {"relu"}:
    if not _name.startswith("_foreach"):
        _register = elementwise if _name.startswith(("clamp", "hardtanh")) else rule
        _register(_name)(partial(_with_positive_zeros, _name))


def _sort_keys(x: Tensor) -> Tensor:
    """Return `x` with one zero and one NaN, since a radix sort would tell the others apart."""
    return (x + 0.0).masked_fill_(x.isnan(), math.nan) if x.is_floating_point() else x


@rule("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Pair:
    values, indices = torch.sort(_sort_keys(x), dim=dim, descending=descending, stable=True)
    return values, indices


def _take_ranks(x: Tensor, dim: int, descending: bool, start: int, length: int) -> Pair:
    values, indices = sort(torch.atleast_1d(x), dim, descending)
    if start < 0 or not 0 <= length <= values.shape[dim] - start:
        raise RuntimeError("selected index k out of range")
    values, indices = (part.narrow(dim, start, length).contiguous() for part in (values, indices))
    return (values, indices) if x.ndim else (values.squeeze(), indices.squeeze())


@rule("topk")
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Pair:
    return _take_ranks(x, dim, largest, 0, k)


@rule("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    values, indices = _take_ranks(x, dim, False, k - 1, 1)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@rule("median")
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Pair:
    if dim is None:
        return median(x.flatten(), 0)[0] if x.numel() else x.new_full((), math.nan)
    values, indices = kthvalue(x, (torch.atleast_1d(x).shape[dim] + 1) // 2, dim, keepdim)
    has_nan, first_nan = x.isnan().max(dim, keepdim)
    if x.is_floating_point():
        values = values.masked_fill(has_nan, math.nan)
    return values, torch.where(has_nan, first_nan, indices)


@rule("nanmedian")
def nanmedian(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Pair:
    if dim is None:
        return nanmedian(x.flatten(), 0)[0] if x.numel() else x.new_full((), math.nan)
    rows = torch.atleast_1d(x)
    middle = ((~rows.isnan()).sum(dim, keepdim=True) - 1).clamp_(min=0) // 2  # NaNs sort last
    values, indices = (part.gather(dim, middle) for part in sort(rows, dim))
    return (values, indices) if keepdim and x.ndim else (values.squeeze(dim), indices.squeeze(dim))


@rule("mode")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    """Return the least of the commonest values, and the last place that holds it."""
    values, indices = (
        part.movedim(dim, -1).contiguous() for part in sort(torch.atleast_1d(x), dim)
    )
    keys = values.double() if x.is_floating_point() else values.long()
    keys = keys.nan_to_num(math.inf, math.inf, -math.inf)
    so_far = torch.arange(keys.shape[-1], device=x.device) - torch.searchsorted(keys, keys)
    best = so_far.argmax(-1, keepdim=True)
    values, indices = (part.gather(-1, best).movedim(-1, dim) for part in (values, indices))
    return (values, indices) if keepdim and x.ndim else (values.squeeze(dim), indices.squeeze(dim))


def _on_keys(name: str, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return getattr(torch.ops.aten, name)(_sort_keys(x), *args, **kwargs)


for _name in ("_unique", "_unique2", "unique_consecutive", "unique_dim"):
    rule(_name)(partial(_on_keys, _name))
