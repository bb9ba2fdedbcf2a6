"""A step of Adam in one pass, with the bits of torch's steps on lists, from their own rules."""

from torch import Tensor

from samebits.mode.kernels import fused
from samebits.mode.numerics.basic import sqrt
from samebits.mode.rules.arithmetic import add, addcmul, lerp
from samebits.mode.rules.registry import own_operation


@fused
def _step_(
    weights: Tensor,
    grad: Tensor,
    mean: Tensor,
    square: Tensor,
    kept: Tensor,
    step_size: Tensor,
    correction: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
    penalty: float,
) -> Tensor:
    weights.mul_(kept)
    grad = add(grad, weights, penalty) if penalty else grad
    mean.copy_(lerp(mean, grad, 1 - beta1))
    square.copy_(addcmul(square * beta2, grad, grad, 1 - beta2))
    return weights.add_(mean * step_size / sqrt(square).div_(correction).add_(eps))


@own_operation(
    "adam_(Tensor(a!)[] weights, Tensor[] grads, Tensor(b!)[] means, Tensor(c!)[] squares, "
    "float[] changing, float[] fixed) -> ()"
)
def adam_(
    weights: list[Tensor],
    grads: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    changing: list[float],
    fixed: list[float],
) -> None:
    """Step tensors of one type on one device. As tensors, `changing` numbers trace nothing anew."""
    numbers = [weights[0].new_full((), number) for number in changing]
    for tensors in zip(weights, grads, means, squares, strict=True):
        _step_(*tensors, *numbers, *fixed)  # type: ignore[arg-type]
