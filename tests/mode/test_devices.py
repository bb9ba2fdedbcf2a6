"""What can be known of a GPU without one: it runs the same operations as a CPU."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from samebits import digest, exact
from samebits.mode.calls import ExactCalls
from samebits.mode.dispatch import ExactOperations
from samebits.mode.scope import Block, Scope
from samebits.verify.mode_probes import PROBES
from tests.mode import pretend
from tests.mode.architectures import ARCHITECTURES, ROW
from tests.mode.table import TABLE, inputs, values_and_gradients

NEED_VALUES = {"ctc_loss", "embedding_bag", "gaussian_nll_loss", "LSTM, packed and projected"}
EXAMPLES = ["cnn", "resmlp", "transformer", "resnet"]

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="torch is a CPU build")


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "aten":
            shown = [getattr(x, "shape", x) for x in tree_leaves(args)]
            self.calls.append((op, shown))
        return op(*args, **kwargs or {})


def forward_trace(name, device, calls):
    with FakeTensorMode(allow_non_fake_inputs=True), torch.device(device):
        function, shapes = TABLE.get(name) or (ARCHITECTURES[name](), [(4, *ROW)])
        arguments = [torch.empty(shape, requires_grad=True) for shape in shapes]
        with calls(), Trace() as trace:
            function(*arguments)
    return trace.calls


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.extended
def test_fake_cuda_tensors_take_the_cpus_operations():
    calls = partial(ExactCalls, Scope([Block(torch.Generator())]))
    for name in [*sorted(set(TABLE) - NEED_VALUES), *EXAMPLES]:
        assert forward_trace(name, "cuda", calls) == forward_trace(name, "cpu", calls) != [], name


@pytest.mark.parametrize("name", ["batch_norm", "attention, causal", "resmlp"])
def test_in_plain_torch_they_take_others(name):
    assert forward_trace(name, "cuda", nullcontext) != forward_trace(name, "cpu", nullcontext)


@pytest.fixture
def cuda_without_a_driver(monkeypatch):
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    with FakeTensorMode():  # leaves torch with a device guard that calls no driver
        pass
    torch._C._set_only_lift_cpu_tensors(True)
    yield
    torch._C._set_only_lift_cpu_tensors(False)


@pytest.mark.extended
def test_each_rule_gives_the_cpus_bits_on_a_pretended_gpu(cuda_without_a_driver, monkeypatch):
    on_cpu, seen = ExactOperations.unsafe, set()

    def on_both(mode, op, plan, args, kwargs):
        state, moved = torch.get_rng_state(), tree_map(pretend.on_gpu, (args, kwargs))
        with pretend.Gpu():
            theirs = on_cpu(mode, op, plan, *moved)
        torch.set_rng_state(state)
        ours = on_cpu(mode, op, plan, args, kwargs)
        assert digest({"": tree_map(pretend.on_cpu, theirs)}) == digest({"": ours}), op
        seen.add(plan.name)
        return ours

    monkeypatch.setattr(ExactOperations, "unsafe", on_both)
    for name in TABLE:
        with exact():
            values_and_gradients(name, inputs(name))
    for name in ("random draws", "initialisers", "optimizers"):
        PROBES[f"mode: {name}"](pretend.CPU)
    assert {"convolution_backward", "multinomial", "_foreach_addcdiv"} < seen


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_a_real_gpu_gives_the_cpus_bits():
    def on(device, name):
        with exact():
            return digest({"": values_and_gradients(name, [x.to(device) for x in inputs(name)])})

    assert [name for name in TABLE if on("cuda", name) != on("cpu", name)] == []
