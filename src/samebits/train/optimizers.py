"""SGD and AdamW as torch.optim defines them, with no fused multiply-add.

All that changes between steps is a tensor on the device, so a step can be captured in a graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from samebits.arithmetic.interface import ARITHMETICS
from samebits.train.recipe import Recipe

_TINY = 2.0**-80
_BETA2 = 0.999
_EPSILON = 1e-8


def _single(value: float) -> float:
    """`value` rounded to float32 here, so that no device can round it otherwise."""
    return float(np.float32(value))


class Optimizer(ABC):
    """Moves the parameters into one vector, `weights`, so that an update is a few long passes."""

    def __init__(self, parameters: Sequence[nn.Parameter], recipe: Recipe) -> None:
        self.recipe = recipe
        self.weights = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(self.weights, parameters)
        self.lr = self.weights.new_zeros(())
        self.velocity = torch.zeros_like(self.weights)
        self.state = {"weights": self.weights, "velocity": self.velocity}
        self._gradient = torch.empty_like(self.weights)

    def set_lr(self, lr: float) -> None:
        self.lr.fill_(_single(lr))

    def step(self, gradients: Sequence[Tensor]) -> None:
        torch.cat([gradient.reshape(-1) for gradient in gradients], out=self._gradient)
        self._update(self._gradient)

    def zero_tiny_values(self) -> None:
        """Zero what has decayed below 2**-80, before it turns denormal and slows every pass."""
        for values in self.state.values():
            torch.hardshrink(values, _TINY, out=values)

    @abstractmethod
    def _update(self, gradient: Tensor) -> None:
        """Change the weights. `gradient` may be overwritten."""


class SGD(Optimizer):
    def _update(self, gradient: Tensor) -> None:
        if self.recipe.weight_decay:
            gradient.add_(self.weights * _single(self.recipe.weight_decay))
        self.velocity.mul_(_single(self.recipe.momentum)).add_(gradient)
        self.weights.sub_(torch.mul(self.velocity, self.lr, out=gradient))


class AdamW(Optimizer):
    """The recipe's momentum is beta1."""

    def __init__(self, parameters: Sequence[nn.Parameter], recipe: Recipe) -> None:
        super().__init__(parameters, recipe)
        self.squares = torch.zeros_like(self.weights)
        self.betas = self.weights.new_tensor([recipe.momentum, _BETA2])
        self.powers = torch.ones_like(self.betas)
        self.state |= {"squares": self.squares, "powers": self.powers}

    def _update(self, gradient: Tensor) -> None:
        beta1, beta2 = _single(self.recipe.momentum), _single(_BETA2)
        bias1, bias2 = 1.0 - self.powers.mul_(self.betas)
        if self.recipe.weight_decay:
            self.weights.mul_(1.0 - self.lr * _single(self.recipe.weight_decay))
        self.velocity.mul_(beta1).add_(gradient * _single(1 - beta1))
        self.squares.mul_(beta2).add_(gradient.mul_(gradient).mul_(_single(1 - beta2)))
        root = ARITHMETICS[self.recipe.arithmetic].sqrt(self.squares / bias2)
        direction = torch.div(self.velocity, root.add_(_single(_EPSILON)), out=gradient)
        self.weights.sub_(direction.mul_(self.lr / bias1))


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "adamw": AdamW}
