"""What is built on gamma variates, in float64: counts, and the gradients of draws."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from samebits.base import streams
from samebits.mode.numerics.basic import sqrt
from samebits.mode.numerics.draws import gamma, open_uniform
from samebits.mode.numerics.exponential import exp, expm1, log, log1p, softplus
from samebits.mode.numerics.special import digamma
from samebits.mode.numerics.sums import total_of

_SMALL_RATE = 16
_STEP = 1 / 8  # between the nodes of the quadrature


def binomial(stream: int, trials: Tensor, p: Tensor) -> Tensor:
    """Draw counts by halving: the median of the trials' uniform values is a beta variate."""
    result = torch.zeros_like(trials)
    while (is_open := trials > 0).any():
        stream, rank = streams.key(stream, "half"), (trials * 0.5).ceil()
        below, above = gamma(stream, torch.stack([rank, trials + 1 - rank]).clamp(min=1))
        middle = below / (below + above)
        is_hit = is_open & ((middle < p) | (p == 1))
        result = result + rank * is_hit
        trials = torch.where(is_hit, trials - rank, rank - 1).clamp(min=0)
        p = torch.where(is_hit, (p - middle) / (1 - middle), p / middle)
    return result


def poisson(stream: int, rate: Tensor) -> Tensor:
    """A gamma variate is the time of a later arrival (Knuth, 3.4.1). A small rate is inverted."""
    result = torch.zeros_like(rate)
    while (is_large := rate > _SMALL_RATE).any():
        stream, arrivals = streams.key(stream, "arrival"), (rate * 0.875).floor().clamp(min=1)
        time = gamma(stream, arrivals)
        is_early, is_late = is_large & (time < rate), is_large & (time >= rate)
        earlier = binomial(streams.key(stream, "late"), (arrivals - 1) * is_late, rate / time)
        result = result + arrivals * is_early + earlier
        rate = torch.where(is_early, rate - time, rate.masked_fill(is_late, 0.0))
    chance, count = exp(-rate), rate.new_zeros(())
    left = open_uniform(streams.key(stream, "small"), rate) - chance
    while (is_more := (left > 0) & (chance > 1e-30)).any():
        result, count = result + is_more, count + 1
        chance = chance * rate / count
        left = left - chance
    return result


@cache
def _nodes(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the nodes and weights of the double exponential rule, from 0 to infinity."""
    t = torch.arange(-28, 180, device=device).double() * _STEP
    nodes = exp(t - exp(-t))
    return nodes, nodes * (exp(-t) + 1) * _STEP


def _implicit_gradient(
    term: Callable[..., Tensor], slope: Tensor, curvature: Tensor, *values: Tensor
) -> Tensor:
    """How fast a draw moves with a parameter, if its quantile stays (Figurnov et al., 2018).

    That is the integral of the density times its score, from the draw outwards, over the density
    there. `slope` and `curvature` are those of the density's logarithm, which must be concave.
    """
    width = sqrt(slope * slope + curvature).reciprocal().clamp(max=1)
    width = torch.where(slope > 0, -width, width)
    arguments = [*(x[..., None] for x in (width, *values)), *_nodes(slope.device)]
    return total_of(term, arguments, -1) * width


def _gamma_term(
    width: Tensor, shape: Tensor, x: Tensor, score: Tensor, node: Tensor, weight: Tensor
) -> Tensor:
    step = width * node
    return exp(shape * step - x * expm1(step)) * (score + step) * weight


def gamma_gradient(shape: Tensor, x: Tensor) -> Tensor:
    """Return the gradient of a gamma variate in its shape, integrated along log(x)."""
    x = x.clamp(min=torch.finfo(x.dtype).tiny)
    return x * _implicit_gradient(_gamma_term, shape - x, x, shape, x, log(x) - digamma(shape))


def _beta_term(
    width: Tensor, a: Tensor, b: Tensor, z: Tensor, offset: Tensor, node: Tensor, weight: Tensor
) -> Tensor:
    there = z + width * node
    density = a * (softplus(-z) - softplus(-there)) + b * (softplus(z) - softplus(there))
    return exp(density) * (offset - softplus(-there)) * weight


def dirichlet_gradient(x: Tensor, a: Tensor, total: Tensor) -> Tensor:
    """Return the gradient of a beta variate in `a`, over 1 - x, integrated along logit(x)."""
    x = x.clamp(torch.finfo(x.dtype).tiny, 1 - torch.finfo(x.dtype).eps / 2)
    values = a, total - a, log(x) - log1p(-x), digamma(total) - digamma(a)
    return x * _implicit_gradient(_beta_term, a - total * x, total * x * (1 - x), *values)
