"""Hear of each path that a process or its descendants open, rename or remove, in any language.

It is Linux's seccomp_unotify(2), which needs no privileges. The call waits until it has been noted.
"""

import ctypes
import errno
import fcntl
import os
import platform
import re
import select
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from samebits.dvc_tools.watching import Use, use_of_mode


class _Path(NamedTuple):
    """A path's places among a call's arguments. With no `use`, the flags after it give that."""

    folder: int | None
    path: int
    use: Use | None


def _plain(*uses: Use | None) -> list[_Path]:
    return [_Path(None, n, use) for n, use in enumerate(uses)]


def _at(*uses: Use | None) -> list[_Path]:
    return [_Path(2 * n, 2 * n + 1, use) for n, use in enumerate(uses)]


# Each has its number on x86-64 and on 64-bit ARM, and its paths.
_CALLS: dict[str, tuple[int, int | None, list[_Path]]] = {
    "open": (2, None, _plain(None)),
    "openat": (257, 56, _at(None)),
    "openat2": (437, 437, _at(None)),
    "creat": (85, None, _plain("write")),
    "execve": (59, 221, _plain("read")),
    "chdir": (80, 49, _plain("look")),
    "mkdir": (83, None, _plain("make")),
    "mkdirat": (258, 34, _at("make")),
    "rename": (82, None, _plain("move", "replace")),
    "renameat": (264, 38, _at("move", "replace")),
    "renameat2": (316, 276, _at("move", "replace")),
    "link": (86, None, _plain("update", "replace")),
    "linkat": (265, 37, _at("update", "replace")),
    "symlink": (88, None, [_Path(None, 1, "replace")]),
    "symlinkat": (266, 36, [_Path(1, 2, "replace")]),
    "unlink": (87, None, _plain("remove")),
    "unlinkat": (263, 35, _at("remove")),
    "rmdir": (84, None, _plain("remove")),
    "truncate": (76, 45, _plain("update")),
    "chmod": (90, None, _plain("update")),
    "fchmodat": (268, 53, _at("update")),
    "fchmodat2": (452, 452, _at("update")),
    "chown": (92, None, _plain("update")),
    "fchownat": (260, 54, _at("update")),
    "utimensat": (280, 88, _at("update")),
}
_IS_ARM = platform.machine() == "aarch64"
_SECCOMP, _ARCHITECTURE = (277, 0xC00000B7) if _IS_ARM else (317, 0xC000003E)
_PATHS = {(arm if _IS_ARM else x86): paths for x86, arm, paths in _CALLS.values()}
_PATHS.pop(None, None)

# From linux/filter.h and linux/seccomp.h
_LOAD, _IF_EQUAL, _RETURN, _ALLOW, _NOTIFY = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
_SET_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1, 4, 8, 32
_RECEIVE, _SEND, _SET_FLAGS, _CONTINUE, _SYNC_WAKE = 0xC0502100, 0xC0182101, 0x40082104, 1, 1
_NOTICE, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_NO_NEW_PRIVILEGES, _CURRENT_FOLDER, _LONGEST_PATH = 38, -100, 4096


def can_trace(pid: int) -> bool:
    release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return False
    with suppress(OSError), open(f"/proc/{pid}/mem", "rb"):
        return release >= (5, 8)
    return False


def attach() -> int | None:
    """Filter this thread and all that it starts. Returns the descriptor that `serve` must get."""
    numbers = list(_PATHS)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 0, len(numbers) + 1, _ARCHITECTURE), (_LOAD, 0, 0, 0)]
    program += [(_IF_EQUAL, len(numbers) - n, 0, x or 0) for n, x in enumerate(numbers)]
    program += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header, libc = struct.pack("HP", len(program), ctypes.addressof(code)), ctypes.CDLL(None)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for flags in (_WAIT_KILLABLE, 0):  # Linux 5.19 has the first
        listener = libc.syscall(_SECCOMP, _SET_FILTER, flags | _SPEC_ALLOW | _NEW_LISTENER, header)
        if listener >= 0:
            return listener
    return None


def serve(listener: int, note: Callable[[Use, str], bool] | None) -> None:
    """Note each call until the last process has ended. A call fails if `note` returns False."""
    with suppress(OSError):  # Linux 6.6 can switch between the two processes faster
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE)
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        notice, is_allowed = bytearray(_NOTICE.size), True
        with suppress(OSError):  # the process has gone
            fcntl.ioctl(listener, _RECEIVE, notice)
            key, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice)
            try:
                if note:
                    is_allowed = all(note(*use) for use in _read_paths(thread, number, arguments))
            finally:
                answer = (0, _CONTINUE) if is_allowed else (-errno.EACCES, 0)
                fcntl.ioctl(listener, _SEND, _ANSWER.pack(key, 0, *answer))


def _read_paths(thread: int, number: int, arguments: list[int]) -> list[tuple[Use, str]]:
    found, memory = list[tuple[Use, str]](), os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        for folder, place, use in _PATHS[number]:
            if not arguments[place]:
                continue
            path = os.fsdecode(os.pread(memory, _LONGEST_PATH, arguments[place]).split(b"\0", 1)[0])
            if not path.startswith("/"):
                base = _CURRENT_FOLDER if folder is None else ctypes.c_int(arguments[folder]).value
                link = "cwd" if base == _CURRENT_FOLDER else f"fd/{base}"
                path = os.path.join(os.readlink(f"/proc/{thread}/{link}"), path)
            flags = arguments[place + 1]
            if number == _CALLS["openat2"][0]:
                flags = int.from_bytes(os.pread(memory, 8, flags), sys.byteorder)
            use = use or use_of_mode(flags)
            # Python reports its own listings. Those left are of its search for modules.
            if use == "look" and flags & os.O_DIRECTORY and not _is_python(thread):
                use = "list"
            found.append((use, path))
    finally:
        os.close(memory)
    return found


def _is_python(thread: int) -> bool:
    return os.path.samefile(f"/proc/{thread}/exe", sys.executable)
