"""SGD and AdamW as torch.optim defines them, with no fused multiply-add in `exact`.

All that changes between steps is a tensor on the device, so a step can be captured in a graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from samebits.mlp.arithmetics import ARITHMETICS
from samebits.mlp.recipe import Recipe

TINY = 2.0**-80
BETA2 = 0.999
EPSILON = 1e-8


def single(value: float) -> float:
    """`value` rounded to float32 here, so that no device can round it otherwise."""
    return float(np.float32(value))


class Optimizer(ABC):
    """Moves the parameters into one vector, `weights`, to update, save and restore as one."""

    def __init__(self, parameters: Sequence[nn.Parameter], recipe: Recipe) -> None:
        self.recipe, self.arithmetic = recipe, ARITHMETICS[recipe.arithmetic]
        self.weights = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(self.weights, parameters)
        self.lr = self.weights.new_zeros(())
        self.velocity = torch.zeros_like(self.weights)
        self.state = {"weights": self.weights, "velocity": self.velocity}
        self._buffer = torch.empty_like(self.weights)

    def set_lr(self, lr: float) -> None:
        self.lr.fill_(single(lr))

    def zero_tiny_values(self) -> None:
        """Zero what has decayed below 2**-80, before it turns denormal and slows every pass."""
        for values in self.state.values():
            torch.hardshrink(values, TINY, out=values)

    @abstractmethod
    def step(self, gradients: Sequence[Tensor]) -> None:
        """Change the weights, given each parameter's gradient."""


class SGD(Optimizer):
    """A parameter at a time: with so few passes, joining the gradients would cost too much."""

    def __init__(self, parameters: Sequence[nn.Parameter], recipe: Recipe) -> None:
        super().__init__(parameters, recipe)
        velocities = self.velocity.split([parameter.numel() for parameter in parameters])
        self._parts = [
            (p.detach(), velocity.view_as(p), self._buffer[: p.numel()].view_as(p))
            for p, velocity in zip(parameters, velocities, strict=True)
        ]

    def step(self, gradients: Sequence[Tensor]) -> None:
        momentum, decay = single(self.recipe.momentum), single(self.recipe.weight_decay)
        for (weights, velocity, buffer), gradient in zip(self._parts, gradients, strict=True):
            if decay:
                gradient = torch.mul(weights, decay, out=buffer).add_(gradient)
            self.arithmetic.descend(weights, velocity, gradient, momentum, self.lr, buffer)


class AdamW(Optimizer):
    """The recipe's momentum is beta1."""

    def __init__(self, parameters: Sequence[nn.Parameter], recipe: Recipe) -> None:
        super().__init__(parameters, recipe)
        self.squares = torch.zeros_like(self.weights)
        self._gradient = torch.empty_like(self.weights)
        self.betas = self.weights.new_tensor([recipe.momentum, BETA2])
        self.powers = torch.ones_like(self.betas)
        self.state |= {"squares": self.squares, "powers": self.powers}

    def step(self, gradients: Sequence[Tensor]) -> None:
        gradient = torch.cat([part.reshape(-1) for part in gradients], out=self._gradient)
        beta1, beta2 = single(self.recipe.momentum), single(BETA2)
        bias1, bias2 = 1.0 - self.powers.mul_(self.betas)
        if self.recipe.weight_decay:
            self.weights.mul_(1.0 - self.lr * single(self.recipe.weight_decay))
        self.velocity.mul_(beta1).add_(torch.mul(gradient, single(1 - beta1), out=self._buffer))
        self.squares.mul_(beta2).add_(gradient.mul_(gradient).mul_(single(1 - beta2)))
        root = self.arithmetic.sqrt(torch.div(self.squares, bias2, out=self._buffer))
        direction = torch.div(self.velocity, root.add_(single(EPSILON)), out=gradient)
        self.weights.sub_(direction.mul_(self.lr / bias1))


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "adamw": AdamW}
