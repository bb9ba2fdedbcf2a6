"""Compound arithmetic, spelled out so that no processor can fuse or reorder it, and casts."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.mode.kernels import fused
from samebits.mode.numerics.basic import divide, floating, sqrt
from samebits.mode.refusal import UnsupportedError, require
from samebits.mode.rules.registry import elementwise, rule, store
from samebits.mode.safe import CASTING, is_defined_cast

Operand = Tensor | float


def promote(a: Operand, b: Operand, *, to_float: bool = False) -> tuple[Tensor, Tensor]:
    """Return both as tensors of their common type, on the device of the operation."""
    dtype = torch.result_type(a, b)
    if to_float and not dtype.is_floating_point:
        dtype = torch.get_default_dtype()
    devices = [x.device for x in (a, b) if isinstance(x, Tensor) and not x.is_cpu]
    device = devices[0] if devices else torch.device("cpu")

    def convert(x: Operand) -> Tensor:
        if not isinstance(x, Tensor):
            return torch.tensor(x, dtype=dtype, device="cpu").to(device, non_blocking=True)
        return x.to(dtype) if x.ndim else x.to(device, dtype, non_blocking=True)

    return convert(a), convert(b)


def _scale(x: Operand, factor: float, other: Operand) -> Operand:
    """Return `x * factor`, at the precision of its sum with `other`."""
    if factor == 1:
        return x
    if isinstance(x, Tensor) and getattr(other, "dtype", None) != x.dtype:
        x = x.to(torch.result_type(x, other))
    return x * factor


@elementwise("add")
def add(a: Tensor, b: Operand, alpha: float = 1) -> Tensor:
    return torch.add(a, _scale(b, alpha, a))


@elementwise("sub")
def sub(a: Tensor, b: Operand, alpha: float = 1) -> Tensor:
    return torch.sub(a, _scale(b, alpha, a))


@elementwise("rsub")
def rsub(a: Tensor, b: Operand, alpha: float = 1) -> Tensor:
    return torch.sub(b, _scale(a, alpha, b))


def _term(x: Tensor, a: Tensor, value: float) -> Tensor:
    return (a if a.dtype == x.dtype else a.to(torch.result_type(a, x))) * value


@elementwise("addcmul")
def addcmul(x: Tensor, a: Tensor, b: Tensor, value: float = 1) -> Tensor:
    return x + _term(x, a, value) * b


@elementwise("addcdiv")
def addcdiv(x: Tensor, a: Tensor, b: Tensor, value: float = 1) -> Tensor:
    return x + _term(x, a, value) / b.to(x.device)


@elementwise("lerp")
def lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    # Measured from the nearer end, so that weights of 0 and 1 give the ends exactly.
    gap = end - start
    if isinstance(weight, Tensor):
        return torch.where(weight.abs() < 0.5, start + gap * weight, end + gap * (weight - 1))
    return gap.mul_(weight).add_(start) if abs(weight) < 0.5 else gap.mul_(weight - 1).add_(end)


def _are_integers(a: Operand, b: Operand) -> bool:
    return not torch.result_type(a, b).is_floating_point


def _divide_integers(divide: Callable[..., Tensor], a: Operand, b: Operand) -> Tensor:
    require(b != 0, "ZeroDivisionError")  # as torch says on a CPU
    return divide(*promote(a, b))


@rule("div_")
def div_(a: Tensor, b: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None and a.is_floating_point() and not isinstance(b, Tensor):
        return a.div_(a.new_full((), b))
    return store(a, div(a, b, rounding_mode))


@rule("div")
def div(a: Operand, b: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(a, b)
    if rounding_mode and _are_integers(a, b):
        return _divide_integers(partial(torch.div, rounding_mode=rounding_mode), a, b)
    if rounding_mode is None and isinstance(a, Tensor) and not isinstance(b, Tensor):
        return divide(floating(a), b)
    quotient = torch.div(*promote(a, b, to_float=True))
    return quotient.trunc_() if rounding_mode else quotient


@rule("fmod")
def fmod(a: Operand, b: Operand) -> Tensor:
    if _are_integers(a, b):
        return _divide_integers(torch.fmod, a, b)
    # Always exact. In float64 no quotient of float32 numbers overflows, which vector code needs.
    x, y = promote(a, b)
    if x.dtype == torch.float64 and ((x.abs() * 1e-290 > y.abs()) & x.isfinite() & (y != 0)).any():
        raise UnsupportedError("its quotient is beyond 1e290")
    return torch.fmod(x.double(), y.double()).to(x.dtype).add_(0.0)


@rule("remainder")
def remainder(a: Operand, b: Operand) -> Tensor:
    x, y = promote(a, b)
    rest = fmod(x, y)
    return torch.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


@rule("floor_divide")
def floor_divide(a: Operand, b: Operand) -> Tensor:
    if _are_integers(a, b):
        return _divide_integers(torch.floor_divide, a, b)
    x, y = promote(a, b)
    rest = fmod(x, y)
    whole = ((x - rest) / y).round_() - ((rest != 0) & ((rest < 0) != (y < 0))).to(x.dtype)
    return torch.where(y == 0, x / y, whole)


@elementwise("round")
def round_(x: Tensor, decimals: int = 0) -> Tensor:
    scale = float(10 ** abs(decimals))
    if decimals > 0:
        return divide((x * scale).round_(), scale)
    return divide(x, scale).round_() * scale


@elementwise("hypot")
def hypot(a: Tensor, b: Tensor) -> Tensor:
    x, y = promote(a, b)
    large, small = floating(torch.maximum(x.abs(), y.abs())), torch.minimum(x.abs(), y.abs())
    ratio = (small / large).nan_to_num_(0.0)
    result = (large * sqrt(ratio * ratio + 1.0)).to(x.dtype)
    return result.masked_fill_(x.isinf() | y.isinf(), math.inf)


@elementwise("signbit")
def signbit(x: Tensor) -> Tensor:
    return x.signbit() & ~x.isnan()  # x86 makes negative NaNs, and ARM positive ones


@elementwise("copysign")
def copysign(a: Tensor, b: Operand) -> Tensor:
    x, y = promote(a, b, to_float=True)
    return torch.where(signbit(y), -x.abs(), x.abs())


@elementwise("frexp")
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    fraction, exponent = torch.frexp(x)
    return fraction, exponent.masked_fill_(~x.isfinite(), 0)


@fused
def saturate(x: Tensor) -> Tensor:
    """Cut floats to int64, with NaN as 0. A narrower integer type then keeps the low bits."""
    x, bound = x if x.dtype == torch.float64 else x.float(), math.ldexp(1, 63)
    is_above = x >= bound
    within = x.masked_fill(is_above, 0.0).nan_to_num_(0.0).clamp_(min=-bound)
    return within.long().masked_fill_(is_above, (1 << 63) - 1024)


@rule("_to_copy")
def to_copy(x: Tensor, **options: Any) -> Tensor:
    return torch.ops.aten._to_copy(saturate(x), **options)


@rule("copy_")
def copy_(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return target.copy_(source if is_defined_cast(source, target.dtype) else saturate(source))


def _with_saturated_source(op: Any, x: Tensor, source: Tensor, *args: Any) -> Tensor:
    return op(x, saturate(source).to(x.dtype), *args)


for _name in CASTING:
    rule(_name)(partial(_with_saturated_source, getattr(torch.ops.aten, _name)))
