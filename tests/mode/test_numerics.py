"""Error bounds and edge cases, against exact fractions and mpmath."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.nn import functional as f

from samebits import exact
from tests.mode.audit import Audit
from tests.mode.table import numbers

inf, nan = math.inf, math.nan
WIDE = st.builds(math.ldexp, st.integers(-(2**24) + 1, 2**24 - 1), st.integers(-44, -4))
ULPS = {  # the largest error, in units in the last place, and the reference
    "exp": (2, mpmath.exp),
    "expm1": (3, mpmath.expm1),
    "log": (3, mpmath.log),
    "log1p": (3, mpmath.log1p),
    "sqrt": (1, mpmath.sqrt),
    "sin": (3, mpmath.sin),
    "cos": (3, mpmath.cos),
    "tanh": (4, mpmath.tanh),
    "sigmoid": (4, mpmath.sigmoid),
    "erf": (4, mpmath.erf),
    "atan": (6, mpmath.atan),
}


def fractions(x):
    return np.frompyfunc(Fraction, 1, 1)(x.astype(np.float64))


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=2e-6, atol=1e-30, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ULPS)
def test_functions_are_within_a_few_units_in_the_last_place(name, dtype):
    bound, reference = ULPS[name]
    x = (numbers(name, (600,)).double() ** 5 * 2.5).to(dtype)  # from 1e-12 to 80
    x = x.abs() if name in ("log", "log1p", "sqrt") else x
    with exact():
        found = getattr(torch, name)(x).numpy()
    with mpmath.workprec(120):
        for argument, ours in zip(x.tolist(), found, strict=True):
            assert abs(reference(argument) - float(ours)) <= bound * float(np.spacing(abs(ours)))


@pytest.mark.parametrize("name", [*ULPS, "rsqrt", "log2", "erfc", "sinh", "asin", "atanh", "relu"])
def test_special_values_are_torchs(name):
    x = torch.tensor([0.0, -0.0, 1.0, -1.0, inf, -inf, nan, 1e-45, -1e-40, 88.0, 200.0, -200.0])
    with exact():
        found = getattr(torch, name)(x)
    same(found, getattr(torch, name)(x.double()).float())


@given(st.integers(1, 40).flatmap(lambda n: arrays("f4", (5, n), elements=WIDE, fill=st.nothing())))
def test_a_products_error_is_bounded(both):
    a, b, terms = both[:3], both[3:].T, both.shape[1]
    with Audit() as audit, exact():
        found = (torch.from_numpy(a) @ torch.from_numpy(b)).numpy()
    assert not audit.doubtful
    true, each = fractions(a) @ fractions(b), abs(a).astype(float) @ abs(b) / 2**24
    assert (abs(fractions(found) - true) <= terms * each + abs(true) / 2**24).all()


def test_a_huge_value_with_a_zero_weight_hides_no_small_terms():
    x, weight = numbers("x", (2, 8, 9, 9)), numbers("w", (4, 8, 3, 3))
    x[:, 0], weight[:, 0] = 1e12, 0.0
    for function in (f.conv2d, lambda x, weight: x[:, :, 0, 0] @ weight[:, :, 0, 0].T):
        with exact():
            found = function(x, weight)
        assert (found - function(x.double(), weight.double())).abs().max() < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("value", [inf, nan])
def test_a_value_that_is_not_finite_spoils_only_the_sums_that_hold_it(value, dtype):
    x, weight = numbers("x", (2, 8, 9, 9), dtype), numbers("w", (4, 8, 3, 3), dtype)
    x[0, 1, 4, 4] = value
    index = torch.tensor([0, 0, 1, 2, 2, 2, 1, 0, 0])
    for function in (
        lambda x, weight: f.conv2d(x, weight),
        lambda x, weight: x @ weight.view(9, 32),
        lambda x, weight: x.index_add(3, index, x),
        lambda x, weight: f.avg_pool2d(x, 3, 1).cumsum(2),
    ):
        with exact():
            found = function(x, weight)
        expected = function(x.double(), weight.double()).to(dtype)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4, equal_nan=True)


@given(arrays("f4", st.integers(1, 60), elements=WIDE, fill=st.nothing()))
def test_sums_are_near_the_true_one_and_ignore_padding(values):
    x = torch.from_numpy(values)
    zero, index = torch.zeros(1), torch.zeros(len(x), dtype=torch.int64)
    with exact():
        total, scattered = x.sum(), zero.index_add(0, index, x)
        assert f.pad(x, (0, 37)).sum() == total
    steps = len(x).bit_length() + 1
    for found, roundings in ((total, steps), (scattered, len(x))):
        bound = fractions(abs(values)).sum() * roundings / 2**24
        assert abs(Fraction(found.item()) - fractions(values).sum()) <= bound


def test_the_first_of_equals_wins_and_the_last_write_stays():
    x = torch.tensor([1.0, 3.0, -0.0, 3.0, 0.0, 3.0] * 50, requires_grad=True)
    with exact():
        assert x.topk(4).indices.tolist() == [1, 3, 5, 7]
        assert x.argsort()[:4].tolist() == [2, 4, 8, 10]
        assert not x.minimum(x.flip(0) * 0).signbit().any()
        f.max_pool1d(x[None, :6], 4, 1).sum().backward()
        written = torch.zeros(2).index_put_((torch.arange(9000) % 2,), torch.arange(9000.0))
    assert x.grad[:6].tolist() == [0, 2, 0, 1, 0, 0]
    assert written.tolist() == [8998, 8999]


def test_what_torch_leaves_undefined_has_one_answer():
    x = torch.arange(40.0).view(2, 20)
    expected = x.numpy().copy()
    expected[:, 1:] += expected[:, :-1]
    with exact():
        x[:, 1:] += x[:, :-1]
        torch.full((999,), 7.0)  # leaves its memory for the next tensor
        assert not torch.empty(999).any()
        assert torch.tensor([nan, -inf, 2.9]).long().tolist() == [0, -(2**63), 2]
    assert x.tolist() == expected.tolist()


def test_a_row_that_is_masked_throughout_attends_to_nothing():
    q, mask = numbers("q", (1, 3, 4)).requires_grad_(), torch.tensor([[True], [False], [True]])
    with exact():
        found = f.scaled_dot_product_attention(q, q, q, mask)
        found.sum().backward()
    assert found.any(2).tolist() == [[True, False, True]]
    assert q.grad.isfinite().all()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x[:0] @ x.T,
        lambda x: x[:, :0] @ x[:, :0].T,
        lambda x: x[:0].sum(0) + x[:0].mean(0),
        lambda x: x[:0].softmax(1).cumsum(1),
        lambda x: f.conv1d(x[:0, None], x[:, None]),
        lambda x: f.batch_norm(x[:0], None, None, training=True),
        lambda x: f.layer_norm(x[:0], [5]),
        lambda x: x.long() @ x.long().T,
        lambda x: x.long().abs().sqrt() / 3,
        lambda x: (x > 0).sum(1),
        lambda x: torch.linspace(4.3, -3.9, 50, dtype=torch.int64),
        lambda x: x.long().index_reduce(0, torch.tensor([1, 1, 0, 1]), (x * 9).long(), "mean"),
        lambda x: x.abs().sum(1, dtype=torch.float64),
        lambda x: torch.exp(x, out=torch.empty(0)),
        lambda x: torch.sum(x.abs(), 1, out=torch.empty(4, dtype=torch.float64)),
        lambda x: torch.mm(x.abs(), x.abs().T, out=torch.empty(4, 4).T),
        lambda x: x.clone().T.tanh_(),
    ],
)
@pytest.mark.filterwarnings("ignore:index_reduce")
def test_empty_tensors_integers_and_out(call):
    x = numbers("x", (4, 5))
    with exact():
        found = call(x)
    same(found, call(x))
