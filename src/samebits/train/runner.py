"""Train networks of one design, on a device and an engine that are checked once."""

import hashlib
import logging
import math
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from samebits.base.storage import tree_digest
from samebits.data.model_inputs import Examples
from samebits.nn.architecture import Architecture, BuiltIn, FromFile
from samebits.nn.seeding import CPU
from samebits.project.catalog import PACKAGE
from samebits.train import loop
from samebits.train.checkpoint import Checkpoint
from samebits.train.devices import choose_device, describe_device, one_thread, threads_for
from samebits.train.engine import MakeTrainer, choose_compiled, forced_engine
from samebits.train.file_trainer import FileTrainer
from samebits.train.memory import check_memory, memory_explained
from samebits.train.progress import Reporter, silent_reporter
from samebits.train.recipe import Recipe
from samebits.train.rehearsal import rehearse
from samebits.train.trainer import Trainer, mlp_parameters
from samebits.train.trial import try_out

log = logging.getLogger(__name__)

CODE = ("train", "nn", "data", "project", "arithmetic", "base")  # as dvc.yaml lists for train
_LIGHT_BYTES = 1 << 26  # each member in training holds a copy of its rows

Job = tuple[Examples, Examples, int, str]  # train rows, val rows, a seed and a name
Trained = tuple[nn.Module, loop.Outcome]


@dataclass(frozen=True)
class Surroundings:
    """Where a model is trained, and who watches. None of it changes an `exact` model."""

    device: str = "auto"
    reporter: Reporter = silent_reporter
    checkpoints: Path | None = None
    _opened: list[Checkpoint] = field(default_factory=list)

    def checkpoint(self, key: Callable[[], str]) -> Checkpoint | None:
        if self.checkpoints is None:
            return None
        checkpoint = Checkpoint(self.checkpoints / f"{key()}.npz")
        self._opened.append(checkpoint)
        return checkpoint

    def discard_checkpoints(self) -> None:
        """Call it once the model is saved."""
        for checkpoint in self._opened:
            checkpoint.discard()


class Runner:
    def __init__(
        self,
        design: Architecture,
        recipe: Recipe,
        data: Examples,
        val: Examples,
        surroundings: Surroundings,
    ) -> None:
        """The checks are made on `data` and `val`."""
        self.design, self.recipe, self.surroundings = design, recipe, surroundings
        self._compiled: MakeTrainer | None = None
        forced_engine()  # a wrong name is refused for any model
        name, self._step_size = _described(design, recipe)
        with threads_for(self._step_size), memory_explained(design):
            try_out(design, partial(self._on_torch, recipe, CPU), data)
            self._device = choose_device(
                surroundings.device,
                recipe.arithmetic,
                lambda d: rehearse(
                    partial(self._on_torch, recipe, d), data, val, recipe.batch_size
                ),
            )
            self._where = f"{describe_device(self._device)}, torch {torch.__version__}"
            if isinstance(design, BuiltIn) and recipe.arithmetic == "exact" and self._device == CPU:
                check_memory(design.widths, recipe, len(data), len(val), CPU)
                self._compiled = choose_compiled(data, val, design.outputs, recipe)
        self._is_light = bool(self._compiled) and data.x.nbytes < _LIGHT_BYTES
        self._is_over = False
        self._code = surroundings.checkpoints and [tree_digest(PACKAGE / name) for name in CODE]
        engine = "compiled" if self._compiled else "torch"
        log.info("training %s, %s, on %s, engine: %s", name, recipe.arithmetic, self._where, engine)

    def train(self, data: Examples, val: Examples, seed: int) -> Trained:
        with threads_for(self._step_size):
            return self._train(data, val, seed, "")

    def train_members(self, count: int, job: Callable[[int], Job]) -> list[Trained]:
        """Small compiled networks get a core each, which gains more than sharing each step."""
        workers = min(count, torch.get_num_threads()) if self._is_light else 1
        if workers == 1:
            with threads_for(self._step_size):
                return [self._train(*job(member)) for member in range(count)]
        with one_thread(), ThreadPoolExecutor(workers) as pool:
            try:
                futures = [pool.submit(lambda m: self._train(*job(m)), m) for m in range(count)]
                for future in as_completed(futures):
                    future.result()
            except BaseException:  # an error or Ctrl-C: the others end with their epoch
                self._is_over = True
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    def _train(self, data: Examples, val: Examples, seed: int, member: str) -> Trained:
        """`member` names a network of an ensemble. Its last checkpoint waits for the others."""
        recipe, around = replace(self.recipe, seed=seed), self.surroundings
        checkpoint = around.checkpoint(partial(self._key, recipe, data, val))
        with memory_explained(self.design), around.reporter(recipe.epochs, member) as report:
            if self._compiled:
                trainer = self._compiled(data, val, self.design.outputs, recipe)
            else:
                trainer = self._on_torch(recipe, self._device, data, val)

            def on_epoch(row: dict[str, float]) -> None:
                report(row)
                if self._is_over:
                    raise CancelledError

            outcome = loop.train(trainer, checkpoint, on_epoch, save_at_end=bool(member))
        return trainer.model, outcome

    def _on_torch(
        self, recipe: Recipe, device: torch.device, data: Examples, val: Examples
    ) -> Trainer:
        if isinstance(self.design, FromFile):
            return FileTrainer(self.design, data, val, recipe, device)
        assert isinstance(self.design, BuiltIn)
        check_memory(self.design.widths, recipe, len(data), len(val), device)
        return Trainer(data, val, self.design.outputs, recipe, device)

    def _key(self, recipe: Recipe, *data: Examples) -> str:
        """Names all that decides the weights. `exact` may resume on another kind of device."""
        machine = self._where if recipe.arithmetic == "native" else None
        model = self.design.code.sha256, self.design.outputs, recipe
        digest = hashlib.sha256(repr((self._code, model, machine)).encode())
        for examples in data:
            digest.update(repr((examples.x.shape, examples.pixels)).encode())
            for array in (examples.x, examples.y):
                digest.update(b"" if array is None else array.reshape(-1).data)
        return digest.hexdigest()[:32]


def _described(design: Architecture, recipe: Recipe) -> tuple[str, int]:
    """The model's name in the log, and about how many products a step has."""
    if isinstance(design, BuiltIn):
        name = "-".join(map(str, design.widths))
        return name, mlp_parameters(design.widths) * recipe.batch_size
    assert isinstance(design, FromFile)
    with memory_explained(design):
        built = design.build_all()
    weights = sum(parameter.numel() for parameter in built.network.parameters())
    uses = math.prod(design.inputs[1:])  # a convolution uses a weight at every pixel
    return f"{recipe.model} ({weights:,} weights)", weights * uses * recipe.batch_size
