"""Ways to train and validate for an epoch. Each returns a function that runs the next epoch."""

import gzip
import os
import struct
import subprocess
import sys
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from benchmarks import REPOSITORY
from samebits.data.model_inputs import Examples, PixelScale
from samebits.nn.architecture import Architecture
from samebits.nn.model_file import ModelFile
from samebits.pipeline.train.devices import threads_for
from samebits.pipeline.train.recipe import ArithmeticName, Recipe
from samebits.pipeline.train.trainer import Trainer
from samebits.project.catalog import model_path

VALIDATION_BATCH = 1024
Epoch = Callable[[], object]
Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]


@dataclass(frozen=True)
class Workload:
    title: str
    data: Examples
    val: Examples
    classes: int
    recipe: Recipe
    hidden: tuple[int, ...]
    dropout: float
    model: str = "mlp"

    def architecture(self, arithmetic: ArithmeticName) -> Architecture:
        settings = vars(self.recipe) | {"hidden": self.hidden, "dropout": self.dropout}
        settings |= {"model": self.model, "options": {}, "edition": 2, "arithmetic": arithmetic}
        code = ModelFile.read(model_path(self.model))
        return Architecture(code, self.data.x.shape[1:], self.classes, settings)


def _split(x: np.ndarray, y: np.ndarray, rows: int) -> tuple[Examples, Examples]:
    pixels = PixelScale() if x.dtype == np.uint8 else None
    return Examples(x[:rows], y[:rows], pixels), Examples(x[rows:], y[rows:], pixels)


def _with_val(rows: int) -> int:
    return rows + rows // 5  # as in MNIST's split


