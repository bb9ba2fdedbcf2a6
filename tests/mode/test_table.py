"""Each row of the table, against torch's own float64 values and gradients."""

import pytest
import torch

from samebits import exact
from tests.mode.audit import Audit
from tests.mode.table import TABLE, inputs, values_and_gradients

# The largest error, as a share of a result's largest magnitude.
BOUND = {torch.float32: 4e-6, torch.float64: 1e-13}
ROUGH_IN_TORCH = {"digamma": 1e-10, "hardsigmoid": 1e-7}  # its own float64 gradient is this far off


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", TABLE)
def test_values_and_gradients_are_near_float64s_and_use_only_exact_steps(name):
    expected = values_and_gradients(name, inputs(name, torch.float64))
    for dtype, bound in BOUND.items():
        with Audit() as audit, exact():
            found = values_and_gradients(name, inputs(name, dtype))
        assert not audit.doubtful
        for ours, best in zip(found, expected, strict=True):
            assert (ours.dtype, ours.shape) == (dtype, best.shape)
            assert (ours - best).abs().max() <= max(
                bound, ROUGH_IN_TORCH.get(name, 0)
            ) * best.abs().max()


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_the_mode_is_as_accurate_as_plain_float32():
    def error(found):
        return max((x - y).abs().max() / y.abs().max() for x, y in zip(found, best, strict=True))

    for name in TABLE:
        best = values_and_gradients(name, inputs(name, torch.float64))
        plain = error(values_and_gradients(name, inputs(name)))
        with exact():
            found = values_and_gradients(name, inputs(name))
        assert error(found) <= max(2 * plain, 6 * 2.0**-23), name


@pytest.mark.parametrize("name", ["linear", "exp", "softmax, dim=1", "index_add", "sqrt"])
def test_the_audit_doubts_plain_torch(name):
    with Audit() as audit:
        values_and_gradients(name, inputs(name))
    assert audit.doubtful
