"""Activations and their gradients, and softmax."""

import math

import torch
from torch import Tensor

from samebits.mode.kernels import fused
from samebits.mode.numerics import exponential
from samebits.mode.numerics.basic import divide
from samebits.mode.numerics.exponential import exp, expm1, log, sigmoid, tanh
from samebits.mode.numerics.special import normal_cdf
from samebits.mode.numerics.sums import total, total_of
from samebits.mode.rules.registry import elementwise, rule

_NORMAL_PEAK = 0.3989422804014327  # 1 / sqrt(2 pi)
_GELU_LINEAR = 4 * _NORMAL_PEAK  # tanh's form of GELU is x * sigmoid(linear * x + cubic * x**3)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


@rule("relu")
def relu(x: Tensor) -> Tensor:
    return torch.threshold(x, 0.0, 0.0)  # unlike relu's, its zeros are all positive


@rule("relu_")
def relu_(x: Tensor) -> Tensor:
    return torch.threshold_(x, 0.0, 0.0)


@elementwise("hardtanh_backward")
def hardtanh_backward(grad: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return torch.where((x <= low) | (x >= high), 0.0, grad)


@elementwise("_prelu_kernel_backward")
def prelu_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return torch.where(x > 0, grad, grad * weight), torch.where(x > 0, 0.0, grad * x)


@elementwise("sigmoid_backward")
def sigmoid_backward(grad: Tensor, y: Tensor) -> Tensor:
    return grad * (-y).add_(1.0).mul_(y)


@elementwise("tanh_backward")
def tanh_backward(grad: Tensor, y: Tensor) -> Tensor:
    return grad * (y * y).neg_().add_(1.0)


def _gelu_gate(x: Tensor) -> Tensor:
    return sigmoid((x * x).mul_(_GELU_CUBIC).add_(_GELU_LINEAR).mul_(x))


@elementwise("gelu")
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise RuntimeError("approximate argument must be either none or tanh.")
    return normal_cdf(x).mul_(x) if approximate == "none" else _gelu_gate(x).mul_(x)


@elementwise("gelu_backward")
def gelu_backward(grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return grad * exp((x * x).mul_(-0.5)).mul_(x).mul_(_NORMAL_PEAK).add_(normal_cdf(x))
    gate, inner_slope = _gelu_gate(x), (x * x).mul_(3 * _GELU_CUBIC).add_(_GELU_LINEAR)
    return grad * sigmoid_backward(x, gate).mul_(inner_slope).add_(gate)


@elementwise("silu")
def silu(x: Tensor) -> Tensor:
    return sigmoid(x).mul_(x)


@elementwise("silu_backward")
def silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return grad * (-gate).add_(1.0).mul_(x).add_(1.0).mul_(gate)


@elementwise("mish")
def mish(x: Tensor) -> Tensor:
    return tanh(exponential.softplus(x)).mul_(x)


@elementwise("elu")
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return torch.where(x > 0, x * scale, expm1(x * input_scale).mul_(alpha * scale))


@elementwise("celu")
def celu(x: Tensor, alpha: float = 1) -> Tensor:
    return elu(x, alpha, 1, 1 / alpha)


@elementwise("elu_backward")
def elu_backward(
    grad: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    below = x + alpha * scale if is_result else exp(x * input_scale).mul_(alpha * scale)
    return grad * torch.where(x > 0, scale, below.mul_(input_scale))


@elementwise("softplus")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return torch.where(x * beta > threshold, x, divide(exponential.softplus(x * beta), beta))


@elementwise("softplus_backward")
def softplus_backward(grad: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    return torch.where(x * beta > threshold, grad, grad * sigmoid(x * beta))


@rule("log_sigmoid_forward")
def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    return exponential.softplus(-x).neg_(), x.new_empty(0)


@elementwise("log_sigmoid_backward")
def log_sigmoid_backward(grad: Tensor, x: Tensor, buffer: Tensor) -> Tensor:
    return grad * sigmoid(-x)


@elementwise("hardsigmoid")
def hardsigmoid(x: Tensor) -> Tensor:
    return divide((x + 3.0).clamp_(0.0, 6.0), 6.0)


@elementwise("hardsigmoid_backward")
def hardsigmoid_backward(grad: Tensor, x: Tensor) -> Tensor:
    return torch.where(x.abs() < 3, grad * (1 / 6), 0.0)


@elementwise("hardswish")
def hardswish(x: Tensor) -> Tensor:
    return hardsigmoid(x).mul_(x)


@elementwise("hardswish_backward")
def hardswish_backward(grad: Tensor, x: Tensor) -> Tensor:
    return torch.where(x <= -3, 0.0, torch.where(x < 3, grad * divide(x, 3.0).add_(0.5), grad))


@elementwise("hardshrink")
def hardshrink(x: Tensor, size: float = 0.5) -> Tensor:
    return x.masked_fill(x.abs() <= size, 0.0)


@elementwise("softshrink")
def softshrink(x: Tensor, size: float = 0.5) -> Tensor:
    if size < 0:
        raise RuntimeError(f"lambda must be greater or equal to 0, but found to be {size}.")
    return (x - x.sign() * size).masked_fill_(x.abs() <= size, 0.0)


@elementwise("hardshrink_backward", "softshrink_backward")
def shrink_backward(grad: Tensor, x: Tensor, size: float) -> Tensor:
    return torch.where(x.abs() <= size, 0.0, grad)


@rule("glu")
def glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = x.split_with_sizes([x.shape[dim] // 2] * 2, dim)
    return values * sigmoid(gates)


@rule("glu_backward")
def glu_backward(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    values, gates = x.chunk(2, dim)
    gate = sigmoid(gates)
    return torch.cat([grad * gate, sigmoid_backward(grad * values, gate)], dim)


def _peak(x: Tensor, dim: int) -> Tensor:
    return x.amax(dim, keepdim=True).add_(0.0) if x.numel() else x


@fused
def shifted_exp(x: Tensor, peak: Tensor) -> Tensor:
    return exp(x - peak)


@fused
def normalise_(powers: Tensor, whole: Tensor, peak: Tensor | None) -> Tensor:
    powers.div_(whole)
    return powers if peak is None else powers.masked_fill_(peak == -math.inf, 0.0)


def _softmax(x: Tensor, dim: int, *, is_safe: bool) -> Tensor:
    peak = _peak(x := x.contiguous(), dim)
    powers = shifted_exp(x, peak)
    return normalise_(powers, total(powers, dim, True), peak if is_safe else None)


@rule("_softmax")
def softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    return _softmax(x, dim, is_safe=False)


@rule("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Rows that are masked throughout give zeros."""
    return _softmax(x.to(dtype or x.dtype), dim, is_safe=True)


@fused
def _subtract_both(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (x - first).sub_(second)


@rule("_log_softmax")
def log_softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    peak = _peak(x := x.contiguous(), dim)
    return _subtract_both(x, peak, log(total_of(shifted_exp, [x, peak], dim, True)))


@fused
def _softmax_slope(y: Tensor, grad: Tensor, along: Tensor) -> Tensor:
    return y * (grad - along)


@rule("_softmax_backward_data")
def softmax_backward(grad: Tensor, y: Tensor, dim: int, input_type: torch.dtype) -> Tensor:
    return _softmax_slope(y, grad, total_of(torch.mul, [grad, y], dim, True))


@fused
def _log_softmax_slope(y: Tensor, grad: Tensor, whole: Tensor) -> Tensor:
    return exp(y).mul_(whole).neg_().add_(grad)


@rule("_log_softmax_backward_data")
def log_softmax_backward(grad: Tensor, y: Tensor, dim: int, input_type: torch.dtype) -> Tensor:
    return _log_softmax_slope(y, grad, total(grad, dim, True))
