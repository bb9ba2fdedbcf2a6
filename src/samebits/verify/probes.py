"""Small computations, each built only on those before it, ending in whole training runs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from samebits.arithmetic import portable
from samebits.arithmetic.portable import streams
from samebits.data.history import DIGEST
from samebits.data.model_inputs import Examples, PixelScale
from samebits.mlp import elementary, grid, on_grid
from samebits.mlp.ensemble import Ensemble, PiecewiseLinearEmbedding
from samebits.mlp.layers import Dropout, Linear, Shift
from samebits.mlp.network import MLP
from samebits.mlp.optimizers import OPTIMIZERS
from samebits.mlp.recipe import Recipe
from samebits.mlp.trainer import MLPTrainer
from samebits.nn.batches import Loader, PixelScaler
from samebits.train import loop

MakeTrainer = Callable[[Examples, Examples, int, Recipe], MLPTrainer]
Values = list[Tensor | np.ndarray]
Probes = Iterator[tuple[str, Callable[[], Values]]]

_PIXELS = PixelScale(255, (0.13,), (0.31,))
_SGD = Recipe((48, 33), (0.2, 0.1, 0.3), "sgd", 0.05, 32, 6, weight_decay=1e-3, schedule="cosine")
_ADAMW = replace(_SGD, optimizer="adamw", lr=0.003, weight_decay=0.1, label_smoothing=0.1)


def _numbers(name: str, *shape: int) -> np.ndarray:
    """float32 values in (-1, 1) that span many binades."""
    values = streams.uniform(streams.key(0, name), int(np.prod(shape))).reshape(shape)
    return values * values * values


def probes(device: torch.device) -> Probes:
    """Each operation's name, and a function that computes its values on `device`."""
    a, b = (torch.from_numpy(_numbers(name, 96, 1030)).to(device) for name in "ab")
    wide = _numbers("wide", 5000).astype(np.float64)
    positions = torch.arange(5000, device=device)

    yield "integer streams", lambda: [streams.draws(streams.key(1, "probe"), positions)]
    yield "shuffle", lambda: [*next(iter(Loader([positions], 5000, shuffle=True, device=device)))]
    yield "ordered sum", lambda: [portable.ordered_sum(wide * 0.1)]
    yield "sine and cosine", lambda: [*portable.sin_cos(wide * 9)]
    yield "normal draws", lambda: [np.random.RandomState(0).normal(0, 1.1, 5000).astype("f4")]
    yield "pixel scaling", lambda: [PixelScaler(_PIXELS, device)(positions.byte().view(1, 50, 100))]
    rounded = partial(grid.round_to_grid, bits=grid.product_bits(1030))
    yield "rounding to a grid", lambda: [rounded(a), rounded(a, by_row=True)]
    yield "exact sum", lambda: [grid.total(a)]
    yield "matrix product", lambda: [grid.product(rounded(a), rounded(b).T)]
    yield "exp", lambda: [elementary.exp(a.double() * 40.0)]
    yield "log", lambda: [elementary.log(a.double().abs() * 100.0 + 0.5)]
    yield "square root", lambda: [on_grid.sqrt(a.abs())]
    yield "dropout", lambda: [Dropout(0.3, 0, 0).to(device)(a)]
    yield "image shift", lambda: [Shift(2, 0).to(device)(a.view(96, 2, 5, 103))]
    yield "linear layer and its gradients", lambda: _layer(a, b)
    yield "cross-entropy and its gradient", lambda: _cross_entropy(a, positions[:96])
    yield "SGD update", lambda: _updates(_SGD, a, b)
    yield "AdamW update", lambda: _updates(_ADAMW, a, b)
    yield "ramps and an ensemble", lambda: _ensemble(a[:, :20].contiguous())
    yield from training_probes(partial(MLPTrainer, device=device))


def training_probes(make: MakeTrainer) -> Probes:
    """Whole runs, which each engine must end with the same bits."""
    yield "training: images, SGD", lambda: _run(_SGD, make, images=True)
    yield "training: images, AdamW", lambda: _run(replace(_ADAMW, shift=1), make, images=True)
    yield "training: regression, AdamW", lambda: _run(replace(_ADAMW, patience=2), make)
    weighted = replace(_ADAMW, loss_weights=(0.3, 1.0, 2.7, 0.9, 1.1))
    yield "training: class weights", lambda: _run(weighted, make, images=True)


def _layer(a: Tensor, b: Tensor) -> Values:
    layer, x = Linear(1030, 70, "exact", 0, 0).to(a.device), a.clone().requires_grad_()
    outputs = layer(x)
    loss = (outputs * b[:, :70]).sum()  # only its gradient is used
    return [outputs, *torch.autograd.grad(loss, [x, *layer.parameters()])]


def _cross_entropy(a: Tensor, labels: Tensor) -> Values:
    logits = (a * 16.0).requires_grad_()
    loss = on_grid.mean(on_grid.cross_entropy(logits, labels, 0.1))
    return [loss, *torch.autograd.grad(loss, logits)]


def _ensemble(x: Tensor) -> Values:
    embedding = PiecewiseLinearEmbedding.fit(x.cpu().numpy(), range(20), 7)
    plain, ramped = (
        [MLP((inputs, 9, 3), (0.0, 0.0), seed=seed) for seed in range(3)]
        for inputs in (20, 20 + len(embedding.place))
    )
    ensemble = Ensemble(plain, ramped, 0)
    ensemble.ramps = embedding
    ensemble.shares.copy_(torch.tensor([0.375, 0.625]))
    return [ensemble.to(x.device)(x)]


def _updates(recipe: Recipe, a: Tensor, b: Tensor) -> Values:
    optimizer = OPTIMIZERS[recipe.optimizer]([torch.nn.Parameter(a.clone())], recipe)
    optimizer.set_lr(recipe.lr)
    for gradient in (b, a, b):
        optimizer.step([gradient.clone()])
    return [optimizer.weights]


def _run(recipe: Recipe, make: MakeTrainer, *, images: bool = False) -> Values:
    x = _numbers("rows", 260, 144)
    if images:
        pixels = (np.abs(x) * 255).astype(np.uint8).reshape(-1, 1, 12, 12)
        x, y, scale, outputs = pixels, x[:, :5].argmax(1), _PIXELS, 5
    else:
        y, scale, outputs = x[:, :2] * x[:, 2:4] + x[:, 4:6], None, 2
    train, val = Examples(x[:203], y[:203], scale), Examples(x[203:], y[203:], scale)
    trainer = make(train, val, outputs, recipe)
    history = loop.train(trainer).history
    figures = [[value for name, value in row.items() if name != DIGEST] for row in history]
    return [trainer.weights, np.array(figures)]
