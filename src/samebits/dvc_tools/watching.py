"""Sees which files a program reads and writes, by wrapping the calls that open them.

It imports only base/patching.py, since an audit puts both files into any project's stages.
"""

import builtins
import io
import os
import re
import sys
import sysconfig
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial, reduce
from importlib.machinery import SourceFileLoader
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, NamedTuple

from samebits.base.patching import when_imported, wrap

# To `write` empties a file, and follows a link. To `replace` puts another entry in its place.
Use = Literal[
    "look", "list", "read", "write", "append", "update", "make", "move", "replace", "remove"
]
READING, THROUGH_LINKS = ("look", "list", "read"), ("write", "append", "update")

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/share", "/usr/lib", "/System", "/Library")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "__pycache__", ".git"}
_WEIGHTS_FOLDERS = ("/snapshots/", "/hub/checkpoints/")  # in Hugging Face's and torch's caches
_SQLITE_URI = r"file:(?://)?([^?]*)(.*)"
_LARGEST_SETTINGS = 2**18  # bytes. A larger file in a cache is data


class Argument(NamedTuple):
    """An argument that is a path. With no `use`, the next argument is a mode, which gives it."""

    place: int
    name: str
    use: Use | None = None


_RENAMING = [Argument(0, "src", "move"), Argument(1, "dst", "replace")]
_OS_FUNCTIONS: dict[str, list[Argument]] = {
    "mkdir": [Argument(0, "path", "make")],
    "rename": _RENAMING,
    "replace": _RENAMING,
    "link": [Argument(0, "src", "update"), Argument(1, "dst", "replace")],
    "symlink": [Argument(0, "src", "look"), Argument(1, "dst", "replace")],
    "open": [Argument(0, "path")],
}
# These open files in compiled code, which Python does not see. By the module that defines them.
_LIBRARY_FUNCTIONS: dict[str, dict[str, Argument]] = {
    "torch.serialization": {"_open_zipfile_writer": Argument(0, "name_or_buffer", "write")},
    "torch.jit._script": {
        f"{kind}ScriptModule.save": Argument(1, "f", "write") for kind in ("", "Recursive")
    },
    "torch.jit._serialization": {"load": Argument(0, "f", "read")},
    "torchvision.io.image": {
        "read_file": Argument(0, "path", "read"),
        "write_file": Argument(0, "filename", "write"),
    },
    "safetensors": {
        "safe_open": Argument(0, "filename", "read"),
        "serialize_file": Argument(1, "filename", "write"),
    },
    "tokenizers": {
        "Tokenizer.from_file": Argument(0, "path", "read"),
        "Tokenizer.save": Argument(1, "path", "write"),
    },
    "h5py._hl.files": {"make_fid": Argument(0, "name")},
    "pyarrow": {"memory_map": Argument(0, "path")},
    "pyarrow.csv": {
        "read_csv": Argument(0, "input_file", "read"),
        "write_csv": Argument(1, "output_file", "write"),
    },
    "pyarrow.dataset": {
        "dataset": Argument(0, "source", "read"),
        "write_dataset": Argument(1, "base_dir", "write"),
    },
    "pyarrow.feather": {
        "read_table": Argument(0, "source", "read"),
        "write_feather": Argument(1, "dest", "write"),
    },
    "pyarrow.parquet.core": {
        "read_table": Argument(0, "source", "read"),
        "ParquetFile.__init__": Argument(1, "source", "read"),
        "ParquetWriter.__init__": Argument(1, "where", "write"),
    },
    "cv2": {"imread": Argument(0, "filename", "read"), "imwrite": Argument(0, "filename", "write")},
    "soundfile": {"SoundFile.__init__": Argument(1, "file")},
    "sqlite3": {"connect": Argument(0, "database", "update")},
}

_THREAD = threading.local()


@contextmanager
def unwatched() -> Iterator[None]:
    before, _THREAD.is_ours = vars(_THREAD).get("is_ours", False), True
    try:
        yield
    finally:
        _THREAD.is_ours = before


def is_watched() -> bool:
    return not vars(_THREAD).get("is_ours")


def ancestry(path: str) -> list[str]:
    """Return the folders that hold an absolute `path`, and the path itself."""
    return list(accumulate(path.split("/"), "{}/{}".format))


def within(path: str, *folders: str) -> bool:
    return f"{path}/".startswith(_prefixes(folders))


