"""Sparse tensors, detectors and the like against float64, and arguments that torch rejects."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.nn import functional as f

from samebits import SamebitsError, digest, exact
from samebits.mode import kernels
from samebits.mode.definition import Axis, Contraction
from tests.mode.audit import Audit
from tests.mode.everyday import CASES, MODELS, Detector, Graph, results
from tests.mode.table import numbers

pytestmark = pytest.mark.filterwarnings("ignore:Sparse|.*ao.quantization")


def error(found, best):
    pairs = zip(found, best, strict=True)
    return max(((x.double() - y).abs().max() / y.abs().max().clamp(min=1e-9)) for x, y in pairs)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_as_near_float64s_as_torchs(name):
    best, plain = results(name, torch.float64), results(name)
    with Audit() as audit, exact():
        found = results(name)
    assert not audit.doubtful
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in plain]
    assert error(found, best) <= max(2 * error(plain, best), 6 * 2.0**-23)


@pytest.mark.parametrize("kind", [Graph, Detector])
def test_a_models_gradients_are_too(kind):
    def gradients(block, dtype):
        own = copy.deepcopy(model).to(dtype)
        with block:
            return torch.autograd.grad(own(numbers("x", MODELS[kind], dtype)), [*own.parameters()])

    with exact():
        model = kind()
    if kind is Detector:  # so that it takes every proposal, and no draw decides
        model.net.rpn.fg_bg_sampler.batch_size_per_image = 9999
        model.net.roi_heads.fg_bg_sampler.batch_size_per_image = 9999
    best = gradients(nullcontext(), torch.float64)
    plain = error(gradients(nullcontext(), torch.float32), best)
    assert error(gradients(exact(), torch.float32), best) <= 2 * plain < 1e-4


ONES = torch.ones


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.nn.grad.conv2d_weight(ONES(4, 2, 5, 5), (2, 2, 3, 3), ONES(1, 2, 3, 3)),
        lambda: torch.nn.grad.conv2d_input(
            (1, 2, 5, 5), ONES(2, 2, 3, 3), ONES(1, 2, 3, 3).double()
        ),
        lambda: f.conv_transpose1d(ONES(1, 2, 5), ONES(2, 2, 3), output_padding=1),
        lambda: f.embedding_bag(torch.arange(3), ONES(4, 2), torch.tensor([0, 9])),
        lambda: f.embedding_bag(torch.arange(3), ONES(4, 2), torch.tensor([1, 2])),
        lambda: f.grid_sample(ONES(2, 1, 3, 3), ONES(1, 2, 2, 2), align_corners=True),
        lambda: f.avg_pool2d(ONES(1, 4, 4), 2, divisor_override=0),
        lambda: torch.mm(ONES(2, 2), ONES(2, 2), out=ONES(2, 2).double()),
        lambda: torch.sparse.mm(ONES(2, 3).to_sparse(), ONES(2, 2)),
        lambda: torch.poisson(-ONES(2)),
        lambda: torch.histogram(ONES(3), 2, weight=ONES(2)),
    ],
)
def test_what_torch_rejects_is_rejected(call):
    for block in (nullcontext(), exact()):
        with pytest.raises(RuntimeError), block:
            call()


@pytest.mark.parametrize(("size", "dtype"), [(11, torch.float32), (12, torch.float64)])
def test_no_kernel_is_launched_on_a_buffer_that_does_not_fit(size, dtype):
    how = Contraction((), (Axis(3, a=4, out=2),), (Axis(2, b=1, out=1),), (Axis(4, 1, 2),))
    kernels.contract(how, ONES(12), ONES(8), out := torch.zeros(6))
    assert out.tolist() == [4] * 6
    with pytest.raises(RuntimeError, match="does not fit"):
        kernels.contract(how, ONES(size, dtype=dtype), ONES(8), out)


def test_an_array_has_the_digest_of_its_tensor():
    x = numbers("x", (3, 4))
    assert digest(x.numpy()) == digest(x.numpy().astype(">f4")) == digest(x) != digest(x.T.numpy())
    assert digest({"a": x.numpy()[::-1]}) == digest({"a": x.flip(0)})
    with pytest.raises(SamebitsError, match="array of numbers"):
        digest(np.array(["a"]))
