"""What edition 2 gives: accuracy, one value for a token, and lean memory."""

import pytest
import torch
from torch import nn
from torch.nn import functional as f
from torch.profiler import ProfilerActivity, profile

from samebits import SamebitsError, digest, exact
from tests.mode.table import numbers

X = numbers("x", (9, 700))


@pytest.mark.parametrize("named", [{}, {"edition": 2}])
def test_the_example_of_release_0_3_gives_its_published_digest(named):
    with exact(seed=0, **named):
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.Flatten(), nn.Linear(288, 10))
        optimizer = torch.optim.AdamW(model.parameters())
        images, labels = torch.rand(4, 3, 8, 8), torch.randint(10, (4,))
        f.cross_entropy(model(images), labels).backward()
        optimizer.step()
    assert digest(model)[:16] == "6d297765e7b7b2ed"


@pytest.mark.parametrize("edition", [0, 3, "2", 2.0, None, True])
def test_an_edition_must_exist(edition):
    with pytest.raises(SamebitsError, match="computes edition 2 alone"), exact(edition=edition):
        pass


def test_edition_1_is_one_error_that_names_the_release_that_has_it():
    with pytest.raises(SamebitsError, match=r"install samebits 0\.3"), exact(edition=1):
        pass


def shares(dtype):
    p = torch.full((300_000,), 0.5 / 300_000)
    p[0] = 0.5
    return p.to(dtype) @ torch.ones(len(p), dtype=dtype)


def keypoint_gradient(dtype):
    x, w = numbers("x", (2, 4, 512, 512), dtype).abs() / 2, numbers("w", (1, 4, 3, 3), dtype) / 10
    scores = f.conv2d(x, w.requires_grad_(), padding=1).flatten(1)
    return torch.autograd.grad(f.cross_entropy(scores, torch.tensor([700, 900])), w)[0]


def head_gradient(dtype):
    hidden, words = numbers("h", (4, 16), dtype), numbers("w", (151_936, 16)) / 50 + 0.05
    scores = f.linear(hidden.requires_grad_(), words.to(dtype))
    return torch.autograd.grad(f.cross_entropy(scores, torch.arange(4)), hidden)[0]


@pytest.mark.parametrize("compute", [shares, keypoint_gradient, head_gradient])
def test_a_long_product_keeps_its_small_terms(compute):
    best = compute(torch.float64)
    with exact():
        assert (compute(torch.float32) - best).norm() < 3e-5 * best.norm()


class Decoder(nn.Module):
    """With rotary positions, grouped keys and a cache, as language models have."""

    def __init__(self, is_eager):
        super().__init__()
        self.is_eager, self.embed, self.norm = is_eager, nn.Embedding(50, 32), nn.RMSNorm(32)
        self.inner = nn.ModuleList(nn.Linear(32, 64) for _ in range(2))
        self.mlp = nn.Sequential(
            nn.LayerNorm(32), nn.Linear(32, 300), nn.GELU(), nn.Linear(300, 32)
        )

    def forward(self, tokens, cache):
        x, past = self.embed(tokens), cache[0].size(3) if cache else 0
        places = torch.arange(past, past + tokens.size(1))
        angles = places[:, None] * 1e4 ** -torch.linspace(0, 1, 8)
        for layer, inner in enumerate(self.inner):
            q, k, v = inner(self.norm(x)).unflatten(2, (8, 8)).transpose(1, 2).split([4, 2, 2], 1)
            q, k = (y * angles.cos() + y.roll(4, -1) * angles.sin() for y in (q, k))
            both = torch.stack([k, v])
            k, v = cache[layer] = torch.cat([cache[layer], both], 3) if past else both
            seen = torch.arange(k.size(2)) <= places[:, None]
            if self.is_eager:
                k, v = (y.repeat_interleave(2, 1) for y in (k, v))
                mixed = (q @ k.mT + ~seen * torch.finfo().min).softmax(-1) @ v
            else:
                mask = seen if past else None
                mixed = f.scaled_dot_product_attention(q, k, v, mask, 0, not past, enable_gqa=True)
            x = x + mixed.transpose(1, 2).flatten(2)
            x = x + self.mlp(x)
        return f.linear(x, self.embed.weight).log_softmax(-1)


