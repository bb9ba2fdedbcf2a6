"""What can be known of a GPU without one. tests/train/test_cuda.py has the rest."""

import re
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
from samebits.mode.kernels import checks, cuda
from samebits.mode.kernels.cuda import runtime, source
from samebits.mode.refusal import UnsupportedError
from samebits.mode.rules import rule_for
from samebits.mode.scope import Block, Scope
from samebits.verify.mode_probes import PROBES
from tests.mode import on_a_card, pretend
from tests.mode.architectures import ARCHITECTURES, ROW
from tests.mode.audit import is_safe
from tests.mode.table import TABLE, inputs, values_and_gradients

NEED_VALUES = {"ctc_loss", "embedding_bag", "gaussian_nll_loss", "LSTM, packed and projected"}
EXAMPLES = ["cnn", "resmlp", "transformer", "resnet"]
# Arithmetic must round to nearest by name, or ptxas may fuse it. Nothing may approximate or flush.
EXACT_INSTRUCTION = re.compile(
    r"((add|sub|mul|div|fma|sqrt|rcp)\.rn|abs|neg|mov|selp|min|max|copysign|setp\.[a-z]{2,3}"
    r"|(ld|st)(\.\w+)*|cvt(\.r[nzm]i?)?(\.[fsu]\d+)?)\.f(32|64)(\.[fsu]\d+)?"
)
aten = torch.ops.aten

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
    # Those rules need values. The emulated card runs them.
    monkeypatch.setattr("samebits.mode.calls.pairwise._stacks_for_lean", lambda *tensors: None)
    calls = partial(ExactCalls, Scope([Block(torch.Generator())]))
    for name in [*sorted(set(TABLE) - NEED_VALUES), *EXAMPLES]:
        assert forward_trace(name, "cuda", calls) == forward_trace(name, "cpu", calls) != [], name


@pytest.mark.parametrize("name", ["batch_norm", "attention, causal", "resmlp"])
def test_in_plain_torch_they_take_others(name):
    assert forward_trace(name, "cuda", nullcontext) != forward_trace(name, "cpu", nullcontext)


def has_float64(kernel):
    return "double" in kernel.partition("// Edition")[0]  # in the definitions before kernels.cu


@pytest.fixture
def costs(card, monkeypatch):
    """Each rule runs on the emulated card too, and must give the CPU's bits. What it cost there."""
    on_cpu, found = ExactOperations._unsafe, set()

    def on_both(mode, op, plan, args, kwargs):
        state, moved = torch.get_rng_state(), tree_map(pretend.on_gpu, (args, kwargs))
        with pretend.Gpu() as gpu:
            theirs = on_cpu(mode, op, plan, *moved)
        torch.set_rng_state(state)
        ours = on_cpu(mode, op, plan, args, kwargs)
        there = tree_map(pretend.on_cpu, [theirs, moved[0][:1] if plan.writes else []])
        assert digest({"": there}) == digest({"": [ours, args[:1] if plan.writes else []]}), op
        found.update(gpu.costs, {"float64" for text in card.launched if has_float64(text)})
        return ours

    monkeypatch.setattr(ExactOperations, "_unsafe", on_both)
    return found


@pytest.mark.extended
def test_each_rule_gives_the_cpus_bits_on_an_emulated_card(card, costs):
    costly = set()
    for name in TABLE:
        costs.clear()
        card.launched.clear()
        with exact():
            values_and_gradients(name, inputs(name))
        costly |= {name} if costs else set()
    assert costly == {
        "ctc_loss",
        "digamma",
        "erfinv",
        "lgamma",
        "remainders",
        "renorm",
        "grid_sample, bicubic, reflection",
    }
    for name in ("random draws", "initialisers", "optimizers"):
        PROBES[f"edition 2: {name}"](pretend.CPU)
    PROBES["edition 2: several blocks, and kernels of other shapes"](pretend.CPU)


