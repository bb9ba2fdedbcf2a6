"""A lock on DVC's cache, which has none of its own, for parallel experiments.

DVC stores a stage's outputs as soon as the stage exits, and two runs that are between stages at
once can break each other. One takes the other's half-written run-cache entry for corrupt, and
deletes it; or it empties a file that the other has just stored, to try a reflink in its place.
A stage cannot change that, but it can choose when to exit.

This reads POSIX process trees, which is one reason why Windows needs WSL.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import BaseFileLock, FileLock

from samebits.dvc_tools.processes import own_lineage, programs_in

_LONGEST_WAIT = 300  # seconds: enough for DVC to hash and copy the largest dataset


class CacheLock:
    """Held by a sweep's job while it works on the cache. No other run's stage exits meanwhile."""

    def __init__(self, project: Path) -> None:
        self._project, self._lock = project, lock_file(project)

    def __enter__(self) -> None:
        self._lock.acquire(poll_interval=0.005)
        _wait_for_others(self._project, reusable=True)

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextmanager
    def released(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


def lock_file(project: Path) -> BaseFileLock:
    return FileLock(project / ".samebits/cache.lock")


def wait_to_exit(project: Path, *, reusable: bool) -> None:
    """Return when this stage may exit."""
    with lock_file(project):
        _wait_for_others(project, reusable=reusable)
        _holder_file(project).write_text(" ".join(map(str, own_lineage())))


def _wait_for_others(project: Path, *, reusable: bool) -> None:
    """Wait until the run that last held the lock has stored its outputs.

    If other runs may look for this very result (`reusable`), wait until all are inside a stage.
    """
    _holder_file(project).touch()
    last = set(map(int, re.findall(rb"\d+", _holder_file(project).read_bytes())))
    deadline = time.monotonic() + _LONGEST_WAIT
    while time.monotonic() < deadline and any(
        (reusable or run.pid in last) and _is_between_stages(run, last)
        for run in _other_runs(project)
    ):
        time.sleep(0.05)


def _holder_file(project: Path) -> Path:
    """Return the file that names the processes that last held the lock."""
    return project / ".samebits/cache.holder"


def _other_runs(project: Path) -> list[psutil.Process]:
    """Return the experiments in folders of their own, and queued ones that are yet to move in."""
    copies = project.resolve() / ".dvc/tmp"
    return [
        program.process
        for program in programs_in(project)
        if program.name == "dvc"
        and (program.folder.is_relative_to(copies) or "exec-run" in program.arguments)
    ]


def _is_between_stages(run: psutil.Process, leaving: set[int]) -> bool:
    """A stage that has held the lock counts as ended, though Python takes a while to exit."""
    with suppress(psutil.Error):
        paused = run.status() == psutil.STATUS_STOPPED
        return not paused and {child.pid for child in run.children()} <= leaving
    return False
