"""exp and log for float64 tensors, from operations that IEEE 754 rounds one way."""

import math

import torch
from torch import Tensor

from samebits.arithmetic.portable import polynomial

_LN2 = float.fromhex("0x1.62e42fefa39efp-1")
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP = [1 / math.factorial(k) for k in range(9)]
_LOG = [2 / (2 * k + 1) for k in range(6)]


def exp(x: Tensor) -> Tensor:
    """e**x for x up to 700, within 1e-9 of its value. Below -700 it is e**-700."""
    x = x.clamp(min=-700.0)
    doublings = (x * (1 / _LN2)).round_()
    power_of_two = ((doublings.long() + 1023) << 52).view(torch.float64)
    return polynomial(x - doublings * _LN2, _EXP).mul_(power_of_two)


def log(x: Tensor) -> Tensor:
    """The natural logarithm of positive normal numbers, within 1e-10."""
    bits = x.view(torch.int64)
    doublings = (bits - _ROOT_HALF_BITS) >> 52
    near_one = (bits - (doublings << 52)).view(torch.float64)
    z = (near_one - 1.0) / (near_one + 1.0)
    return polynomial(z * z, _LOG).mul_(z).add_(doublings.double() * _LN2)
