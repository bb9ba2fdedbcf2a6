"""Warn of the files that a stage reads and dvc.yaml does not declare."""

import logging
import os
from dataclasses import dataclass, field

from samebits.dvc_tools.watching import Use, Watcher, within

log = logging.getLogger(__name__)

_MOST_NAMED = 5
_LARGEST_SETTINGS = 2**18  # bytes. A larger file in a cache is data


@dataclass
class UndeclaredReads(Watcher):
    """`private` holds what is declared."""

    model: str
    _known: set[str] = field(default_factory=set)
    _named: int = 0

    def access(self, given: str, use: Use) -> str:
        path = os.path.abspath(given)
        if path not in self._known:
            is_download = use == "write" and self.is_weights(path)
            if is_download or (use in ("read", "update") and os.path.isfile(path)):
                self._read(path)
            if use in ("write", "append") or os.path.isfile(path):
                self._known.add(path)
        return given

    def _read(self, path: str) -> None:
        if self.is_weights(path):
            if "downloads" not in self._known:
                log.warning(
                    "%s uses a download that is in no lock file, so a machine without it cannot "
                    "load or audit the model. Run `samebits pin %s`. The file is %s",
                    *(self.model, self.model, path),
                )
            self._known.add("downloads")
        elif self.is_users(path) or (
            self.is_cached(path) and os.path.getsize(path) > _LARGEST_SETTINGS
        ):
            self._named += 1
            if self._named <= _MOST_NAMED:
                log.warning(
                    "%s reads %s, which no stage tracks: a change to it will retrain nothing, and "
                    "it is not saved with the model. Add it to the deps of train in dvc.yaml.",
                    self.model,
                    os.path.relpath(path) if within(path, self.start) else path,
                )
