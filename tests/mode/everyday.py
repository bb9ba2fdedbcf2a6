"""Operations whose shapes follow from values, which the table cannot hold, and models of them."""

import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional as f
from torchvision import io, ops
from torchvision.models import detection

from tests.mode.table import numbers, picks


def edges():
    """With repeats."""
    like = torch.zeros(())
    return torch.stack([picks(like, (400,), 23), picks(like, (400,), 41) % 23])


def some_boxes():
    corners = numbers("corner", (40, 2)) * 5 + 6
    return torch.cat([corners, numbers("size", (40, 2)) * 3 + 6 + corners], 1)


def matrix(values, layout=torch.sparse_coo):
    found = torch.sparse_coo_tensor(edges(), values, (23, 23), check_invariants=True)
    return found if layout == torch.sparse_coo else found.to_sparse(layout=layout)


def aligned(x, **options):
    boxes = torch.cat([picks(x, (40, 1), 2), some_boxes()], 1).to(x.dtype)
    return ops.roi_align(x, boxes, (3, 2), 0.5, **options)


def stepped(kind, weights, **options):
    table = nn.Embedding.from_pretrained(weights.detach().clone(), freeze=False, sparse=True)
    optimizer = kind(table.parameters(), lr=0.01, **options)
    for step in range(3):
        optimizer.zero_grad()
        (table(edges()[0, :30] + step).square().sum() + table(edges()[1]).sum()).backward()
        optimizer.step()
    return table.weight.detach()


def scaled_in_place(values):
    repeated, once = matrix(values.detach().abs()), matrix(values.detach().abs()).coalesce()
    repeated.data.div_(3)
    once.data.sqrt_()
    return (repeated + once).to_dense()


def observed(x, **options):
    quantiser = quantization.FusedMovingAvgObsFakeQuantize(**options)
    return torch.cat([quantiser(x.float() * factor) for factor in (1, 3, 1e-5)]).to(x.dtype)


V, D = (400,), (23, 9)
CASES = {
    "sparse.mm": (lambda v, x: torch.sparse.mm(matrix(v), x), V, D),
    "mm of CSR": (lambda v, x: torch.sparse.mm(matrix(v.detach(), torch.sparse_csr), x), V, D),
    "gradient of CSR": (lambda v, x: torch.sparse.mm(matrix(v).to_sparse_csr(), x), V, D),
    "dense by sparse": (lambda v, x: x.T @ matrix(v.detach()), V, D),
    "sparse by sparse": (lambda v: torch.sparse.mm(matrix(v), matrix(v * v)).to_dense(), V),
    "sparse addmm": (lambda v, x: torch.addmm(x, matrix(v.detach()), x, beta=2, alpha=0.3), V, D),
    "sparse mv": (lambda v, x: matrix(v.detach()) @ x[:, 0], V, D),
    "sparse bmm": (lambda v, x: torch.bmm(torch.stack([matrix(v.detach())] * 2), x), V, (2, *D)),
    "sparse sums": (
        lambda v: torch.sparse.sum(matrix(v), 1).to_dense() + torch.sparse.sum(matrix(v)),
        V,
    ),
    "sparse degrees": (lambda v: matrix(v.detach()).sum(0).to_dense(), V),
    "sparse add": (lambda v: (matrix(v) * 0.3 + matrix(v * v).t()).to_dense(), V),
    "sparse functions": (lambda v: (matrix(v.detach()).coalesce().tanh() / 3).pow(2).to_dense(), V),
    "sparse by mask": (lambda v, x: (matrix(v.detach()) * x.detach()).to_dense(), V, (23, 23)),
    "dense plus sparse": (lambda v, x: x + matrix(v.detach()), V, (23, 23)),
    "sparse, in place": (scaled_in_place, V),
    "sparse to integers": (lambda v: matrix(v.detach() * 9, torch.sparse_csr).long().to_dense(), V),
    "SparseAdam": (lambda w: stepped(torch.optim.SparseAdam, w), (30, 5)),
    "sparse SGD": (lambda w: stepped(torch.optim.SGD, w, momentum=0.9), (30, 5)),
    "sparse SGD on lists": (lambda w: stepped(torch.optim.SGD, w, foreach=True), (30, 5)),
    "sparse Adagrad": (lambda w: stepped(torch.optim.Adagrad, w), (30, 5)),
    "nms": (lambda s: ops.nms(some_boxes().to(s.dtype), s.detach(), 0.2), (40,)),
    "batched_nms": (
        lambda s: ops.batched_nms(some_boxes().to(s.dtype), s.detach(), edges()[0, :40] % 3, 0.1),
        (40,),
    ),
    "roi_align": (lambda x: aligned(x, sampling_ratio=2), (2, 3, 9, 11)),
    "roi_align, adaptive": (lambda x: aligned(x, aligned=True), (2, 3, 9, 11)),
    "histogram": (
        lambda x: torch.cat(x.detach().histogram(7, weight=x.detach().abs(), density=True)),
        V,
    ),
    "histogramdd": (lambda x: torch.histogramdd(x.detach(), [3, 4])[0], (300, 2)),
    "fake quantisation": (lambda x: torch.fake_quantize_per_tensor_affine(x, 2**-6, 3, -90, 90), V),
    "by channel": (
        lambda x: torch.fake_quantize_per_channel_affine(
            x, torch.arange(1, 10) / 512, torch.arange(9).int(), 1, 0, 255
        ),
        D,
    ),
    "with an observer": (observed, D),
    "with a symmetric observer": (
        lambda x: observed(
            x,
            observer=quantization.MovingAveragePerChannelMinMaxObserver,
            dtype=torch.qint8,
            quant_min=-128,
            quant_max=127,
            qscheme=torch.per_channel_symmetric,
        ),
        D,
    ),
    "legendre": (lambda x: torch.special.legendre_polynomial_p(x.detach() / 2, edges()[0]), V),
    "codecs": (
        lambda x: io.decode_image(io.encode_jpeg((x.detach() * 60 + 128).byte())),
        (3, 16, 16),
    ),
}


