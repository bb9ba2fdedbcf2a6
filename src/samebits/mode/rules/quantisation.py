"""Fake quantisation, for training a model that will be quantised."""

import math

import torch
from torch import Tensor

from samebits.mode.numerics.basic import divide
from samebits.mode.refusal import require
from samebits.mode.rules.registry import Pair, rule

_LEAST_SCALE = 6.1e-5  # torch's, which float16 can hold


def _quantise(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int) -> Pair:
    """Return the quantised values, and a mask of those that were not clamped."""
    require(x.is_floating_point() and low <= high, "it takes floats, and quant_min <= quant_max")
    require((zero >= low) & (zero <= high), "`zero_point` must be between quant_min and quant_max")
    scaled, scale = x * scale.float().reciprocal(), scale.float()
    levels = (scaled + zero).round() if zero.is_floating_point() else scaled.round() + zero
    values = (levels.nan_to_num(low).clamp(low, high) - zero) * scale + 0.0
    return values.to(x.dtype), (levels >= low) & (levels <= high)


@rule("fake_quantize_per_tensor_affine_cachemask")
def per_tensor(x: Tensor, scale: float, zero: int, low: int, high: int) -> Pair:
    return _quantise(x, x.new_full((), scale), x.new_full((), zero, dtype=torch.int32), low, high)


@rule("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def per_tensor_if(
    x: Tensor, scale: Tensor, zero: Tensor, is_on: Tensor, low: int, high: int
) -> Pair:
    values, mask = _quantise(x, scale.reshape(()), zero.reshape(()).int(), low, high)
    return values.where(is_on := is_on.reshape(()) != 0, x), mask | ~is_on


@rule("fake_quantize_per_channel_affine_cachemask")
def per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int) -> Pair:
    require(0 <= axis < x.ndim, "`axis` must be between 0 and number of dimensions of input")
    require(scale.shape == zero.shape == (x.shape[axis],), "each channel needs a scale and a zero")
    shape = -1, *[1] * (x.ndim - 1 - axis)
    return _quantise(x, scale.view(shape), zero.view(shape), low, high)


def _choose_scale(least: Tensor, most: Tensor, low: int, high: int, is_symmetric: bool) -> Pair:
    """Return the scale and the zero point that cover a range."""
    least, most = least.double().clamp(max=0), most.double().clamp(min=0)
    is_centred, half = (least < 0) & (most > 0) & is_symmetric, (high - low) // 2
    centred = torch.maximum(divide(least, -half - 1), divide(most, max(half, 1)))
    scale = torch.where(is_centred, centred * (2 * half + 1), most - least)
    scale = divide(scale, high - low)
    scale = scale.masked_fill(scale.float().reciprocal().isinf(), 0.1)
    lower, upper = least / scale, most / scale
    zero = torch.where(abs(low) - lower < abs(high) + upper, low - lower, high - upper)
    zero = zero.masked_fill(is_centred, (low + high) / 2)
    return scale.clamp(min=_LEAST_SCALE), zero.clamp(low, high).round()


@rule("_fused_moving_avg_obs_fq_helper")
def observe_and_quantise(
    x: Tensor,
    is_observing: Tensor,
    is_on: Tensor,
    least: Tensor,
    most: Tensor,
    scale: Tensor,
    zero: Tensor,
    rate: float,
    low: int,
    high: int,
    axis: int,
    is_per_channel: bool = False,
    is_symmetric: bool = False,
) -> Pair:
    rows = x.movedim(axis, 0).flatten(1) if is_per_channel else x.reshape(1, -1)
    if is_per_channel and not least.numel():
        for state, start in ((least, math.inf), (most, -math.inf), (scale, 1), (zero, 0)):
            state.resize_(len(rows)).fill_(start)
    if is_observing:
        for state, now in zip((least, most), rows.aminmax(dim=1), strict=True):
            now = now.view_as(state) + 0.0
            state.copy_(torch.where(state.isinf(), now, state + (now - state) * rate))
    if not is_on:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    chosen = _choose_scale(least, most, low, high, is_symmetric)
    for state, now in zip((scale, zero), chosen, strict=True):
        state.copy_(now.view_as(state))
    if is_per_channel:
        return per_channel(x, scale, zero, axis, low, high)
    return per_tensor_if(x, scale, zero, is_on, low, high)