@cache
def _prefixes(folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{folder.rstrip('/')}/" for folder in folders)


@dataclass
class Watcher(ABC):
    start: str  # the working directory at the program's start
    _temporary: set[str] = field(default_factory=set, kw_only=True)

    @cached_property
    def _libraries(self) -> list[str]:
        own = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
        installed = [path for path in sys.path if path and any(Path(path).glob("*.dist-info"))]
        found = [*_SYSTEM, *own, *map(os.path.abspath, installed)]
        return [folder for folder in found if not within(self.start, folder)]

    @abstractmethod
    def access(self, given: str, use: Use) -> str:
        """Called for each use of a path. Returns the path to use."""

    def observe(self, given: str, use: Use) -> None:
        """Called for a use that cannot be sent elsewhere."""
        self.access(given, use)

    def wants_opens(self) -> bool:
        return True

    def install(self) -> None:
        for name, arguments in _OS_FUNCTIONS.items():
            wrap(os, name, partial(self.call_watched, arguments))
        wrap(io, "open", self._open)
        builtins.open = io.open
        wrap(SourceFileLoader, "get_code", self._get_code)
        for name, functions in _LIBRARY_FUNCTIONS.items():
            when_imported(name, partial(self._watch_library, functions))
        self.listen()

    def listen(self) -> None:
        sys.addaudithook(self._audit_hook)

    def _audit_hook(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Observe the opens that pass by the wrappers, such as those of `io.FileIO`."""
        if event != "open" or isinstance(arguments[0], int) or not arguments[1] or not is_watched():
            return
        given = os.fsdecode(arguments[0])
        caller = sys._getframe().f_back
        if given.endswith(".pyc") or (caller and caller.f_code is Watcher.call_watched.__code__):
            return
        with unwatched():
            if not os.path.isdir(given):
                self.observe(given, use_of_mode(arguments[1]))

    def call_watched(self, arguments: list[Argument], call: Any, *args: Any, **kwargs: Any) -> Any:
        """Make the call, with each of its paths passed through `access`."""
        is_relative = any(x is not None for key, x in kwargs.items() if key.endswith("dir_fd"))
        if is_relative or not is_watched():
            return call(*args, **kwargs)
        values, is_temporary = list(args), sys._getframe(2).f_globals.get("__name__") == "tempfile"
        named_mode = kwargs.get("mode", kwargs.get("flags"))
        for place, name, use in arguments:
            given = args[place] if place < len(args) else kwargs.get(name)
            if not isinstance(given, str | bytes | os.PathLike) or given in ("", ":memory:"):
                continue
            uri = kwargs.get("uri") and re.fullmatch(_SQLITE_URI, str(given))
            text = uri[1] if uri else os.fsdecode(given)
            mode = args[place + 1] if place + 1 < len(args) else named_mode
            if is_temporary and tempfile.tempdir in (None, os.path.dirname(text)):
                self._temporary.add(text)
            with unwatched():
                found = self.access(text, use or use_of_mode(mode))
                # A library that is given a folder to read, as pyarrow can be, reads all of it.
                if use == "read" and os.path.isdir(text):
                    for file in Path(text).rglob("*"):
                        self.access(str(file), "read")
            if found != text:
                found = f"file:{found}{uri[2]}" if uri else found
                own = os.fsencode(found) if isinstance(given, bytes) else found
                if place < len(args):
                    values[place] = own
                else:
                    kwargs[name] = own
        return call(*values, **kwargs)

    def _open(self, call: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener") or not self.wants_opens():  # an opener calls os.open
            return call(*args, **kwargs)
        return self.call_watched([Argument(0, "file")], call, *args, **kwargs)

    def _get_code(self, get_code: Any, loader: SourceFileLoader, name: str) -> Any:
        if is_watched():
            with unwatched():
                if not within(loader.path, *self._libraries):
                    self.access(loader.path, "read")
        return get_code(loader, name)

    def _watch_library(self, functions: dict[str, Argument], module: Any) -> None:
        for path, argument in functions.items():
            *owners, function = path.split(".")
            with suppress(AttributeError):  # another version of the library
                wrap(
                    reduce(getattr, owners, module),
                    function,
                    partial(self.call_watched, [argument]),
                )


@dataclass
class ReadWatcher(Watcher):
    """Reports each file that is read and was not written, once, and whether it is a download."""

    private: list[str]  # folders and files that are no part of the run
    report: Callable[[str, bool], object]
    _known: set[str] = field(default_factory=set)

    @cached_property
    def _caches(self) -> list[str]:
        named = [os.environ.get(name) for name in _CACHE_VARIABLES]
        home = Path.home()
        found = [*named, home / ".cache", home / ".config", *home.glob(".*/")]
        folders = (os.path.abspath(folder) for folder in found if folder)
        return [folder for folder in folders if not within(self.start, folder)]

    def _is_users(self, path: str) -> bool:
        is_library = not _LIBRARY_FOLDERS.isdisjoint(path.removeprefix(self.start).split("/"))
        if is_library or within(path, *self.private, *self._libraries, *self._caches):
            return False
        return self._temporary.isdisjoint(ancestry(path))

    def access(self, given: str, use: Use) -> str:
        path = os.path.abspath(given)
        if path in self._known or use not in ("read", "update", "write", "append", "replace"):
            return given
        self._known.add(path)
        is_own = within(path, *self.private, *self._libraries)
        is_cached = within(path, *self._caches) and not is_own
        if is_cached and any(folder in path for folder in _WEIGHTS_FOLDERS):
            self.report(path, True)
        elif use in ("read", "update") and os.path.isfile(path):
            is_data = is_cached and os.path.getsize(path) > _LARGEST_SETTINGS
            if is_data or self._is_users(path):
                self.report(path, False)
        return given


def use_of_mode(mode: str | int | None) -> Use:
    if isinstance(mode, int):  # the flags of os.open
        if mode & os.O_DIRECTORY:  # as in O_TMPFILE too, which makes a file with no name
            return "look"
        if not mode & (os.O_WRONLY | os.O_RDWR):
            return "read"
        if mode & (os.O_TRUNC | os.O_EXCL):
            return "write"
        return "append" if mode & os.O_APPEND else "update"
    letters = set(mode or "r")
    if letters & {"w", "x"}:
        return "write"
    return "update" if "+" in letters else "append" if "a" in letters else "read"
