"""The table of operations. A new rule gets a row here, and every check in this folder runs it.

A row is a function and the shapes of its inputs. Their values lie in (-2, 2).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional as f

from samebits.base import streams


class Row(NamedTuple):
    function: Callable
    shapes: tuple


TABLE: dict[str, Row] = {}


def numbers(name, shape, dtype=torch.float32):
    """The same on every machine, and in both types."""
    values = streams.uniform(streams.key(0, name), torch.Size(shape).numel())
    values *= 1.99  # which fills the low bits, so that sums round
    return torch.as_tensor(values).view(shape).to(dtype)


def inputs(name, dtype=torch.float32):
    shapes = enumerate(TABLE[name].shapes)
    return [numbers(f"{name} {i}", shape, dtype).requires_grad_() for i, shape in shapes]


def values_and_gradients(name, arguments):
    y = TABLE[name].function(*arguments)
    weights = numbers("weights", y.shape, y.dtype)
    return [y.detach(), *torch.autograd.grad(y, arguments, weights)]


def row(name, function, *shapes):
    assert name not in TABLE
    TABLE[name] = Row(function, shapes)


def rows(home, names, *shapes, through=lambda function: function, **options):
    for name in names.split():
        label = ", ".join([name, *(f"{key}={value}" for key, value in options.items())])
        row(label, through(partial(getattr(home, name), **options)), *shapes)


def layer(name, module, *shapes, call=lambda run, x: run(x)):
    """The module's parameters become inputs too."""
    names, sizes = zip(*((key, p.shape) for key, p in module.named_parameters()), strict=True)

    def function(*arguments):
        own = {key: p * 0.25 for key, p in zip(names, arguments[len(shapes) :], strict=True)}
        run = lambda *args, **kwargs: functional_call(module, own, args, kwargs)  # noqa: E731
        return call(run, *arguments[: len(shapes)])

    row(name, function, *shapes, *sizes)


