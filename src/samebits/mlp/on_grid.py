"""The MLP's `exact` arithmetic: a layer and two losses whose bits do not depend on the machine."""

from typing import Any

import torch
from torch import Tensor

from samebits.mlp.elementary import exp, log
from samebits.mlp.grid import product, product_bits, round_to_grid, total


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        # One rounding of the weights serves both passes, so it must suit the longer sum.
        ctx.bits = product_bits(max(weight.shape))
        rounded_weight = round_to_grid(weight, ctx.bits)
        ctx.save_for_backward(x, rounded_weight)
        # A grid for each row keeps a prediction independent of its batch.
        return product(round_to_grid(x, ctx.bits, by_row=True), rounded_weight.T).add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, rounded_weight = ctx.saved_tensors
        # These sums run over the batch, so its rows now share one grid.
        bits = min(ctx.bits, product_bits(len(x)))
        grad, x = round_to_grid(grad, bits), round_to_grid(x, bits)
        x_grad = product(grad, rounded_weight) if ctx.needs_input_grad[0] else None
        return x_grad, product(grad.T, x), grad.sum(0).float()


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        classes = logits.shape[1]
        wanted = (labels[:, None] == torch.arange(classes, device=labels.device)).double()
        if smoothing:
            wanted.mul_(1 - smoothing).add_(smoothing / classes)
        shifted, probabilities, normaliser = _softmax_parts(logits)
        ctx.save_for_backward(probabilities.sub_(wanted))
        return log(normaliser) - total(shifted * wanted)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return (ctx.saved_tensors[0] * grad[:, None]).float(), None, None


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        probabilities = _softmax_parts(logits)[1]
        ctx.save_for_backward(probabilities)
        return probabilities

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (probabilities,) = ctx.saved_tensors
        return probabilities * (grad - total(grad * probabilities)[:, None])


def _softmax_parts(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    shifted = logits.double() - logits.amax(1, keepdim=True)
    powers = exp(shifted)
    normaliser = total(powers)
    return shifted, powers / normaliser[:, None], normaliser


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`x @ weight.T + bias` for a batch of rows."""
    result: Tensor = _Linear.apply(x, weight, bias)
    return result


def softmax(logits: Tensor) -> Tensor:
    """Class probabilities, in float64."""
    result: Tensor = _Softmax.apply(logits)
    return result


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Each row's cross-entropy."""
    result: Tensor = _CrossEntropy.apply(logits, labels, smoothing)
    return result


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Each row's mean squared error."""
    error = outputs.double() - targets
    return mean(error * error)


def mean(x: Tensor) -> Tensor:
    """The mean over the last axis."""
    return total(x) * (1 / x.shape[-1])


def sqrt(x: Tensor) -> Tensor:
    """The correctly rounded float32 root, which torch's float32 kernel does not give."""
    return x.double().sqrt_().float()


def descend(
    weights: Tensor, velocity: Tensor, gradient: Tensor, momentum: float, lr: Tensor, buffer: Tensor
) -> None:
    """One step of SGD with momentum, in place. `buffer` is overwritten."""
    velocity.mul_(momentum).add_(gradient)
    weights.sub_(torch.mul(velocity, lr, out=buffer))
