"""Batch, layer and group norm. Instance, RMS and weight norm are in calls/layers.py."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from samebits.mode.kernels import fused
from samebits.mode.numerics.basic import divide, rsqrt
from samebits.mode.numerics.sums import count, moments, total_of
from samebits.mode.rules.registry import Maybe, check_same_type, rule

Wanted = Sequence[bool]


def _moments(x: Tensor, dims: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, the variance and the inverse deviation."""
    centre, squares = moments(x, dims)
    return centre, *_variance_and_scale(squares, count(x, dims), eps)


@fused
def _variance_and_scale(squares: Tensor, n: int, eps: float) -> tuple[Tensor, Tensor]:
    variance = divide(squares, n)
    return variance, rsqrt(variance + eps)


@fused
def _normalise(
    x: Tensor, centre: Tensor, scale: Tensor, weight: Maybe = None, bias: Maybe = None
) -> Tensor:
    check_same_type(x, weight, bias)
    result = (x - centre).mul_(scale)
    result = result if weight is None else result.mul_(weight)
    return result if bias is None else result.add_(bias)


def _reshape_all(shape: Sequence[int], *tensors: Maybe) -> list[Maybe]:
    return [x if x is None else x.reshape(shape) for x in tensors]


def _gradient_terms(
    grad: Tensor, x: Tensor, centre: Tensor, scale: Tensor, weight: Maybe = None
) -> tuple[Tensor, Tensor]:
    inner = grad.clone() if weight is None else grad * weight
    return _normalise(x, centre, scale).mul_(inner), inner


def _input_gradient(
    grad: Tensor, x: Tensor, centre: Tensor, scale: Tensor, weight: Maybe, dims: list[int]
) -> Tensor:
    along, whole = total_of(_gradient_terms, [grad, x, centre, scale, weight], dims, True)
    n = count(x, dims)
    return _slope(x, grad, centre, scale, weight, divide(along, n), divide(whole, n))


@fused
def _slope(
    x: Tensor,
    grad: Tensor,
    centre: Tensor,
    scale: Tensor,
    weight: Maybe,
    along: Tensor,
    level: Tensor,
) -> Tensor:
    result = _normalise(x, centre, scale, along, level).neg_()
    return result.add_(grad if weight is None else grad * weight).mul_(scale)


@fused
def _batch_slope(
    x: Tensor,
    grad: Tensor,
    centre: Tensor,
    scale: Tensor,
    gain: Tensor,
    along: Tensor,
    level: Tensor,
) -> Tensor:
    return _normalise(x, centre, scale, along, level).add_(grad).mul_(gain)


def _per_channel(x: Tensor) -> tuple[list[int], list[int]]:
    """Return the axes other than the channels', and the shape that broadcasts over them."""
    return [0, *range(2, x.ndim)], [x.shape[1], *[1] * (x.ndim - 2)]


@rule("native_batch_norm", "_native_batch_norm_legit.")
def batch_norm(
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    dims, shape = _per_channel(x)
    check_same_type(x, running_mean, running_var)
    weight, bias = _reshape_all(shape, weight, bias)
    if not training:
        if running_mean is None or running_var is None:
            raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
        centre, scale = running_mean.view(shape), rsqrt(running_var + eps).view(shape)
        return _normalise(x, centre, scale, weight, bias), x.new_empty(0), x.new_empty(0)
    centre, variance, scale = _moments(x, dims, eps)
    n = count(x, dims)
    for running, latest, share in (
        (running_mean, centre, momentum),
        (running_var, variance, momentum * n / max(n - 1, 1)),
    ):
        if running is not None and n:
            running.mul_(1 - momentum).add_(latest.view(running.shape) * share)
    return _normalise(x, centre, scale, weight, bias), centre.view(-1), scale.view(-1)


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_alone(x: Tensor, weight: Maybe, bias: Maybe, *rest: Any) -> tuple[Tensor, ...]:
    return batch_norm(x, weight, bias, None, None, *rest)


@rule("native_batch_norm_backward")
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Maybe,
    running_mean: Tensor,
    running_var: Tensor,
    centre: Tensor,
    scale: Tensor,
    training: bool,
    eps: float,
    wanted: Wanted,
) -> tuple[Maybe, Maybe, Maybe]:
    dims, shape = _per_channel(x)
    if not training:
        centre, scale = running_mean, rsqrt(running_var + eps)
    centre, scale = centre.view(shape), scale.view(shape)
    weight_grad, bias_grad = total_of(_gradient_terms, [grad, x, centre, scale], dims)
    x_grad = None
    if wanted[0]:
        gain = scale if weight is None else scale * weight.view(shape)
        share = -1 / max(count(x, dims), 1)
        along, level = weight_grad.view(shape) * share, bias_grad.view(shape) * share
        if training:
            x_grad = _batch_slope(x, grad, centre, scale, gain, along, level)
        else:
            x_grad = grad * gain
    return x_grad, weight_grad if wanted[1] else None, bias_grad if wanted[2] else None


