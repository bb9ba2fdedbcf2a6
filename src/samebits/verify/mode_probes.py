"""Small computations in the exact mode, from single operations to whole training runs.

They also pin what the mode leaves to torch: how it breaks a call down, its formulas for
gradients, its initialisers and its optimizers. Any of those may change in a new version.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn, optim
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from samebits.mode import digest, exact

Probe = Callable[[torch.device], str]

PROBES: dict[str, Probe] = {}


def _add_probe(name: str, compute: Callable[[torch.device], list[Tensor]]) -> None:
    def run(device: torch.device) -> str:
        with exact(1):
            return digest(dict(enumerate(compute(device))))[:16]

    PROBES[f"edition 2: {name}"] = run


def _differentiate(
    functions: list[Callable[..., Tensor]], shapes: list[tuple[int, ...]], device: torch.device
) -> list[Tensor]:
    """Return each function's values and gradients, on random inputs of `shapes`."""
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    found = []
    for function in functions:
        y = function(*inputs)
        found += [y, *torch.autograd.grad(y, inputs, torch.rand_like(y), materialize_grads=True)]
    return found


def _add_calls(name: str, shapes: list[tuple[int, ...]], *calls: Callable[..., Tensor]) -> None:
    _add_probe(name, partial(_differentiate, list(calls), shapes))


def _draws(device: torch.device) -> list[Tensor]:
    weights = torch.rand(5, 40, device=device)
    return [
        torch.randn(999, device=device),
        torch.randint(-3, 1000, (99,), device=device),
        torch.randperm(99, device=device),
        torch.multinomial(weights, 7),
        torch.multinomial(weights, 7, replacement=True),
        torch.bernoulli(weights),
        functional.dropout(weights, 0.3),
        functional.dropout1d(weights, 0.5),
    ]


def _initialisers(device: torch.device) -> list[Tensor]:
    fills: list[Callable[[Tensor], Tensor]] = [
        nn.init.kaiming_normal_,
        nn.init.kaiming_uniform_,
        nn.init.xavier_normal_,
        nn.init.xavier_uniform_,
        nn.init.orthogonal_,
        nn.init.trunc_normal_,
        partial(nn.init.trunc_normal_, std=0.02),
    ]
    return [fill(torch.empty(12, 9, device=device)) for fill in fills]


def _labels(x: Tensor) -> Tensor:
    return torch.arange(len(x), device=x.device) % 7


def _optimizers(device: torch.device) -> list[Tensor]:
    makers: list[Callable[..., optim.Optimizer]] = [
        partial(optim.SGD, momentum=0.9, nesterov=True),
        partial(optim.RMSprop, momentum=0.5, centered=True),
        partial(optim.Adam, amsgrad=True),
        optim.AdamW,
    ]
    found = []
    for make in makers:
        weights = torch.randn(300, device=device, requires_grad=True)
        optimizer = make([weights], lr=0.01, weight_decay=0.1)
        schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 7)
        for _ in range(4):
            weights.grad = torch.randn_like(weights)
            nn.utils.clip_grad_norm_([weights], 3.0)
            optimizer.step()
            schedule.step()
        found.append(weights)
    return found


def _several_blocks(device: torch.device) -> list[Tensor]:
    attend = partial(functional.scaled_dot_product_attention, is_causal=True, dropout_p=0.1)
    convolve = partial(functional.conv2d, stride=2, padding=1, groups=20)
    return [
        *_differentiate(
            [lambda x: attend(x, x, x), lambda x: torch.cdist(x, x)], [(2, 270, 5)], device
        ),
        *_differentiate([convolve], [(3, 20, 21, 21), (20, 1, 3, 3)], device),
        *_differentiate([torch.dot, lambda a, b: (a * 1e9).sin().sum()], [(70_000,)] * 2, device),
    ]


def _other_types(device: torch.device) -> list[Tensor]:
    def spectra(x: Tensor) -> Tensor:
        window = torch.hann_window(12, device=device)
        found = torch.stft(x.flatten(1), 12, window=window, return_complex=True)
        return torch.fft.irfft(found * torch.polar(x[0, 0, :1], x[0, 1, :1])) * found.abs().mean()

    calls: list[Callable[..., Tensor]] = [
        *(torch.linalg.inv, torch.linalg.det, torch.logdet, torch.linalg.svdvals, spectra),
        lambda x: torch.linalg.solve(x, x.mT),
        lambda x: torch.linalg.eigh(x)[1],
        lambda x: torch.linalg.lstsq(x[..., :3], x[..., 3:])[0],
        *(
            lambda x, t=t: (x.to(t) @ x.to(t)).softmax(1) / 3
            for t in (torch.bfloat16, torch.float16)
        ),
    ]
    return _differentiate(calls, [(2, 5, 5)], device)


class _Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class _Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.gru = nn.LSTM(12, 8, bidirectional=True), nn.GRU(16, 16)

    def forward(self, x: Tensor) -> Tensor:
        return self.gru(self.lstm(x[:, 0, :5].transpose(0, 1))[0])[1][0]


