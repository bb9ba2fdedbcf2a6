"""Random tensors from the integer streams. Element i, in row-major order, reads position i.

Floats come in float64, except that edition 2 gives float32 for a float32 tensor.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.arithmetic.portable import streams
from samebits.mode.kernels import Positions, fused
from samebits.mode.numerics import single
from samebits.mode.numerics.basic import is_single, sqrt, whole_power
from samebits.mode.numerics.exponential import exp, log
from samebits.mode.numerics.trigonometric import sin_cos
from samebits.mode.scope import edition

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


@fused
def _converted(convert: Callable[..., Tensor], key: Tensor, places: Tensor, *args: Any) -> Tensor:
    return convert(streams.draws(key, places), *args)  # type: ignore[arg-type]


def _each(
    convert: Callable[..., Tensor],
    stream: int,
    like: Tensor,
    *args: Any,
    places: Positions | None = None,
) -> Tensor:
    """`convert` of each element's draw, in one kernel. As a tensor, the key traces nothing anew."""
    key = like.new_full((), stream, dtype=torch.int64)
    return _converted(convert, key, places or Positions.of(like.shape), *args)  # type: ignore[arg-type]


def _top(draws: Tensor, bits: int) -> Tensor:
    return (draws >> 64 - bits) & (1 << bits) - 1


def _single_uniform(draws: Tensor) -> Tensor:
    return _top(draws, 24).int().float() * math.ldexp(1, -24)


def _single_open_uniform(draws: Tensor) -> Tensor:
    return ((_top(draws, 40).float() + 0.5) * math.ldexp(1, -40)).clamp(max=1 - math.ldexp(1, -24))


def _single_normal(draws: Tensor) -> Tensor:
    return sqrt(log(_single_open_uniform(draws)) * -2.0) * single.of_turns(draws << 40)[1]


def _flag(draws: Tensor, p: Tensor | float, value: float, dtype: torch.dtype) -> Tensor:
    scaled = p * math.ldexp(1, 62)
    is_set = _top(draws, 62) < (scaled.long() if isinstance(scaled, Tensor) else int(scaled))
    return is_set.to(dtype) if value == 1 else is_set.to(dtype) * value


def _fraction(draws: Tensor, bits: int) -> Tensor:
    """The top bits as a float64 in [0, 1)."""
    return _top(draws, bits).double().mul_(math.ldexp(1, -bits))


def integers(stream: int, like: Tensor) -> Tensor:
    """int64 values with every bit random."""
    return _drawn(stream, like.numel(), like.device, lambda draws: draws).view(like.shape)


def uniform(stream: int, like: Tensor, bits: int = 53) -> Tensor:
    """Multiples of 2**-bits in [0, 1), or of 2**-24 in float32."""
    if is_single(like):
        return _each(_single_uniform, stream, like)
    values = _drawn(stream, like.numel(), like.device, lambda draws: _fraction(draws, bits))
    return values.view(like.shape)


def open_uniform(stream: int, like: Tensor) -> Tensor:
    """Values that are neither 0 nor 1."""
    if is_single(like):
        return _each(_single_open_uniform, stream, like)
    return uniform(stream, like, 52).add_(math.ldexp(1, -53))


def normal(stream: int, like: Tensor) -> Tensor:
    """Standard normals, by Box and Muller's method. In float64 a draw makes two."""
    if is_single(like):
        return _each(_single_normal, stream, like)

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


def below(stream: int, like: Tensor, span: int) -> Tensor:
    """Uniform in [0, span), modulo 2**64."""
    if span == 1 << 64:
        return integers(stream, like)
    if edition() > 1 and span <= 1 << 32:  # the bias is under 2**-31, and no card has to wait
        return _top(integers(stream, like), 63) % span
    mask = (1 << (span - 1).bit_length()) - 1
    result = torch.zeros(like.shape, dtype=torch.int64, device=like.device)
    missing = torch.ones_like(result, dtype=torch.bool)
    while missing.any():  # a draw that would bias the result is made again
        values = integers(stream, like)
        if mask >= 1 << 63:
            fits, values = values < span - (1 << 63), values ^ -(1 << 63)
        else:
            values &= mask
            fits = values <= span - 1
        result = torch.where(missing, values, result)
        missing &= ~fits
        stream = streams.key(stream, "again")
    return result


def flags(stream: int, like: Tensor, p: Tensor | float) -> Tensor:
    """Ones with probability `p`, and zeros."""
    if edition() > 1:
        return _each(_flag, stream, like, p, 1, like.dtype)
    if not isinstance(p, Tensor) and 0.01 <= p <= 0.99 and like.is_floating_point():
        return _coarse_flags(stream, like, float(p))  # dropout must be quick
    return uniform(stream, like) < p


def dropout_factors(stream: int, like: Tensor, p: float, places: Positions) -> Tensor:
    """Edition 2's scaled `flags` for `like`, a part of a larger tensor that lies at `places`."""
    return _each(_flag, stream, like, 1 - p, 1 / (1 - p) if p < 1 else 0, like.dtype, places=places)


def _coarse_flags(stream: int, like: Tensor, p: float) -> Tensor:
    """Ones with a probability within 2**-17 of `p`, and zeros. A draw makes four of them."""
    n, last_zero = like.numel(), 32767 - round(p * 65536)

    def four(draws: Tensor) -> Tensor:
        return draws.view(torch.int16).to(like.dtype).sub_(last_zero).clamp_(0.0, 1.0)

    return _drawn(stream, (n + 3) // 4, like.device, four)[:n].view(like.shape)
