"""The clock is an input: a run records what it reads, and a check plays that back.

The host's name, the process id, the number of cores and the like are recorded once a process.
"""

import array
import base64
import datetime
import fcntl
import getpass
import hashlib
import itertools
import json
import logging
import multiprocessing
import os
import platform
import socket
import struct
import sys
import tempfile
import threading
import time
import uuid
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from samebits.base.errors import SamebitsError
from samebits.base.patching import Builtin, set_method, when_imported, wrap
from samebits.dvc_tools.watching import Watcher

# These wait, lock, signal or sign requests. They get the truth, which reaches no result.
_LIVE = (
    *("samebits", "threading", "queue", "selectors", "subprocess", "multiprocessing", "concurrent"),
    *("asyncio", "importlib", "platform", "socket", "ssl", "http", "urllib", "urllib3", "requests"),
    *("httpx", "httpx2", "httpcore", "httpcore2", "huggingface_hub", "anyio"),
    *("aiohttp", "botocore", "google.auth", "azure", "filelock", "flufl"),
    *("zc.lockfile", "diskcache", "psutil", "joblib.parallel", "joblib.externals"),
    *("joblib._parallel_backends", "joblib._memmapping_reducer"),
    *("torch.distributed", "torch.multiprocessing"),
    *("torch.utils.data", "torch._dynamo", "torch._inductor", "torch._C", "torch.cuda"),
)
# These read for another, so their caller counts.
_HELPERS = (
    *(__name__, Builtin.__module__, Watcher.__module__),
    *("logging", "tempfile", "uuid", "datetime", "contextlib"),
)
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")
_FACTS = (
    *((socket, "gethostname"), (socket, "getfqdn"), (platform, "node"), (platform, "platform")),
    *((os, "getpid"), (os, "getlogin"), (getpass, "getuser"), (os, "cpu_count")),
    *((os, "process_cpu_count"), (multiprocessing, "cpu_count")),
)
_READING = struct.Struct("<qq")  # a track's number, and microseconds or an answer's number
_REAL = {name: getattr(time, f"{name}_ns") for name in _CLOCKS}
_real_pid = os.getpid
_THREAD = threading.local()
PLAYED = "tape.json"  # in a check's shared folder

Recording = dict[str, dict[str, Any]]  # by process: its "facts" and its "clock"


class Tape:
    """Records one process's readings, or plays them back.

    Each thread and function has its own track, so that one library's extra reading moves no
    other's. In a check, a track that has run out goes on at the true pace.
    """

    def __init__(self, folder: str, process: str) -> None:
        self.folder, self.process, self._children = folder, process, itertools.count()
        played = _played(folder)
        self._played = None if played is None else played.get(process, {})
        self._facts: dict[str, Any] = dict((self._played or {}).get("facts", {}))
        self._tracks: dict[str, Any] = {}
        self._files: dict[str, int] = {}
        self._answers: dict[str, int] = {}
        self._lag, self._draws, self._numbers = Counter[str](), Counter[str](), itertools.count()

    @property
    def is_playing(self) -> bool:
        return self._played is not None

    def next_child(self) -> str:
        return f"{self.process}.{next(self._children)}"

    def read(self, clock: str) -> int:
        """Return a clock's reading, in nanoseconds."""
        if not (caller := _calling_function()):
            return _REAL[clock]()
        name, now = f"{clock} {caller}", _REAL[clock]() // 1000
        if name not in self._tracks:
            self._tracks[name] = self._open_track(name)
        if self._played is None:
            self._append("readings", _READING.pack(self._tracks[name], now))
        elif (recorded := next(self._tracks[name], None)) is not None:
            self._lag[clock] = now - recorded
        return (now - self._lag[clock]) * 1000

    def fact(self, name: str, real: Callable[[], Any]) -> Any:
        if name not in self._facts:
            self._facts[name] = real()
            self._append("notes", json.dumps(["facts", name, self._facts[name]]).encode() + b"\n")
        elif isinstance(text := self._facts[name], str) and "\n" in text and "answer" not in name:
            raise SamebitsError(f"the receipt's {name} has several lines, which no machine's has.")
        return self._facts[name]

    def answer(self, question: str, real: Callable[[], Any]) -> Any:
        """Return JSON that may change from one asking to the next. Each value is one fact."""
        name = f"{question} in {_thread_name()}"
        if name not in self._tracks:
            self._tracks[name] = self._open_track(name)
        if self._played is not None:
            number = next(self._tracks[name], None)
            return real() if number is None else self._facts[f"answer {number}"]
        value = real()
        number = self._answers.setdefault(repr(value), len(self._answers))
        self._append("readings", _READING.pack(self._tracks[name], number))
        return self.fact(f"answer {number}", lambda: value)

    def true_pid(self, pid: Any) -> Any:
        """Return the true id for the recorded one, so that a process finds itself by it."""
        return _real_pid() if pid == self._facts.get("getpid") else pid

    def random_bytes(self) -> bytes:
        """Return 16 bytes, for a name that must be unique to a run and the same in its check."""
        if not (caller := _calling_function()):
            return os.urandom(16)
        self._draws[caller] += 1
        salt = self.fact("salt", lambda: os.urandom(16).hex())
        return hashlib.sha256(f"{salt} {caller} {self._draws[caller]}".encode()).digest()[:16]

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _open_track(self, name: str) -> int | Iterator[int]:
        if self._played is not None:
            return unpack(self._played.get("clock", {}).get(name, ""))
        number = next(self._numbers)
        self._append("notes", json.dumps(["clock", name, number]).encode() + b"\n")
        return number

    def _append(self, kind: str, record: bytes) -> None:
        """Write it at once, since a forked process ends with no warning."""
        if kind not in self._files:
            path = f"{self.folder}/{self.process}.{kind}"
            self._files[kind] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.write(self._files[kind], record)


