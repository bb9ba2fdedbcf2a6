"""The mode on a card, beyond what scripts/check-gpu compares."""

import re
from functools import partial

import pytest
import torch
from torch import nn

from samebits import SamebitsError, digest, exact
from samebits.mode.kernels import checks, cuda
from samebits.mode.kernels.cuda import runtime, source
from samebits.mode.refusal import UnsupportedError
from tests.card import IS_IMITATED
from tests.card.cases import operation
from tests.card.parts import count_waits
from tests.mode.architectures import ARCHITECTURES, ROW
from tests.mode.table import TABLE

# Arithmetic must round to nearest by name, or ptxas may fuse it. Nothing may approximate or flush.
EXACT_INSTRUCTION = re.compile(
    r"((add|sub|mul|div|fma|sqrt|rcp)\.rn|abs|neg|mov|selp|min|max|copysign|setp\.[a-z]{2,3}"
    r"|(ld|st)(\.\w+)*|cvt(\.r[nzm]i?)?(\.[fsu]\d+)?)\.f(32|64)(\.[fsu]\d+)?"
)

pytestmark = pytest.mark.cuda
imitated = pytest.mark.skipif(not IS_IMITATED, reason="it looks inside the imitated card")
if IS_IMITATED:
    from tests.card.kernels import LAUNCHED, PORTABLE_CAST
    from tests.card.operations import COMPUTED_TYPES


def has_float64(kernel):
    return "double" in kernel.partition("// Edition")[0]  # in the definitions before kernels.cu


def is_costly(work):
    """Whether it waits for the card, or computes in float64, once its kernels are checked."""
    work()
    LAUNCHED.clear()
    COMPUTED_TYPES.clear()
    return count_waits(work) or torch.float64 in COMPUTED_TYPES or any(map(has_float64, LAUNCHED))


@imitated
def test_the_imitation_casts_and_makes_nans_as_ptx_specifies():
    x = torch.tensor([1e30, -1e30, torch.nan, torch.inf]).cuda()
    assert x.int().tolist() == [2**31 - 1, -(2**31), 0, 2**31 - 1]
    assert x.long().tolist() == [2**63 - 1, -(2**63), -(2**63), 2**63 - 1]
    assert (x - x)[2:].view(torch.int32).tolist() == [0x7FFFFFFF] * 2
    early = x.to("cpu", non_blocking=True)
    assert early[0] != 1e30
    torch.cuda.synchronize()
    assert early[0] == 1e30


@imitated
def test_few_operations_wait_or_need_float64():
    def compute(name, arguments):
        y = TABLE[name].function(*arguments)
        torch.autograd.grad(y, arguments, y)

    with exact(), torch.device("cuda"):
        given = {
            name: [torch.rand(x, requires_grad=True) for x in TABLE[name].shapes] for name in TABLE
        }
    with exact():
        costly = {name for name in TABLE if is_costly(partial(compute, name, given[name]))}
    assert costly == {
        *("ctc_loss", "digamma", "erfinv", "lgamma", "remainders", "renorm"),
        "grid_sample, bicubic, reflection",
        *("cholesky", "embedding_bag", "gaussian_nll_loss"),  # which check their arguments
    }


@imitated
@pytest.mark.parametrize("name", ["cnn", "transformer", "EfficientNet", "variational LSTM"])
def test_a_step_neither_waits_nor_needs_float64(name, monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)

    def step():
        nn.functional.cross_entropy(model(x), y).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    with exact():
        model, x, y = (
            ARCHITECTURES[name]().cuda(),
            torch.randn(2, *ROW).cuda(),
            torch.arange(2).cuda(),
        )
        optimizer = torch.optim.AdamW(model.parameters())
        assert not is_costly(step)


@imitated
def test_nvrtc_compiles_for_three_architectures_with_every_rounding_named():
    LAUNCHED.clear()
    with exact():
        for name in ("linear", "powers", "sin", "layer_norm", "embedding", "lgamma"):
            operation(name, torch.float32, "cuda")
        torch.randn(9, device="cuda").sqrt().double().sqrt()
    products = [source.product(side, torch.float32) for side in (1, 64, 128)]
    seen = set()
    for place, text in enumerate(sorted({*(PORTABLE_CAST + text for text in LAUNCHED), *products})):
        architectures = ["sm_75", "sm_89", "sm_90"]
        for architecture in architectures if text in products else [architectures[place % 3]]:
            assert runtime.compile_source(text, architecture).startswith(b"\x7fELF")
        ptx = runtime.compile_source(text, "sm_89", "PTX").decode()
        instructions = set(
            re.findall(r"^\s+(?:@\S+ )?([a-z][\w.]*\.f(?:32|64)[\w.]*)\s", ptx, re.M)
        )
        assert not [name for name in instructions if not EXACT_INSTRUCTION.fullmatch(name)]
        assert has_float64(text) or ".f64" not in ptx
        seen |= instructions
    assert {"fma.rn.f32", "add.rn.f32", "div.rn.f32", "sqrt.rn.f32"} < seen


def test_a_card_that_computes_otherwise_is_refused(monkeypatch):
    wrong = source.product(64, torch.float32).replace("fma_(slab", "mul_add(slab")
    wrong = "#define mul_add(a, b, c) ((a) * (b) + (c))\n" + wrong
    monkeypatch.setattr(source, "product", lambda side, dtype: wrong)
    with pytest.raises(UnsupportedError, match="on cuda:0, the kernel for products"):
        checks.check_product.__wrapped__(cuda.Tile(64), torch.float32, torch.device("cuda", 0))


@imitated
def test_a_card_asserts_that_no_integer_is_divided_by_zero():
    with exact(), pytest.raises(RuntimeError, match=r"divisor|Division"):
        torch.arange(3).cuda() // torch.arange(3).cuda()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two cards")
def test_data_parallel_is_refused_on_two_cards_and_changes_nothing_on_one():
    with exact():
        model, x = nn.Linear(3, 2), torch.randn(4, 3)
        assert digest(model(x)) == digest(nn.DataParallel(model, [0])(x))
        for run in (nn.DataParallel(model, [0, 1]), partial(nn.parallel.data_parallel, model)):
            with pytest.raises(SamebitsError, match=r"DataParallel on \d cards.*torchrun"):
                run(x.cuda())


def test_seeding_a_card_alone_is_refused_and_beside_the_cpu_is_not():
    with exact():
        state = torch.get_rng_state(), torch.cuda.get_rng_state()
        torch.cuda.manual_seed(1), torch.manual_seed(1), torch.cuda.manual_seed_all(1)
        torch.rand(2, device="cuda")
        torch.set_rng_state(state[0]), torch.cuda.set_rng_state(state[1])
        torch.rand(2, device="cuda")
    for alone in (partial(torch.cuda.manual_seed, 0), partial(torch.cuda.set_rng_state, state[1])):
        with exact(), pytest.raises(SamebitsError, match=r"follows a torch\.cuda"):
            torch.rand(2, device="cuda"), alone(), torch.rand(2, device="cuda")


def test_a_graph_of_the_users_is_refused():
    with exact(), pytest.raises(SamebitsError, match="refuses a CUDA graph"):
        torch.cuda.CUDAGraph().capture_begin()


def test_outside_a_block_torch_is_as_ever():
    with exact():
        pass
    own = torch.Generator("cuda")
    assert own.device.type == "cuda"
    assert isinstance(torch.default_generator, torch.Generator)
    with exact(), pytest.raises(SamebitsError, match="made for a GPU outside the block"):
        torch.rand(3, generator=own, device="cuda")
