"""The block as a user meets it: refusals, seeds, threads, loaders and digests."""

import gc
import hashlib
import json
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as f
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

from samebits import SamebitsError, digest, exact
from tests.mode.architectures import ARCHITECTURES, ROW
from tests.mode.table import numbers

X = numbers("x", (8, 8))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: torch.linalg.eig(X), "aten.linalg_eig.default: it has no exact form"),
        (lambda: X.to(torch.float8_e5m2), "torch.float8_e5m2"),
        (lambda: (X * 1j).tanh(), "complex"),
        (lambda: torch.sparse.softmax(X.to_sparse(), 1), "for sparse tensors"),
        (lambda: (X.double() * 1e20).sin(), "an angle is beyond"),
        (lambda: X.clone().unfold(0, 3, 1).add_(1), "share memory"),
        (lambda: (X / 0 * 0).view(torch.int32), "aten.view.dtype"),
        (lambda: torch.seed(), "a seed that no other run will have"),
    ],
)
def test_a_refusal_names_the_operation_and_the_users_line(call, words):
    with pytest.raises(SamebitsError, match=words) as caught, exact():
        call()
    line = call.__code__.co_firstlineno
    assert f"{__file__}:{line}: " in str(caught.value)


def test_the_backward_pass_is_checked_too():
    y = torch.linalg.eigvals(X.clone().requires_grad_()).real.sum()
    with (
        pytest.raises(SamebitsError, match=r"in the backward pass \(LinalgEigBackward0\)"),
        exact(),
    ):
        y.backward()


def test_flushed_denormals_are_refused():
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush them")
    try:
        with pytest.raises(SamebitsError, match="denormals"), exact():
            pass
    finally:
        torch.set_flush_denormal(False)


def test_torch_is_as_before_after_a_block_that_raised():
    def plain():
        torch.manual_seed(3)
        return digest({"": [nn.init.trunc_normal_(torch.empty(9)), X.svd().S, X.exp()]})

    before, state = plain(), torch.get_rng_state()
    with pytest.raises(KeyError), exact():
        torch.manual_seed(4)
        raise KeyError(torch.rand(3))
    assert torch.get_rng_state().equal(state)
    assert plain() == before


def draws(seed):
    with exact(seed):
        return torch.rand(4).tolist(), torch.rand(4).tolist()


def test_draws_follow_the_whole_seed_and_survive_an_inner_block():
    assert len({str(one) for seed in (0, 1, 1 << 32) for one in draws(seed)}) == 6
    with exact(0):
        first, inner, second = torch.rand(4).tolist(), draws(1), torch.rand(4).tolist()
        torch.manual_seed(1)
        assert torch.rand(4).tolist() == inner[0]
    assert ((first, second), inner) == (draws(0), draws(1))


def test_a_thread_started_inside_is_checked_and_may_not_share_the_draws():
    with exact(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.mm, X, X).result().equal(X @ X)
        for call in (lambda: torch.linalg.eig(X), lambda: torch.rand(1)):
            assert isinstance(pool.submit(call).exception(), SamebitsError)
        assert pool.submit(draws, 5).result() == draws(5)


class Noise(Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        with pytest.raises(SamebitsError):
            torch.linalg.eig(X)
        return torch.randn(2) + 100 * index


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_loaders_forked_workers_stay_in_the_mode():
    def epochs():
        with exact():
            loader = DataLoader(Noise(), 2, True, num_workers=2, multiprocessing_context="fork")
            return torch.cat([*loader, *loader])

    rows = epochs()
    assert rows.equal(epochs())
    assert len(rows.unique()) == rows.numel()


def test_workers_outside_the_mode_are_refused():
    early = iter(DataLoader(range(4), num_workers=1, multiprocessing_context="fork"))
    with exact():
        with pytest.raises(SamebitsError, match="started outside the block"):
            next(early)
        with pytest.raises(SamebitsError, match="would start by spawn"):
            iter(DataLoader(range(4), num_workers=1, multiprocessing_context="spawn"))


def test_gradients_add_up_in_an_order_that_ignores_when_their_nodes_were_made():
    def gradient(order):
        x = X.clone().requires_grad_()
        terms = {factor: x * X.roll(factor) for factor in order}
        return digest(torch.autograd.grad((terms[1] + terms[2] + terms[3]).sum(), x)[0])

    assert gradient([1, 2, 3]) != gradient([3, 2, 1])
    with exact():
        assert gradient([1, 2, 3]) == gradient([3, 2, 1])


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_gives_the_gradients_of_a_plain_call(reentrant):
    def gradients(call):
        with exact():
            layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3)
            (call(layer, X.clone().requires_grad_()) * X).sum().backward()
        return digest({name: p.grad for name, p in layer.named_parameters()})

    saving = gradients(lambda layer, x: checkpoint(layer, x, use_reentrant=reentrant))
    assert saving == gradients(lambda layer, x: layer(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_compiled_and_scripted_code_runs_operation_by_operation():
    graphs, model = [], nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8))
    compiled = torch.compile(lambda x: model(x), backend=lambda g, x: graphs.append(g) or g)
    with exact():
        for other in (compiled, torch.jit.script(model)):
            assert all(other(X).equal(model(X)) for _ in range(4))
    assert not graphs


