"""The state of a run between two epochs, kept where a later run will find it."""

import json
import logging
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from samebits.data.history import History

log = logging.getLogger(__name__)


class Checkpoint:
    """`path` must name the data, code and settings: whatever lies there is trusted to match."""

    def __init__(self, path: Path, every_seconds: float = 1.0) -> None:
        self.path, self._every = path, every_seconds
        self._due = time.monotonic() + every_seconds
        self._warned = False

    def restore(self, state: Mapping[str, Tensor]) -> History:
        """Fill the tensors of `state`, and return the history. Empty if there is nothing to use."""
        try:
            with self.path.open("rb") as file, np.load(file) as stored:
                if stored.zip.testzip():
                    raise ValueError("wrong checksum")
                history: History = json.loads(stored["history"].tobytes())
                saved = {name: torch.from_numpy(stored[name]) for name in state}
            if any(saved[name].shape != tensor.shape for name, tensor in state.items()):
                raise ValueError("wrong shapes")
        except FileNotFoundError:
            return []
        except Exception:  # zipfile and numpy raise many types, depending on where the damage is
            aside = self.path.with_suffix(".damaged")
            with suppress(OSError):
                self.path.replace(aside)
            log.warning(
                "the checkpoint is damaged, and was set aside as %s. Starting afresh.", aside
            )
            return []
        for name, tensor in state.items():
            if not torch.equal(tensor.cpu(), saved[name]):  # an expanded constant is read-only
                tensor.copy_(saved[name])
        log.info("resuming after epoch %d", len(history))
        return history

    @property
    def is_due(self) -> bool:
        """Not so often that saving takes more than a twentieth of the time."""
        return time.monotonic() >= self._due

    def save(self, state: Mapping[str, Tensor], history: History) -> None:
        started = time.monotonic()
        arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
        arrays["history"] = np.frombuffer(json.dumps(history).encode(), np.uint8)
        partial = self.path.with_suffix(f".{uuid.uuid4().hex}.partial")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
            partial.replace(self.path)
        except OSError as error:
            if not self._warned:
                log.warning("no checkpoint was saved (%s); training goes on", error.strerror)
            self._warned = True
        finally:
            with suppress(OSError):
                partial.unlink()
        now = time.monotonic()
        self._due = now + (self._every and max(self._every, 20 * (now - started)))

    def discard(self) -> None:
        for path in (self.path, *self.path.parent.glob(f"{self.path.stem}.*.partial")):
            with suppress(OSError):
                path.unlink()
