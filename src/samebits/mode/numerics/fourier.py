"""The discrete Fourier transform, from small products. A last axis of 2 holds a complex number."""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from samebits.mode.kernels import fused
from samebits.mode.numerics.basic import divide
from samebits.mode.numerics.products import product
from samebits.mode.numerics.trigonometric import sin_cos

_RADIX = 16  # the longest transform that is one product, where the length has such a factor
_LARGEST_PRIME = 97  # and else


def transform(x: Tensor) -> Tensor:
    """Transform each row of `x`, shaped (rows, length, 2), by Cooley and Tukey's method."""
    rows, n = x.shape[:2]
    if n == 1:
        return x.clone()
    candidates = *range(_RADIX, 1, -1), *range(_RADIX + 1, _LARGEST_PRIME + 1)
    p = next((factor for factor in candidates if n % factor == 0), None)
    if p is None:
        return _by_convolution(x)
    matrix, twiddles = _tables(p, q := n // p, x.dtype, x.device)
    columns = x.reshape(rows, p, q, 2).transpose(1, 2).reshape(rows * q, 2 * p)
    first = product(columns, matrix).view(rows, q, p, 2).transpose(1, 2)
    if q == 1:
        return first.reshape(rows, n, 2)
    second = transform(_multiply(first, twiddles).view(rows * p, q, 2))
    return second.view(rows, p, q, 2).transpose(1, 2).reshape(rows, n, 2)


def conjugate(x: Tensor) -> Tensor:
    return torch.stack([x[..., 0], -x[..., 1]], -1)


def _by_convolution(x: Tensor) -> Tensor:
    """Bluestein's method, for a length with no small factor."""
    n = x.shape[1]
    chirp, response = _chirp(n, x.dtype, x.device)
    spectrum = transform(pad(_multiply(x, chirp), (0, 0, 0, len(response) - n)))
    convolved = conjugate(transform(conjugate(_multiply(spectrum, response))))
    return _multiply(convolved[:, :n], chirp)


@fused
def _multiply_parts(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> tuple[Tensor, Tensor]:
    return a * c - b * d, a * d + b * c


def _multiply(x: Tensor, y: Tensor) -> Tensor:
    return torch.stack(_multiply_parts(*x.unbind(-1), *y.unbind(-1)), -1)


def _roots(steps: Tensor, n: int) -> Tensor:
    """exp(-2 pi i steps / n) in float64, exactly so at every quarter turn."""
    quarters = (steps % n * 4 + n // 2) // n
    sine, cosine = sin_cos(divide((steps % n * 4 - quarters * n).double(), n) * (math.pi / 2))
    is_odd, sign = quarters & 1 != 0, 1 - (quarters & 2)
    parts = torch.where(is_odd, -sine, cosine), -torch.where(is_odd, cosine, sine)
    return torch.stack(parts, -1) * sign.unsqueeze(-1)


@lru_cache(64)
def _tables(p: int, q: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    short, long = (torch.arange(n, device="cpu") for n in (p, q))
    roots = _roots(short[:, None] * short, p)
    matrix = torch.stack([roots, conjugate(roots).flip(-1)], 1).view(2 * p, 2 * p)
    twiddles = _roots(short[:, None] * long, p * q)
    return matrix.to(dtype).to(device), twiddles.to(dtype).to(device)


@lru_cache(16)
def _chirp(n: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    places, size = torch.arange(n, device="cpu"), 1 << (2 * n - 2).bit_length()
    chirp = _roots(places * places, 2 * n)
    both_ways = torch.cat([chirp, chirp.new_zeros(size - 2 * n + 1, 2), chirp[1:].flip(0)])
    response = divide(transform(conjugate(both_ways)[None])[0], size)
    return chirp.to(dtype).to(device), response.to(dtype).to(device)