# Each makes 16 features of a 12 by 12 image. They are not read from src/models, which users edit.
_BODIES: dict[str, Callable[[], list[nn.Module]]] = {
    "CNN": lambda: [
        nn.Conv2d(1, 8, 5, padding=2),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 4, 3, stride=2),
        nn.Flatten(),
        nn.Dropout(0.25),
    ],
    "residual MLP": lambda: [
        nn.Flatten(),
        nn.Linear(144, 16),
        _Residual(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16)),
    ],
    "Transformer": lambda: [
        nn.Flatten(1, 2),
        nn.Linear(12, 16),
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=True),
        nn.AdaptiveAvgPool2d((1, 16)),
        nn.Flatten(),
    ],
    "ResNet": lambda: [
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.MaxPool2d(3, 2, 1),
        _Residual(nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(True)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    ],
    "LSTM and GRU": lambda: [_Recurrent()],
}


def _train(body: Callable[[], list[nn.Module]], device: torch.device) -> list[Tensor]:
    images = torch.randn(20, 1, 12, 12)
    model = nn.Sequential(*body(), nn.Linear(16, 7)).to(device)
    optimizer = optim.AdamW(model.parameters(), lr=0.01)
    for x, y in DataLoader(TensorDataset(images, _labels(images)), 8, shuffle=True):
        optimizer.zero_grad()
        functional.cross_entropy(model(x.to(device)), y.to(device)).backward()
        optimizer.step()
    with torch.no_grad():
        return [*model.state_dict().values(), model.eval()(images[:3].to(device))]


_add_probe("random draws", _draws)
_add_probe("initialisers", _initialisers)
_add_calls(
    "sums and norms",
    [(9, 301)],
    *(torch.sum, torch.mean, torch.var, torch.std, torch.norm, functional.normalize),
    *(partial(f, dim=1) for f in (torch.cumsum, torch.logsumexp, torch.softmax, torch.log_softmax)),
)
_add_calls(
    "elementary functions",
    [(500,)],
    *(torch.exp, torch.expm1, torch.sin, torch.cos, torch.atan, torch.erf, torch.square),
    *(lambda x, f=f: f(x.abs()) for f in (torch.log, torch.log1p, torch.sqrt, torch.rsqrt)),
    lambda x: x.abs() ** 1.7 / 3,
    lambda x: x.double().exp().sqrt().log(),
)
_add_calls(
    "activations",
    [(500,)],
    *(torch.tanh, torch.sigmoid, functional.gelu, functional.silu, functional.elu, functional.mish),
    *(functional.softplus, functional.leaky_relu, functional.hardswish, functional.relu6),
    partial(functional.gelu, approximate="tanh"),
)
_add_calls(
    "matrix products",
    [(3, 17, 300), (300, 19)],
    torch.matmul,
    partial(torch.einsum, "bik,kj->jb"),
    lambda a, b: a.double() @ b.double(),
)
_add_calls(
    "convolutions",
    [(3, 8, 11, 10), (8, 4, 3, 3)],
    partial(functional.conv2d, padding=1, groups=2),
    partial(functional.conv2d, stride=2, dilation=2, groups=2),
    partial(functional.conv_transpose2d, stride=2),
    lambda x, w: functional.conv1d(x[:, :4, 0], w[:, :, 0]),
)
_add_calls(
    "pooling, padding and resizing",
    [(2, 8, 9, 10)],
    lambda x: functional.max_pool2d(x.round() + x - x.detach(), 3, 2),
    partial(functional.avg_pool2d, kernel_size=3, stride=2, padding=1),
    partial(functional.adaptive_avg_pool2d, output_size=4),
    partial(functional.pad, pad=(2, 3, 1, 2), mode="reflect"),
    *(partial(functional.interpolate, size=(13, 7), mode=m) for m in ("nearest", "bilinear")),
)
_add_calls(
    "indexing and ties",
    [(60, 9)],
    lambda x: x[_labels(x)],
    lambda x: functional.embedding(_labels(x), x),
    lambda x: x.gather(0, _labels(x)[:, None].expand(-1, 9)),
    lambda x: x.index_add(0, _labels(x), x),
    lambda x: x.clamp(-0.5, 0.5).max(0).indices + x.clamp(-0.5, 0.5).sort(0).indices * x,
)
_add_calls(
    "normalisation",
    [(5, 6, 31), (31,)],
    lambda x, w: functional.layer_norm(x, [31], w, w),
    lambda x, w: functional.rms_norm(x, [31], w),
    lambda x, w: functional.group_norm(x, 2, w[:6], w[6:12]),
    lambda x, w: functional.instance_norm(x, weight=w[:6]),
)
_add_calls(
    "attention",
    [(2, 3, 9, 8)] * 3,
    partial(functional.scaled_dot_product_attention, is_causal=True, dropout_p=0.1),
    lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, q[0, 0, :, 0] > 0),
)
_add_calls(
    "losses",
    [(30, 7)] * 2,
    *(functional.mse_loss, functional.l1_loss, functional.huber_loss, functional.cosine_similarity),
    lambda x, y: functional.cross_entropy(x, _labels(x), y[0].detach().abs(), label_smoothing=0.1),
    lambda x, y: functional.cross_entropy(x, y.softmax(1)),
    lambda x, y: functional.binary_cross_entropy_with_logits(x, y.sigmoid()),
    lambda x, y: functional.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
)
_add_probe("optimizers", _optimizers)
_add_probe("linear algebra, FFTs and half precision", _other_types)
_add_probe("several blocks, and kernels of other shapes", _several_blocks)
for _name, _body in _BODIES.items():
    _add_probe(f"training, {_name}", partial(_train, _body))
