"""Sums, products, moments, norms and running totals."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.mode.numerics import sums
from samebits.mode.numerics.basic import divide, floating, sqrt
from samebits.mode.numerics.exponential import exp, log
from samebits.mode.numerics.sums import Dims, total, total_of
from samebits.mode.rules.arithmetic import saturate
from samebits.mode.rules.functions import logaddexp, power
from samebits.mode.rules.registry import Type, rule
from samebits.mode.safe import is_defined_cast


def _cast(x: Tensor, dtype: Type) -> Tensor:
    if dtype is None:
        return x
    return (x if is_defined_cast(x, dtype) else saturate(x)).to(dtype)


@rule("sum")
def sum_(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Type = None) -> Tensor:
    return total(_cast(x, dtype), dim, keepdim)


@rule("nansum")
def nansum(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Type = None) -> Tensor:
    return sum_(x.masked_fill(x.isnan(), 0), dim, keepdim, dtype)


@rule("mean")
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Type = None) -> Tensor:
    x = _cast(x, dtype)
    if not x.is_floating_point():
        raise RuntimeError(f"mean(): Input dtype must be a floating point type. Got: {x.dtype}")
    return sums.mean(x, dim, keepdim)


@rule("prod")
def prod(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Type = None) -> Tensor:
    return sums.fold(_cast(x, dtype), dim, keepdim, torch.mul, 1.0)


@rule("trace")
def trace(x: Tensor) -> Tensor:
    if x.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got tensor with dim {x.ndim}")
    return total(x.diagonal())


@rule("cumsum")
def cumsum(x: Tensor, dim: int, dtype: Type = None) -> Tensor:
    x = _cast(x, dtype)
    return sums.scan(x, dim, torch.add) if x.is_floating_point() else x.cumsum(dim, dtype=dtype)


@rule("cumprod")
def cumprod(x: Tensor, dim: int, dtype: Type = None) -> Tensor:
    x = _cast(x, dtype)
    return sums.scan(x, dim, torch.mul) if x.is_floating_point() else x.cumprod(dim, dtype=dtype)


@rule("logcumsumexp", "_logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return sums.scan(x, dim, logaddexp)


@rule("logsumexp")
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    x = floating(x)
    found = sums.axes(x, dim)
    peak = x.amax(found, keepdim=True).nan_to_num_(0.0, 0.0, 0.0).add_(0.0) if x.numel() else 0.0
    result = log(total(exp(x - peak), dim, True)).add_(peak)
    return result if keepdim else result.squeeze(found)


def _spread(
    is_root: bool, x: Tensor, dim: Dims = None, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    _require_floats(x)
    given, unit = sums.rescale(x, dim)
    centre, squares = sums.moments(given, dim)
    freedom = sums.count(x, dim) - (1 if correction is None else correction)
    variance = divide(squares, max(0, freedom))
    found = sqrt(variance) * unit if is_root else variance * unit * unit, centre * unit
    spread, centre = (part if keepdim else part.squeeze(sums.axes(x, dim)) for part in found)
    return spread.to(x.dtype), centre.to(x.dtype)


def _spread_alone(is_root: bool, *args: Any, **kwargs: Any) -> Tensor:
    return _spread(is_root, *args, **kwargs)[0]


for _name, _is_root in (("var", False), ("std", True)):
    rule(f"{_name}_mean")(partial(_spread, _is_root))
    rule(_name)(partial(_spread_alone, _is_root))


def _require_floats(x: Tensor) -> None:
    if not x.is_floating_point():
        raise RuntimeError(f"Expected a floating point tensor as input. Got {x.dtype}")


@rule("linalg_vector_norm", "norm")
def norm(
    x: Tensor, order: float | None = 2, dim: Dims = None, keepdim: bool = False, dtype: Type = None
) -> Tensor:
    _require_floats(x := _cast(x, dtype))
    if order is None or order == 2:
        return sqrt(total_of(torch.mul, [x, x], dim, keepdim))
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(x.abs(), sums.axes(x, dim), keepdim)
    if order == 0:
        return total((x != 0).to(x.dtype), dim, keepdim)
    return power(total(power(x.abs(), order), dim, keepdim), 1 / order)


@rule("dist")
def dist(a: Tensor, b: Tensor, order: float = 2) -> Tensor:
    return norm(a - b, order)


@rule("renorm")
def renorm(x: Tensor, order: float, dim: int, largest: float) -> Tensor:
    if x.ndim < 2 or order <= 0 or largest < 0:
        raise RuntimeError("renorm needs at least 2 dimensions, p > 0 and maxnorm >= 0")
    norms = norm(x, order, [axis for axis in range(x.ndim) if axis != dim % x.ndim], True)
    return x * torch.where(norms > largest, (norms + 1e-7).reciprocal() * largest, 1.0)


@rule("allclose")
def allclose(
    a: Tensor, b: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(torch.isclose(a, b, rtol, atol, equal_nan).all())
