"""exp and log for float64 tensors, from operations that IEEE 754 rounds one way."""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.arithmetic.portable import polynomial

_LN2 = float.fromhex("0x1.62e42fefa39efp-1")
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_LEAST_EXPONENT = -700.0
_EXP = [1 / math.factorial(k) for k in range(9)]
_LOG = [2 / (2 * k + 1) for k in range(6)]


class _Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        result = _exp(x)
        ctx.save_for_backward(x, result)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        x, result = ctx.saved_tensors
        return (grad * result).masked_fill(x < _LEAST_EXPONENT, 0.0)


class _Log(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return _log(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad / ctx.saved_tensors[0]


def exp(x: Tensor) -> Tensor:
    """e**x for x up to 700, within 1e-9 of its value. Below -700 it is e**-700."""
    return _Exp.apply(x) if x.requires_grad else _exp(x)


def log(x: Tensor) -> Tensor:
    """The natural logarithm of positive normal numbers, within 1e-10."""
    if x.dtype != torch.float64:  # its bits are read as a float64's
        raise TypeError(f"elementary.log needs float64, not {x.dtype}. Pass x.double()")
    return _Log.apply(x) if x.requires_grad else _log(x)


def _exp(x: Tensor) -> Tensor:
    x = x.clamp(min=_LEAST_EXPONENT)
    doublings = (x * (1 / _LN2)).round_()
    power_of_two = ((doublings.long() + 1023) << 52).view(torch.float64)
    return polynomial(x - doublings * _LN2, _EXP).mul_(power_of_two)


def _log(x: Tensor) -> Tensor:
    bits = x.view(torch.int64)
    doublings = (bits - _ROOT_HALF_BITS) >> 52
    near_one = (bits - (doublings << 52)).view(torch.float64)
    z = (near_one - 1.0) / (near_one + 1.0)
    return polynomial(z * z, _LOG).mul_(z).add_(doublings.double() * _LN2)
