"""Random tensors. Each call takes one new stream, whatever its size and device."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.mode.generator import next_stream
from samebits.mode.numerics import draws, variates
from samebits.mode.numerics.basic import divide, floating
from samebits.mode.numerics.exponential import exp, log, log1p
from samebits.mode.numerics.sums import total
from samebits.mode.numerics.trigonometric import sin_cos
from samebits.mode.refusal import require
from samebits.mode.rules.arithmetic import Operand, copy_
from samebits.mode.rules.ordering import sort, topk
from samebits.mode.rules.registry import Rule, Type, check_same_type, rule
from samebits.mode.workers import note_new_workers

Source = torch.Generator | None

_SIGNIFICAND = {torch.float32: 24, torch.float64: 53}


def _round_like(x: Tensor, *numbers: float) -> list[float]:
    """Round numbers to the type of `x`, which hides the C library's last bit, as in `n ** -0.5`."""
    return torch.tensor(numbers, dtype=x.dtype, device="cpu").tolist()


@rule("uniform_")
def uniform_(x: Tensor, low: float = 0.0, high: float = 1.0, generator: Source = None) -> Tensor:
    require(x.is_floating_point() and low <= high, "uniform_ expects floats, and from <= to")
    low, high = _round_like(x, low, high)
    x.copy_(draws.uniform(next_stream(generator), x).mul_(high - low).add_(low))
    return x.masked_fill_(x >= high, low)  # rounding can reach the excluded end


@rule("normal_")
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, generator: Source = None) -> Tensor:
    require(x.is_floating_point() and std >= 0, "normal expects floats, and std >= 0.0")
    mean, std = _round_like(x, mean, std)
    return x.copy_(draws.normal(next_stream(generator), x).mul_(std).add_(mean))


@rule("normal")
def normal(
    mean: Operand,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    generator: Source = None,
    **options: Any,
) -> Tensor:
    require(std >= 0, "normal expects all elements of std >= 0.0")
    like = torch.empty(size, **options) if size is not None else torch.add(mean, std)
    return like.copy_(draws.normal(next_stream(generator), like).mul_(std).add_(mean))


@rule("log_normal_")
def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, generator: Source = None) -> Tensor:
    require(std > 0, "log_normal_ expects std > 0.0")
    return x.copy_(exp(normal_(floating(torch.empty_like(x)), mean, std, generator)))


@rule("exponential_")
def exponential_(x: Tensor, rate: float = 1.0, generator: Source = None) -> Tensor:
    require(x.is_floating_point() and rate > 0, "exponential_ expects floats, and lambda > 0.0")
    return x.copy_(divide(log(draws.open_uniform(next_stream(generator), x)), -rate))


@rule("cauchy_")
def cauchy_(x: Tensor, median: float = 0.0, sigma: float = 1.0, generator: Source = None) -> Tensor:
    require(x.is_floating_point() and sigma > 0, "cauchy_ expects floats, and sigma > 0.0")
    sine, cosine = sin_cos((draws.open_uniform(next_stream(generator), x) - 0.5) * math.pi)
    return x.copy_(sine / cosine * sigma + median)


@rule("geometric_")
def geometric_(x: Tensor, p: float, generator: Source = None) -> Tensor:
    require(0 < p < 1, "geometric_ expects p to be in (0, 1)")
    logs = log(draws.open_uniform(next_stream(generator), x))
    return copy_(x, (logs / log1p(logs.new_full((), -p))).ceil_())


def _gamma(shape: Tensor, generator: Source) -> Tensor:
    require(((shape > 0) & shape.isfinite()).all(), "gamma expects a positive concentration")
    found = draws.gamma(next_stream(generator), shape.double())
    return found.clamp_(min=torch.finfo(torch.float64).tiny)


@rule("_standard_gamma")
def gamma(shape: Tensor, generator: Source = None) -> Tensor:
    return _gamma(shape, generator).to(shape.dtype).clamp_(min=torch.finfo(shape.dtype).tiny)


@rule("_sample_dirichlet")
def dirichlet(concentration: Tensor, generator: Source = None) -> Tensor:
    parts, limits = _gamma(concentration, generator), torch.finfo(concentration.dtype)
    shares = (parts / total(parts, -1, True)).to(concentration.dtype)
    return shares.clamp_(limits.tiny, 1 - limits.eps / 2)


@rule("_standard_gamma_grad")
def gamma_gradient(shape: Tensor, x: Tensor) -> Tensor:
    check_same_type(shape, x)
    return variates.gamma_gradient(*torch.broadcast_tensors(shape.double(), x.double())).to(x.dtype)


@rule("_dirichlet_grad")
def dirichlet_gradient(x: Tensor, concentration: Tensor, total: Tensor) -> Tensor:
    check_same_type(x, concentration, total)
    wide = torch.broadcast_tensors(x.double(), concentration.double(), total.double())
    return variates.dirichlet_gradient(*wide).to(x.dtype)


