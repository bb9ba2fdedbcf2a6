"""The draws, against scipy's distributions."""

import itertools
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from torch.nn import functional as f
from torch.nn.init import orthogonal_, trunc_normal_

from samebits import exact
from tests.mode.audit import Audit

N, UNLIKELY = 20_000, 1e-3


def poisson(rate, ones):
    return torch.poisson(ones * rate)


def binomial(trials, p, ones):
    return torch.distributions.Binomial(int(trials), ones * p).sample()


CONTINUOUS = {
    "rand": (torch.rand_like, stats.uniform()),
    "uniform": (lambda x: x.uniform_(-2, 3), stats.uniform(-2, 5)),
    "randn": (torch.randn_like, stats.norm()),
    "normal": (lambda x: torch.normal(x + 1, 3.0), stats.norm(1, 3)),
    "truncated": (lambda x: trunc_normal_(x, 1, 2, 0, 4), stats.truncnorm(-0.5, 1.5, 1, 2)),
    "far tail": (lambda x: trunc_normal_(x, 0, 4, 7.5, 20), stats.truncnorm(1.875, 5, 0, 4)),
    "exponential": (lambda x: x.exponential_(4), stats.expon(0, 0.25)),
    "log-normal": (lambda x: x.log_normal_(0, 0.5), stats.lognorm(0.5)),
    "cauchy": (lambda x: x.cauchy_(1, 2), stats.cauchy(1, 2)),
    "beta": (lambda x: torch.distributions.Beta(x + 0.4, 3.0).sample(), stats.beta(0.4, 3)),
}
WEIGHTS = torch.tensor([1.0, 0.0, 3.0, 4.0])
DISCRETE = {
    "randint": (lambda: torch.randint(-2, 3, (N,)), dict.fromkeys(range(-2, 3), 0.2)),
    "bernoulli": (lambda: torch.full((N,), 0.1).bernoulli(), {0: 0.9, 1: 0.1}),
    "dropout": (lambda: f.dropout(torch.full((N,), 3.0), 0.25), {0: 0.25, 4: 0.75}),
    "multinomial": (lambda: WEIGHTS.multinomial(N, True), {0: 1 / 8, 2: 3 / 8, 3: 1 / 2}),
    "no replacement": (
        lambda: WEIGHTS.expand(N, 4).multinomial(2)[:, 0],
        {0: 1 / 8, 2: 3 / 8, 3: 1 / 2},
    ),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name):
    draw, distribution = CONTINUOUS[name]
    with Audit() as audit, exact():
        found = draw(torch.zeros(N))
    assert not audit.doubtful
    assert stats.kstest(found, distribution.cdf).pvalue > UNLIKELY
    assert stats.spearmanr(found[::2], found[1::2]).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        *((partial(poisson, rate), stats.poisson(rate)) for rate in (0.3, 15, 17, 900, 1e9)),
        *(
            (partial(binomial, n, p), stats.binom(n, p))
            for n, p in ((1, 0.3), (9, 0.8), (1e7, 0.01))
        ),
    ],
)
def test_counts(draw, distribution):
    with Audit() as audit, exact():
        found = draw(torch.ones(5 * N, dtype=torch.float64)).numpy()
    assert not audit.doubtful
    # Spread over its own step of the distribution function, a count is uniform.
    spread = distribution.cdf(found) - distribution.pmf(found) * stats.uniform.rvs(
        size=5 * N, random_state=0
    )
    assert stats.kstest(spread, "uniform").pvalue > UNLIKELY


def test_counts_that_are_certain():
    with exact():
        assert torch.poisson(torch.zeros(2)).tolist() == [0, 0]
        assert torch.binomial(torch.tensor([0.0, 7, 7]), torch.tensor([0.5, 0, 1])).tolist() == [
            0,
            0,
            7,
        ]


@pytest.mark.parametrize("other", [None, 0.05, 1, 7, 4000])
def test_a_draw_moves_with_its_concentration_as_its_quantile_does(other):
    a, chance = np.meshgrid([0.05, 0.5, 1, 3, 40, 9000], [0.01, 0.3, 0.5, 0.8, 0.99])
    family = stats.gamma if other is None else lambda a: stats.beta(a, other)
    x = family(a).ppf(chance)
    slope = (family(a * 0.999999).cdf(x) - family(a * 1.000001).cdf(x)) / (
        2e-6 * a * family(a).pdf(x)
    )
    given = [torch.tensor(values) for values in (x, a)]
    with Audit() as audit, exact():
        if other is None:
            found = torch._standard_gamma_grad(*given[::-1])
        else:
            found = torch._dirichlet_grad(*given, given[1] + other) * (1 - given[0])
    assert not audit.doubtful
    is_inside = abs(1 - x) > 1e-9
    np.testing.assert_allclose(found.numpy()[is_inside], slope[is_inside], 1e-6)


def assert_fits(values, chances):
    counts = Counter(values)
    assert set(counts) == set(chances)
    expected = [chance * len(values) for chance in chances.values()]
    assert stats.chisquare([counts[value] for value in chances], expected).pvalue > UNLIKELY


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete(name):
    draw, chances = DISCRETE[name]
    with exact():
        assert_fits(draw().tolist(), chances)


def test_every_permutation_is_as_likely():
    with exact():
        found = [tuple(torch.randperm(3).tolist()) for _ in range(600)]
    assert_fits(found, dict.fromkeys(itertools.permutations(range(3)), 1 / 6))


def test_a_draw_ignores_the_layout_and_device_of_its_template():
    with exact():
        by_row = torch.empty(5, 7).normal_()
    with exact():
        assert torch.empty(7, 5).T.normal_().equal(by_row)
    with exact():
        assert torch.randn_like(torch.randn(5, 7, device="meta"), device="cpu").equal(by_row)


def test_orthogonal():
    with exact():
        q = orthogonal_(torch.empty(30, 8))
    assert (q.T @ q - torch.eye(8)).abs().max() < 1e-6
