"""Batch, layer and group norm. Instance, RMS and weight norm are in calls/layers.py."""

from collections.abc import Sequence

from torch import Tensor

from samebits.mode.numerics.basic import rsqrt
from samebits.mode.numerics.sums import count, mean, total
from samebits.mode.rules.table import rule, same_type

Maybe = Tensor | None
Wanted = Sequence[bool]


def _standardise(x: Tensor, dims: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`x` with mean 0 and variance 1, and its mean, variance and inverse deviation."""
    centre = mean(x, dims, True)
    deviation = x - centre
    variance = mean(deviation * deviation, dims, True)
    scale = rsqrt(variance + eps)
    return deviation.mul_(scale), centre, variance, scale


def _input_gradient(grad: Tensor, standard: Tensor, scale: Tensor, dims: list[int]) -> Tensor:
    along = standard * mean(grad * standard, dims, True)
    return along.add_(mean(grad, dims, True)).neg_().add_(grad).mul_(scale)


def _affine_(x: Tensor, weight: Maybe, bias: Maybe, shape: Sequence[int]) -> Tensor:
    same_type(x, weight, bias)
    if weight is not None:
        x.mul_(weight.reshape(shape))
    return x if bias is None else x.add_(bias.reshape(shape))


def _per_channel(x: Tensor) -> tuple[list[int], list[int]]:
    """The axes other than the channels', and the shape that broadcasts over them."""
    return [0, *range(2, x.ndim)], [x.shape[1], *[1] * (x.ndim - 2)]


@rule("native_batch_norm")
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
    same_type(x, running_mean, running_var)
    if not training:
        if running_mean is None or running_var is None:
            raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
        standard = (x - running_mean.view(shape)).mul_(rsqrt(running_var + eps).view(shape))
        return _affine_(standard, weight, bias, shape), x.new_empty(0), x.new_empty(0)
    standard, centre, variance, scale = _standardise(x, dims, eps)
    n = count(x, dims)
    for running, latest, share in (
        (running_mean, centre, momentum),
        (running_var, variance, momentum * n / max(n - 1, 1)),
    ):
        if running is not None and n:
            running.mul_(1 - momentum).add_(latest.view(running.shape) * share)
    return _affine_(standard, weight, bias, shape), centre.view(-1), scale.view(-1)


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
    standard = (x - centre.view(shape)).mul_(scale.view(shape))
    weight_grad, bias_grad = total(grad * standard, dims), total(grad, dims)
    x_grad = None
    if wanted[0]:
        gain = (scale if weight is None else scale * weight).view(shape)
        if training:
            share = -1 / max(count(x, dims), 1)
            standard.mul_(weight_grad.view(shape) * share).add_(bias_grad.view(shape) * share)
        x_grad = standard.add_(grad).mul_(gain) if training else grad * gain
    return x_grad, weight_grad if wanted[1] else None, bias_grad if wanted[2] else None


@rule("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    for found in (x.shape[-len(shape) :], *(p.shape for p in (weight, bias) if p is not None)):
        if list(found) != list(shape):
            raise RuntimeError(f"Given normalized_shape={shape}, but got size {list(found)}")
    standard, centre, _, scale = _standardise(x.contiguous(), list(range(-len(shape), 0)), eps)
    return _affine_(standard, weight, bias, shape), centre, scale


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
    standard = (x.contiguous() - centre).mul_(scale)
    inner, dims = grad if weight is None else grad * weight, list(range(-len(shape), 0))
    rows = (x.shape[: -len(shape)].numel(), *shape)
    return (
        _input_gradient(inner, standard, scale, dims) if wanted[0] else None,
        total((grad * standard).reshape(rows), 0) if wanted[1] else None,
        total(grad.reshape(rows), 0) if wanted[2] else None,
    )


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
    standard, centre, _, scale = _standardise(grouped, [2], eps)
    result = _affine_(standard.view(x.shape), weight, bias, _per_channel(x)[1])
    return result, centre.squeeze(2), scale.squeeze(2)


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
    grouped, scale = (samples, groups, channels // groups * positions), scale.unsqueeze(2)
    standard = (x.contiguous().view(grouped) - centre.unsqueeze(2)).mul_(scale)
    inner = (grad if weight is None else grad * weight.view(shape)).reshape(grouped)
    return (
        _input_gradient(inner, standard, scale, [2]).view(x.shape) if wanted[0] else None,
        total(grad * standard.view(x.shape), dims) if wanted[1] else None,
        total(grad, dims) if wanted[2] else None,
    )