@rule("poisson")
def poisson(rate: Tensor, generator: Source = None) -> Tensor:
    require(rate.is_floating_point(), "poisson expects floats")
    require((rate >= 0) & rate.isfinite(), "invalid Poisson rate, expected rate to be non-negative")
    return variates.poisson(next_stream(generator), rate.double()).to(rate.dtype)


@rule("binomial")
def binomial(trials: Tensor, p: Tensor, generator: Source = None) -> Tensor:
    check_same_type(trials, p)
    require(p.is_floating_point(), "binomial expects floats")
    require(trials.isfinite() & ~p.isnan(), "binomial expects a finite count, and a probability")
    wide = torch.broadcast_tensors(trials.double().floor(), p.double().clamp(0, 1))
    return variates.binomial(next_stream(generator), *wide).to(p.dtype)


@rule("bernoulli_")
def bernoulli_(x: Tensor, p: Operand = 0.5, generator: Source = None) -> Tensor:
    require((p >= 0) & (p <= 1), "bernoulli expects p to be in [0, 1]")
    chance = p.to(x.device) if isinstance(p, Tensor) else p
    return x.copy_(draws.bernoulli(next_stream(generator), x, chance))


@rule("bernoulli")
def bernoulli(x: Tensor, p: Operand | None = None, generator: Source = None) -> Tensor:
    return bernoulli_(x.new_empty(x.shape), x if p is None else p, generator)


@rule("random_")
def random_(x: Tensor, *bounds: int | None, generator: Source = None) -> Tensor:
    note_new_workers()
    if x.is_floating_point():
        least, most = -(1 << _SIGNIFICAND[x.dtype]), 1 << _SIGNIFICAND[x.dtype]
    elif x.dtype == torch.bool:
        least, most = 0, 1
    else:
        least, most = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
    low, high = bounds if len(bounds) == 2 else (0, bounds[0] if bounds else None)
    low, high = low or 0, most + 1 if high is None else high
    require(least <= low < high <= most + 1, f"random_ cannot draw {x.dtype} in [{low}, {high})")
    return x.copy_(draws.integers_below(next_stream(generator), x, high - low) + low)


def _new(fill: Rule, empty: Rule, shape: Any, generator: Source = None, **options: Any) -> Tensor:
    return fill(empty(shape, **options), generator=generator)


def register_draws(uniform: Rule, normal: Rule, prefix: str = "") -> None:
    """Register `rand`, `randn` and their `_like` forms, from the two rules that fill a tensor."""
    for name, fill in (("rand", uniform), ("randn", normal)):
        rule(name, prefix=prefix)(partial(_new, fill, torch.empty))
        rule(f"{name}_like", prefix=prefix)(partial(_new, fill, torch.empty_like))


register_draws(uniform_, normal_)


@rule("randint")
def randint(*args: Any, generator: Source = None, dtype: Type = None, **options: Any) -> Tensor:
    *bounds, size = args
    result = torch.empty(size, dtype=dtype or torch.int64, **options)
    return random_(result, *bounds, generator=generator)


@rule("randint_like")
def randint_like(x: Tensor, *bounds: int, generator: Source = None, **options: Any) -> Tensor:
    return random_(torch.empty_like(x, **options), *map(int, bounds), generator=generator)


@rule("randperm")
def randperm(n: int, generator: Source = None, dtype: Type = None, **options: Any) -> Tensor:
    result = torch.empty(n, dtype=dtype or torch.int64, **options)
    return result.copy_(sort(draws.integers(next_stream(generator), result))[1])


@rule("multinomial")
def multinomial(
    weights: Tensor, n: int, replacement: bool = False, generator: Source = None
) -> Tensor:
    require(weights.is_floating_point(), "multinomial only supports floating-point dtypes")
    require(weights.ndim in (1, 2) and n > 0, "multinomial expects 1 or 2 dimensions, and n > 0")
    require(
        (weights.isfinite() & (weights >= 0)).all(-1) & (weights > 0).any(-1),
        "probability tensor contains either `inf`, `nan` or element < 0, or sums to 0",
    )
    odds, stream = weights.double(), next_stream(generator)
    if not replacement:  # a race of exponential clocks
        require(n <= weights.shape[-1], "cannot sample n > prob_dist.size(-1) without replacement")
        return topk(odds / -log(draws.open_uniform(stream, odds)), n)[1]
    # As integers, the running totals cannot fall, and a weight of zero is never drawn.
    most = math.ldexp(1, 62 - weights.shape[-1].bit_length())
    edges = (odds / odds.amax(-1, keepdim=True) * most).long().cumsum(-1).contiguous()
    fractions = draws.uniform(stream, odds.new_empty(*weights.shape[:-1], n))
    points = torch.minimum((fractions * edges[..., -1:]).long(), edges[..., -1:] - 1)
    return torch.searchsorted(edges, points, right=True)
