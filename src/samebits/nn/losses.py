"""The usual losses, row by row, and a classifier's probabilities."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from samebits.mode import exact

TINY = 2.0**-80  # values below it would soon be denormal, and slow down every pass over them


def row_losses(outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Cross-entropy for class indices, and otherwise the mean squared error."""
    if targets.is_floating_point():
        return functional.mse_loss(outputs, targets.flatten(1), reduction="none").mean(-1)
    if outputs.requires_grad:  # a confident model's gradients are tiny
        outputs.register_hook(_without_tiny_values)
    return functional.cross_entropy(outputs, targets, reduction="none", label_smoothing=smoothing)


def _without_tiny_values(gradient: Tensor) -> Tensor:
    return functional.hardshrink(gradient, TINY)


def exact_losses(outputs: Tensor, targets: Tensor) -> np.ndarray:
    """`row_losses` in float64, the same on every machine."""
    with exact():
        wide = targets.double() if targets.is_floating_point() else targets
        return row_losses(outputs.double(), wide).numpy()


def probabilities(logits: Tensor) -> np.ndarray:
    """Each row's, in float64, the same on every machine."""
    with exact():
        return logits.double().softmax(1).numpy()
