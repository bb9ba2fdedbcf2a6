"""Circular and hyperbolic functions and their inverses, for floats."""

import math

import torch
from torch import Tensor

from samebits.mode.kernels import fused
from samebits.mode.numerics import float32
from samebits.mode.numerics.basic import LN2, polynomial, sqrt
from samebits.mode.numerics.exponential import exp, expm1, log, log1p
from samebits.mode.refusal import UnsupportedError

_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(10))
_ARCTANGENT = tuple((-1) ** k / (2 * k + 1) for k in range(12))
# pi / 2 in parts of 22 bits, whose products with a count of quarter turns are exact.
_QUARTER_TURN = tuple(
    math.ldexp(digits, -21 - 22 * place)
    for place, digits in enumerate([0x3243F6, 0x2A2216, 0x2308D3, 0x04C662, 0x22E037])
)
_LARGEST_ANGLE = 1 << 31
_HUGE = {torch.float32: 1e18, torch.float64: 1e150}  # its square is still finite


@fused
def sin_cos(x: Tensor) -> tuple[Tensor, Tensor]:
    if x.dtype == torch.float32:
        return float32.sin_cos(x)
    angle = x.double()
    if (angle.abs().nan_to_num_(posinf=0.0) > _LARGEST_ANGLE).any():
        raise UnsupportedError("an angle is beyond 2**31. Reduce it with torch.remainder first")
    quarters = (angle * (2 / math.pi)).round_().nan_to_num_(0.0, 0.0, 0.0)
    for part in _QUARTER_TURN:
        angle = angle - quarters * part
    angle = angle.masked_fill(angle.isinf(), math.nan)
    square, quadrant = angle * angle, quarters.long()
    sine, cosine = polynomial(square, _SINE).mul_(angle), polynomial(square, _COSINE)
    is_odd, sign = quadrant & 1 != 0, 1 - (quadrant & 2)
    return torch.where(is_odd, cosine, sine) * sign, torch.where(is_odd, -sine, cosine) * sign


def atan(x: Tensor) -> Tensor:
    size = x.abs()
    is_steep = size > 1
    slope = torch.where(is_steep, size.reciprocal(), size)
    for _ in range(2):  # halve the angle, so that the series is short
        slope = slope / (sqrt(slope * slope + 1.0) + 1.0)
    angle = polynomial(slope * slope, _ARCTANGENT).mul_(slope).mul_(4.0)
    return torch.where(is_steep, -angle + math.pi / 2, angle).copysign(x)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    rise, run = y.abs(), x.abs()
    slope = torch.where(rise == run, rise.sign(), rise / run)  # 0 / 0 and inf / inf have angles
    angle = atan(slope)
    return torch.where(x.signbit(), -angle + math.pi, angle).copysign(y)


def asin(x: Tensor) -> Tensor:
    return atan(x / sqrt((-x + 1.0) * (x + 1.0)))


def acos(x: Tensor) -> Tensor:
    return atan(sqrt((-x + 1.0) / (x + 1.0))) * 2.0


def cosh(x: Tensor) -> Tensor:
    root = exp(x.abs() * 0.5)  # e**x overflows a little before the result does
    return root * 0.5 * root + (root * root).reciprocal() * 0.5


def sinh(x: Tensor) -> Tensor:
    less_one = expm1(x.abs())
    moderate = (less_one + less_one / (less_one + 1.0)) * 0.5
    return torch.where(x.abs() > 40, cosh(x), moderate).copysign(x)


def asinh(x: Tensor) -> Tensor:
    size = x.abs()
    moderate = log1p(size + size * size / (sqrt(size * size + 1.0) + 1.0))
    return torch.where(size > _HUGE[x.dtype], log(size) + LN2, moderate).copysign(x)


def acosh(x: Tensor) -> Tensor:
    moderate = log1p(x - 1.0 + sqrt((x - 1.0) * (x + 1.0)))
    return torch.where(x > _HUGE[x.dtype], log(x) + LN2, moderate).masked_fill(x < 1, math.nan)


def atanh(x: Tensor) -> Tensor:
    return (log1p(x) - log1p(-x)) * 0.5
