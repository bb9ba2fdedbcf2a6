"""Forbid a program, and all that it starts, to write anywhere but in some folders.

Linux has Landlock for that, and macOS `sandbox-exec`. On Linux this file is also the launcher, run
by its path, so it imports only the standard library.
"""

import ctypes
import glob
import json
import os
import shutil
import struct
import sys

# From linux/landlock.h
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _ASK_VERSION, _PATH_BENEATH = 444, 445, 446, 1, 1
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE, _SIGNALS = 1 << 1, 0x1FF0, 1 << 13, 1 << 14, 2
_NO_NEW_PRIVILEGES = 38

_DEVICES = ("null", "zero", "full", "tty", "ptmx", "pts", "nvidia*", "dri", "kfd", "dxg")
_SHARED_MEMORY = "/dev/shm"  # which semaphores and a DataLoader's workers need


def guard_command(writable: list[str]) -> list[str]:
    """Return the words to put before a command, or none if this system has no guard."""
    folders = list(map(os.path.realpath, writable))
    if _landlock_version() >= 2:  # the first forbids every move between folders
        return [sys.executable, "-I", "-S", __file__, json.dumps(folders)]
    if sys.platform == "darwin" and (program := shutil.which("sandbox-exec")):
        allowed = (f"(subpath {json.dumps(x, ensure_ascii=False)})" for x in [*folders, "/dev"])
        rules = "(version 1) (allow default) (deny file-write*)"
        return [program, "-p", f"{rules} (allow file-write* {' '.join(allowed)})"]
    return []


def _landlock_version() -> int:
    if sys.platform != "linux":
        return 0
    return ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)


def _restrict(folders: list[str]) -> None:
    libc, version = ctypes.CDLL(None, use_errno=True), _landlock_version()

    def call(*arguments: object) -> int:
        if (result := libc.syscall(*arguments)) < 0:
            sys.exit(f"error: Landlock failed: {os.strerror(ctypes.get_errno())}")
        return result

    writing = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    changing = writing | _REMOVE_AND_MAKE | _REFER
    handled = struct.pack("QQQ", changing, 0, _SIGNALS if version >= 6 else 0)
    rules = call(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
    devices = [path for name in _DEVICES for path in glob.glob(f"/dev/{name}")]
    if "/dev/nvidiactl" in devices:  # CUDA names its threads there, and fails if it cannot
        devices.append("/proc")
    allowed = dict.fromkeys(devices, writing) | dict.fromkeys([*folders, _SHARED_MEMORY], changing)
    for path, rights in allowed.items():
        if os.path.exists(path):
            beneath = struct.pack("=Qi", rights, os.open(path, os.O_PATH))
            call(_ADD_RULE, rules, _PATH_BENEATH, beneath, 0)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    call(_RESTRICT_SELF, rules, 0)


if __name__ == "__main__":
    _restrict(json.loads(sys.argv[1]))
    try:
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(f"error: {sys.argv[2]}: {error.strerror}")
