"""Small computations, each built only on those before it, ending in whole training runs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from samebits.base import portable, streams
from samebits.data.history import DIGEST
from samebits.data.model_inputs import Examples, PixelScale
from samebits.nn.architecture import Architecture
from samebits.nn.batches import Loader, PixelScaler, shift_images
from samebits.nn.ensemble import PiecewiseLinearEmbedding
from samebits.nn.model_file import ModelFile
from samebits.pipeline.train import loop
from samebits.pipeline.train.optimizers import BuiltInOptimizer
from samebits.pipeline.train.recipe import Recipe
from samebits.pipeline.train.trainer import Trainer

Values = list[Tensor | np.ndarray]

# Its own MLP, since a project may edit the one in src/models.
_MODEL = """
from torch import nn

def build(inputs, outputs):
    layers = [nn.Flatten(), nn.Dropout(0.2), nn.Linear(144, 136), nn.ReLU(), nn.Dropout(0.6)]
    return nn.Sequential(*layers, nn.Linear(136, 130), nn.ReLU(), nn.Linear(130, outputs))
"""
_PIXELS = PixelScale(255, (0.13,), (0.31,))
_SGD = Recipe("sgd", 0.05, 32, 6, weight_decay=1e-3, schedule="cosine")
_ADAMW = replace(_SGD, optimizer="adamw", lr=0.003, weight_decay=0.1, label_smoothing=0.1)


def _numbers(name: str, *shape: int) -> np.ndarray:
    """float32 values in (-1, 1) that span many binades."""
    values = streams.uniform(streams.key(0, name), int(np.prod(shape))).reshape(shape)
    return values * values * values


def probes(device: torch.device) -> Iterator[tuple[str, Callable[[], Values]]]:
    """Yield each operation's name, and a function that computes its values on `device`."""
    a, b = (torch.from_numpy(_numbers(name, 96, 1030)).to(device) for name in "ab")
    wide = _numbers("wide", 5000).astype(np.float64)
    positions = torch.arange(5000, device=device)

    yield "integer streams", lambda: [streams.draws(streams.key(1, "probe"), positions)]
    yield "shuffle", lambda: [*next(iter(Loader([positions], 5000, shuffle=True, device=device)))]
    yield "ordered sum", lambda: [portable.ordered_sum(wide * 0.1)]
    yield "sine and cosine", lambda: [*portable.sin_cos(wide * 9)]
    yield "normal draws", lambda: [np.random.RandomState(0).normal(0, 1.1, 5000).astype("f4")]
    yield "pixel scaling", lambda: [PixelScaler(_PIXELS, device)(positions.byte().view(1, 50, 100))]
    yield "image shift", lambda: [shift_images(a.view(1, 96, 2, 5, 103), 2, 0, 0)]
    yield "SGD update", lambda: _update(_SGD, a, b)
    yield "AdamW update", lambda: _update(_ADAMW, a, b)
    yield "ramps", lambda: _embed(a[:, :20].contiguous())
    yield "training: images, SGD", lambda: _train(_SGD, device, images=True)
    yield "training: images, AdamW", lambda: _train(replace(_ADAMW, shift=1), device, images=True)
    yield "training: regression, AdamW", lambda: _train(replace(_ADAMW, patience=2), device)
    weighted = replace(_ADAMW, loss_weights=(0.3, 1.0, 2.7, 0.9, 1.1))
    yield "training: class weights", lambda: _train(weighted, device, images=True)


def _embed(x: Tensor) -> Values:
    return [PiecewiseLinearEmbedding.fit(x.cpu().numpy(), range(20), 7).to(x.device)(x)]


def _update(recipe: Recipe, a: Tensor, b: Tensor) -> Values:
    optimizer = BuiltInOptimizer([torch.nn.Parameter(a.clone())], recipe)
    for gradient in (b, a, b):
        optimizer.step([gradient], a.new_tensor([recipe.lr, -1]))
    return [optimizer.weights]


def _train(recipe: Recipe, device: torch.device, *, images: bool = False) -> Values:
    x = _numbers("rows", 260, 144)
    if images:
        pixels = (np.abs(x) * 255).astype(np.uint8).reshape(-1, 1, 12, 12)
        x, y, scale, outputs = pixels, x[:, :5].argmax(1), _PIXELS, 5
    else:
        y, scale, outputs = x[:, :2] * x[:, 2:4] + x[:, 4:6], None, 2
    train, val = Examples(x[:203], y[:203], scale), Examples(x[203:], y[203:], scale)
    settings = {"model": "probe", "options": {}, "edition": 2, **vars(recipe)}
    model = Architecture(ModelFile(Path("probe.py"), _MODEL), x.shape[1:], outputs, settings)
    trainer = Trainer(model, recipe, train, val, device)
    history = loop.train(trainer).history
    figures = [[value for name, value in row.items() if name != DIGEST] for row in history]
    return [trainer.weights, np.array(figures)]
