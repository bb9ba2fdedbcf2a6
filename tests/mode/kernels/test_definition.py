"""The definition, against exact fractions and the words of docs/edition-2.md."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional as f

from samebits import exact
from samebits.mode import definition
from tests.mode.table import numbers

SINGLES = st.floats(width=32, allow_nan=False, allow_infinity=False)


def rounded(value):
    """A fraction's nearest float32, ties to even."""
    if not value:
        return 0.0
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    unit = Fraction(2) ** max(exponent - 23, -149)
    found = round(value / unit) * unit
    return float(found) if abs(found) < 2**128 else math.inf if found > 0 else -math.inf


def fma(a, b, c):
    return rounded(Fraction(a) * Fraction(b) + Fraction(c))


def product(row, column):
    result = 0.0
    for start in range(0, len(row), 256):
        chain = 0.0
        for a, b in zip(row[start : start + 256], column[start : start + 256], strict=True):
            chain = fma(a, b, chain)
        result = fma(1, result, chain)
    return result


def total(terms):
    totals = []
    for start in range(0, len(terms), 256):
        lanes = [0.0] * 16
        for place, term in enumerate(terms[start : start + 256]):
            lanes[place % 16] = fma(1, lanes[place % 16], term)
        while half := len(lanes) // 2:
            lanes = [fma(1, a, b) for a, b in zip(lanes[:half], lanes[half:], strict=True)]
        totals += lanes
    return total(totals) if totals[1:] else totals[0]


@settings(max_examples=400)
@given(SINGLES, SINGLES, SINGLES | st.none())
@example(1 + 2.0**-23, 2.0**-24 - 2.0**-47, 1 + 2.0**-23)  # rounded twice, this goes the wrong way
def test_a_fused_multiply_add_rounds_once(a, b, c):
    c = -rounded(Fraction(a) * Fraction(b)) if c is None else c  # which leaves the product's error
    if math.isfinite(c):
        assert definition.fma(*torch.tensor([a, b, c])).item() == fma(a, b, c)


def test_products_and_sums_are_as_documented():
    a, b, x = numbers("a", (2, 600)), numbers("b", (600,)), numbers("x", (3, 2, 7, 41))
    with exact():
        products, whole, by_channel = a @ b, a.sum(), x.sum((0, 2, 3))
    assert products.tolist() == [product(row, b.tolist()) for row in a.tolist()]
    assert whole.item() == total(a.flatten().tolist())
    channels = x.flatten(2).transpose(0, 1).tolist()
    assert by_channel.tolist() == [total([*map(total, samples)]) for samples in channels]


def test_a_convolution_and_its_gradients_are_products_in_the_documented_order():
    x, w = numbers("x", (12, 30, 9, 9)), numbers("w", (70, 30, 3, 3))
    grad = numbers("grad", (12, 70, 5, 5))
    with exact():
        y = f.conv2d(x.requires_grad_(), w.requires_grad_(), stride=2, padding=1)
        y.backward(grad)
    windows = f.unfold(x.detach(), 3, stride=2, padding=1)
    assert y[1, 2, 0, 3].item() == product(windows[1, :, 3].tolist(), w[2].flatten().tolist())
    of_weight = product(windows[:, 9].flatten().tolist(), grad[:, 4].flatten().tolist())
    assert w.grad[4, 1, 0, 0].item() == of_weight
    # Pixel (3, 3) is under tap 0 of position 2, and tap 2 of position 1, along each axis.
    reaching, taps = grad[0, :, 1:3, 1:3].flip(1, 2), w[:, 6, ::2, ::2]
    assert x.grad[0, 6, 3, 3].item() == product(
        reaching.flatten().tolist(), taps.flatten().tolist()
    )


def ulps(found, function, *arguments):
    with mpmath.workprec(300):
        errors = [
            abs(function(*map(mpmath.mpf, given)) - float(ours)) / float(np.spacing(abs(ours)))
            for ours, *given in zip(found.numpy(), *(x.tolist() for x in arguments), strict=True)
        ]
    return max(errors)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_an_angle_may_have_any_size(name):
    sizes = torch.logspace(-3, 38, 600).float()
    x = torch.cat([numbers(name, (600,)) * sizes, torch.arange(1, 200) * (math.pi / 2)])
    with exact():
        found = getattr(torch, name)(x)
    assert ulps(found, getattr(mpmath, name), x) < 2


def test_a_power_is_within_a_unit_and_exact_where_it_can_be():
    x = (numbers("x", (900,)) ** 3 * 3).exp()
    y = numbers("y", (900,)) * 43 / x.log().abs().clamp(min=1e-4)
    bases, exponents = torch.arange(1.0, 60)[:, None], torch.arange(9.0)
    tens = torch.tensor([float(10**k) for k in range(11)])
    with exact():
        found, whole, roots = x**y, bases**exponents, (bases * bases) ** torch.tensor(0.5)
        assert tens.log10().tolist() == list(range(11))
    assert ulps(found, mpmath.power, x, y) < 1
    expected = bases.long() ** exponents.long()
    assert whole[expected < 2**24].equal(expected[expected < 2**24].float())
    assert roots.equal(bases)


def test_a_powers_special_cases_are_cs():
    values = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 3.0, -3.0, 1e-40, 1e30, -1e30, math.inf, -math.inf]
    x, y = torch.cartesian_prod(*[torch.tensor([*values, math.nan])] * 2).T
    with exact():
        found = x**y
    expected = (x.double() ** y.double()).float()
    torch.testing.assert_close(found, expected, rtol=2e-7, atol=0, equal_nan=True)
    assert (found.signbit() == expected.signbit())[~expected.isnan()].all()