def picks(x, shape, below):
    """Indices with many repeats."""
    return (torch.arange(torch.Size(shape).numel(), device=x.device) * 5 // 3 % below).view(shape)


def positive(function):
    return lambda x: function(x.abs() + 0.1)


def inside(function):
    return lambda x: function(x * 0.48)


def signs(x):
    return picks(x, x.shape, 2).to(x.dtype) * 2 - 1


V, M, IMAGES = (203,), (13, 70), (3, 8, 11, 10)

# Elementwise
rows(torch, "exp exp2 expm1 sin cos atan sinh cosh tanh asinh erf erfc sigmoid sinc square", V)
rows(torch, "log log2 log10 log1p sqrt rsqrt reciprocal lgamma digamma", V, through=positive)
rows(torch, "asin acos atanh erfinv tan", V, through=inside)
row("acosh", lambda x: (x.abs() + 1.1).acosh(), V)
row("logit", lambda x: (x * 0.24 + 0.5).logit(), V)
rows(torch, "atan2 hypot logaddexp maximum minimum copysign", V, V)
rows(torch, "add sub rsub", M, (70,), alpha=0.3)
rows(torch, "addcmul", V, V, V, value=0.3)
row("addcdiv", lambda x, a, b: x.addcdiv(a, b.abs() + 1, value=0.3), V, V, V)
row("lerp", lambda a, b, w: a.lerp(b, w) + a.lerp(b, 0.1) + a.lerp(b, 0.9), V, V, V)
row("division", lambda a, b: a / (b.abs() + 1) / 3, M, (70,))
row("remainders", lambda x: x % 0.75 + x.fmod(0.375) + x.div(0.75, rounding_mode="floor"), V)
row("powers", lambda x, y: (x.abs() + 0.1) ** y + x.abs() ** 1.7 + x**3 + 2.5**y, V, V)
row("xlogy", lambda x, y: x.xlogy(y.abs() + 0.1), V, V)
row("clamp", lambda x: x.clamp(-0.5, 1.0), V)

# Activations
rows(f, "relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign logsigmoid", V)
rows(f, "hardtanh hardshrink softshrink tanhshrink glu", M)
rows(f, "hardsigmoid hardswish", V, through=lambda function: lambda x: function(x * 3))
rows(f, "gelu", V, approximate="tanh")
rows(f, "softplus", V, beta=3, threshold=4)
rows(f, "prelu", IMAGES, (8,))
rows(f, "softmax log_softmax softmin", M, dim=1)
rows(f, "softmax log_softmax", IMAGES, dim=-3)

# Reductions
rows(torch, "sum mean var std norm amax trace", M)
rows(torch, "sum mean var std logsumexp amin", IMAGES, dim=(0, 2))
rows(torch, "cumsum logcumsumexp", M, dim=1)
row("products", lambda x: (x * 0.1 + 1).prod(1)[:, None] + (x * 0.1 + 1).cumprod(1), M)
for order in (1, 2, 3, float("inf")):
    rows(torch.linalg, "vector_norm", M, ord=order, dim=1)
rows(f, "normalize", M)
rows(f, "pairwise_distance cosine_similarity", M, M)
row("cdist", torch.cdist, (9, 20), (7, 20))
row("renorm", lambda x: x.renorm(2, 0, 9.5), M)

# Products
row("linear", f.linear, (4, 9, 300), (21, 300), (21,))
row("matmul, broadcast", torch.matmul, (2, 1, 9, 130), (3, 130, 17))
row("matmul, vectors", lambda a, b: (a @ b) * (b @ b), (9, 300), (300,))
row("einsum", partial(torch.einsum, "bij,jk,bkl->il"), (3, 5, 40), (40, 30), (3, 30, 6))
row("addmm", partial(torch.addmm, beta=0.3, alpha=1.7), (17,), (9, 130), (130, 17))
row("baddbmm", torch.baddbmm, (9, 17), (3, 9, 130), (3, 130, 17))
row("bilinear", f.bilinear, (6, 11), (6, 12), (5, 11, 12), (5,))
row("qr", lambda a: torch.linalg.qr(a)[0], (12, 5))
row("cholesky", lambda a: torch.linalg.cholesky(a @ a.T), (5, 30))

# Convolutions
rows(f, "conv1d", (3, 6, 50), (8, 3, 5), (8,), stride=2, padding=3, dilation=2, groups=2)
rows(f, "conv2d", IMAGES, (5, 8, 3, 3), (5,), padding=1)
rows(f, "conv2d", IMAGES, (5, 8, 3, 5), padding="same")
rows(f, "conv2d", IMAGES, (6, 4, 3, 2), stride=(2, 1), dilation=(1, 3), groups=2)
rows(f, "conv2d", IMAGES, (16, 1, 3, 3), padding=2, groups=8)
rows(f, "conv2d", IMAGES, (5, 8, 1, 1), stride=2)
row("conv_tbc", partial(f.conv_tbc, pad=1), (20, 3, 6), (3, 6, 4), (4,))
rows(f, "conv3d", (2, 3, 5, 6, 7), (4, 3, 2, 3, 3), padding=1)
rows(f, "conv_transpose1d", (3, 6, 20), (6, 4, 5), (4,), stride=3, output_padding=2)
rows(f, "conv_transpose2d", IMAGES, (8, 3, 4, 4), (6,), stride=2, padding=1, groups=2)
rows(f, "conv_transpose2d", IMAGES, (8, 3, 3, 3), dilation=2)
row("fold", lambda x: f.fold(f.unfold(x, 3, padding=1), (11, 10), 3, padding=1), IMAGES)

# Pooling, padding and resizing
rows(f, "max_pool2d avg_pool2d", IMAGES, kernel_size=2)
rows(f, "max_pool2d avg_pool2d", IMAGES, kernel_size=3, stride=2, padding=1, ceil_mode=True)
rows(f, "max_pool1d avg_pool1d", (3, 4, 50), kernel_size=5, stride=1)
rows(f, "max_pool3d avg_pool3d", (2, 2, 5, 6, 7), kernel_size=3, stride=2)
rows(f, "adaptive_avg_pool2d adaptive_max_pool2d", IMAGES, output_size=(4, 3))
rows(f, "adaptive_avg_pool2d", IMAGES, output_size=1)
for mode in ("constant", "reflect", "replicate", "circular"):
    rows(f, "pad", IMAGES, pad=(2, 3, 4, 1), mode=mode)
for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area"):
    rows(f, "interpolate", IMAGES, size=(17, 7), mode=mode)
rows(f, "interpolate", IMAGES, scale_factor=2, mode="bilinear", align_corners=True)
rows(f, "interpolate", IMAGES, size=4, mode="bilinear", antialias=True)
row(
    "grid_sample",
    lambda x, t: f.grid_sample(x, f.affine_grid(t, (3, 8, 5, 4), False), align_corners=False),
    IMAGES,
    (3, 2, 3),
)

# Indexing
row("embedding", lambda w: f.embedding(picks(w, (9, 30), 13), w, padding_idx=2), M)
for _padding in ("zeros", "border", "reflection"):
    row(
        f"grid_sample, bicubic, {_padding}",
        partial(f.grid_sample, mode="bicubic", padding_mode=_padding, align_corners=False),
        (2, 3, 5, 4),
        (2, 6, 7, 2),
    )
row("embedding_bag", lambda w: f.embedding_bag(picks(w, (9, 30), 13), w), M)
row("index", lambda x: x[picks(x, (200,), 13), 3:], M)
row("index_select", lambda x: x.index_select(1, picks(x, (200,), 9)), M)
row("gather", lambda x: x.gather(1, picks(x, (13, 200), 9)), M)
row("scatter_add", lambda x, y: x.scatter_add(1, picks(x, M, 4), y), M, M)
row("scatter_reduce", lambda x, y: x.scatter_reduce(1, picks(x, M, 4), y, "mean"), M, M)
row("index_add", lambda x, y: x.index_add(1, picks(x, (70,), 4), y, alpha=0.3), M, M)
row("index_put", lambda x, y: x.index_put((picks(x, V, 9),), y, accumulate=True), (9,), V)
row("windows", lambda x: x.unfold(1, 9, 2), M)
row("repeats", lambda x: x.repeat(3, 2).repeat_interleave(5, 0).expand(9, -1, -1), M)
row("sort", lambda x: x.sort().values[:, :5] + x.topk(5).values + x.median(1, True).values, M)

# Norms, attention and recurrence
row("batch_norm", lambda x, w, b: f.batch_norm(x, None, None, w, b, True), IMAGES, (8,), (8,))
row(
    "batch_norm, evaluating",
    lambda x, w, b: f.batch_norm(x, b.detach(), w.detach().abs() + 0.1, w, b),
    *(IMAGES, (8,), (8,)),
)
layer("layer_norm", nn.LayerNorm((11, 10)), IMAGES)
layer("group_norm", nn.GroupNorm(2, 8), IMAGES)
layer("instance_norm", nn.InstanceNorm2d(8, affine=True), IMAGES)
layer("rms_norm", nn.RMSNorm(70, eps=1e-6), M)
rows(f, "local_response_norm", IMAGES, size=3, alpha=0.5)
HEADS = [(2, 4, 19, 16)] * 3
attend = f.scaled_dot_product_attention
row("attention, causal", partial(attend, is_causal=True), *HEADS)
row("attention, added mask", attend, *HEADS, (19, 19))
row("attention, mask", lambda q, k, v: attend(q, k, v, picks(q, (19, 19), 3) > 0), *HEADS)
row("attention, grouped", partial(attend, enable_gqa=True), HEADS[0], *[(2, 2, 9, 16)] * 2)
layer(
    "MultiheadAttention",
    nn.MultiheadAttention(16, 2),
    (9, 3, 16),
    call=lambda run, x: run(x, x, x, key_padding_mask=picks(x, (3, 9), 4) == 0)[0],
)
layer("TransformerEncoderLayer", nn.TransformerEncoderLayer(16, 2, 32, 0.0), (9, 3, 16))
for kind in (nn.RNN, nn.GRU, nn.LSTM):
    stack = kind(10, 12, 2, batch_first=True, bidirectional=True)
    layer(kind.__name__, stack, (3, 4, 10), call=lambda run, x: run(x)[0])
layer(
    "LSTM, packed and projected",
    nn.LSTM(10, 12, proj_size=5),
    (4, 3, 10),
    call=lambda run, x: run(nn.utils.rnn.pack_padded_sequence(x, [4, 2, 1]))[1][1],
)
layer("GRUCell", nn.GRUCell(70, 12), M)

# Losses
rows(f, "mse_loss l1_loss smooth_l1_loss huber_loss poisson_nll_loss", M, M)
rows(f, "mse_loss", M, M, reduction="sum")
row("cross_entropy", lambda x: f.cross_entropy(x, picks(x, (13,), 70)), M)
row("cross_entropy, soft", lambda x, y: f.cross_entropy(x, y.softmax(1)), M, M)
row(
    "cross_entropy, of pixels",
    lambda x: f.cross_entropy(
        x,
        picks(x, (3, 11, 10), 8),
        picks(x, (8,), 5).to(x) + 1,
        ignore_index=3,
        label_smoothing=0.1,
    ),
    IMAGES,
)
row("binary_cross_entropy", lambda x, y: f.binary_cross_entropy(x.sigmoid(), y.sigmoid()), M, M)
row("with_logits", lambda x, y: f.binary_cross_entropy_with_logits(x, y.sigmoid()), M, M)
row("kl_div", lambda x, y: f.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"), M, M)
row("gaussian_nll_loss", lambda x, y, v: f.gaussian_nll_loss(x, y, v.abs() + 0.1), M, M, M)
row("soft_margin_loss", lambda x: f.soft_margin_loss(x, signs(x)), M)
row("margin_ranking_loss", lambda x, y: f.margin_ranking_loss(x, y, signs(x)), V, V)
row("multi_margin_loss", lambda x: f.multi_margin_loss(x, picks(x, (13,), 70)), M)
rows(f, "triplet_margin_loss", M, M, M)
row(
    "ctc_loss",
    lambda x: f.ctc_loss(x.log_softmax(2), picks(x, (2, 3), 4) + 1, [9, 7], [3, 2]),
    (9, 2, 5),
)
