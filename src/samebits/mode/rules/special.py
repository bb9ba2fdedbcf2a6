"""The less usual special functions, in float64."""

from functools import partial

import torch
from torch import Tensor

from samebits.mode.numerics import special
from samebits.mode.numerics.basic import LN2, Function
from samebits.mode.numerics.exponential import exp, exp2, log1p
from samebits.mode.rules.arithmetic import Operand, promoted
from samebits.mode.rules.functions import in_float64
from samebits.mode.rules.table import rule


def _bessel(order: int, x: Tensor) -> Tensor:
    root = exp(x.abs() * 0.5)  # e**x overflows before the result does
    return special.scaled_bessel(order, x) * root * root


_FUNCTIONS: dict[str, Function] = {
    "i0 special_modified_bessel_i0": partial(_bessel, 0),
    "special_i1 special_modified_bessel_i1": partial(_bessel, 1),
    "special_i0e": partial(special.scaled_bessel, 0),
    "special_i1e": partial(special.scaled_bessel, 1),
    "special_erfcx": special.erfcx,
    "special_log_ndtr": special.log_normal_cdf,
    "special_ndtri": special.normal_quantile,
}
for _names, _function in _FUNCTIONS.items():
    rule(*_names.split())(partial(in_float64, _function))


@rule("special_zeta")
def zeta(s: Operand, q: Operand) -> Tensor:
    x, y = promoted(s, q, to_float=True)
    return special.zeta(*torch.broadcast_tensors(x.double(), y.double())).to(x.dtype)


@rule("logaddexp2")
def logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    gap = (a - b).abs().masked_fill_(a == b, 0.0)
    return log1p(exp2(-gap)) * (1 / LN2) + torch.maximum(a, b) + 0.0


@rule("native_dropout_backward")
def dropout_backward(grad: Tensor, mask: Tensor, scale: float) -> Tensor:
    return grad * mask * scale
