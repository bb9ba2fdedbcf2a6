"""AdamW, the default, and SGD, as torch.optim defines them, each as one pass over a parameter."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from samebits.mode.dispatch import in_plain_torch
from samebits.mode.kernels import fused
from samebits.mode.numerics.basic import sqrt
from samebits.nn.losses import TINY
from samebits.pipeline.train.recipe import Recipe

_BETA2, _EPSILON = 0.999, 1e-8
_STEPS_BETWEEN_FLUSHES = 32


def round_to_float32(value: float) -> float:
    """Return `value` rounded here, so that no device can round it otherwise."""
    return float(np.float32(value))


def lr_and_flush_limits(lr: float, done: int, count: int, device: torch.device) -> Tensor:
    """Return a row `(lr, flush_limit)` for each of the `count` steps after the first `done`.

    A step zeroes the weights and state that are no larger than that limit, since denormal values
    are slow. For most steps it is -1, which zeroes none.
    """
    numbers = range(done + 1, done + count + 1)
    rows = [(lr, TINY if number % _STEPS_BETWEEN_FLUSHES == 0 else -1) for number in numbers]
    return torch.tensor(rows, dtype=torch.float32).to(device, non_blocking=True)


class Optimizer:
    """Moves the parameters into one vector, `weights`, to digest, save and restore as one."""

    base_rate = 1.0  # what the scheduled rate is a factor of
    left_out: Sequence[str] = ()  # the parameters that it does not hold
    unsaved: object = ()  # what `state` does not hold, and so must not change. None if unknown

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        self.parameters = parameters
        self.weights = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(self.weights, parameters)
        self.tensors = {"weights": self.weights}

    def state(self) -> dict[str, Tensor]:
        return dict(self.tensors)

    def layout(self, saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return tensors with the names, shapes and types that `saved` must have."""
        return dict(self.tensors)

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(saved[name])


class BuiltInOptimizer(Optimizer):
    """`train.optimizer`. The recipe's momentum is AdamW's beta1."""

    def __init__(self, parameters: Sequence[nn.Parameter], recipe: Recipe) -> None:
        super().__init__(parameters)
        self._is_adam = recipe.optimizer == "adamw"
        self._momentum = round_to_float32(recipe.momentum)
        self._decay = round_to_float32(recipe.weight_decay)
        for name in ("velocity", "squares") if self._is_adam else ("velocity",):
            self.tensors[name] = torch.zeros_like(self.weights)
        sizes = [parameter.numel() for parameter in parameters]
        self._views = [  # for each parameter, its views of the weights, the velocity and so on
            [part.view_as(parameter) for part in parts]
            for parameter, *parts in zip(
                parameters, *(x.split(sizes) for x in self.tensors.values()), strict=True
            )
        ]
        if self._is_adam:
            self.tensors["powers"] = self.weights.new_ones(2)  # of the two betas

    def step(self, gradients: Sequence[Tensor | None], lr_and_flush_limit: Tensor) -> None:
        """Update each parameter by its gradient."""
        # These operations round alike on every device, so they can skip the mode's dispatch.
        with in_plain_torch():
            lr, flush_limit = lr_and_flush_limit
            momentum, decay = self._momentum, self._decay
            if self._is_adam:
                beta1_power, beta2_power = self.tensors["powers"]
                factors = _adamw_factors_(
                    beta1_power, beta2_power, lr, flush_limit, momentum, decay
                )
            for (weights, *state), gradient in zip(self._views, gradients, strict=True):
                gradient = torch.zeros_like(weights) if gradient is None else gradient
                if self._is_adam:
                    velocity, squares = state
                    _adamw_(flush_limit, gradient, weights, velocity, squares, momentum, *factors)
                else:
                    _sgd_(lr, flush_limit, gradient, weights, state[0], momentum, decay)


def _flush_(flush_limit: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.masked_fill_(x.abs() <= flush_limit, 0.0) for x in tensors)


@fused  # into one compiled loop, with the same bits
def _sgd_(
    lr: Tensor,
    flush_limit: Tensor,
    gradient: Tensor,
    weights: Tensor,
    velocity: Tensor,
    momentum: float,
    decay: float,
) -> tuple[Tensor, ...]:
    velocity.mul_(momentum).add_(weights * decay + gradient if decay else gradient)
    return _flush_(flush_limit, weights.sub_(velocity * lr), velocity)


@fused
def _adamw_factors_(
    power1: Tensor, power2: Tensor, lr: Tensor, flush_limit: Tensor, beta1: float, decay: float
) -> tuple[Tensor, ...]:
    """Advance the betas' powers. Return a weight's decay factor, step size and bias correction."""
    step_size = lr / (1.0 - power1.mul_(beta1))
    correction = 1.0 - power2.mul_(round_to_float32(_BETA2))
    _flush_(flush_limit, power1, power2)
    return 1.0 - lr * decay, step_size, correction


@fused
def _adamw_(
    flush_limit: Tensor,
    gradient: Tensor,
    weights: Tensor,
    velocity: Tensor,
    squares: Tensor,
    beta1: float,
    decay_factor: Tensor,
    step_size: Tensor,
    correction: Tensor,
) -> tuple[Tensor, ...]:
    beta2 = round_to_float32(_BETA2)
    root = torch.sqrt if weights.is_mps else sqrt  # ours needs float64, which Apple's GPUs lack
    velocity.mul_(beta1).add_(gradient * round_to_float32(1 - beta1))
    squares.mul_(beta2).add_(gradient * gradient * round_to_float32(1 - beta2))
    direction = velocity / (root(squares / correction) + round_to_float32(_EPSILON))
    return _flush_(
        flush_limit, weights.mul_(decay_factor).sub_(direction * step_size), velocity, squares
    )
