import hashlib
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from samebits.base import portable, streams


@given(st.floats(-8, 8))
def test_sine_and_cosine(turns):
    expected = [math.sin(math.tau * turns), math.cos(math.tau * turns)]
    assert np.ravel(portable.sin_cos(np.array([turns]))) == pytest.approx(expected, abs=2e-14)


@given(st.lists(st.floats(-1e6, 1e6), max_size=200))
def test_ordered_sum(values):
    assert portable.ordered_sum(np.array(values)) == pytest.approx(math.fsum(values), abs=1e-6)


def splitmix(state):
    z = state % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


@given(st.integers(0, 2**32 - 1), st.integers(0, 2**40))
def test_streams_are_splitmix64_in_numpy_and_in_torch(seed, start):
    key = int.from_bytes(hashlib.sha256(f"{seed}/test".encode()).digest()[:8], "little")
    values = [splitmix(key + (start + i) * 0x9E3779B97F4A7C15) for i in range(9)]
    expected = np.array(values, np.uint64).view(np.int64).tolist()
    for positions in (np.arange(start, start + 9), torch.arange(start, start + 9)):
        assert streams.draws(streams.key(seed, "test"), positions).tolist() == expected
