"""Python's own use of paths, in a process of a run that has a receipt.

Each is reported to the supervisor. In a check, an absolute path is first led to the scratch folder.
"""

import os
import re
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import traceback
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Client, Connection
from operator import methodcaller
from typing import Any

from samebits.base.patching import when_imported, wrap, wrap_result
from samebits.dvc_tools.watching import (
    READING,
    THROUGH_LINKS,
    Argument,
    Use,
    Watcher,
    is_watched,
    unwatched,
    within,
)
from samebits.run import tracer
from samebits.run.files import replace_link_with_copy
from samebits.run.job import Job
from samebits.run.places import DEVICES, Places
from samebits.run.steps import report

SOCKET = "socket"  # in the shared folder
_USES: dict[str, Use] = {
    **dict.fromkeys(("stat", "lstat", "access", "readlink", "chdir", "listxattr"), "look"),
    **dict.fromkeys(("listdir", "scandir"), "list"),
    **dict.fromkeys(("chmod", "chown", "utime", "truncate", "setxattr"), "update"),
    **dict.fromkeys(("remove", "unlink", "rmdir"), "remove"),
}
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "pty.spawn")
_LIBRARIES = tuple(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "purelib"))
_ABSOLUTE = re.compile(r"(?<![^\s'\"=,<>(\[])/[^\s'\":;,)\]]+")


