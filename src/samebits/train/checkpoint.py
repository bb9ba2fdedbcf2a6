"""The state of a run between two epochs, kept where a later run will find it."""

import hashlib
import json
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from samebits.base.errors import SamebitsError
from samebits.base.storage import atomic, remove, tree_digest
from samebits.data.history import History
from samebits.data.model_inputs import Examples
from samebits.mlp.recipe import Recipe
from samebits.project.catalog import library_digest
from samebits.train.devices import describe_device
from samebits.train.group import Group

if TYPE_CHECKING:
    from samebits.train.engine import Engine

log = logging.getLogger(__name__)

Saved = tuple[Mapping[str, Tensor], History]


def as_arrays(state: Mapping[str, Tensor], history: History) -> dict[str, np.ndarray]:
    arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
    return arrays | {"history": np.frombuffer(json.dumps(history).encode(), np.uint8)}


def read_state(path: Path) -> Saved:
    with path.open("rb") as file, np.load(file) as stored:
        if stored.zip.testzip():
            raise ValueError("wrong checksum")
        state = {name: torch.from_numpy(values) for name, values in stored.items()}
    return state, json.loads(state.pop("history").numpy().tobytes())


class Checkpoint:
    """`path` must name the data, code and settings: whatever lies there is trusted to match."""

    def __init__(self, path: Path, every_seconds: float = 1.0) -> None:
        self.path, self._every = path, every_seconds
        self._due = time.monotonic() + every_seconds
        self._warned = False

    def load(self) -> Saved | None:
        try:
            return read_state(self.path)
        except FileNotFoundError:
            return None
        except Exception:  # zipfile and numpy raise many types, depending on where the damage is
            aside = self.path.with_suffix(".damaged")
            with suppress(OSError):
                self.path.replace(aside)
            log.warning(
                "the checkpoint is damaged, and was set aside as %s. Starting afresh.", aside
            )
            return None

    @property
    def is_due(self) -> bool:
        """Not so often that saving takes more than a twentieth of the time."""
        return time.monotonic() >= self._due

    def save(self, state: Mapping[str, Tensor], history: History) -> None:
        started = time.monotonic()
        arrays = as_arrays(state, history)
        try:
            with atomic(self.path, shared=True) as partial, partial.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
        except OSError as error:
            if not self._warned:
                log.warning("no checkpoint was saved (%s); training goes on", error.strerror)
            self._warned = True
        now = time.monotonic()
        self._due = now + (self._every and max(self._every, 20 * (now - started)))


class SharedCheckpoint(Checkpoint):
    """The first process keeps it for all."""

    def __init__(self, path: Path, group: Group) -> None:
        super().__init__(path)
        self._group = group
        if len(set(group.gather(path.name))) > 1:
            raise SamebitsError(
                "the processes differ in their data, code or settings. Give every host one commit."
            )

    def load(self) -> Saved | None:
        return self._group.broadcast(None if self._group.rank else super().load())

    @property
    def is_due(self) -> bool:
        return not self._group.rank and super().is_due


class Checkpoints:
    """A folder of them, each named by all that decides its weights."""

    def __init__(self, folder: Path, group: Group | None = None) -> None:
        self._folder, self._names, self.group = folder, list[str](), group or Group()
        self._code = library_digest("train", "nn", "mlp", "mode")

    def open(self, engine: "Engine", recipe: Recipe, *data: Examples) -> Checkpoint:
        """In `exact`, a run may resume on another device or engine."""
        model, is_native = engine.architecture, recipe.arithmetic == "native"
        machine = (describe_device(engine.device), torch.__version__) if is_native else None
        source = model.code.sha256, model.code.pinned and tree_digest(model.code.pinned)
        inputs = (
            self._code,
            source,
            model.outputs,
            model.vocabulary,
            model.settings,
            recipe,
            machine,
        )
        digest = hashlib.sha256(repr(inputs).encode())
        for examples in data:
            digest.update(repr((examples.x.shape, examples.pixels)).encode())
            for array in (examples.x, examples.y):
                digest.update(b"" if array is None else array.reshape(-1).data)
        self._names.append(name := f"{digest.hexdigest()[:32]}.npz")
        path = self._folder / name
        return SharedCheckpoint(path, self.group) if self.group.size > 1 else Checkpoint(path)

    @property
    def snapshots(self) -> Path:
        """The folder for those of the run that was opened last."""
        return self._folder / f"{self._names[-1]}.snapshots"

    def discard(self) -> None:
        """Delete those that were opened. Call it once the model is saved."""
        for name in self._names:
            for path in self._folder.glob(f"{name}*"):
                with suppress(OSError):
                    remove(path)
