"""The state of a run between two epochs, kept where a later run will find it."""

import hashlib
import json
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from samebits.base.errors import SamebitsError
from samebits.base.storage import atomic, remove, tree_digest
from samebits.data.history import History
from samebits.data.model_inputs import Examples
from samebits.data.streaming import row_blocks
from samebits.nn.architecture import Architecture
from samebits.pipeline.train.devices import describe_device
from samebits.pipeline.train.group import Group
from samebits.pipeline.train.recipe import Recipe
from samebits.project.catalog import library_digest

log = logging.getLogger(__name__)

Saved = tuple[Mapping[str, Tensor], History]
Check = Callable[[Mapping[str, Tensor]], None]


class LayoutError(SamebitsError):
    """A saved state is not one of this model."""


def require_layout(saved: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    """Raise unless the names, shapes and types agree. Copying would broadcast and convert."""
    for name in sorted(saved.keys() | expected.keys()):
        found, wanted = (
            f"{tensors[name].dtype} of shape {tuple(tensors[name].shape)}"
            if name in tensors
            else "absent"
            for tensors in (saved, expected)
        )
        if found != wanted:
            raise LayoutError(f"the saved state's {name} is {found}, and this model's is {wanted}")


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

    def load(self, check: Check) -> Saved | None:
        """Return the saved state, or None if it is absent or damaged, or if `check` raises."""
        try:
            saved = read_state(self.path)
            check(saved[0])
            return saved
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
        """Whether to save now: not so often that it takes more than a twentieth of the time."""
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
        self._due = now + max(self._every, 20 * (now - started)) if self._every else now


class SharedCheckpoint(Checkpoint):
    """A checkpoint that the first process keeps for all."""

    def __init__(self, path: Path, group: Group) -> None:
        super().__init__(path)
        self._group = group
        if len(set(group.gather(path.name))) > 1:
            raise SamebitsError(
                "the processes differ in their data, code or settings. Give every host one commit."
            )

    def load(self, check: Check) -> Saved | None:
        return self._group.broadcast(None if self._group.rank else super().load(check))

    @property
    def is_due(self) -> bool:
        return not self._group.rank and super().is_due


class Checkpoints:
    """A folder of checkpoints, each named by all that decides its weights."""

    def __init__(self, folder: Path, group: Group | None = None) -> None:
        self._folder, self._names, self._group = folder, list[str](), group or Group()
        self._code = library_digest("pipeline/train", "nn", "mode")

    def open(
        self, model: Architecture, device: torch.device, recipe: Recipe, *data: Examples
    ) -> Checkpoint:
        """Return this run's checkpoint. In `exact`, it is the same on every device."""
        is_native = recipe.arithmetic == "native"
        machine = (describe_device(device), torch.__version__) if is_native else None
        source = model.code.sha256, model.code.pinned and tree_digest(model.code.pinned)
        built = model.outputs, model.vocabulary, model.settings
        inputs = self._code, source, built, recipe, machine
        digest = hashlib.sha256(repr(inputs).encode())
        for examples in data:
            digest.update(repr((examples.x.shape, examples.pixels)).encode())
            for array in (examples.x, examples.y):
                for block in () if array is None else row_blocks(array):
                    digest.update(block.reshape(-1).data)
        self._names.append(name := f"{digest.hexdigest()[:32]}.npz")
        path = self._folder / name
        return SharedCheckpoint(path, self._group) if self._group.size > 1 else Checkpoint(path)

    def discard(self) -> None:
        """Delete those that were opened. Call it once the model is saved."""
        for name in self._names:
            for path in self._folder.glob(f"{name}*"):
                with suppress(OSError):
                    remove(path)