class SharedTape(Tape):
    """For two runs side by side: the first to ask records the answer, and the other gets it."""

    def __init__(self, folder: str, process: str) -> None:
        super().__init__(folder, process)
        self._asked = Counter[str]()

    def read(self, clock: str) -> int:
        if not (caller := _calling_function()):
            return _REAL[clock]()
        self._asked[name := f"{clock} {caller}"] += 1
        now = self._agreed(name, 8 * self._asked[name], 8, lambda: _REAL[clock]().to_bytes(8))
        return int.from_bytes(now)

    def fact(self, name: str, real: Callable[[], Any]) -> Any:
        if name not in self._facts:
            own = json.dumps(real()).encode()
            self._facts[name] = json.loads(self._agreed(name, 0, 1 << 16, lambda: own))
        return self._facts[name]

    def _agreed(self, name: str, offset: int, size: int, answer: Callable[[], bytes]) -> bytes:
        if name not in self._files:
            path = f"{self.folder}/{hashlib.sha256(f'{self.process} {name}'.encode()).hexdigest()}"
            self._files[name] = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(file := self._files[name], fcntl.LOCK_EX)
        if not (found := os.pread(file, size, offset)):
            os.pwrite(file, found := answer(), offset)
        fcntl.flock(file, fcntl.LOCK_UN)
        return found


@cache
def _played(folder: str) -> Recording | None:
    with suppress(FileNotFoundError):
        return json.loads(Path(folder, PLAYED).read_bytes())
    return None


@cache
def _is_among(module: str, packages: tuple[str, ...]) -> bool:
    return f"{module}.".startswith(tuple(f"{name}." for name in packages))


def _calling_function() -> str | None:
    """Return the function and thread that ask, or None if they must have the truth."""
    frame = sys._getframe(2)
    while frame.f_back and _is_among(frame.f_globals.get("__name__") or "", _HELPERS):
        frame = frame.f_back
    module = frame.f_globals.get("__name__") or ""
    if _is_among(module, _LIVE):
        return None
    return f"{module}.{frame.f_code.co_name} in {_thread_name()}"


def _thread_name() -> str:
    thread = vars(threading)["_active"].get(threading.get_ident())
    return vars(_THREAD).get("task") or getattr(thread, "_name", "")


def pack(readings: list[int]) -> str:
    """Return their differences as text: byte plane by byte plane, deflated."""
    steps = (b - a for a, b in itertools.pairwise([0, *readings]))
    data = array.array("q", steps).tobytes()
    return base64.b64encode(zlib.compress(b"".join(data[n::8] for n in range(8)))).decode()


def unpack(text: str) -> Iterator[int]:
    planes = zlib.decompress(base64.b64decode(text)) if text else b""
    data, count = bytearray(len(planes)), len(planes) // 8
    for n in range(8):
        data[n::8] = planes[n * count : (n + 1) * count]
    return itertools.accumulate(array.array("q", data))


def collect(folder: str) -> Recording:
    """Return what the processes of a finished run have recorded there."""
    found: Recording = {}
    for notes in sorted(Path(folder).glob("*.notes")):
        tracks = defaultdict[int, list[int]](list)
        with suppress(FileNotFoundError):
            for number, value in _READING.iter_unpack(notes.with_suffix(".readings").read_bytes()):
                tracks[number].append(value)
        own = found[notes.stem] = {}
        for kind, name, value in map(json.loads, notes.read_bytes().splitlines()):
            own.setdefault(kind, {})[name] = pack(tracks[value]) if kind == "clock" else value
    return found


def _replace(module: Any, name: str, function: Callable[..., Any]) -> None:
    setattr(module, name, Builtin(module, name, function))


current: Tape