@dataclass
class FileCalls(Watcher):
    job: Job
    places: Places
    is_traced: bool = False  # then the supervisor hears of all but looks from the kernel
    _sent: set[tuple[str, str]] = field(default_factory=set)
    _own: threading.local = field(default_factory=threading.local)

    def install(self) -> None:
        super().install()
        for name, use in _USES.items():
            if hasattr(os, name):
                wrap(os, name, partial(self._call_os_function, [Argument(0, "path", use)]))
        for name in ("_mkstemp_inner", "mkdtemp"):
            wrap_result(tempfile, name, self._note_temporary)
        if self.places.root:
            wrap(os, "system", lambda system, command: system(self.relocate_paths_in(command)))
            wrap(subprocess.Popen, "__init__", self._start_program)
            # It names a folder after the script's path.
            named = methodcaller("replace", self.places.root.replace("/", "-"), "")
            when_imported(
                "joblib.memory", lambda x: wrap_result(x, "_build_func_identifier", named)
            )

    def follow_parent(self) -> None:
        """In a process that the script has started, report as the first process does."""
        with unwatched():
            self.is_traced = bool(self._ask_supervisor("is traced", None))
        if not self.is_traced:
            super().listen()

    def listen(self) -> None:
        """Forbid programs if need be. The hook for opens slows Python, so `trace` decides on it."""
        if not self.job.may_start_programs:
            sys.addaudithook(self._forbid_programs)

    def trace(self) -> None:
        """From now on, the supervisor follows compiled code and child programs, as best it can."""
        with unwatched():
            if (
                self._ask_supervisor("can trace", os.getpid())
                and (listener := tracer.attach()) is not None
            ):
                self._connection().send(("trace", None))
                with socket.socket(fileno=os.dup(self._connection().fileno())) as channel:
                    socket.send_fds(channel, [b" "], [listener])
                os.close(listener)
                self.is_traced = self._connection().recv()
            else:
                self._ask_supervisor("scan", None)
                super().listen()

    def access(self, given: str, use: Use) -> str:
        path = os.path.join("/" if os.path.isabs(given) else os.getcwd(), given)
        if self.places.root and (moved := self.relocate(path, use)) != path:
            given = path = moved
        if self.is_traced and use not in ("look", "list"):
            return given
        if (use, path) not in self._sent:
            if "/site-packages/" not in path and not within(path, self.places.shared, *DEVICES):
                self._ask_supervisor(use, path)
            if use in READING:
                self._sent.add((use, path))
        return given

    def wants_opens(self) -> bool:
        return not self.is_traced or bool(self.places.root)

    def observe(self, given: str, use: Use) -> None:
        if not self.is_traced and self._ask_supervisor(use, os.path.abspath(given)) is False:
            raise PermissionError(f"a check forbids writing {given}")

    def relocate(self, path: str, use: Use = "look") -> str:
        """Return where a check keeps what an absolute path names."""
        places, plain = self.places, os.path.normpath(path)
        if not self.job.twins and places.is_recomputed(plain):
            path = plain = places.root + places.original(plain)
            if use in THROUGH_LINKS:  # the author's may have had the folder
                os.makedirs(os.path.dirname(path), exist_ok=True)
        if within(plain, places.root):
            if use in THROUGH_LINKS and not self.job.twins:
                self._spare_linked_file(plain, use)
            return path
        if within(plain, places.shared, *DEVICES):
            return path
        if use == "look" and (within(places.root, plain) or places.holds_libraries(plain)):
            return path
        if places.kind(plain) in ("cache", "system"):  # the checker's own are read, and not written
            own = places.root + plain
            if use not in READING and os.path.isdir(os.path.dirname(plain)):
                os.makedirs(os.path.dirname(own), exist_ok=True)
            is_own = os.path.lexists(own) and not os.path.isdir(plain)
            is_own = is_own and os.path.realpath(own) != os.path.realpath(plain)
            return own if is_own or use not in READING else path
        is_authors = within(plain, places.start) and within(places.start, places.here)
        if within(plain, places.here) and not is_authors:
            return places.root + places.path(os.path.relpath(plain, places.here))
        return places.root + path

    def relocate_paths_in(self, text: Any) -> Any:
        """Return a command's word or line, with the paths to the run's own folders relocated."""

        def moved(path: re.Match[str]) -> str:
            own = self.relocate(path[0])
            folder = os.path.dirname(own)
            has_folder = folder != self.places.root and os.path.isdir(folder)
            return own if has_folder or os.path.lexists(own) else path[0]

        if not self.places.root or not isinstance(text, str | os.PathLike):
            return text
        with unwatched():
            return _ABSOLUTE.sub(moved, os.fsdecode(text))

    def _spare_linked_file(self, path: str, use: Use) -> None:
        """Put a copy in place of a link to the checker's file, which must not be written."""
        root = self.places.root
        if not (os.path.islink(path) and os.path.isfile(path)):
            return
        real, folder = os.path.realpath(path), os.path.realpath(os.path.dirname(path))
        if within(folder, root) and not within(real, root):
            replace_link_with_copy(path, is_emptied=use == "write")

    def _call_os_function(self, paths: list[Argument], call: Any, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is str and paths[0].use == "look":  # torch's import makes 9,000
            is_known = not self.places.root and ("look", args[0]) in self._sent
            if is_known or args[0].startswith(_LIBRARIES):
                return call(*args, **kwargs)
        if paths[0].use == "list" and not args and not kwargs and is_watched():
            with unwatched():
                self.access(".", "list")
        return self.call_watched(paths, call, *args, **kwargs)

    def _start_program(self, start: Any, process: Any, args: Any, *rest: Any, **named: Any) -> None:
        is_list = isinstance(args, list | tuple)
        moved = [*map(self.relocate_paths_in, args)] if is_list else self.relocate_paths_in(args)
        if named.get("cwd"):
            named["cwd"] = self.relocate_paths_in(named["cwd"])
        start(process, moved, *rest, **named)

    def _note_temporary(self, made: Any) -> Any:
        with unwatched():
            path = made[1] if isinstance(made, tuple) else made
            self._ask_supervisor("temporary", os.path.abspath(os.fsdecode(path)))
        return made

    def _forbid_programs(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS and not _is_started_by_stdlib():
            report(self.job, "programs", {str(arguments[0])[:80]: None})
            raise PermissionError("this check cannot guard another program")

    def _ask_supervisor(self, kind: str, subject: object) -> Any:
        try:
            self._connection().send((kind, subject))
            return self._connection().recv()
        except (OSError, EOFError):  # a process may outlive the run
            return None

    def _connection(self) -> Connection:
        if getattr(self._own, "pid", None) != os.getpid():
            self._own.connection, self._own.pid = Client(self.job.path(SOCKET)), os.getpid()
        return self._own.connection


def _is_started_by_stdlib() -> bool:
    """Whether the standard library starts it, as it does `ldconfig` and `uname` for torch."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return any(name in ("ctypes.util", "platform") for name in callers)