FOR_THE_CPU = "histogram", "histogramdd", "codecs"


def results(name, dtype=torch.float32):
    function, *shapes = CASES[name]
    given = [
        numbers(f"{name} {n}", shape, dtype).requires_grad_() for n, shape in enumerate(shapes)
    ]
    y = function(*given)
    if not y.requires_grad:
        return [y]
    weights = numbers("weights", y.shape, y.dtype)
    return [y.detach(), *torch.autograd.grad(y, given, weights, materialize_grads=True)]


class Graph(nn.Module):
    """Kipf and Welling's network, with its usual normalisation."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(9, 300), nn.Linear(300, 4)

    def forward(self, x):
        links = (matrix(x.new_ones(400)) + torch.eye(23, dtype=x.dtype).to_sparse()).coalesce()
        scale = torch.diag(torch.sparse.sum(links, 1).to_dense().pow(-0.5)).to_sparse()
        mean = scale @ links @ scale
        hidden = torch.sparse.mm(mean, self.first(x)).relu()
        return f.cross_entropy(torch.spmm(mean, self.second(hidden)), edges()[0, :23] % 4)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        backbone = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.Tanh())
        backbone.out_channels = 8
        self.net = detection.FasterRCNN(
            backbone,
            min_size=32,
            max_size=32,
            rpn_anchor_generator=detection.rpn.AnchorGenerator(((8, 16),), ((1.0,),)),
            box_roi_pool=ops.MultiScaleRoIAlign(["0"], 3, 2),
            box_head=detection.faster_rcnn.TwoMLPHead(72, 16),
            box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
        )

    def forward(self, x):
        targets = [
            {"boxes": some_boxes()[:2].abs().to(x.dtype), "labels": torch.tensor([1, 2])}
        ] * 2
        return sum(self.net(list(x), targets).values())


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(9, 300), nn.Tanh(), nn.Linear(300, 2), nn.Softplus())

    def forward(self, x):
        choice = torch.distributions.Beta(*(self.net(x) + 0.5).unbind(1))
        action = choice.rsample()
        return ((action - 0.7).square() + 0.1 * choice.log_prob(action)).mean()


MODELS = {Graph: D, Detector: (2, 3, 32, 32), Policy: D}


def trained(kind):
    optimizer = torch.optim.Adam((model := kind()).parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        model(numbers("x", MODELS[kind])).backward()
        optimizer.step()
    return model


TRAININGS = {kind.__name__: lambda kind=kind: trained(kind) for kind in MODELS}