@contextmanager
def thread_task(seed: int) -> Iterator[None]:
    """Give a task the same tracks, whichever of a pool's threads takes it."""
    outer, _THREAD.task = vars(_THREAD).get("task"), f"task{seed:x}"
    try:
        yield
    finally:
        _THREAD.task = outer


@contextmanager
def process_task(seed: int) -> Iterator[None]:
    """Give a task its own tape, whichever of a pool's processes takes it."""
    global current
    outer, current = current, type(current)(current.folder, f"task{seed:x}")
    try:
        yield
    finally:
        current.close()
        current = outer


def install(folder: str, process: str, kind: type[Tape]) -> None:
    """Patch the clocks and facts. Call it before libraries take their own names for them."""
    global current
    current, child = kind(folder, process), [""]

    def before_fork() -> None:
        child[0] = current.next_child()

    def in_child() -> None:
        global current
        current = kind(folder, child[0])

    os.register_at_fork(before=before_fork, after_in_child=in_child)
    _patch_clocks()
    _patch_facts()
    # The kernels ask torch._C, which is quicker, and tells the truth.
    when_imported("torch", lambda torch: _patch_fact(torch, "get_num_threads"))
    when_imported("psutil", _patch_psutil)
    # Its monitor would redraw a slow bar by the true clock.
    when_imported("tqdm.std", lambda std: setattr(std.tqdm, "monitor_interval", 0))
    _replace(uuid, "uuid4", lambda: uuid.UUID(bytes=current.random_bytes(), version=4))
    vars(tempfile)["_RandomNameSequence"].__next__ = lambda _: current.random_bytes().hex()[:8]
    # logging counts `relativeCreated` from its import.
    start = current.fact("start", _REAL["time"])
    vars(logging)["_startTime"] = start if sys.version_info >= (3, 13) else start / 1e9


def _patch_clocks() -> None:
    for clock in _CLOCKS:
        _replace(time, f"{clock}_ns", partial(lambda name: current.read(name), clock))
        _replace(time, clock, partial(lambda name: current.read(name) // 1000 / 1e6, clock))
    strftime, asctime = time.strftime, time.asctime

    def at_or_now(convert: Any, seconds: float | None = None) -> Any:
        return convert(time.time() if seconds is None else seconds)

    for name in ("localtime", "gmtime", "ctime"):
        _replace(time, name, partial(at_or_now, getattr(time, name)))
    _replace(time, "strftime", lambda form, at=None: strftime(form, at or time.localtime()))
    _replace(time, "asctime", lambda at=None: asctime(at or time.localtime()))

    def now(kind: Any, tz: datetime.tzinfo | None = None) -> Any:
        return kind.fromtimestamp(time.time(), tz)

    def utcnow(kind: Any) -> Any:
        return now(kind, datetime.UTC).replace(tzinfo=None)

    def today(kind: Any) -> Any:
        return kind.fromtimestamp(time.time())

    set_method(datetime.datetime, "now", classmethod(now))
    set_method(datetime.datetime, "utcnow", classmethod(utcnow))
    set_method(datetime.date, "today", classmethod(today))


def _patch_fact(
    module: Any, name: str, restore: Callable[[Any], Any] = lambda value: value
) -> None:
    """Record or play back a function's result. `restore` makes that of its form in JSON."""
    real = getattr(module, name)

    def ask(*args: Any, **kwargs: Any) -> Any:
        if not _calling_function():
            return real(*args, **kwargs)

        def plain() -> Any:
            value = real(*args, **kwargs)
            return list(value) if isinstance(value, set | tuple) else value

        key = " ".join([name, *map(str, args), *map(str, kwargs.items())])
        return restore(current.fact(key, plain))

    _replace(module, name, ask)


def _patch_facts() -> None:
    for module, name in _FACTS:
        if hasattr(module, name):
            _patch_fact(module, name)
    if hasattr(os, "sched_getaffinity"):
        _patch_fact(os, "sched_getaffinity", set)
    uname, described = os.uname, platform.uname

    def with_host() -> os.uname_result:
        system, _, *rest = uname()
        return os.uname_result((system, socket.gethostname(), *rest))

    def described_with_host() -> platform.uname_result:
        found = described()
        host = socket.gethostname()
        return platform.uname_result(
            found.system, host, found.release, found.version, found.machine
        )

    def no_terminal(*descriptor: int) -> os.terminal_size:
        raise OSError("output that goes into a receipt has no terminal")

    _replace(os, "uname", with_host)
    _replace(platform, "uname", described_with_host)
    _replace(os, "get_terminal_size", no_terminal)
    wrap(os, "kill", lambda kill, pid, number: kill(current.true_pid(pid), number))


def _patch_psutil(psutil: Any) -> None:
    def start(original: Any, process: Any, pid: int | None = None) -> None:
        original(process, pid and current.true_pid(pid))

    _patch_fact(psutil, "cpu_count")
    wrap(psutil.Process, "__init__", start)
