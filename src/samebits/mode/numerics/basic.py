"""Division, roots, polynomials and powers of two, for float32 and float64."""

import math
from collections.abc import Callable
from functools import lru_cache, partial, reduce

import numpy as np
import torch
from torch import Tensor

from samebits.mode.kernels import fma, fused, primitive

Function = Callable[[Tensor], Tensor]

LN2 = 0.6931471805599453
ROOT_HALF = 0.7071067811865476

_EXPONENT_FIELD = 0x7FF << 52


def floating(x: Tensor) -> Tensor:
    """Return floats as they are, and integers in the default float type, as torch promotes them."""
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def divide(x: Tensor, divisor: float) -> Tensor:
    """Return a true division. Given a plain number, CUDA would multiply by its reciprocal."""
    return x / x.new_full((), divisor)


@lru_cache(maxsize=256)
def constants(dtype: torch.dtype, *values: float) -> tuple[Tensor, ...]:
    """Numbers as tensors, which torch multiplies and adds with half the overhead."""
    return torch.tensor(values, dtype=dtype, device="cpu").unbind()


def polynomial(x: Tensor, coefficients: tuple[float, ...]) -> Tensor:
    """Horner's rule, lowest power first, with fused multiply-adds in float32."""
    first, *middle, last = constants(x.dtype, *coefficients)
    if x.dtype == torch.float32:
        return reduce(lambda so_far, term: fma(so_far, x, term), [*reversed(middle), first], last)
    result = x * last
    for coefficient in reversed(middle):
        result.add_(coefficient).mul_(x)
    return result.add_(first)


def binade(magnitudes: Tensor) -> Tensor:
    """The greatest power of two up to each magnitude, in float64. Infinite for inf and NaN."""
    return (magnitudes.double().view(torch.int64) & _EXPONENT_FIELD).view(torch.float64)


def power_of_two(exponents: Tensor, dtype: torch.dtype) -> Tensor:
    """2**exponents, for whole exponents in the normal range of `dtype`."""
    if dtype == torch.float32:
        return ((exponents.int() + 127) << 23).view(dtype)
    return ((exponents.long() + 1023) << 52).view(dtype)


def ldexp_(x: Tensor, doublings: Tensor) -> Tensor:
    """Return `x * 2**doublings`, in two steps, to reach the denormal numbers and infinity."""
    half = (doublings * 0.5).floor_()
    return x.mul_(power_of_two(half, x.dtype)).mul_(power_of_two(doublings - half, x.dtype))


@partial(primitive, "sqrt")
def _sqrt_float32(x: Tensor) -> Tensor:
    if not x.is_cpu:
        # No float32 root lies so near a tie that the last bits of a float64 root could move it.
        return x.double().sqrt_().float()
    # numpy uses the processor's instruction, and torch a library that can be a bit off.
    result = torch.empty_like(x)
    with np.errstate(invalid="ignore"):
        np.sqrt(x.numpy(force=True), out=result.numpy())
    return result


@fused
def sqrt(x: Tensor) -> Tensor:
    """Correctly rounded in float32, and within one unit in the last place in float64."""
    if x.dtype == torch.float32:
        return _sqrt_float32(x)
    # Libraries differ in a float64 root's last bit, so refine the float32 one by Newton's method.
    fraction, exponent = torch.frexp(x)
    fraction = fraction * ((exponent & 1) + 1)
    root = rough = sqrt(fraction.float()).double()
    for _ in range(2):
        root = (root + fraction / root) * 0.5
    return torch.where((x > 0) & (x < math.inf), root * power_of_two(exponent >> 1, x.dtype), rough)


@fused
def rsqrt(x: Tensor) -> Tensor:
    return sqrt(x).reciprocal_()


def whole_power(x: Tensor, exponent: int) -> Tensor:
    """Return `x ** exponent` by repeated squaring."""
    if exponent < 0:
        return whole_power(x.reciprocal(), -exponent)
    if exponent <= 1:
        return x.clone() if exponent else torch.ones_like(x)
    half = x if exponent < 4 else whole_power(x, exponent // 2)
    return (half * half).mul_(x) if exponent % 2 else half * half
