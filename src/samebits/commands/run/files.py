"""Sees which files a script reads and writes, by wrapping the calls that open them."""

import builtins
import hashlib
import io
import json
import os
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial, reduce
from importlib.machinery import SourceFileLoader
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, NamedTuple
from weakref import WeakSet

from samebits.base.cache import cache_folder
from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest
from samebits.commands.run.patching import wrap

Use = Literal["look", "read", "write", "append", "update", "touch", "make", "move", "remove"]

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/share", "/usr/lib", "/System", "/Library")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "__pycache__", ".git"}
_WEIGHTS_FOLDERS = ("/snapshots/", "/hub/checkpoints/")  # in Hugging Face's and torch's caches


class Argument(NamedTuple):
    """One that is a path. With no use, the next argument is a mode, which says."""

    place: int
    name: str
    use: Use | None = None


_RENAMING = [Argument(0, "src", "move"), Argument(1, "dst", "write")]
_PYTHONS: dict[str, list[Argument]] = {
    "mkdir": [Argument(0, "path", "make")],
    "rename": _RENAMING,
    "replace": _RENAMING,
    "link": [Argument(0, "src", "touch"), Argument(1, "dst", "write")],
    "symlink": [Argument(1, "dst", "write")],
    "open": [Argument(0, "path")],
}
# These open files in compiled code, which Python does not see. By the module that defines them.
_OTHERS: dict[str, dict[str, Argument]] = {
    "torch.serialization": {"_open_zipfile_writer": Argument(0, "name_or_buffer", "write")},
    "torch.jit._script": {"RecursiveScriptModule.save": Argument(1, "f", "write")},
    "torch.jit._serialization": {"load": Argument(0, "f", "read")},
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
    "pyarrow.parquet.core": {
        "read_table": Argument(0, "source", "read"),
        "ParquetFile.__init__": Argument(1, "source", "read"),
        "ParquetWriter.__init__": Argument(1, "where", "write"),
    },
    "cv2": {"imread": Argument(0, "filename", "read"), "imwrite": Argument(0, "filename", "write")},
    "soundfile": {"SoundFile.__init__": Argument(1, "file")},
    "sqlite3": {"connect": Argument(0, "database", "update")},
}

OPEN_FOR_WRITING: WeakSet[Any] = WeakSet()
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
    """An absolute `path`, and the folders that hold it."""
    return list(accumulate(path.split("/"), "{}/{}".format))


def _within(path: str, *folders: str) -> bool:
    return f"{path}/".startswith(_prefixes(folders))


