"""Random tensors from the integer streams. Element i, in row-major order, reads position i.

Floats come in float32 for a float32 tensor, and otherwise in float64.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from samebits.base import streams
from samebits.mode.kernels import Positions, fused, stream_key
from samebits.mode.numerics import float32
from samebits.mode.numerics.basic import sqrt, whole_power
from samebits.mode.numerics.exponential import exp, log
from samebits.mode.numerics.trigonometric import sin_cos

# Set while a model of release 0.2's arithmetic is opened or run. What it draws as it is built, such
# as random features, is not among its weights, so it must draw what it drew then.
USE_EDITION_1_DRAWS = ContextVar("as_first_released", default=False)


@fused
def _convert(convert: Callable[..., Tensor], key: Tensor, places: Tensor, *args: Any) -> Tensor:
    return convert(streams.draws(key, places), *args)  # type: ignore[arg-type]


def _draw_each(
    convert: Callable[..., Tensor],
    stream: int,
    like: Tensor,
    *args: Any,
    places: Positions | None = None,
) -> Tensor:
    """Apply `convert` to each element's draw, in one kernel."""
    key = stream_key(stream, like)
    return _convert(convert, key, places or Positions.of(like.shape), *args)  # type: ignore[arg-type]


def _top_bits(draws: Tensor, bits: int) -> Tensor:
    return (draws >> 64 - bits) & (1 << bits) - 1


def _uniform_float32(draws: Tensor) -> Tensor:
    return _top_bits(draws, 24).int().float() * math.ldexp(1, -24)


def _open_uniform_float32(draws: Tensor) -> Tensor:
    values = (_top_bits(draws, 40).float() + 0.5) * math.ldexp(1, -40)
    return values.clamp(max=1 - math.ldexp(1, -24))


def _normal_float32(draws: Tensor) -> Tensor:
    return sqrt(log(_open_uniform_float32(draws)) * -2.0) * float32.sin_cos_of_turns(draws << 40)[1]


def _flag(draws: Tensor, p: Tensor | float, value: float, dtype: torch.dtype) -> Tensor:
    if isinstance(p, Tensor):  # each device casts a float that is out of range in its own way
        is_set = _top_bits(draws, 62) < (p.nan_to_num(0.0).clamp(0, 1) * math.ldexp(1, 62)).long()
    else:
        is_set = _top_bits(draws, 62) < int(p * math.ldexp(1, 62))
    return is_set.to(dtype) if value == 1 else is_set.to(dtype) * value


def _fraction(draws: Tensor, bits: int) -> Tensor:
    """Return the top bits as a float64 in [0, 1)."""
    return _top_bits(draws, bits).double().mul_(math.ldexp(1, -bits))


def integers(stream: int, like: Tensor) -> Tensor:
    """int64 values with every bit random."""
    return _draw_each(torch.clone, stream, like)


def uniform(stream: int, like: Tensor) -> Tensor:
    """Multiples of 2**-53 in [0, 1), or of 2**-24 in float32."""
    if like.dtype == torch.float32:
        return _draw_each(_uniform_float32, stream, like)
    return _draw_each(_fraction, stream, like, 53)


def open_uniform(stream: int, like: Tensor) -> Tensor:
    """Uniform values that are neither 0 nor 1."""
    if like.dtype == torch.float32:
        return _draw_each(_open_uniform_float32, stream, like)
    return _draw_each(_fraction, stream, like, 52).add_(math.ldexp(1, -53))


def normal(stream: int, like: Tensor) -> Tensor:
    """Standard normals, by Box and Muller's method. In float64 a draw makes two."""
    if like.dtype == torch.float32 and not USE_EDITION_1_DRAWS.get():
        return _draw_each(_normal_float32, stream, like)

    draws = integers(stream, like.new_empty((like.numel() + 1) // 2))
    radius = sqrt(log(_fraction(draws, 52).add_(math.ldexp(1, -53))).mul_(-2.0))
    sine, cosine = sin_cos(_fraction(streams.mix(draws), 53).mul_(math.tau))
    pairs = torch.stack([radius * cosine, radius * sine], 1)
    return pairs.view(-1)[: like.numel()].view(like.shape)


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


def integers_below(stream: int, like: Tensor, span: int) -> Tensor:
    """Uniform in [0, span), modulo 2**64."""
    if span == 1 << 64:
        return integers(stream, like)
    # The bias is under 2**-31, and no card has to wait.
    if span <= 1 << 32 and not USE_EDITION_1_DRAWS.get():
        return _top_bits(integers(stream, like), 63) % span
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


def bernoulli(stream: int, like: Tensor, p: Tensor | float) -> Tensor:
    """Ones with probability `p`, and zeros."""
    is_usual = not isinstance(p, Tensor) and 0.01 <= p <= 0.99 and like.is_floating_point()
    if is_usual and USE_EDITION_1_DRAWS.get():  # a draw made four, each from 16 bits
        levels = integers(stream, like).flatten().view(torch.int16)[: like.numel()]
        return (levels > 32767 - round(float(p) * 65536)).view(like.shape)
    return _draw_each(_flag, stream, like, p, 1, like.dtype)


def dropout_factors(stream: int, like: Tensor, p: float, places: Positions) -> Tensor:
    """Scaled `bernoulli` for `like`, a part of a larger tensor that lies at `places`."""
    scale = 1 / (1 - p) if p < 1 else 0
    return _draw_each(_flag, stream, like, 1 - p, scale, like.dtype, places=places)
