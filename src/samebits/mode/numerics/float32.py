"""The exponential, powers and sines, in float32 and integers alone."""

import math

import numpy as np
import torch
from torch import Tensor

from samebits.mode.kernels import fma
from samebits.mode.numerics.basic import (
    LN2,
    ROOT_HALF,
    constants,
    ldexp_,
    polynomial,
    power_of_two,
)

Pair = tuple[Tensor, Tensor]  # a number as the sum of two, which has twice the digits

# Added to a small number, this leaves the nearest whole number in the lowest bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * (1 << 23), 0x4B400000
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(8))
_LOG2_SERIES = tuple(2 / LN2 / (2 * k + 1) for k in range(7))
_EXP2_SERIES = tuple(math.prod([LN2] * k) / math.factorial(k) for k in range(10))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(5))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(6))
# The binary digits of 2 / pi, 32 to a word, after a word of zeros.
_DIGITS = "00000000 A2F9836E 4E441529 FC2757D1 F534DDC0 DB629599 3C439041 FE5163AB"
_TWO_OVER_PI = [int(word, 16) for word in _DIGITS.split()]
_WORD = (1 << 32) - 1


def exp(x: Tensor) -> Tensor:
    x = x.clamp(-104.0, 89.0)
    log2e, rounder, high, low = constants(x.dtype, 1 / LN2, _ROUNDER, -0.693359375, 2.12194440e-4)
    shifted = fma(x, log2e, rounder)
    whole, doublings = shifted - _ROUNDER, shifted.view(torch.int32) - _ROUNDER_BITS
    result, half = polynomial(fma(whole, low, fma(whole, high, x)), _EXP_SERIES), doublings >> 1
    return result.mul_(power_of_two(half, x.dtype)).mul_(power_of_two(doublings - half, x.dtype))


def _pair(x: Tensor) -> Pair:
    return x, torch.zeros_like(x)


def _constant(like: Tensor, value: float) -> Pair:
    high = float(np.float32(value))
    return like.new_full((), high), like.new_full((), value - high)


def _add(a: Pair, b: Pair) -> Pair:
    high = a[0] + b[0]
    part = high - a[0]
    return high, (a[0] - (high - part)) + (b[0] - part) + (a[1] + b[1])


def _multiply(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    return high, fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -high)))


def _series(x: Pair, coefficients: tuple[float, ...], in_pairs: int) -> Pair:
    result = _pair(polynomial(x[0], coefficients[in_pairs:]))
    for coefficient in reversed(coefficients[:in_pairs]):
        result = _add(_multiply(result, x), _constant(x[0], coefficient))
    return result


def power(size: Tensor, y: Tensor) -> Tensor:
    """`size ** y` for a size that is not negative: so nearly right that exact powers are exact."""
    fraction, exponent = torch.frexp(size)
    is_low = (fraction < ROOT_HALF).float()
    fraction = fraction * (is_low + 1.0)
    top, (bottom, bottom_low) = fraction - 1.0, _add(_pair(fraction), _constant(size, 1.0))
    high = top / bottom
    z = high, (fma(-high, bottom, top) - high * bottom_low) / bottom
    log2 = _add(_pair(exponent - is_low), _multiply(_series(_multiply(z, z), _LOG2_SERIES, 2), z))
    wanted = _multiply(log2, _pair(y))
    doublings = wanted[0].clamp(-200.0, 200.0).round_().nan_to_num_()
    rest = _add(_pair(wanted[0] - doublings), _pair(wanted[1]))
    result = ldexp_(torch.add(*_series(rest, _EXP2_SERIES, 3)), doublings)
    rough = y * log2[0].masked_fill(size == 0, -math.inf).masked_fill(size == math.inf, math.inf)
    result = torch.where(rough.abs() < 190, result, (rough * math.inf).clamp(min=0.0))
    return result.masked_fill(y == 0, 1.0)


def sin_cos(x: Tensor) -> Pair:
    """Payne and Hanek's reduction, in integers, which is exact for an angle of any size."""
    size = x.abs()
    bits = size.clamp(min=0.5).nan_to_num(0.5).view(torch.int32).long()
    digits, skipped = bits & (1 << 23) - 1 | 1 << 23, (bits >> 23) - 120
    word, shift = skipped >> 5, 32 - (skipped & 31)

    def window(place: int) -> Tensor:
        found = torch.zeros_like(word)
        for first in range(5):
            high, low = _TWO_OVER_PI[first + place : first + place + 2]
            found = found.masked_fill(word == first, ((high ^ 1 << 31) - (1 << 31) << 32) + low)
        return (found >> shift & _WORD) * digits

    # In 2**-64 turns. Digits before the window make whole turns, and those after it are too small.
    quadrant, angle = _reduce_angle((window(0) << 32) + window(1) + (window(2) >> 32))
    is_small = size < 0.5
    angle = torch.where(is_small, size, angle).masked_fill(~(size < math.inf), math.nan)
    sine, cosine = _in_quadrant(quadrant.masked_fill(is_small, 0), angle)
    return torch.where(x.signbit(), -sine, sine), cosine


def sin_cos_of_turns(turns: Tensor) -> Pair:
    """Return the sine and cosine of an int64 number of 2**-64 turns."""
    return _in_quadrant(*_reduce_angle(turns))


def _reduce_angle(turns: Tensor) -> Pair:
    quadrant = turns + (1 << 61) >> 62
    rest = turns - (quadrant << 62)
    high = rest.float()
    pair = high, (rest - high.long()).float()
    return quadrant, torch.add(*_multiply(pair, _constant(high, math.ldexp(math.tau, -64))))


def _in_quadrant(quadrant: Tensor, angle: Tensor) -> Pair:
    square = angle * angle
    sine = fma(polynomial(square, _SINE[1:]) * square, angle, angle)
    cosine, is_odd, sign = polynomial(square, _COSINE), quadrant & 1 != 0, 1 - (quadrant & 2)
    return torch.where(is_odd, cosine, sine) * sign, torch.where(is_odd, -sine, cosine) * sign
