"""The three transforms into which torch.fft and `stft` break down, and new complex tensors."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.mode.numerics import special
from samebits.mode.numerics.basic import divide, floating, sqrt
from samebits.mode.numerics.exponential import exp
from samebits.mode.numerics.fourier import conjugate, transform
from samebits.mode.numerics.trigonometric import sin_cos
from samebits.mode.rules.registry import rule

Dims = Sequence[int]


def _fft(pairs: Tensor, dims: Dims) -> Tensor:
    for dim in dims:
        rows = pairs.movedim(dim, -2)
        found = transform(rows.reshape(-1, *rows.shape[-2:])) if rows.numel() else rows
        pairs = found.reshape(rows.shape).movedim(-2, dim)
    return pairs


def _normalise(x: Tensor, normalization: int, sizes: Sequence[int]) -> Tensor:
    """Divide by 1, the root of the length, or the length, as ATen's code 0, 1 or 2 says."""
    n = math.prod(sizes)
    return divide(x, (1, math.sqrt(n), n)[normalization]).contiguous()


@rule("_fft_r2c")
def real_to_complex(x: Tensor, dims: Dims, normalization: int, onesided: bool) -> Tensor:
    pairs = _fft(torch.stack([x, torch.zeros_like(x)], -1), dims[-1:])
    pairs = pairs.narrow(dims[-1], 0, x.shape[dims[-1]] // 2 + 1) if onesided else pairs
    sizes = [x.shape[dim] for dim in dims]
    return torch.view_as_complex(_normalise(_fft(pairs, dims[:-1]), normalization, sizes))


@rule("_fft_c2c")
def complex_to_complex(x: Tensor, dims: Dims, normalization: int, forward: bool) -> Tensor:
    pairs = torch.view_as_real(x.resolve_conj())
    pairs = _fft(pairs, dims) if forward else conjugate(_fft(conjugate(pairs), dims))
    return torch.view_as_complex(_normalise(pairs, normalization, [x.shape[dim] for dim in dims]))


@rule("_fft_c2r")
def complex_to_real(x: Tensor, dims: Dims, normalization: int, n: int) -> Tensor:
    *others, last = dims
    half = _fft(conjugate(torch.view_as_real(x.resolve_conj())), others)
    mirrored = conjugate(half.narrow(last, 1, (n - 1) // 2).flip(last))
    whole = _fft(torch.cat([half.narrow(last, 0, n // 2 + 1), mirrored], last), [last])
    return _normalise(whole[..., 0], normalization, [whole.shape[dim] for dim in dims])


rule("complex")(torch.complex)


@rule("polar")
def polar(size: Tensor, angle: Tensor) -> Tensor:
    sine, cosine = sin_cos(angle)
    return torch.complex(size * cosine, size * sine)


@rule("angle")
def angle_of_real(x: Tensor) -> Tensor:
    x = floating(x)
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


@rule("kaiser_window")
def kaiser(n: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    result = torch.ones(n, **options)
    if n > 1:
        span = n if periodic else n - 1
        places = divide(torch.arange(n, device="cpu").double() * 2.0, span) - 1.0
        peak = places.new_full((), abs(beta))
        heights = sqrt(-places * places + 1.0) * peak
        ratio = special.scaled_bessel(0, heights) / special.scaled_bessel(0, peak)
        result.copy_(ratio * exp(heights - peak))
    return result