def test_an_encoder_with_padding_takes_no_fast_path_in_evaluation():
    x, is_padding = X.view(2, 4, 8), torch.arange(4) > torch.tensor([[1], [3]])
    with exact():
        layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 2)
        in_training = encoder(x, src_key_padding_mask=is_padding)
        with torch.no_grad():
            assert encoder.eval()(x, src_key_padding_mask=is_padding).equal(in_training)


def test_a_grouped_product_is_one_product_for_each_expert():
    experts, ends = numbers("experts", (3, 8, 4)), torch.tensor([3, 3, 8], dtype=torch.int32)
    with exact():
        found = torch._grouped_mm(X, experts, offs=ends)
        assert found.equal(torch.cat([X[:3] @ experts[0], X[3:] @ experts[2]]))


def test_second_derivatives():
    def penalty_gradient(dtype):
        x, w = (numbers(n, (4, 4, 5, 5), dtype).requires_grad_() for n in "xw")
        y = f.layer_norm(f.gelu(f.conv2d(x, w * 0.1, padding=2)), [5]).tanh().softmax(1)
        (slope,) = torch.autograd.grad((y * y).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), w)[0]

    with exact():
        found = penalty_gradient(torch.float32)
    expected = penalty_gradient(torch.float64)
    assert (found - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize("name", ["cnn", "resmlp", "transformer", "resnet", "EfficientNet", "Swin"])
def test_in_evaluation_a_row_ignores_its_batch_and_the_gradient_mode(name):
    with exact():
        model, x = ARCHITECTURES[name]().eval(), torch.randn(5, *ROW)
        x[1] *= 1e6
        x[2, 0, 3, 3], x[3, 1, 0, 0] = torch.nan, 1e9
        together = model(x)
        with torch.inference_mode():
            assert digest(torch.cat([model(row[None]) for row in x])) == digest(together)
    assert together[[0, 1, 4]].isfinite().all()


def test_steps_leave_no_tensors_behind():
    def tensors_after(steps):
        for _ in range(steps):
            model(torch.randn(2, *ROW)).sum().backward()
            optimizer.step()
        return sum(type(found) is torch.Tensor for found in gc.get_objects())

    gc.collect()
    with exact():
        model = ARCHITECTURES["cnn"]()
        optimizer = torch.optim.AdamW(model.parameters())
        assert tensors_after(2) >= tensors_after(10)


def test_a_digest_is_the_sha256_of_names_types_shapes_and_values():
    header = json.dumps([["w"], "torch.float32", [2]]).encode()
    expected = hashlib.sha256(header + struct.pack("<2f", 1.5, 0.0)).hexdigest()
    assert digest({"w": torch.tensor([1.5, -0.0])}) == expected
    assert digest(X.T) == digest(X.T.contiguous()) != digest(X)
    with pytest.raises(SamebitsError, match="not set at w"):
        digest({"w": {1}})


def test_a_modules_digest_covers_its_buffers():
    norm = nn.BatchNorm1d(8)
    before = digest(norm)
    norm(X)
    assert digest(norm) == digest(norm.state_dict()) != before


def test_a_backward_pass_just_after_the_block_gets_a_warning():
    weight = X.clone().requires_grad_()
    with exact():
        loss = (weight @ X).sum()
    with warnings.catch_warnings(action="error"):
        (weight @ X).sum().backward()
    with pytest.warns(match="runs outside the block"):
        loss.backward()


@pytest.mark.parametrize("seed", [None, 1.5, "a", 2**70])
def test_a_seed_is_a_whole_number(seed):
    with pytest.raises(SamebitsError, match="`seed` is"), exact(seed):
        pass


def test_a_compiled_models_own_digest_is_that_of_its_original():
    model = torch.nn.Linear(2, 2)
    compiled = torch.compile(model, backend="eager")
    assert digest(compiled) != digest(compiled._orig_mod) == digest(model)
