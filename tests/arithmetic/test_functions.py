import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from samebits.base import portable
from samebits.base import streams
from samebits.mlp import elementary, on_grid
from tests.support import numpy_mlp


@given(st.floats(-700, 700))
def test_exp(x):
    assert elementary.exp(torch.tensor([x], dtype=float)).item() == pytest.approx(
        math.exp(x), 1e-9, 0
    )


@given(st.floats(1e-300, 1e300))
def test_log(x):
    assert abs(elementary.log(torch.tensor([x], dtype=float)).item() - math.log(x)) < 1e-10


@given(st.floats(-8, 8))
def test_sine_and_cosine(turns):
    expected = [math.sin(math.tau * turns), math.cos(math.tau * turns)]
    assert np.ravel(portable.sin_cos(np.array([turns]))) == pytest.approx(expected, abs=2e-14)


@given(st.lists(st.floats(-1e6, 1e6), max_size=200))
def test_ordered_sum(values):
    assert portable.ordered_sum(np.array(values)) == pytest.approx(math.fsum(values), abs=1e-6)


def test_square_root_is_correctly_rounded():
    x = np.random.default_rng(0).random(200_000, np.float32) ** 8
    assert np.array_equal(on_grid.sqrt(torch.from_numpy(x)).numpy(), np.sqrt(x))


@given(st.integers(0, 2**32 - 1), st.integers(0, 2**40))
def test_streams_are_splitmix64_in_numpy_and_in_torch(seed, start):
    expected = numpy_mlp.stream(f"{seed}/test", 9, start).tolist()
    for positions in (np.arange(start, start + 9), torch.arange(start, start + 9)):
        assert streams.draws(streams.key(seed, "test"), positions).tolist() == expected
