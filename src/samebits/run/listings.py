"""Folders are listed in sorted order, and not in the file system's. `walk` and `glob` follow."""

import glob
import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any

from samebits.base.patching import wrap


class _SortedScandir(Iterator[Any], AbstractContextManager[Any]):
    def __init__(self, entries: Iterable[Any]) -> None:
        self._rest = iter(sorted(entries, key=attrgetter("name")))

    def __next__(self) -> Any:
        return next(self._rest)

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._rest = iter(())


def sort_listings() -> None:
    wrap(os, "listdir", lambda listdir, *args, **kwargs: sorted(listdir(*args, **kwargs)))
    wrap(os, "scandir", lambda scandir, *args, **kwargs: _SortedScandir(scandir(*args, **kwargs)))
    globber: Any = getattr(glob, "_StringGlobber", None)
    if inspect.isbuiltin(getattr(globber, "scandir", None)):  # Python 3.13's pathlib lists by this
        globber.scandir = staticmethod(os.scandir)
