"""The error function, the gamma function, Bessel's and their relatives."""

import math

import torch
from torch import Tensor

from samebits.mode.kernels import fused
from samebits.mode.numerics.basic import ROOT_HALF, polynomial, sqrt
from samebits.mode.numerics.exponential import exp, log, log1p, power
from samebits.mode.numerics.trigonometric import sin_cos
from samebits.mode.refusal import UnsupportedError

TWO_OVER_ROOT_PI = 1.1283791670955126
_LOG_PI = 1.1447298858494002
_LOG_ROOT_TAU = 0.9189385332046728

# mpmath.chebyfit of (x + 3) * exp(x * x) * erfc(x) in (x - 3) / (x + 3), from x = 0 to the limit.
_ERFC_LIMIT = {torch.float32: 10.5, torch.float64: 28.0}
_ERFC_FIT = {
    torch.float32: (
        1.0740069058441986, -0.8833944637484836, 0.5902284472024083, -0.31046651801320224,
        0.11952707769183597, -0.026837425744763773, -0.0012172093228500463, 0.0030796321469769255,
        -0.0004971422377149683, -0.00033315035514392625,
    ),
    torch.float64: (
        1.0740069070883398, -0.8833944531698837, 0.5902283571041004, -0.3104672619005527,
        0.11952776128738794, -0.026827234624950198, -0.0012124166297047625, 0.003034062007973329,
        -0.000548309659577885, -0.0002767778983471239, 0.00010756124911146757,
        3.0398391001005668e-05, -1.7469493531903413e-05, -4.74978324582527e-06,
        2.76233565354979e-06, 9.995012088631186e-07, -4.0247942021736004e-07,
        -2.3318719338409497e-07, 4.009259410305053e-08, 4.8813017932609656e-08,
        2.4829562265305744e-09, -6.384304468234438e-09, -1.6131849000325598e-09,
    ),
}  # fmt: skip
_ERF_SERIES = tuple(
    TWO_OVER_ROOT_PI * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13)
)
_ERFCX_SERIES = tuple(
    TWO_OVER_ROOT_PI / 2 * math.prod(0.5 - n for n in range(1, k + 1)) for k in range(8)
)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_LGAMMA_SERIES = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))
_DIGAMMA_SERIES = tuple(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))
_SHIFT = 12  # from here on, the asymptotic series reach float64's accuracy


def _erfc_tail(size: Tensor) -> Tensor:
    """erfc of non-negative numbers."""
    size = size.clamp(max=_ERFC_LIMIT[size.dtype])
    shifted = size + 3.0
    fit = polynomial((size - 3.0).div_(shifted), _ERFC_FIT[size.dtype])
    return fit.div_(shifted).mul_(exp((size * size).neg_()))


@fused
def erfc(x: Tensor) -> Tensor:
    sign = x.sign()
    return _erfc_tail(x.abs()).mul_(sign).add_(sign.neg_().add_(1.0))


@fused
def erf(x: Tensor) -> Tensor:
    size = x.abs()
    near_zero = polynomial(x * x, _ERF_SERIES).mul_(x)
    return torch.where(size < 0.5, near_zero, _erfc_tail(size).neg_().add_(1.0).copysign_(x))


def normal_cdf(x: Tensor) -> Tensor:
    return erfc(x * -ROOT_HALF).mul_(0.5)


@fused
def erfinv(x: Tensor) -> Tensor:
    """For float64: Winitzki's approximation, then Halley's method."""
    size = x.abs()
    logarithm = log1p(-size * size)
    middle = logarithm * 0.5 + 4.33
    root = sqrt(sqrt(middle * middle - logarithm * 6.8) - middle)
    root = torch.where(size < 0.01, size * (1 / TWO_OVER_ROOT_PI), root)
    for _ in range(3):
        excess = torch.where(size < 0.5, erf(root) - size, (-size + 1.0) - _erfc_tail(root))
        root = root - excess / (exp(-root * root) * TWO_OVER_ROOT_PI + root * excess)
    return root.masked_fill(size == 1, math.inf).copysign(x)


