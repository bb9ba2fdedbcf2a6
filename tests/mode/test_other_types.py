"""Half precision, complex numbers, FFTs and linear algebra."""

import logging
from functools import partial

import numpy as np
import pytest
import scipy.special
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as f

import samebits
from samebits import digest
from samebits.mode import mixed_precision
from tests.mode.table import numbers

exact = samebits.exact
HALVES = [torch.bfloat16, torch.float16]


def trained(autocast, scaled):
    model = nn.Sequential(nn.Linear(9, 300), nn.GELU(), nn.Linear(300, 2))
    optimizer, scaler = (
        torch.optim.AdamW(model.parameters()),
        torch.amp.GradScaler("cpu", enabled=scaled),
    )
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16, autocast):
            loss = model(torch.randn(4, 9)).square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    return digest(model)


def test_mixed_precision_gives_float32s_bits_and_is_mentioned_once(caplog):
    mixed_precision._warn_once.cache_clear()
    with exact():
        expected = trained(False, False)
    with caplog.at_level(logging.WARNING), torch.autocast("cpu"):
        with exact():
            assert trained(True, True) == expected
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.bfloat16
    assert ["float32" in message for message in caplog.messages] == [True]
    assert torch.amp.GradScaler("cpu").is_enabled()


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "call",
    [
        lambda x: x @ x.T,
        lambda x: f.linear(x, x, x[:, 0]),
        lambda x: x.softmax(1),
        lambda x: x.sum(),
        lambda x: x * 0.1,
        lambda x: x.clone().addcmul_(x, x, value=0.3),
        lambda x: torch.exp(x, out=x.new_empty(0)),
        lambda x: f.layer_norm(x, [300], x[0], x[1]),
        lambda x: f.rms_norm(x, [300], x[0], 1e-6),
        lambda x: f.conv1d(x[None], x[None, :, :5]),
        lambda x: f.scaled_dot_product_attention(x, x, x, is_causal=True),
        lambda x: torch._foreach_sqrt([x.abs()])[0],
    ],
)
def test_half_precision_is_float32_rounded_once(call, dtype):
    x = numbers("x", (9, 300)).to(dtype)
    with exact():
        found, expected = call(x), call(x.float()).to(dtype)
    assert found.dtype == dtype and found.equal(expected)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_model_in_half_precision_trains_as_in_torch(dtype):
    def step():
        model = nn.Sequential(nn.Linear(9, 8), nn.BatchNorm1d(8), nn.SiLU(), nn.LayerNorm(8))
        model.load_state_dict({k: numbers(k, x.shape).abs() for k, x in model.state_dict().items()})
        model.to(dtype)(numbers("x", (16, 9)).to(dtype)).float().square().mean().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        return model.state_dict()

    with exact():
        found, x = step(), torch.rand(20_000, dtype=dtype)
        assert x.dtype == dtype and x.max() < 1
        assert torch.tensor([0.1], dtype=dtype) == 0.1
        assert x.softmax(0, torch.float32).dtype == torch.float32
    torch.testing.assert_close(found, step(), rtol=0.02, atol=0.02)


@given(st.integers(1, 260) | st.sampled_from([400, 1024, 2 * 101, 17 * 19, 1009]))
def test_a_transform_of_any_length_is_numpys(n):
    real, imaginary = numbers("x", (2, 3, n))
    x = torch.complex(real, imaginary)
    with exact():
        found = (
            torch.fft.fft(x),
            torch.fft.ifft(x.conj()),
            torch.fft.rfft(real),
            torch.fft.irfft(x, n),
        )
        assert torch.fft.fft(x[1]).equal(found[0][1])
    wide = x.numpy().astype(complex)
    best = np.fft.fft(wide), np.fft.ifft(wide.conj()), np.fft.rfft(wide.real), np.fft.irfft(wide, n)
    for ours, expected in zip(found, best, strict=True):
        assert abs(ours.numpy() - expected).max() <= 1e-6 * abs(expected).max() + 1e-7


def pairs(x):
    return torch.view_as_complex(x.unflatten(-1, (-1, 2)))


def signless(vectors, values):
    return vectors * values.unsqueeze(-2) @ vectors.mT


