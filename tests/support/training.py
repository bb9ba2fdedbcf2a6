"""Small training runs. Needs only torch and numpy."""

from dataclasses import replace

import numpy as np
import torch

from samebits.data.model_inputs import Examples, PixelScale
from samebits.mlp.recipe import Recipe
from samebits.mlp.trainer import MLPTrainer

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


def weight_bytes(trained):
    return (trained.weights + 0.0).cpu().numpy().tobytes()