def _reflect(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a positive stand-in for `x`, and the sine and cosine of pi * x up to a common sign."""
    return torch.where(x < 0, -x + 1.0, x.abs()), *sin_cos((x - x.round()) * math.pi)


def lgamma(x: Tensor) -> Tensor:
    """For float64: Stirling's series, after a shift."""
    z, sine, _ = _reflect(x)
    is_small, rising = z < _SHIFT, torch.ones_like(z)
    for step in range(_SHIFT):
        rising = torch.where(is_small, rising * (z + step), rising)
    far = torch.where(is_small, z + _SHIFT, z)
    series = polynomial((far * far).reciprocal(), _LGAMMA_SERIES) / far
    result = (far - 0.5) * log(far) - far + _LOG_ROOT_TAU + series - log(rising)
    result = torch.where(x < 0, -log(sine.abs()) + _LOG_PI - result, result)
    return result.masked_fill((x == 1) | (x == 2), 0.0).masked_fill(x.isinf(), math.inf)


def digamma(x: Tensor) -> Tensor:
    """Return the derivative of `lgamma`, for float64."""
    z, sine, cosine = _reflect(x)
    inverse = (z + _SHIFT).reciprocal()
    square = inverse * inverse
    result = log(z + _SHIFT) - inverse * 0.5 - polynomial(square, _DIGAMMA_SERIES) * square
    for step in range(_SHIFT):
        result = result - (z + step).reciprocal()
    mirrored = (result - cosine / sine * math.pi).masked_fill(sine == 0, math.nan)
    return torch.where(x < 0, mirrored, torch.where(x == 0, -x.reciprocal(), result))


def trigamma(x: Tensor) -> Tensor:
    """Return the derivative of `digamma`, for float64."""
    z, sine, _ = _reflect(x)
    inverse = (z + _SHIFT).reciprocal()
    square = inverse * inverse
    result = inverse + square * 0.5 + polynomial(square, _BERNOULLI) * square * inverse
    for step in range(_SHIFT):
        result = result + ((z + step) * (z + step)).reciprocal()
    return torch.where(x < 0, (sine * sine).reciprocal() * (math.pi * math.pi) - result, result)


def erfcx(x: Tensor) -> Tensor:
    """exp(x * x) * erfc(x), for float64."""
    size = x.abs()
    near = polynomial((size - 3.0) / (size + 3.0), _ERFC_FIT[x.dtype]) / (size + 3.0)
    far = polynomial((size * size).reciprocal(), _ERFCX_SERIES) / size
    result = torch.where(size < _ERFC_LIMIT[x.dtype], near, far)
    return torch.where(x < 0, exp(x * x) * 2.0 - result, result)


def log_normal_cdf(x: Tensor) -> Tensor:
    """Return the logarithm of `normal_cdf`, for float64."""
    t = x * ROOT_HALF
    return torch.where(x < -1, log(erfcx(-t) * 0.5) - x * x * 0.5, log1p(erfc(t) * -0.5))


def normal_quantile(p: Tensor) -> Tensor:
    """The inverse of `normal_cdf`, for float64. The tails take Newton's steps on the logarithm."""
    wanted = log(torch.minimum(p, -p + 1.0))
    x = -sqrt(wanted * -2.0)
    for _ in range(7):
        excess = log_normal_cdf(x) - wanted
        x = x - excess * erfcx(x * -ROOT_HALF) * (ROOT_HALF * 2 / TWO_OVER_ROOT_PI)
    x = x.masked_fill(wanted == -math.inf, -math.inf)
    middle = erfinv(p * 2.0 - 1.0) * (2 * ROOT_HALF)
    return torch.where((p - 0.5).abs() < 0.4, middle, torch.where(p < 0.5, x, -x))


def scaled_bessel(order: int, x: Tensor) -> Tensor:
    """exp(-|x|) times the modified Bessel function of order 0 or 1, for float64."""
    size = x.abs()
    series = tuple(1 / (math.factorial(k) * math.factorial(k + order)) for k in range(45))
    near = polynomial(x * x * 0.25, series) * exp(-size) * (size * 0.5 if order else 1.0)
    steps = [((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k) for k in range(1, 25)]
    far = polynomial(size.reciprocal(), tuple(math.prod(steps[:k], start=1.0) for k in range(25)))
    result = torch.where(size < 20, near, far / sqrt(size * math.tau))
    return torch.where(x < 0, -result, result) if order else result


def zeta(s: Tensor, q: Tensor) -> Tensor:
    """Hurwitz's, for float64: terms up to q = 30, and then Euler and Maclaurin's formula."""
    if (q < -1e4).any():
        raise UnsupportedError("its argument is below -10,000")
    result, far = torch.zeros_like(q), q
    while (is_near := far < 30).any():
        result, far = result + power(far, -s).where(is_near, 0.0), far + is_near
    first = power(far, -s)
    result, term = result + first * far / (s - 1.0) + first * 0.5, first * s / far
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        result = result + term * (bernoulli / math.factorial(2 * k))
        term = term * (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
    result = result.masked_fill((q <= 0) & (q == q.floor()), math.inf).masked_fill(s < 1, math.nan)
    return result.masked_fill(s == 1, math.inf)