def spectrogram(x):
    window = torch.hann_window(16, dtype=x.dtype)
    spectra = torch.stft(x.flatten(1), 16, 4, window=window, return_complex=True)
    return torch.istft(spectra * spectra.abs().sqrt(), 16, 4, window=window)


CALLS = {
    "rotary": lambda x: torch.view_as_real(pairs(x) * torch.polar(x[..., :3].abs(), x[..., 3:])),
    "complex arithmetic": lambda x: ((pairs(x) + 2j).log() / (pairs(x).conj() - 3) ** 2).exp().real,
    "complex products": lambda x: (pairs(x) @ pairs(x).mH).sum(0).sqrt().imag.tril(-1),
    "complex angles": lambda x: (1 - pairs(x)[:, [0, 0, 2]]).angle() + pairs(x).norm(),
    "fft2": lambda x: torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho") * 1j, (5, 7)),
    "stft": spectrogram,
    "solve": lambda x: (
        torch.linalg.solve(x, x.mT[..., :2]) + torch.linalg.solve(x.mT, x[0, 0])[..., None]
    ),
    "inv": torch.linalg.inv,
    "determinants": lambda x: x.det() + x.mT.slogdet()[1] + x.slogdet()[0],
    "lstsq": lambda x: torch.linalg.lstsq(x[..., :4], x[..., 4:]).solution,
    "pinv": lambda x: torch.linalg.pinv(x[:, :4]),
    "eigh": lambda x: signless(*reversed(torch.linalg.eigh(x + x.mT))).exp(),
    "svd": lambda x: signless(*torch.linalg.svd(x[..., :5], False)[:2]),
    "matrix_exp": torch.linalg.matrix_exp,
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients_are_near_float64s(name):
    def computed(dtype):
        x = (numbers(name, (2, 6, 6), dtype) / 2 + torch.eye(6) * 2).requires_grad_()
        y = CALLS[name](x)
        return y, *torch.autograd.grad(y, x, numbers("weights", y.shape, dtype))

    expected = computed(torch.float64)
    for dtype, bound in ((torch.float32, 2e-5), (torch.float64, 1e-12)):
        with exact():
            found = computed(dtype)
        for ours, best in zip(found, expected, strict=True):
            assert ours.dtype == dtype and (ours - best).abs().max() < bound * best.abs().max()


@given(
    st.integers(1, 12), st.integers(1, 12), st.integers(0, 12), st.sampled_from([1, 1e-200, 1e200])
)
def test_decompositions_of_any_rank_and_scale(height, width, rank, scale):
    a = numbers("a", (height, rank)).double() @ numbers("b", (rank, width)).double()
    with exact():
        u, values, vh = torch.linalg.svd(a * scale)
        together = torch.linalg.svdvals(torch.stack([a * scale, a.flip(0).sin()]))
        eigenvalues, vectors = torch.linalg.eigh(a @ a.T * scale)
    close, least = partial(torch.testing.assert_close, rtol=1e-12, atol=1e-11), len(values)
    assert together[0].equal(values)
    close(values / scale, torch.from_numpy(np.linalg.svd(a.numpy(), compute_uv=False)))
    close(u[:, :least] * (values / scale) @ vh[:least], a)
    close(signless(vectors, eigenvalues / scale), a @ a.T)
    for q in (u, vh, vectors):
        close(q @ q.T, torch.eye(len(q)).double())


def test_a_matrix_that_has_no_answer_is_an_error():
    for call, x in ((torch.linalg.inv, torch.ones(3, 3)), (torch.linalg.svd, torch.eye(3) / 0)):
        with pytest.raises(torch.linalg.LinAlgError), exact():
            call(x)


@pytest.mark.parametrize("name", ["i0", "i1", "i0e", "i1e", "erfcx", "log_ndtr", "ndtri", "zeta"])
def test_special_functions_are_scipys(name):
    x = numbers(name, (300,)).double() ** 5
    args = {"ndtri": [(x * 9).sigmoid()], "zeta": [x.abs() + 1.01, x.flip(0).abs() + 0.01]}.get(
        name, [x]
    )
    with exact():
        found = getattr(torch.special, name)(*args)
    np.testing.assert_allclose(
        found.numpy(), getattr(scipy.special, name)(*(x.numpy() for x in args)), 1e-12
    )
