import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from samebits.mlp import on_grid
from samebits.mlp.grid import product, product_bits, round_to_grid, total

FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)
SIDES = st.integers(1, 6)


def rational(tensor):
    return np.vectorize(Fraction, otypes=[object])(tensor.double().numpy())


@given(
    arrays(np.float32, st.tuples(SIDES, SIDES), elements=FLOATS), st.integers(1, 26), st.booleans()
)
def test_rounding_is_to_the_nearest_grid_point_with_ties_to_even(x, bits, by_row):
    rounded = rational(round_to_grid(torch.from_numpy(x), bits, by_row=by_row))
    for row, found in zip(x.tolist(), rounded, strict=True):
        largest = max(map(abs, row)) if by_row else float(np.abs(x).max())
        step = Fraction(2) ** (math.frexp(largest)[1] - bits)
        assert list(found) == [round(Fraction(value) / step) * step for value in row]


@given(st.data(), SIDES, st.integers(1, 40), SIDES)
def test_product_equals_rational_arithmetic_at_any_magnitude(data, n, k, m):
    a, b = (torch.from_numpy(data.draw(arrays("f4", s, elements=FLOATS))) for s in ((n, k), (k, m)))
    a, b = round_to_grid(a, product_bits(k), by_row=True), round_to_grid(b, product_bits(k))
    true = rational(a) @ rational(b)
    assert (rational(a @ b) == true).all()
    assert torch.equal(product(a, b), torch.from_numpy(true.astype(float)).float())


def worst_case_is_exact(terms, bits):
    """Operands of one sign just below the bound, with their low bits set at random."""
    random = np.random.default_rng(terms)
    a, b = (2**bits - random.integers(4, size=shape) for shape in ((4, terms), (terms, 4)))
    x, y = (round_to_grid(torch.from_numpy(v * (1 - 2.0**-40)), bits) for v in (a, b))
    return (rational(x @ y) == a.astype(object) @ b.astype(object)).all()


@pytest.mark.parametrize("terms", [2, 512, 513, 2048, 2049, 12_288, 131_072])
def test_longest_sums_of_the_largest_terms_are_exact_and_one_more_bit_is_not(terms):
    assert worst_case_is_exact(terms, product_bits(terms))
    assert not worst_case_is_exact(terms, product_bits(terms) + 1)


@given(arrays(np.float32, st.integers(1, 300), elements=FLOATS), st.randoms())
def test_total_does_not_depend_on_order(x, random):
    shuffled = torch.tensor(random.sample(x.tolist(), len(x)))
    assert total(torch.from_numpy(x)) == total(shuffled)
    assert abs(total(shuffled) - math.fsum(x.tolist())) <= 1e-10 * float(np.abs(x).max())


def test_a_row_gives_the_same_output_alone_as_beside_huge_rows():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(5, 30), torch.randn(4, 30), torch.randn(4)
    x[1] *= 1e9
    assert torch.equal(on_grid.linear(x, weight, bias)[:1], on_grid.linear(x[:1], weight, bias))


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_nan_and_infinity_are_not_rounded_away(poison):
    assert not round_to_grid(torch.tensor([1.0, poison]), 21).isfinite().all()
