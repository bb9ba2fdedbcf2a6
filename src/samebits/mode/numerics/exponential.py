"""Exponentials, logarithms and powers, for every float32 and float64 argument."""

import math

import torch
from torch import Tensor

from samebits.mode.kernels import fused
from samebits.mode.numerics import float32
from samebits.mode.numerics.basic import (
    LN2,
    ROOT_HALF,
    constants,
    floating,
    ldexp_,
    polynomial,
    power_of_two,
    whole_power,
)

LN10 = 2.302585092994046

# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_PARTS = {
    torch.float32: (0.693359375, -2.1219444005469057e-4),
    torch.float64: (0.6931471803691238, 1.9082149292705877e-10),
}
_EXP_DOMAIN = {torch.float32: (-104.0, 89.0), torch.float64: (-746.0, 710.0)}
_EXPM1_SERIES = {
    dtype: tuple(1 / math.factorial(k + 1) for k in range(terms))
    for dtype, terms in ((torch.float32, 7), (torch.float64, 13))
}
_ATANH_SERIES = {
    dtype: tuple(2 / (2 * k + 1) for k in range(terms))
    for dtype, terms in ((torch.float32, 5), (torch.float64, 11))
}
_SQUARING_UP_TO = 64


def _split_exp(x: Tensor) -> tuple[Tensor, Tensor]:
    """Whole n and small q with e**x = 2**n * (1 + q), for `x` in the domain."""
    log2e, high, low = constants(x.dtype, 1 / LN2, *_LN2_PARTS[x.dtype])
    doublings = (x * log2e).round_()
    rest = (x - doublings * high).sub_(doublings * low)
    return doublings.nan_to_num_(), polynomial(rest, _EXPM1_SERIES[x.dtype]).mul_(rest)


@fused
def exp(x: Tensor) -> Tensor:
    if x.dtype == torch.float32:
        return float32.exp(x)
    doublings, small = _split_exp(x.clamp(*_EXP_DOMAIN[x.dtype]))
    return ldexp_(small.add_(1.0), doublings)


def exp2(x: Tensor) -> Tensor:
    limit = 200.0 if x.dtype == torch.float32 else 1100.0
    exponent = floating(x).clamp(-limit, limit)
    doublings = exponent.round().nan_to_num_()
    return ldexp_(exp((exponent - doublings) * LN2), doublings).to(x.dtype)


def _moderate_expm1(x: Tensor) -> Tensor:
    doublings, small = _split_exp(x.clamp(-40.0, 40.0))
    scale = power_of_two(doublings, x.dtype)
    return small.mul_(scale).add_(scale.sub_(1.0))


def expm1(x: Tensor) -> Tensor:
    return torch.where(x > 40, exp(x), _moderate_expm1(x))


@fused
def tanh(x: Tensor) -> Tensor:
    less_one = _moderate_expm1(x.abs().mul_(-2.0))
    return less_one.div_(less_one + 2.0).copysign_(x)


@fused
def sigmoid(x: Tensor) -> Tensor:
    return exp(-x).add_(1.0).reciprocal_()


def _split_log(x: Tensor) -> tuple[Tensor, Tensor]:
    """Whole n and small r with log x = n log 2 + r. r carries the special values."""
    x = floating(x)
    fraction, exponent = torch.frexp(x)
    is_low = (fraction < ROOT_HALF).to(x.dtype)
    fraction = fraction * (is_low + 1.0)
    z = (fraction - 1.0).div_(fraction + 1.0)
    rest = polynomial(z * z, _ATANH_SERIES[x.dtype]).mul_(z)
    rest.masked_fill_(x < 0, math.nan).masked_fill_(x == 0, -math.inf)
    return exponent - is_low, rest.masked_fill_(x == math.inf, math.inf)


@fused
def log(x: Tensor) -> Tensor:
    doublings, rest = _split_log(x)
    high, low = _LN2_PARTS[rest.dtype]
    return rest.add_(doublings * low).add_(doublings * high).to(x.dtype)


def log2(x: Tensor) -> Tensor:
    doublings, rest = _split_log(x)
    return rest.mul_(1 / LN2).add_(doublings).to(x.dtype)


def log10(x: Tensor) -> Tensor:
    given = floating(x)
    result = log(given).mul_(1 / LN10)
    whole = result.round()  # people take the floor of this, so a power of ten must come out whole
    return torch.where(power(given.new_full((), 10.0), whole) == given, whole, result).to(x.dtype)


@fused
def log1p(x: Tensor) -> Tensor:
    given = floating(x)
    rounded = given + 1.0
    correction = (given - (rounded - 1.0)).div_(rounded).nan_to_num_(0.0, 0.0, 0.0)
    return log(rounded).add_(correction).to(x.dtype)


@fused
def softplus(x: Tensor) -> Tensor:
    """log(1 + e**x)"""
    return log1p(exp(-x.abs())).add_(x.clamp(min=0.0)).add_(0.0)


@fused
def power(base: Tensor, exponent: Tensor) -> Tensor:
    """Return `base ** exponent`, with C's special cases."""
    x, y = torch.broadcast_tensors(floating(base), floating(exponent))
    size, is_whole = x.abs(), y == y.round()
    of_size = float32.power if x.dtype == torch.float32 else _power_float64
    result = of_size(size, y).masked_fill_(size == 1, 1.0)
    is_odd = is_whole & (y * 0.5 != (y * 0.5).round())
    result = torch.where(is_odd, result.copysign(x), result)
    return result.masked_fill_((x < 0) & (x > -math.inf) & ~is_whole, math.nan)


def _power_float64(size: Tensor, y: Tensor) -> Tensor:
    """Small whole powers are multiplied out, and so are exact where they can be."""
    by_squaring = (y == y.round()) & (y.abs() <= _SQUARING_UP_TO)
    steps = y.abs().masked_fill_(~by_squaring, 0.0).long()
    multiplied, square = torch.ones_like(size), size
    for bit in range(_SQUARING_UP_TO.bit_length()):
        multiplied = torch.where(steps & (1 << bit) != 0, multiplied * square, multiplied)
        square = whole_power(square, 2)
    multiplied = torch.where(y < 0, multiplied.reciprocal(), multiplied)
    return torch.where(by_squaring, multiplied, exp2(y * log2(size)))
