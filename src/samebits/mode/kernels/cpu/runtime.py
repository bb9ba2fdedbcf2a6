"""Compiles a kernel for this processor, keeps its machine code, and runs it on torch's threads."""

import ctypes
import os
import threading
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import torch

from samebits.mode.kernels.cache import load_or_compile
from samebits.mode.kernels.cpu.ir import Function
from samebits.mode.kernels.interface import Launch
from samebits.mode.refusal import UnsupportedError

Kernel = Callable[[int], None]
KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
FAILED = -1  # in a kernel's first argument: a check has failed

_COMPILING = threading.Lock()
os.register_at_fork(
    before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release
)


def _processor() -> tuple[str, str]:
    """Return the processor and its features. SAMEBITS_CPU may name a lesser one, like haswell."""
    if chosen := os.environ.get("SAMEBITS_CPU"):
        return chosen, ""
    with suppress(RuntimeError):  # LLVM cannot read every system's features
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return "generic", ""


TRIPLE = llvm.get_process_triple()
CPU, FEATURES = _processor()
VECTOR_BYTES = 64 if "+avx512f" in FEATURES else 32 if TRIPLE.startswith("x86") else 16


@cache
def _machine() -> llvm.TargetMachine:
    try:
        llvm.check_jit_execution()
    except OSError:
        raise UnsupportedError(
            "this system lets no program run code that it has compiled"
        ) from None
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(TRIPLE)
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(CPU, FEATURES, 2, reloc, "jitdefault", jit=True)


@cache
def _loader() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


def _machine_code(source: str) -> bytes:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = TRIPLE, str(_machine().target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(_machine(), options)
    passes.getModulePassManager().run(module, passes)
    return _machine().emit_object(module)


_ADDRESSES: dict[str, Kernel] = {}


def compile_kernel(function: Function) -> Kernel:
    source = str(function)
    with _COMPILING:
        if source not in _ADDRESSES:
            name, code = load_or_compile(
                (source, llvmlite.__version__, TRIPLE, CPU, FEATURES),
                lambda name: _machine_code(source.replace("@kernel", f"@{name}")),
            )
            _loader().add_object_file(llvm.ObjectFileRef.from_data(code))
            _loader().finalize_object()
            address = _loader().get_function_address(name)
            _ADDRESSES[source] = KERNEL(address)
    return _ADDRESSES[source]


# torch's idle threads spin for a while, so threads of our own would compete with them.
OMP_PARALLEL = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if OMP_PARALLEL:
    OMP_PARALLEL.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    OMP_PARALLEL.restype = None


def thread_count(cycles: float) -> int:
    """Return all threads or one for so much work, since OpenMP is slow to change a team's size."""
    return torch._C.get_num_threads() if OMP_PARALLEL and cycles > 20_000 else 1


class _Local(threading.local):
    scratch = torch.empty(0, dtype=torch.uint8, device="cpu")
    launches: list[tuple[Any, ...]] | None = None


_LOCAL = _Local()


def scratch(size: int) -> int:
    """Return the address of `size` bytes, which this thread's next launch may use."""
    if _LOCAL.scratch.numel() < size:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            _LOCAL.scratch = torch.zeros(size, dtype=torch.uint8, device="cpu")
    return _LOCAL.scratch.data_ptr()


def capture_launches(run: Callable[[], object]) -> list[tuple[Any, ...]]:
    """Return the kernel, arguments, threads and scratch of each launch that `run` would make.

    They share this thread's scratch, so only this thread may launch them.
    """
    found: list[tuple[Any, ...]] = []
    _LOCAL.launches = found
    try:
        run()
    finally:
        _LOCAL.launches = None
    return found


def make_launcher(kernel: Kernel, tasks: int, threads: int, fixed: Sequence[int]) -> Launch:
    """Return a function that calls `kernel` with a task counter, `tasks`, `fixed` and its own."""
    start, threads = array("q", [0, tasks, *fixed]), threads if OMP_PARALLEL and tasks > 1 else 1

    def launch(*varying: int) -> None:
        arguments = start + array("q", varying)
        if _LOCAL.launches is not None:
            _LOCAL.launches.append((kernel, arguments, threads, _LOCAL.scratch))
        elif OMP_PARALLEL and threads > 1:
            OMP_PARALLEL(kernel, arguments.buffer_info()[0], threads, 0)
        else:
            kernel(arguments.buffer_info()[0])

    return launch
