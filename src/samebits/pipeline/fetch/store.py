"""The download store: verified files named by checksum, shared by every project of a user."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from samebits.base.cache import cache_folder
from samebits.base.source import SourceFile
from samebits.base.storage import file_digest

log = logging.getLogger(__name__)


def is_web_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(256).lstrip().lower().startswith((b"<!doctype html", b"<html"))


@dataclass(frozen=True)
class Checksum:
    algorithm: str
    value: str

    @classmethod
    def of(cls, file: SourceFile) -> "Checksum | None":
        if file.sha256:
            return cls("sha256", file.sha256)
        return cls("md5", file.md5) if file.md5 else None

    def mismatch(self, path: Path) -> str | None:
        """Return why `path` is not the file that this checksum names, or None if it is."""
        found = file_digest(path, self.algorithm)
        if found == self.value:
            return None
        hint = "; it is a web page" if is_web_page(path) else ""
        return f"wrong checksum ({self.algorithm} {found}, expected {self.value}){hint}"

    @property
    def stored(self) -> Path:
        return cache_folder() / "downloads" / f"{self.algorithm}-{self.value}"


def lock_path(path: Path) -> AbstractContextManager[object]:
    """Hold the lock of `path` for a `with` block. The system frees it if the process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{path}.lock")
    try:
        return lock.acquire(timeout=2)
    except Timeout:
        log.warning("waiting for another process that is writing %s", path)
        return lock.acquire()


def is_stored(checksum: Checksum) -> bool:
    """Return whether the store has the file, verified now. A damaged one is deleted."""
    if not checksum.stored.is_file():
        return False
    if checksum.mismatch(checksum.stored) is None:
        return True
    log.warning("%s is damaged; getting it again", checksum.stored)
    checksum.stored.unlink()
    return False
