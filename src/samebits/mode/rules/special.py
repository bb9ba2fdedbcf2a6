"""The less usual special functions, in float64."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from samebits.mode.numerics import special
from samebits.mode.numerics.basic import LN2, Function, divide
from samebits.mode.numerics.exponential import exp, exp2, log1p
from samebits.mode.refusal import UnsupportedError
from samebits.mode.rules.arithmetic import Operand, promote
from samebits.mode.rules.functions import in_float64
from samebits.mode.rules.registry import rule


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
    x, y = promote(s, q, to_float=True)
    return special.zeta(*torch.broadcast_tensors(x.double(), y.double())).to(x.dtype)


def _chebyshev(k: int, x: Tensor, last: Tensor, before: Tensor) -> Tensor:
    return x * 2 * last - before


# Each family's first polynomial, and its step from those of degree k and k - 1
_POLYNOMIALS: dict[str, tuple[Function, Callable[[int, Tensor, Tensor, Tensor], Tensor]]] = {
    "chebyshev_polynomial_t": (lambda x: x, _chebyshev),
    "chebyshev_polynomial_u": (lambda x: x * 2, _chebyshev),
    "chebyshev_polynomial_v": (lambda x: x * 2 - 1, _chebyshev),
    "chebyshev_polynomial_w": (lambda x: x * 2 + 1, _chebyshev),
    "hermite_polynomial_h": (lambda x: x * 2, lambda k, x, p, q: (x * p - q * k) * 2),
    "hermite_polynomial_he": (lambda x: x, lambda k, x, p, q: x * p - q * k),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda k, x, p, q: divide((2 * k + 1 - x) * p - q * k, k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda k, x, p, q: divide(x * p * (2 * k + 1) - q * k, k + 1),
    ),
}


def _polynomial(name: str, is_shifted: bool, x: Operand, n: Operand) -> Tensor:
    given, degrees = torch.broadcast_tensors(*promote(x, n, to_float=True))
    if (degrees > 1e4).any():
        raise UnsupportedError("its degree is above 10,000")
    (first, step), degrees = _POLYNOMIALS[name], degrees.trunc()
    at = given.double() * 2 - 1 if is_shifted else given.double()
    result, before, last, k = (degrees == 0).double(), torch.ones_like(at), first(at), 1
    while (degrees >= k).any():
        result = last.where(degrees == k, result)
        before, last, k = last, step(k, at, last, before), k + 1
    return result.to(given.dtype)


for _name in _POLYNOMIALS:
    rule(f"special_{_name}")(partial(_polynomial, _name, False))
    if _name.startswith("chebyshev"):
        rule(f"special_shifted_{_name}")(partial(_polynomial, _name, True))


@rule("logaddexp2")
def logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    gap = (a - b).abs().masked_fill_(a == b, 0.0)
    return log1p(exp2(-gap)) * (1 / LN2) + torch.maximum(a, b) + 0.0


@rule("native_dropout_backward")
def dropout_backward(grad: Tensor, mask: Tensor, scale: float) -> Tensor:
    return grad * mask * scale
