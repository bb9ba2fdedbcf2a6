"""Random tensors from the integer streams. Element i, in row-major order, reads position i."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from samebits.arithmetic.portable import streams
from samebits.mode.numerics.basic import sqrt, whole_power
from samebits.mode.numerics.exponential import exp, log
from samebits.mode.numerics.trigonometric import sin_cos

_CPU_BLOCK = 1 << 15


def _drawn(
    stream: int, n: int, device: torch.device, convert: Callable[[Tensor], Tensor]
) -> Tensor:
    """`convert` of the first `n` draws, made in pieces that stay in a CPU's cache."""
    block = _CPU_BLOCK if device.type == "cpu" else max(n, 1)
    parts = [
        convert(streams.draws(stream, torch.arange(start, min(start + block, n), device=device)))
        for start in range(0, max(n, 1), block)
    ]
    return torch.cat(parts) if parts[1:] else parts[0]


def _fraction(draws: Tensor, bits: int) -> Tensor:
    """The top bits as a float64 in [0, 1)."""
    return ((draws >> 64 - bits) & (1 << bits) - 1).double().mul_(math.ldexp(1, -bits))


def integers(stream: int, like: Tensor) -> Tensor:
    """int64 values with every bit random."""
    return _drawn(stream, like.numel(), like.device, lambda draws: draws).view(like.shape)


def uniform(stream: int, like: Tensor, bits: int = 53) -> Tensor:
    """float64 multiples of 2**-bits in [0, 1)."""
    values = _drawn(stream, like.numel(), like.device, lambda draws: _fraction(draws, bits))
    return values.view(like.shape)


def open_uniform(stream: int, like: Tensor) -> Tensor:
    """float64 values that are neither 0 nor 1."""
    return uniform(stream, like, 52).add_(math.ldexp(1, -53))


def normal(stream: int, like: Tensor) -> Tensor:
    """float64 standard normals, two from each draw by Box and Muller's method."""

    def pairs(draws: Tensor) -> Tensor:
        radius = sqrt(log(_fraction(draws, 52).add_(math.ldexp(1, -53))).mul_(-2.0))
        sine, cosine = sin_cos(_fraction(streams.mix(draws), 53).mul_(math.tau))
        return torch.stack([radius * cosine, radius * sine], 1).view(-1)

    n = like.numel()
    return _drawn(stream, (n + 1) // 2, like.device, pairs)[:n].view(like.shape)


def gamma(stream: int, shape: Tensor) -> Tensor:
    """float64 gamma variates with positive `shape`, by Marsaglia and Tsang's method."""
    is_small = shape < 1
    centre = shape + is_small - 1 / 3
    boost = exp(log(open_uniform(streams.key(stream, "boost"), shape)) / shape).where(is_small, 1.0)
    result, missing = torch.zeros_like(shape), torch.ones_like(is_small)
    while missing.any():
        stream = streams.key(stream, "again")
        x, chance = normal(stream, shape), open_uniform(streams.key(stream, "accept"), shape)
        cube = whole_power(x / sqrt(centre * 9.0) + 1.0, 3)
        result = torch.where(missing, centre * cube, result)
        missing &= ~(log(chance) < x * x * 0.5 + centre * (log(cube) - cube + 1.0))
    return result.mul_(boost)


def coarse_flags(stream: int, like: Tensor, p: float) -> Tensor:
    """Ones with a probability within 2**-17 of `p`, and zeros. A draw makes four of them."""
    n, last_zero = like.numel(), 32767 - round(p * 65536)

    def flags(draws: Tensor) -> Tensor:
        return draws.view(torch.int16).to(like.dtype).sub_(last_zero).clamp_(0.0, 1.0)

    return _drawn(stream, (n + 3) // 4, like.device, flags)[:n].view(like.shape)
