"""The losses that torch does not itself break down, and their gradients."""

import torch
from torch import Tensor

from samebits.mode.numerics.basic import divide
from samebits.mode.numerics.exponential import log, log1p, sigmoid, softplus
from samebits.mode.numerics.sums import mean, total
from samebits.mode.refusal import require
from samebits.mode.rules.registry import Maybe, check_same_type, rule

_NONE, _MEAN = 0, 1  # ATen's codes for a reduction; 2 is the sum


def _reduce(losses: Tensor, reduction: int, weight: Maybe = None) -> Tensor:
    losses = losses if weight is None else losses.mul_(weight)
    return losses if reduction == _NONE else mean(losses) if reduction == _MEAN else total(losses)


def _chain_gradient(slope: Tensor, grad: Tensor, reduction: int) -> Tensor:
    return slope * (divide(grad, slope.numel()) if reduction == _MEAN else grad)


@rule("mse_loss")
def mse(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    error = x - target
    return _reduce(error * error, reduction)


@rule("mse_loss_backward")
def mse_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _chain_gradient((x - target) * 2.0, grad, reduction)


@rule("huber_loss")
def huber(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    if delta <= 0:
        raise RuntimeError("huber_loss does not support non-positive values for delta.")
    size = (x - target).abs()
    losses = torch.where(size < delta, size * size * 0.5, (size - 0.5 * delta) * delta)
    return _reduce(losses, reduction)


@rule("huber_loss_backward")
def huber_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _chain_gradient((x - target).clamp(-delta, delta), grad, reduction)


@rule("smooth_l1_loss")
def smooth_l1(x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Tensor:
    if beta < 0:
        raise RuntimeError("smooth_l1_loss does not support negative values for beta.")
    size = (x - target).abs()
    losses = torch.where(size < beta, divide(size * size, 2 * beta), size - 0.5 * beta)
    return _reduce(losses, reduction)


@rule("smooth_l1_loss_backward")
def smooth_l1_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float
) -> Tensor:
    error = x - target
    slope = divide(error, beta).clamp(-1.0, 1.0) if beta else error.sign()
    return _chain_gradient(slope, grad, reduction)


@rule("soft_margin_loss")
def soft_margin(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduce(softplus(-x * target.expand_as(x)), reduction)


@rule("soft_margin_loss_backward")
def soft_margin_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _chain_gradient(-target * sigmoid(-x * target), grad, reduction)


@rule("binary_cross_entropy")
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Maybe = None, reduction: int = _MEAN
) -> Tensor:
    check_same_type(x, target)
    is_valid = (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)
    require(is_valid, "all elements of input and target should be between 0 and 1")
    losses = (target - 1.0) * log1p(-x).clamp(min=-100.0) - target * log(x).clamp(min=-100.0)
    return _reduce(losses, reduction, weight)


@rule("binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Maybe = None, reduction: int = _MEAN
) -> Tensor:
    slope = (x - target) / ((-x + 1.0) * x).clamp(min=1e-12)
    return _chain_gradient(slope if weight is None else slope * weight, grad, reduction)


@rule("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Maybe = None,
    positive_weight: Maybe = None,
    reduction: int = _MEAN,
) -> Tensor:
    shared = softplus(-x.abs())
    if_true, if_false = shared + torch.threshold(-x, 0, 0), shared + torch.threshold(x, 0, 0)
    if positive_weight is not None:
        if_true = if_true * positive_weight
    losses = if_true * target + if_false * (-target + 1.0)
    return _reduce(losses.to(target.dtype), reduction, weight)


def _read_targets(
    x: Tensor, target: Tensor, weight: Maybe, ignored: int
) -> tuple[int, Tensor, Tensor]:
    """Return the axis of the classes, an index along it, and each target's weight."""
    axis = min(1, x.ndim - 1)
    check_same_type(x, weight)
    if target.dtype not in (torch.int64, torch.uint8):
        raise RuntimeError(f"expected target dtype to be Long or Byte, but got {target.dtype}")
    target = target.reshape(()) if x.ndim == 1 else target
    if target.shape != x.shape[:axis] + x.shape[axis + 1 :]:
        raise RuntimeError(f"size mismatch (got input: {x.shape}, target: {target.shape})")
    if weight is not None and weight.numel() != x.shape[axis]:
        raise RuntimeError(f"weight tensor should be defined for all {x.shape[axis]} classes")
    is_ignored = target.long() == ignored
    index = target.long().masked_fill(is_ignored, 0)
    is_inside = (index >= 0) & (index < x.shape[axis])
    require(is_inside, lambda: IndexError(f"Target {int(index[~is_inside][0])} is out of bounds."))
    weights = x.new_ones(index.shape) if weight is None else weight.take(index)
    return axis, index.unsqueeze(axis), weights.masked_fill_(is_ignored, 0.0)


@rule("nll_loss_forward", "nll_loss2d_forward")
def nll(
    x: Tensor, target: Tensor, weight: Maybe, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    axis, index, weights = _read_targets(x, target, weight, ignored)
    losses = x.gather(axis, index).squeeze(axis).neg().mul_(weights)
    losses.masked_fill_(target.view(losses.shape).long() == ignored, 0.0)
    if reduction == _NONE:
        return losses, x.new_zeros(())
    whole = total(weights)
    return total(losses) / whole if reduction == _MEAN else total(losses), whole


@rule("nll_loss_backward", "nll_loss2d_backward")
def nll_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Maybe,
    reduction: int,
    ignored: int,
    whole: Tensor,
) -> Tensor:
    axis, index, weights = _read_targets(x, target, weight, ignored)
    slopes = weights.neg_() * (grad / whole if reduction == _MEAN else grad)
    slopes.masked_fill_(target.view(slopes.shape).long() == ignored, 0.0)
    return x.new_zeros(x.shape).scatter_(axis, index, slopes.unsqueeze(axis))
