"""Small training runs. Needs only torch and numpy."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from samebits.data.model_inputs import Examples, PixelScale
from samebits.mlp.recipe import Recipe
from samebits.mlp.trainer import MLPTrainer
from samebits.nn.architecture import FromFile
from samebits.nn.model_file import ModelFile
from samebits.train.engine import Engine

RECIPE = Recipe((13, 7), (0.1, 0.3, 0.2), "sgd", 0.02, 16, 4, weight_decay=0.01, schedule="linear")


def examples(task, rows=70, seed=0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, 9), np.float32)
    if task == "images":
        pixels = random.integers(256, size=(rows, 2, 5, 6), dtype=np.uint8)
        return Examples(pixels, x[:, :3].argmax(1), PixelScale(255, (0.4, 0.6), (0.3, 0.2)))
    return Examples(x, x[:, :3].argmax(1) if task == "classify" else x[:, :3] * x[:, 3:6])


def trainer(task="classify", device="cpu", val_rows=20, **changes):
    recipe = replace(RECIPE, **changes)
    return MLPTrainer(examples(task), examples(task, val_rows, 1), 3, recipe, torch.device(device))


def file_trainer(name, device, edition, shards=None, group=None, **options):
    """Of one of the examples in src/models, on images."""
    code = ModelFile.read(Path(__file__).parents[2] / f"src/models/{name}.py")
    settings = {"model": name, "seed": 0, "arithmetic": "exact", "edition": edition}
    settings |= {"shards": shards} if shards else {}
    model = FromFile(code, (2, 5, 6), 3, settings | {"options": options, "batch_size": 16})
    recipe = replace(RECIPE, optimizer="adamw", lr=0.002, epochs=2, dropout=())
    data = examples("images"), examples("images", 20, 1)
    return Engine(model, torch.device(device)).trainer(recipe, *data, group=group)


def weight_bytes(trained):
    return (trained.weights + 0.0).cpu().numpy().tobytes()
