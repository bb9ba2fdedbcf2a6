"""Makes a run's inputs and outputs of its uses of paths. It hears of each before it happens."""

import hashlib
import os
import re
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from samebits.base.credentials import holds_credential
from samebits.base.storage import file_digest
from samebits.dvc_tools.watching import READING, THROUGH_LINKS, Use, ancestry, within
from samebits.run.files import Stamp, files_under, follow_links, stamp
from samebits.run.places import DEVICES, Places
from samebits.run.repository import describe_repository

FOLDER, LINK = "folder", "link to "  # what a path is, if not a file of some size
_BYTECODE = re.compile(r"/__pycache__/([^/.]+)\.[^/]*\.pyc$")
_QUICKLY_HASHED = 1 << 18  # bytes, which take less time than waking a thread


class Journal:
    """What a run has read, seen and changed, by absolute paths with links followed."""

    def __init__(self, places: Places, originals: Path | None = None) -> None:
        """In `originals` it keeps each input that is about to change, under its digest."""
        self.places, self._originals = places, originals
        self.inputs: dict[str, str] = {}  # with a download's name for its key
        self.present: dict[str, int | str] = {}  # what else the run found
        self.modified: dict[str, int] = {}  # when, of both
        self.listed: set[str] = set()
        self.looked_at: set[str] = set()  # as for a size, without reading
        self.refused: list[str] = []  # in a check: a user's files outside the scratch folder
        self.repository: dict[str, str] = {}
        self.kept: set[str] = set()  # the inputs that the run may have changed
        self._before: dict[str, Stamp] = {}  # of what the run has tried to change
        self._scanned: str | None = None
        self._noted, self._folders = set[tuple[Use, str]](), dict[str, str]()  # to save time
        self._lock, self._hashing = threading.Lock(), ThreadPoolExecutor(4)

    def note(self, use: Use, given: str) -> bool:
        """Note a use of a path, and return whether it may go ahead."""
        if use in READING and ("/site-packages/" in given or (use, given) in self._noted):
            return True
        with self._lock:
            if use in READING and os.path.lexists(given):  # a download may yet put it there
                self._noted.add((use, given))
            elif use in ("move", "replace", "remove"):  # a path may now lead to another file
                self._noted.clear()
                self._folders.clear()
            if use == "read":
                given = _BYTECODE.sub(r"/\1.py", given)
            plain = os.path.normpath(given)
            if "/.git" in plain and not self.repository and self._originals:
                self.repository = describe_repository(plain, self.places.start)
            if use == "read" and (name := self.places.weights(plain)):
                self._note_input(plain, name)
            if self._refuses(use, given):
                return False
            kind = self.places.kind(plain)
            if kind == "cache" or (kind == "system" and use in READING):
                return True
            if use in READING:
                folder, name = os.path.split(given)
                if folder not in self._folders:
                    self._folders[folder] = self._real_path(folder).rstrip("/")
                self._note_reading(use, self._real_path(name, self._folders[folder]))
            else:
                self._note_change(use, given)
            return True

    def scan(self) -> None:
        """Take whatever changes from now on, in the scratch or working folder, for the run's."""
        with self._lock:
            if not self._scanned:
                self._scanned = self.places.root or self.places.start
                found = {x: stamp(x) for x in self._users_files(self._scanned)}
                self._before = found | self._before

    def finish(self) -> list[str]:
        """Returns the files and links that the run has made or changed."""
        self._hashing.shutdown()
        changed = [self._scanned] if self._scanned else []
        changed += [path for path, before in self._before.items() if stamp(path) != before]
        found = {x for path in changed for x in self._users_files(path) if not self._is_original(x)}
        return sorted(x for x in found if not self.is_unchanged_input(x))

    def is_unchanged_input(self, path: str) -> bool:
        if not self.inputs.get(path) or os.path.islink(path) or not os.path.isfile(path):
            return False
        return self._is_original(path) or file_digest(Path(path)) == self.inputs[path]

    def _users_files(self, path: str) -> Iterator[str]:
        def is_cache(path: str, is_folder: bool) -> bool:
            holds_start = within(self.places.root + self.places.start, path)
            return (
                self.places.kind(f"{path}/x" if is_folder else path) == "cache" and not holds_start
            )

        return files_under(path, is_cache)

    def _note_reading(self, use: Use, path: str) -> None:
        if not self._is_original(path):
            return
        if use == "read" and os.path.isfile(path) and self.places.kind(path) == "data":
            return self._note_input(path, path)
        self._note_present(path)
        (self.listed if use == "list" else self.looked_at).add(path)
        if use == "list":
            with suppress(OSError):
                for name in os.listdir(path):
                    self._note_present(os.path.join(path, name))

    def _note_change(self, use: Use, given: str) -> None:
        folder, name = os.path.split(given.rstrip("/"))
        if use in THROUGH_LINKS:
            path = self._real_path(given)
        else:
            path = os.path.normpath(os.path.join(self._real_path(folder), name))
        self._note_present(os.path.dirname(path))
        if self._is_original(path):
            if use != "write":
                self._note_present(path)
            for file in files_under(path) if use == "move" else [path]:
                if use in ("append", "update", "move") or file in self.inputs:
                    self._keep_original(file)
        self._before.setdefault(path, stamp(path))

    def _refuses(self, use: Use, given: str) -> bool:
        """Whether it is a write outside the scratch folder. Those to no cache go in `refused`."""
        if use in READING or not self._escapes(use, given):
            return False
        if self.places.kind(plain := os.path.normpath(given)) != "cache":
            self.refused.append(self.places.original(plain))
        return True

    def _escapes(self, use: Use, given: str) -> bool:
        """Whether it leaves a check's folder. Landlock has the last word, bar modes and times."""
        if not self.places.root or (use == "make" and os.path.lexists(given)):
            return False
        if within(os.path.normpath(given), *DEVICES, self.places.shared):
            return False
        changed = given if use in THROUGH_LINKS else os.path.dirname(given.rstrip("/"))
        return not within(os.path.realpath(changed), self.places.root, *DEVICES)

    def _is_original(self, path: str) -> bool:
        """Return whether it is as the run found it."""
        is_new = self._scanned and within(path, self._scanned) and path not in self._before
        if is_new and not os.path.isdir(path):
            return False
        return all(self._before[x] == stamp(x) for x in ancestry(path) if x in self._before)

    def _real_path(self, given: str, start: str = "") -> str:
        """Follow and note its links, but for those that lead to a cache or out of a check."""

        def visit(path: str, is_last: bool) -> bool:
            if is_followed := os.path.islink(path) and self._is_followed(path):
                self._note_present(path)
            return is_followed

        return follow_links(given, visit, start)

    def _is_followed(self, link: str) -> bool:
        target, root = os.path.realpath(link), self.places.root
        if root and within(link, root) and not within(target, root):
            return False
        return self.places.kind(target) in ("data", "settings")

    def _note_present(self, path: str) -> None:
        if path in self.present or not self._is_original(path):
            return
        with suppress(OSError):
            if os.path.islink(path) and self._is_followed(path):
                self.present[path] = LINK + os.readlink(path)
            elif os.path.isdir(path):
                self.present[path] = FOLDER
            elif os.path.isfile(path):
                self.present[path] = os.path.getsize(path)
            self.modified[path] = os.stat(path).st_mtime_ns

    def _note_input(self, path: str, key: str) -> None:
        if key not in self.inputs and os.path.isfile(path):
            self.inputs[key] = ""
            if self._originals or not within(key, self.places.root):  # a check knows the others
                with suppress(OSError, RuntimeError):  # the run has ended
                    self.modified[key] = (about := os.stat(path)).st_mtime_ns
                    if about.st_size <= _QUICKLY_HASHED:
                        with open(path, "rb", buffering=0) as file:
                            self.inputs[key] = hashlib.sha256(file.read()).hexdigest()
                        return
                    self._hashing.submit(self._hash, path, key)

    def _hash(self, path: str, key: str) -> None:
        with suppress(OSError):  # the script's own call meets the same error
            found = file_digest(Path(path))
            self.inputs[key] = self.inputs[key] or found

    def _keep_original(self, path: str) -> None:
        if path in self.kept or not os.path.isfile(path):
            return
        self.kept.add(path)
        self.inputs.setdefault(path, "")
        self._hash(path, path)
        with suppress(OSError):  # `record` says so, if it turns out to be needed
            if self._originals and self.inputs[path] and not holds_credential(path):
                shutil.copyfile(path, self._originals / "partial")
                (self._originals / "partial").replace(self._originals / self.inputs[path])
