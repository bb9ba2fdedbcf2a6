"""What can be known of a card from tensors with no values, and from its libraries' sources."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from samebits.mode.calls import ExactCalls
from samebits.mode.scope import Block, Scope
from tests.mode import device_branches
from tests.mode.architectures import ARCHITECTURES, ROW
from tests.mode.table import TABLE

NEED_VALUES = {
    "ctc_loss",
    "embedding_bag",
    "renorm",
    "gaussian_nll_loss",
    "LSTM, packed and projected",
}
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
def test_fake_cuda_tensors_take_the_cpus_operations(monkeypatch):
    monkeypatch.setattr("samebits.mode.calls.is_tracing", lambda: False)
    # Those rules need values. The imitated card runs them.
    monkeypatch.setattr("samebits.mode.calls.pairwise._broadcast_stacks", lambda *tensors: None)
    calls = partial(ExactCalls, Scope([Block(torch.Generator())]))
    for name in [*sorted(set(TABLE) - NEED_VALUES), *EXAMPLES]:
        assert forward_trace(name, "cuda", calls) == forward_trace(name, "cpu", calls) != [], name


@pytest.mark.parametrize("name", ["batch_norm", "attention, causal", "resmlp"])
def test_in_plain_torch_they_take_others(name):
    assert forward_trace(name, "cuda", nullcontext) != forward_trace(name, "cpu", nullcontext)


@pytest.mark.parametrize("library", device_branches.SCANNED)
def test_every_branch_on_a_devices_type_has_been_read(library):
    """Read each that this names. Level it in the mode if need be, and add it to the list."""
    if not device_branches.branches(library):
        pytest.skip(f"{library} is not installed")
    assert device_branches.unread(library) == {}


def test_a_new_branch_is_noticed(tmp_path, monkeypatch):
    (tmp_path / "later/optim").mkdir(parents=True)
    (tmp_path / "later/__init__.py").touch()
    step = "def step(x):\n    return x.lerp(0, 0.1) if x.is_cuda else x * 0.9"
    (tmp_path / "later/optim/new.py").write_text(step)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(device_branches.SCANNED, "later", ["optim"])
    assert device_branches.unread("later") == {"later/optim/new.py::step": ["x.is_cuda"]}