@cache
def _prefixes(folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{folder.rstrip('/')}/" for folder in folders)


@dataclass
class Journal:
    """Notes each file's first read and first write in a folder, which every process shares."""

    folder: str
    start: str  # the working directory at the script's start
    private: list[str]  # no part of the run: its receipt, and this folder
    _temporary: set[str] = field(default_factory=set)
    _noted: set[tuple[str, str]] = field(default_factory=set)

    @cached_property
    def _libraries(self) -> list[str]:
        own = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
        installed = [path for path in sys.path if path and any(Path(path).glob("*.dist-info"))]
        found = [*_SYSTEM, *own, *map(os.path.abspath, installed), str(Path(__file__).parents[2])]
        return [folder for folder in found if not _within(self.start, folder)]

    @cached_property
    def _caches(self) -> list[str]:
        named = [os.environ.get(name) for name in _CACHE_VARIABLES]
        home = Path.home()
        found = [*named, cache_folder(), home / ".cache", home / ".config", *home.glob(".*/")]
        folders = (os.path.abspath(folder) for folder in found if folder)
        return [folder for folder in folders if not _within(self.start, folder)]

    def is_users(self, path: str) -> bool:
        is_library = not _LIBRARY_FOLDERS.isdisjoint(path.removeprefix(self.start).split("/"))
        if is_library or _within(path, *self.private, *self._libraries, *self._caches):
            return False
        return self._temporary.isdisjoint(ancestry(path))

    def located(self, given: str) -> str:
        return os.path.abspath(given)

    def redirected(self, path: str, use: Use) -> str:
        """Where the file really is."""
        return path

    def access(self, given: str, use: Use) -> str:
        path = self.located(given)
        if not self.is_users(path):
            is_weights = _within(path, *self._caches) and any(x in path for x in _WEIGHTS_FOLDERS)
            if use == "read" and is_weights:
                self._note_read(path, "cache:" + path.rpartition("/hub/")[2], path)
            return given
        is_near = _within(path, self.start) or not os.path.isabs(given)
        name, before = (
            os.path.relpath(path, self.start) if is_near else path,
            self.redirected(path, "look"),
        )
        if use in ("read", "update", "move"):
            self._note_read(path, name, before)
        if use in ("write", "append", "update", "make") and self._is_new("written", path):
            existed = os.path.lexists(before)
            self._note("written", path, name=name, existed=existed, use=use)
        found = before if use in ("look", "read") else self.redirected(path, use)
        return given if found == os.path.abspath(given) else found

    def _note_read(self, path: str, name: str, real: str) -> None:
        if self._is_new("read", path) and self._is_new("written", path) and os.path.isfile(real):
            with suppress(OSError):  # the script's own call will meet the same error
                self._note("read", path, name=name, sha256=file_digest(Path(real)))

    def _entry(self, kind: str, path: str) -> str:
        return f"{self.folder}/{kind}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}"

    def _is_new(self, kind: str, path: str) -> bool:
        return (kind, path) not in self._noted and not os.path.exists(self._entry(kind, path))

    def _note(self, kind: str, path: str, **facts: object) -> None:
        self._noted.add((kind, path))
        with suppress(FileExistsError), open(self._entry(kind, path), "x") as entry:
            json.dump({"path": path, **facts}, entry)

    def entries(self, kind: str) -> list[dict[str, Any]]:
        found = (path.read_bytes() for path in Path(self.folder).glob(f"{kind}-*"))
        return sorted((json.loads(text) for text in found if text), key=lambda entry: entry["name"])

    def install(self) -> None:
        for name, arguments in _PYTHONS.items():
            wrap(os, name, partial(self.through, arguments))
        wrap(io, "open", self._open)
        builtins.open = io.open
        wrap(SourceFileLoader, "exec_module", self._import)
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """For what passes by the wrappers, such as `io.FileIO`. It cannot be sent elsewhere."""
        if event != "open" or isinstance(arguments[0], int) or not arguments[1] or not is_watched():
            return
        given = os.fsdecode(arguments[0])
        if given.endswith(".pyc") or sys._getframe(1).f_code is Journal.through.__code__:
            return
        with unwatched():
            if not os.path.isdir(given) and self.access(given, _use_of(arguments[1])) != given:
                raise SamebitsError(f"a check cannot keep this from your {given}. Use `open`.")

    def through(self, arguments: list[Argument], call: Any, *args: Any, **kwargs: Any) -> Any:
        """`call`, with each of its paths passed through `access`."""
        if not is_watched() or any(
            x is not None for k, x in kwargs.items() if k.endswith("dir_fd")
        ):
            return call(*args, **kwargs)
        values, is_temporary = list(args), sys._getframe(2).f_globals.get("__name__") == "tempfile"
        for place, name, use in arguments:
            given = args[place] if place < len(args) else kwargs.get(name)
            if not isinstance(given, str | bytes | os.PathLike) or given in ("", ":memory:"):
                continue
            text = os.fsdecode(given)
            mode = (
                args[place + 1]
                if place + 1 < len(args)
                else kwargs.get("mode", kwargs.get("flags"))
            )
            if is_temporary and tempfile.tempdir in (None, os.path.dirname(text)):
                self._temporary.add(text)
            with unwatched():
                found = self.access(text, use or _use_of(mode))
            if found != text:
                own = os.fsencode(found) if isinstance(given, bytes) else found
                if place < len(args):
                    values[place] = own
                else:
                    kwargs[name] = own
        return call(*values, **kwargs)

    def _open(self, call: Any, *args: Any, **kwargs: Any) -> Any:
        paths = [] if kwargs.get("opener") else [Argument(0, "file")]  # an opener calls os.open
        file = self.through(paths, call, *args, **kwargs)
        if file.writable():
            OPEN_FOR_WRITING.add(file)
        return file

    def _import(self, execute: Any, loader: SourceFileLoader, module: Any) -> None:
        if is_watched():
            with unwatched():
                if not _within(loader.path, *self._libraries):
                    self.access(loader.path, "read")
        execute(loader, module)
        for path, argument in _OTHERS.get(loader.name, {}).items():
            *owners, name = path.split(".")
            with suppress(AttributeError):  # another version of the library
                owner = reduce(getattr, owners, sys.modules[loader.name])
                wrap(owner, name, partial(self.through, [argument]))


def _use_of(mode: str | int | None) -> Use:
    if isinstance(mode, int):  # the flags of os.open
        if mode & os.O_DIRECTORY:  # as in O_TMPFILE too, which makes a file with no name
            return "look"
        is_writing = mode & (os.O_WRONLY | os.O_RDWR)
        new = "w" if mode & (os.O_TRUNC | os.O_EXCL) else "a" if mode & os.O_APPEND else "+"
        mode = new if is_writing else "r"
    letters = set(mode or "r")
    if letters & {"w", "x"}:
        return "write"
    return "update" if "+" in letters else "append" if "a" in letters else "read"
