"""The kernels' machine code: built once for each processor and version, kept, and loaded."""

import ctypes
import hashlib
import logging
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path

import llvmlite.binding as llvm
from filelock import FileLock

from samebits.base.cache import cache_folder
from samebits.base.storage import atomic
from samebits.mlp.compiled import UnavailableError, target

log = logging.getLogger(__name__)

PREFIX = "samebits_"

_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.rglob("*.py")), _HERE.parents[1] / "arithmetic/portable/streams.py"]


def _key() -> str:
    """Names all that decides the code. No path or time does, so every clone shares one build."""
    tools = version("numba"), version("llvmlite")
    digest = hashlib.sha256(repr((tools, target.TRIPLE, target.CPU, target.FEATURES)).encode())
    for source in _SOURCES:
        digest.update(hashlib.sha256(source.read_bytes()).digest())
    return digest.hexdigest()[:32]


KEY = _key()  # as of import, like the code that will call the kernels


class BuildError(UnavailableError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"compiling failed ({reason})")


class Kernels:
    """Loaded machine code. ctypes lets go of Python's lock while `work` runs."""

    def __init__(self, code: bytes) -> None:
        self._loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
        self._loader.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._loader.finalize_object()
        self._addresses: dict[str, int] = {}
        self.work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.address("work"))

    def address(self, name: str) -> int:
        if name not in self._addresses:
            self._addresses[name] = self._loader.get_function_address(PREFIX + name)
        return self._addresses[name]


_loaded: list[Kernels] = []


def kernels() -> Kernels:
    """The kernels, compiled first unless they are in the cache. Raises BuildError."""
    if not _loaded:
        try:
            llvm.check_jit_execution()
        except OSError:
            raise BuildError("this system lets no program run code that it has made") from None
        code = _cached()
        if code is None:
            with ExitStack() as stack:
                with suppress(OSError):  # without the lock, parallel runs each build their own
                    stack.enter_context(FileLock(cache_file().with_suffix(".lock")))
                code = _cached() or _build()
        _loaded.append(Kernels(code))
    return _loaded[0]


def cache_file() -> Path:
    return cache_folder() / "compiled" / f"{KEY}.bin"


def sealed(code: bytes) -> bytes:
    """`code` behind a checksum of itself and of what it was built from."""
    return hashlib.sha256(KEY.encode() + code).digest() + code


def _unsealed(content: bytes) -> bytes | None:
    code = content[hashlib.sha256().digest_size :]
    return code if sealed(code) == content else None


def _cached() -> bytes | None:
    try:
        return _unsealed(cache_file().read_bytes())
    except OSError:
        return None


def _build() -> bytes:
    """In a process of its own: numba's memory goes with it, and no setting of numba's gets in."""
    log.info("compiling the training step for this processor, once")
    environment = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")}
    paths = [str(_HERE.parents[2]), *map(os.path.abspath, filter(None, sys.path))]
    # `build` optimises the kernels once they are linked, so numba need not.
    environment |= {"PYTHONPATH": os.pathsep.join(paths), "NUMBA_OPT": "0"}
    if target.CPU == "generic" and not target.FEATURES:  # LLVM calls an unknown processor so too
        environment["NUMBA_CPU_NAME"] = "generic"
    command = [sys.executable, "-P", "-m", f"{__package__}.build"]
    try:
        done = subprocess.run(command, env=environment, cwd=_HERE, capture_output=True)
    except OSError as error:
        raise BuildError(f"Python did not start: {error.strerror}") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise BuildError(lines[-1] if lines else f"exit status {done.returncode}")
    if (code := _unsealed(done.stdout)) is None:
        raise BuildError("the kernels' source changed after this process started")
    try:
        with atomic(cache_file(), shared=True) as partial:
            partial.write_bytes(done.stdout)
    except OSError as error:
        log.warning(
            "the compiled step cannot be kept in %s (%s), so each run compiles it anew. "
            "Set SAMEBITS_CACHE to a folder that you can write.",
            *(cache_file().parent, error.strerror),
        )
    return code
