"""Where values enter torch from outside, as from numpy. A mismatch names the first that differs."""

import ctypes
import sys
import threading
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

from samebits.run import tape
from samebits.run.job import Job
from samebits.run.places import Places
from samebits.run.steps import report

_MOST_BYTES = 1 << 26  # of a tensor, which may be a file that is mapped


def watch_entries(places: Places, note: Callable[[str, int, Any], object]) -> None:
    """Call `note` with the user's file and line for each tensor that the first thread brings in."""
    from samebits.mode import boundary
    from samebits.mode.refusal import walk_frames

    @cache
    def users_name(file: str) -> str | None:
        return places.name(file) if file.startswith("/") and places.kind(file) == "data" else None

    def entered(x: Any) -> None:
        if threading.current_thread() is threading.main_thread() and x.numel() and not x.is_meta:
            for frame in walk_frames(sys._getframe()):
                if name := users_name(frame.f_code.co_filename):
                    note(name, frame.f_lineno, x)
                    return

    boundary.ON_ENTRY.append(entered)


class EntryChecksums:
    """A running checksum for each line, reported at its 1st, 2nd, 4th... value, and on demand."""

    def __init__(self, job: Job, places: Places) -> None:
        self._job, self._process = job, ""
        self._lines: dict[tuple[str, int], tuple[int, int]] = {}
        self._unreported: dict[tuple[str, int], None] = {}
        watch_entries(places, self._note)

    def _note(self, name: str, line: int, x: Any) -> None:
        if self._process != tape.current.process:
            self._process, self._lines, self._unreported = tape.current.process, {}, {}
        while x.nbytes > _MOST_BYTES:
            x = x[: len(x) // 2] if len(x) > 1 else x[0]
        if not (x.is_cpu and x.is_contiguous()):
            x = x.cpu().contiguous()
        count, checksum = self._lines.get((name, line), (0, 0))
        memory = (ctypes.c_char * x.nbytes).from_address(x.data_ptr())
        self._lines[name, line] = count + 1, zlib.crc32(memory, checksum)
        self._unreported[name, line] = None
        if (count + 1).bit_count() == 1:
            self.report()

    def report(self) -> None:
        found = {}
        for name, line in list(self._unreported):
            count, checksum = self._lines[name, line]
            found[f"{name}:{line} #{count} in {self._process}"] = f"{checksum:08x}"
        if found:
            self._unreported.clear()
            report(self._job, "entries", found)