def mnist(train_rows: int) -> Workload:
    """The real training rows from SAMEBITS_MIRROR, or else random ones as sparse as they are."""
    rows = _with_val(train_rows)
    folder = Path(os.environ.get("SAMEBITS_MIRROR", ""), "mnist")
    images, labels = (folder / f"train-{n}-ubyte.gz" for n in ("images-idx3", "labels-idx1"))
    is_real = images.is_file() and rows <= 60_000
    if is_real:
        with gzip.open(images) as pixels, gzip.open(labels) as digits:
            x = np.frombuffer(pixels.read(16 + rows * 784), np.uint8, offset=16).copy()
            y = np.frombuffer(digits.read(8 + rows), np.uint8, offset=8).astype(np.int64)
    else:
        random = np.random.default_rng(0)
        x, y = random.integers(256, size=rows * 784, dtype=np.uint8), random.integers(10, size=rows)
        for block in np.array_split(x, max(1, rows // 1000)):
            block *= block > 205
    title = f"MNIST recipe, {train_rows:,} {'real' if is_real else 'generated'} rows"
    data = _split(x.reshape(rows, 1, 28, 28), y, train_rows)
    return Workload(title, *data, 10, Recipe("sgd", 0.05, 128, 50), (800, 800), 0.2)


def table(rows: int) -> Workload:
    x = np.random.default_rng(0).standard_normal((_with_val(rows), 34), np.float32)
    data = _split(x, (x[:, 0] * x[:, 1] > 0).astype(np.int64), rows)
    recipe = Recipe("adamw", 0.003, 32, 50, weight_decay=0.01)
    return Workload(
        f"small table, {rows:,} generated rows of 34", *data, 2, recipe, (128, 128), 0.2
    )


def resmlp(rows: int) -> Workload:
    return replace(table(rows), title=f"resmlp on that table's {rows:,} rows", model="resmlp")


def dense(rows: int) -> Workload:
    """No zero pixel, and a rate so low that half of the hidden units stay active."""
    random = np.random.default_rng(0)
    x = random.integers(1, 256, (_with_val(rows), 3, 64, 64), np.uint8)
    data = _split(x, random.integers(5, size=len(x)), rows)
    recipe = Recipe("adamw", 1e-6, 128, 50, weight_decay=0.01)
    return Workload(
        f"dense images, {rows:,} generated rows of 3x64x64", *data, 5, recipe, (512, 256), 0.0
    )


def usual_loader(data: Examples, batch_size: int, *, shuffle: bool = True) -> "DataLoader[Any]":
    """torchvision's MNIST with ToTensor, or a TensorDataset, in a DataLoader."""
    x, y = data.x[:], np.asarray(data.y)
    if x.shape[1:] != (1, 28, 28):
        inputs = torch.from_numpy(x) / 255 if data.pixels else torch.from_numpy(x)
        return DataLoader(TensorDataset(inputs, torch.from_numpy(y)), batch_size, shuffle)
    import torchvision

    with tempfile.TemporaryDirectory() as root:
        raw = Path(root, "MNIST/raw")
        raw.mkdir(parents=True)
        for part in ("train", "t10k"):
            header = struct.pack(">4I", 2051, len(x), 28, 28)
            (raw / f"{part}-images-idx3-ubyte").write_bytes(header + x.tobytes())
            header = struct.pack(">2I", 2049, len(y))
            (raw / f"{part}-labels-idx1-ubyte").write_bytes(header + y.astype("u1").tobytes())
        dataset = torchvision.datasets.MNIST(root, transform=torchvision.transforms.ToTensor())
    return DataLoader(Subset(dataset, range(len(x))), batch_size, shuffle)


class _Plain:
    """The workload's network and optimizer in plain float32 PyTorch."""

    def __init__(self, work: Workload, device: torch.device, *, fused: bool | None) -> None:
        recipe, self.model = work.recipe, work.architecture("native").build().to(device)
        parameters, decay = self.model.parameters(), recipe.weight_decay
        self.optimizer = (
            torch.optim.SGD(parameters, recipe.lr, recipe.momentum, weight_decay=decay, fused=fused)
            if recipe.optimizer == "sgd"
            else torch.optim.AdamW(parameters, recipe.lr, weight_decay=decay, fused=fused)
        )

    def epoch(self, batches: Batches, val_batches: Batches) -> tuple[float, float]:
        self.model.train()
        for x, y in batches:
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(self.model(x), y).backward()
            self.optimizer.step()
        self.model.eval()
        with torch.no_grad():
            parts = [(self.model(x), y) for x, y in val_batches]
            outputs, y = map(torch.cat, zip(*parts, strict=True))
        return float(nn.functional.cross_entropy(outputs, y)), float((outputs.argmax(1) == y).sum())


def usual(work: Workload, device: torch.device) -> Epoch:
    plain = _Plain(work, device, fused=None)
    train = usual_loader(work.data, work.recipe.batch_size)
    val = usual_loader(work.val, VALIDATION_BATCH, shuffle=False)

    def moved(batches: Batches) -> Batches:
        return ((x.to(device), y.to(device)) for x, y in batches)

    return lambda: plain.epoch(moved(train), moved(val))


def tuned(work: Workload, device: torch.device) -> Epoch:
    plain = _Plain(work, device, fused=True)
    x, y, val_x, val_y = (
        torch.as_tensor(array).to(device)
        for array in (work.data.x, work.data.y, work.val.x, work.val.y)
    )

    def scaled(batch: torch.Tensor) -> torch.Tensor:
        return batch.float().div_(255) if work.data.pixels else batch

    def epoch() -> object:
        order = torch.randperm(len(x), device=device).split(work.recipe.batch_size)
        val = zip(
            map(scaled, val_x.split(VALIDATION_BATCH)), val_y.split(VALIDATION_BATCH), strict=True
        )
        return plain.epoch(((scaled(x.index_select(0, rows)), y[rows]) for rows in order), val)

    return epoch


def scikit_learn(work: Workload, device: torch.device) -> Epoch:
    """Always on the CPU, and without dropout, which it does not have."""
    from sklearn.neural_network import MLPClassifier

    model = MLPClassifier(
        work.hidden,
        solver="sgd" if work.recipe.optimizer == "sgd" else "adam",
        batch_size=work.recipe.batch_size,
        learning_rate_init=work.recipe.lr,
        nesterovs_momentum=False,
    )
    x, val_x = (
        rows.x[:].reshape(len(rows), -1) / np.float32(255 if rows.pixels else 1)
        for rows in (work.data, work.val)
    )

    def epoch() -> None:
        with warnings.catch_warnings(action="ignore"):
            model.partial_fit(x, work.data.y, classes=np.arange(work.classes))
        model.predict_proba(val_x)

    return epoch


def samebits(work: Workload, device: torch.device, arithmetic: ArithmeticName = "exact") -> Epoch:
    recipe, numbers = replace(work.recipe, arithmetic=arithmetic), count()
    trainer = Trainer(work.architecture(arithmetic), recipe, work.data, work.val, device)

    def epoch() -> object:
        with threads_for(trainer.weights.numel() * recipe.batch_size):  # as the pipeline does
            return trainer.epoch(next(numbers)), trainer.validate()

    return epoch


def not_replayed(work: Workload, device: torch.device) -> Epoch:
    with patch.dict(os.environ, SAMEBITS_ENGINE="torch"):
        return samebits(work, device)


# Run in release 0.3's own checkout: its compiled step for the MLP, and edition 2 for resmlp.
_RELEASE = """
import sys, torch
from benchmarks import contenders
from samebits.nn.architecture import FromFile
from samebits.nn.model_file import ModelFile
from samebits.project.catalog import model_path
from samebits.train.devices import threads_for
from samebits.train.engine import Engine

name, rows = sys.argv[1], int(sys.argv[2])
work = getattr(contenders, name.replace("resmlp", "table"))(rows)
if name == "resmlp":
    settings = vars(work.recipe) | {"model": name, "options": {}, "edition": 2}
    model = FromFile(ModelFile.read(model_path(name)), work.data.x.shape[1:], 2, settings)
    trainer = Engine(model).trainer(work.recipe, work.data, work.val)
else:
    trainer = contenders.trainer_class()(work.data, work.val, work.classes, work.recipe)
with threads_for(trainer.weights.numel() * work.recipe.batch_size):
    for number, _ in enumerate(sys.stdin):
        print(float(trainer.epoch(number)), trainer.validate(), flush=True)
"""


def release(workload: str, rows: int) -> Epoch:
    """Release 0.3, in a process of its own. It needs numba."""
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", "23fa9ac"], cwd=REPOSITORY)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder.name, check=True)
    command, pipe = [sys.executable, "-c", _RELEASE, workload, str(rows)], subprocess.PIPE
    child = subprocess.Popen(command, cwd=folder.name, stdin=pipe, stdout=pipe, text=True)

    def epoch() -> None:
        assert child.stdin and child.stdout
        print(file=child.stdin, flush=True)
        if not child.stdout.readline():
            sys.exit("error: release 0.3 failed. It needs: pip install 'numba>=0.68,<0.69'")

    weakref.finalize(epoch, folder.cleanup)
    weakref.finalize(epoch, child.communicate)
    return epoch
