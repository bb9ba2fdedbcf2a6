"""Small training runs. Needs only torch and numpy."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from samebits.data.model_inputs import Examples, PixelScale
from samebits.nn.architecture import Architecture
from samebits.nn.model_file import ModelFile
from samebits.pipeline.train.recipe import Recipe
from samebits.pipeline.train.trainer import Trainer

RECIPE = Recipe("sgd", 0.02, 16, 4, weight_decay=0.01, schedule="linear")
MODELS = Path(__file__).parents[2] / "src/models"


def examples(task, rows=70, seed=0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, 9), np.float32)
    if task == "images":
        pixels = random.integers(256, size=(rows, 2, 5, 6), dtype=np.uint8)
        return Examples(pixels, x[:, :3].argmax(1), PixelScale(255, (0.4, 0.6), (0.3, 0.2)))
    return Examples(x, x[:, :3].argmax(1) if task == "classify" else x[:, :3] * x[:, 3:6])


def trainer_of(
    code, recipe, task="classify", device="cpu", rows=70, val_rows=20, group=None, **settings
):
    train, val = examples(task, rows), examples(task, val_rows, 1)
    used = vars(recipe) | {"model": code.path.stem, "options": {}, "edition": 2} | settings
    del used["lr"]  # as `resolve` leaves it out for a file's own optimizer
    model = Architecture(code, train.x.shape[1:], 3, used)
    return Trainer(model, recipe, train, val, torch.device(device), group=group)


def trainer(
    task="classify", device="cpu", val_rows=20, hidden=(13, 7), dropout=(0.1, 0.3, 0.2), **changes
):
    """Of the MLP."""
    code, recipe = ModelFile.read(MODELS / "mlp.py"), replace(RECIPE, **changes)
    return trainer_of(code, recipe, task, device, 70, val_rows, hidden=hidden, dropout=dropout)


def file_trainer(name, device, shards=1, group=None, **options):
    """Of one of the examples in src/models, on images."""
    recipe = replace(RECIPE, optimizer="adamw", lr=0.002, epochs=2)
    settings = {"shards": shards, "options": options, "hidden": (13, 7), "dropout": 0.1}
    return trainer_of(
        ModelFile.read(MODELS / f"{name}.py"), recipe, "images", device, group=group, **settings
    )


def batches_of(trainer, epoch=0):
    return [batch for stack in trainer._batches.epoch(epoch) for batch in zip(*stack, strict=True)]


def weight_bytes(trained):
    return (trained.weights + 0.0).cpu().numpy().tobytes()
