"""The draws, against scipy's distributions."""

import itertools
from collections import Counter

import pytest
import torch
from scipy import stats
from torch.nn import functional as f
from torch.nn.init import orthogonal_, trunc_normal_

from samebits import exact
from tests.mode.audit import Audit

N, UNLIKELY = 20_000, 1e-3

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