@rule("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    for found in (x.shape[-len(shape) :], *(p.shape for p in (weight, bias) if p is not None)):
        if list(found) != list(shape):
            raise RuntimeError(f"Given normalized_shape={shape}, but got size {list(found)}")
    centre, _, scale = _moments(x := x.contiguous(), list(range(-len(shape), 0)), eps)
    return _normalise(x, centre, scale, weight, bias), centre, scale


@rule("native_layer_norm_backward")
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    centre: Tensor,
    scale: Tensor,
    weight: Maybe,
    bias: Maybe,
    wanted: Wanted,
) -> tuple[Maybe, Maybe, Maybe]:
    x, dims = x.contiguous(), list(range(-len(shape), 0))
    x_grad = _input_gradient(grad, x, centre, scale, weight, dims) if wanted[0] else None
    if not any(wanted[1:]):
        return x_grad, None, None
    count = x.shape[: -len(shape)].numel()
    rows = [part.reshape(count, *part.shape[-len(shape) :]) for part in (grad, x, centre, scale)]
    weight_grad, bias_grad = total_of(_gradient_terms, rows, 0)
    return x_grad, weight_grad if wanted[1] else None, bias_grad if wanted[2] else None


@rule("native_group_norm")
def group_norm(
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    samples: int,
    channels: int,
    positions: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    grouped = x.contiguous().view(samples, groups, channels // groups * positions)
    centre, _, scale = _moments(grouped, [2], eps)
    centres, scales = _by_channel(x, centre, scale)
    weight, bias = _reshape_all(_per_channel(x)[1], weight, bias)
    result = _normalise(x.contiguous(), centres, scales, weight, bias)
    return result, centre.squeeze(2), scale.squeeze(2)


def _by_channel(x: Tensor, *of_groups: Tensor) -> list[Tensor]:
    """Return each group's value for each of its channels, shaped to broadcast against `x`."""
    groups, shape = of_groups[0].shape[1], (len(x), *_per_channel(x)[1])
    return [part.expand(-1, -1, x.shape[1] // groups).reshape(shape) for part in of_groups]


@rule("native_group_norm_backward")
def group_norm_backward(
    grad: Tensor,
    x: Tensor,
    centre: Tensor,
    scale: Tensor,
    weight: Maybe,
    samples: int,
    channels: int,
    positions: int,
    groups: int,
    wanted: Wanted,
) -> tuple[Maybe, Maybe, Maybe]:
    dims, shape = _per_channel(x)
    grouped = samples, groups, channels // groups * positions
    x, centre, scale, x_grad = x.contiguous(), centre.unsqueeze(2), scale.unsqueeze(2), None
    if wanted[0]:
        inner = (grad if weight is None else grad * weight.view(shape)).reshape(grouped)
        x_grad = _input_gradient(inner, x.view(grouped), centre, scale, None, [2]).view(x.shape)
    terms = [grad, x, *_by_channel(x, centre, scale)]
    weight_grad, bias_grad = total_of(_gradient_terms, terms, dims)
    return x_grad, weight_grad if wanted[1] else None, bias_grad if wanted[2] else None
