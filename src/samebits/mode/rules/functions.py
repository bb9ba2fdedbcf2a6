"""Elementary and special functions."""

import math
from functools import partial

import torch
from torch import Tensor

from samebits.mode.numerics import basic, exponential, special, trigonometric
from samebits.mode.numerics.basic import Function, floating
from samebits.mode.rules.arithmetic import Operand, promote
from samebits.mode.rules.registry import elementwise

_IN_OWN_TYPE: dict[str, Function] = {
    "sqrt": basic.sqrt,
    "rsqrt": basic.rsqrt,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": exponential.log,
    "log2": exponential.log2,
    "log10": exponential.log10,
    "log1p": exponential.log1p,
    "sigmoid": exponential.sigmoid,
    "tanh": exponential.tanh,
    "erf": special.erf,
    "erfc": special.erfc,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "sin": lambda x: trigonometric.sin_cos(x)[0],
    "cos": lambda x: trigonometric.sin_cos(x)[1],
    "tan": lambda x: torch.div(*trigonometric.sin_cos(x)),
    "sinc": lambda x: (trigonometric.sin_cos(x * math.pi)[0] / (x * math.pi)).where(x != 0, 1.0),
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "sinh": trigonometric.sinh,
    "cosh": trigonometric.cosh,
    "asinh": trigonometric.asinh,
    "acosh": trigonometric.acosh,
    "atanh": trigonometric.atanh,
}
_IN_FLOAT64: dict[str, Function] = {
    "erfinv": special.erfinv,
    "lgamma": special.lgamma,
    "digamma": special.digamma,
}


def _in_own_type(function: Function, x: Tensor) -> Tensor:
    return function(floating(x))


def in_float64(function: Function, x: Tensor) -> Tensor:
    x = floating(x)
    return function(x.double()).to(x.dtype)


for _how, _functions in (_in_own_type, _IN_OWN_TYPE), (in_float64, _IN_FLOAT64):
    for _name, _function in _functions.items():
        elementwise(_name)(partial(_how, _function))


@elementwise("pow")
def power(base: Operand, exponent: Operand) -> Tensor:
    if isinstance(base, Tensor) and not isinstance(exponent, Tensor):
        x = floating(base)
        if exponent in (0.5, -0.5):
            return basic.sqrt(x) if exponent > 0 else basic.rsqrt(x)
        if exponent in (-2, -1, 0, 1, 2, 3, 4):
            return basic.whole_power(x, int(exponent))
        return exponential.power(x, x.new_full((), exponent))
    x, y = promote(base, exponent)
    return exponential.power(x, y).to(x.dtype)


@elementwise("ldexp")
def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    dtype = promote(x, exponent, to_float=True)[0].dtype
    return (x.double() * exponential.exp2(exponent.double())).to(dtype)


@elementwise("atan2")
def atan2(a: Tensor, b: Tensor) -> Tensor:
    y, x = promote(a, b, to_float=True)
    return trigonometric.atan2(y, x)


@elementwise("polygamma")
def polygamma(order: int, x: Tensor) -> Tensor:
    if order > 1:
        factor = float(math.factorial(order) * (1 if order % 2 else -1))
        return in_float64(lambda q: special.zeta(torch.full_like(q, order + 1), q) * factor, x)
    return in_float64(special.trigamma if order else special.digamma, x)


@elementwise("polygamma_")
def polygamma_(x: Tensor, order: int) -> Tensor:
    return x.copy_(polygamma(order, x))


@elementwise("logaddexp")
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    gap = (a - b).abs().masked_fill_(a == b, 0.0)  # equal infinities have no difference
    return exponential.log1p(exponential.exp(-gap)) + torch.maximum(a, b) + 0.0


@elementwise("xlogy")
def xlogy(a: Operand, b: Operand) -> Tensor:
    x, y = promote(a, b, to_float=True)
    return (x * exponential.log(y)).masked_fill_((x == 0) & ~y.isnan(), 0.0)


@elementwise("special_xlog1py")
def xlog1py(a: Operand, b: Operand) -> Tensor:
    x, y = promote(a, b, to_float=True)
    return (x * exponential.log1p(y)).masked_fill_((x == 0) & ~y.isnan(), 0.0)


@elementwise("special_entr")
def entr(x: Tensor) -> Tensor:
    return xlogy(x, x).neg_().masked_fill_(x < 0, -math.inf)


@elementwise("logit")
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = floating(x)
    p = x if eps is None else x.clamp(max=1 - eps).masked_fill(x < eps, eps)
    return exponential.log(p / (-p + 1.0))


@elementwise("logit_backward")
def logit_backward(grad: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    low, outside = (0.0, math.nan) if eps is None else (eps, 0.0)
    return (grad / (x * (-x + 1.0))).masked_fill_((x < low) | (x > 1 - low), outside)
