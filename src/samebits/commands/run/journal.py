"""Notes which files a script reads and writes."""

import hashlib
import json
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest
from samebits.dvc_tools.watching import Use, Watcher, ancestry, within

_SMALL = 2**18  # bytes


@dataclass
class Journal(Watcher):
    """Keeps each file's first read and first write in a folder, which every process shares."""

    folder: str
    _noted: set[tuple[str, str]] = field(default_factory=set)
    _placed: set[str] = field(default_factory=set)  # perhaps folders, with the run's own files

    def located(self, given: str) -> str:
        return os.path.abspath(given)

    def redirected(self, path: str, use: Use) -> str:
        """Where the file really is."""
        return path

    def access(self, given: str, use: Use) -> str:
        path = self.located(given)
        if not self.is_users(path):
            if use == "read" and self.is_weights(path):
                self._note_read(path, "cache:" + path.rpartition("/hub/")[2], path)
            return given
        is_near = within(path, self.start) or not os.path.isabs(given)
        name, before = (
            os.path.relpath(path, self.start) if is_near else path,
            self.redirected(path, "look"),
        )
        if use in ("read", "update", "move"):
            self._note_read(path, name, before)
        if use in ("write", "append", "update", "make") and self._is_new("written", path):
            self._placed.update([path] * (use == "write"))
            existed = os.path.lexists(before)
            self._note("written", path, name=name, existed=existed, use=use)
            Path(self._entry("written", path)).touch()
        found = before if use in ("look", "read") else self.redirected(path, use)
        return given if found == os.path.abspath(given) else found

    def _note_read(self, path: str, name: str, real: str) -> None:
        if self._placed and not self._placed.isdisjoint(ancestry(path)):
            return
        if ("read", path) in self._noted or not self._is_new("written", path):
            return
        with suppress(OSError):  # the script's own call will meet the same error
            about = os.stat(real)
            if not stat.S_ISREG(about.st_mode):
                return
            if about.st_size <= _SMALL:  # hashing it again in each worker costs less than a mark
                with open(real, "rb", buffering=0) as file:
                    self._note(
                        "read", path, name=name, sha256=hashlib.sha256(file.read()).hexdigest()
                    )
            elif self._is_new("read", path):
                self._note("read", path, name=name, sha256=file_digest(Path(real)))
                Path(self._entry("read", path)).touch()

    def _entry(self, kind: str, path: str) -> str:
        return f"{self.folder}/{kind}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}"

    def _is_new(self, kind: str, path: str) -> bool:
        return (kind, path) not in self._noted and not os.path.exists(self._entry(kind, path))

    def _note(self, kind: str, path: str, **facts: object) -> None:
        self._noted.add((kind, path))
        with open(f"{self.folder}/{kind}", "ab", buffering=0) as log:  # a line is one write
            log.write(json.dumps({"path": path, **facts}).encode() + b"\n")

    def entries(self, kind: str) -> list[dict[str, Any]]:
        first: dict[str, dict[str, Any]] = {}
        with suppress(FileNotFoundError), open(f"{self.folder}/{kind}", "rb") as log:
            for entry in map(json.loads, log):
                first.setdefault(entry["path"], entry)
        return sorted(first.values(), key=lambda entry: entry["name"])

    def observe(self, given: str, use: Use) -> None:
        if self.access(given, use) != given:
            raise SamebitsError(
                f"the script writes {given} in a way that a check cannot redirect. Use `open`."
            )