@pytest.mark.extended
@pytest.mark.parametrize("name", ["cnn", "transformer", "EfficientNet", "variational LSTM"])
def test_a_step_neither_waits_nor_needs_float64(name, request):
    with exact():
        model, x, y = ARCHITECTURES[name](), torch.randn(2, *ROW), torch.arange(2)
        optimizer, costs = torch.optim.AdamW(model.parameters()), request.getfixturevalue("costs")
        torch.nn.functional.cross_entropy(model(x), y).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    assert not costs


@pytest.mark.extended
def test_nvrtc_compiles_for_three_architectures_with_every_rounding_named(card, costs):
    with exact():
        for name in ("linear", "powers", "sin", "layer_norm", "embedding", "lgamma"):
            values_and_gradients(name, inputs(name))
        torch.randn(9).sqrt().double().sqrt()
    products = [source.product(side, torch.float32) for side in (1, 64, 128)]
    seen = set()
    for place, text in enumerate(sorted({*card.launched, *products})):
        architectures = ["sm_75", "sm_89", "sm_90"]
        for architecture in architectures if text in products else [architectures[place % 3]]:
            assert runtime.compiled(text, architecture).startswith(b"\x7fELF")
        ptx = runtime.compiled(text, "sm_89", "PTX").decode()
        instructions = set(
            re.findall(r"^\s+(?:@\S+ )?([a-z][\w.]*\.f(?:32|64)[\w.]*)\s", ptx, re.M)
        )
        assert not [name for name in instructions if not EXACT_INSTRUCTION.fullmatch(name)]
        assert has_float64(text) or ".f64" not in ptx
        seen |= instructions
    assert {"fma.rn.f32", "add.rn.f32", "div.rn.f32", "sqrt.rn.f32"} < seen


def test_the_check_of_a_real_card_runs_its_cases_and_names_each_fault():
    cases = {name: on_a_card.CASES[name] for name in ("integers", "linear in torch.float32")}
    cases |= {name: on_a_card.CASES[name] for name in ("training cnn", "training transformer")}
    assert list(on_a_card.faults("cpu", cases)) == []
    found = on_a_card.faults("cuda", {"device": lambda device: device})
    assert [fault.partition(":")[0] for fault in found] == ["device"]


@pytest.mark.extended
def test_a_card_that_computes_otherwise_is_refused(card, monkeypatch):
    wrong = source.product(64, torch.float32).replace("fma_(slab", "mul_add(slab")
    wrong = "#define mul_add(a, b, c) ((a) * (b) + (c))\n" + wrong
    monkeypatch.setattr(source, "product", lambda side, dtype: wrong)
    with pretend.Gpu(), pytest.raises(UnsupportedError, match="on cuda:0, the kernel for products"):
        checks.product.__wrapped__(cuda.Tile(64), torch.float32, pretend.GPU)


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (aten.mm.default, lambda x: (x, x.T)),
        (aten.addmm.default, lambda x: (x[0, :1], x, x.T)),
        (aten.dot.default, lambda x: (x[0], x[1])),
        (aten.max_pool2d_with_indices.default, lambda x: (x[None], [2, 2])),
        (aten.floor_divide.default, lambda x: (x, x * 2 + 1)),
        (aten.remainder.Scalar, lambda x: (x, -3)),
        (aten.fmod.Tensor, lambda x: (x, x.flip(0) * 2 + 1)),
    ],
)
def test_integers_on_a_card(card, op, args):
    given = args(torch.arange(-6, 6).view(3, 4))
    with pretend.Gpu():
        moved = tree_map(pretend.on_gpu, given)
        assert not is_safe(op, moved, {})
        found = tree_map(pretend.on_cpu, rule_for(op)(*moved))
        if "div" in str(op):
            with pytest.raises(RuntimeError, match="single nonzero value"):  # the card's assertion
                rule_for(op)(moved[0], moved[0])
    assert digest({"": found}) == digest({"": op(*given)})