@pytest.mark.parametrize("is_eager", [False, True])
def test_a_token_has_one_value(is_eager):
    with exact(), torch.no_grad():
        model, tokens, cache = Decoder(is_eager), torch.randint(50, (3, 530)), {}
        together = model(tokens, {})
        for length in (1, 17, 256, 257):
            assert model(tokens[1:2, :length], {}).equal(together[1:2, :length])
        pieces = tokens[:1, :270].split([250, *[1] * 9, 11], 1)
        assert torch.cat([model(piece, cache) for piece in pieces], 1).equal(together[:1, :270])


def largest_allocation(function, *shape):
    x = torch.randn(shape, requires_grad=True)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as seen, exact():
        function(x).sum().backward()
    return max(event.self_cpu_memory_usage for event in seen.events())


@pytest.mark.extended
def test_no_value_is_stored_for_every_pair():
    def attend(x):
        return f.scaled_dot_product_attention(x, x, x, dropout_p=0.1)

    assert 0 < largest_allocation(attend, 1, 2, 4000, 8) < 4000 * 4000
    assert 0 < largest_allocation(lambda x: torch.cdist(x, x), 300, 256) < 300 * 300 * 256


@pytest.mark.parametrize(
    "function",
    [
        lambda x: f.scaled_dot_product_attention(x, x, x.cos(), is_causal=True),
        lambda x: f.scaled_dot_product_attention(x[0], x[:, :1], x[:, :1], x[0, 0, :, 0] > -1),
        lambda x: (
            (x.unsqueeze(-2) - 2 * x.unsqueeze(-3)).norm(3, -1)
            if x.dtype == torch.float64
            else torch.cdist(x, 2 * x, 3)
        ),
    ],
)
def test_attention_and_distances_have_every_kind_of_derivative(function):
    def derivatives(dtype):
        x = numbers("x", (2, 3, 5, 4), dtype).requires_grad_()
        (slope,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
        return (
            *torch.autograd.grad(function(x).square().sum(), x),
            *torch.autograd.grad(slope.square().sum(), x),
            *torch.func.jvp(function, (x,), (x.detach().flip(0),)),
            torch.func.vmap(function)(torch.stack([x, x * 2])),
        )

    with exact():
        found = derivatives(torch.float32)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        for ours, best in zip(found, derivatives(torch.float64), strict=True):
            assert (ours - best).abs().max() < 1e-5 * best.abs().max()


def test_attentions_dropout_is_the_same_in_a_gradient_that_keeps_its_graph():
    x = numbers("x", (2, 3, 5, 4)).requires_grad_()
    with exact():
        y = f.scaled_dot_product_attention(x, x, x, dropout_p=0.5).square().sum()
        found = [torch.autograd.grad(y, x, None, True, keeps)[0] for keeps in (False, True)]
    torch.testing.assert_close(*found)


def test_moments_survive_huge_tiny_and_equal_values():
    x = torch.tensor([1.0, 2.0, 4.0])
    with exact():
        found = [(x * scale).std().item() / scale for scale in (1e20, 1e-25)]
        assert not f.layer_norm(torch.full((1000,), 1000.1), [1000]).any()
    assert found == pytest.approx([(7 / 3) ** 0.5] * 2, 1e-6)


def test_results_have_torchs_layouts_and_types():
    q, images = numbers("q", (2, 5, 3, 4)).transpose(1, 2), numbers("x", (2, 6, 6, 3)).movedim(3, 1)
    for call in (
        lambda: f.scaled_dot_product_attention(q, q, q),
        lambda: f.conv2d(images, numbers("w", (4, 3, 3, 3))),
        lambda: X.clone().add_(X.double() / 3, alpha=2),
        lambda: torch.softmax(X, 1, out=torch.empty(0)),
    ):
        with exact():
            found = call()
        torch.testing.assert_close(found, call(), check_stride=True)
