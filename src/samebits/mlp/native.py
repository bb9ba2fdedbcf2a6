"""The `native` arithmetic: the functions of `on_grid` in ordinary float32 PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional

_NEGLIGIBLE = 2.0**-80


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`x @ weight.T + bias` for a batch of rows."""
    return functional.linear(x, weight, bias)


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Each row's cross-entropy."""
    if logits.requires_grad:
        # A confident model's gradients turn denormal, which slows every product behind them.
        logits.register_hook(lambda grad: functional.hardshrink(grad, _NEGLIGIBLE))
    return functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Each row's mean squared error."""
    return mean(functional.mse_loss(outputs, targets, reduction="none"))


def mean(x: Tensor) -> Tensor:
    """The mean over the last axis."""
    return x.mean(-1)


def sqrt(x: Tensor) -> Tensor:
    """The square root."""
    return torch.sqrt(x)


def descend(
    weights: Tensor, velocity: Tensor, gradient: Tensor, momentum: float, lr: Tensor, buffer: Tensor
) -> None:
    """One step of SGD with momentum, in place, in two fused passes."""
    torch.add(gradient, velocity, alpha=momentum, out=velocity)
    weights.addcmul_(velocity, lr, value=-1)
