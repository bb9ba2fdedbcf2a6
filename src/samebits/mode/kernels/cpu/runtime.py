"""Compiles a kernel for this processor, keeps its machine code, and runs it on torch's threads."""

import ctypes
import os
import threading
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import llvmlite
import llvmlite.binding as llvm
import torch

from samebits.mode.kernels.cache import kept
from samebits.mode.kernels.cpu.ir import Function
from samebits.mode.refusal import UnsupportedError

Kernel = Callable[[int], None]

_COMPILING = threading.Lock()
os.register_at_fork(
    before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release
)


def _processor() -> tuple[str, str]:
    """This machine's, unless SAMEBITS_CPU names a lesser one to compile for, such as haswell."""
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
            "this system lets no program run code that it has compiled. Use edition=1"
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


def compiled(function: Function) -> Kernel:
    source = str(function)
    with _COMPILING:
        if source not in _ADDRESSES:
            name, code = kept(
                (source, llvmlite.__version__, TRIPLE, CPU, FEATURES),
                lambda name: _machine_code(source.replace("@kernel", f"@{name}")),
            )
            _loader().add_object_file(llvm.ObjectFileRef.from_data(code))
            _loader().finalize_object()
            address = _loader().get_function_address(name)
            _ADDRESSES[source] = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
    return _ADDRESSES[source]


# torch's idle threads spin for a while, so threads of our own would compete with them.
_ON_TEAM = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _ON_TEAM:
    _ON_TEAM.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    _ON_TEAM.restype = None


def team(cycles: float) -> int:
    """How many threads to use for so much work. OpenMP is slow to change a team's size."""
    return torch.get_num_threads() if _ON_TEAM and cycles > 20_000 else 1


def launcher(kernel: Kernel, tasks: int, threads: int, fixed: Sequence[int]) -> Callable[..., None]:
    """Its own arguments follow the counter of tasks, their number, and `fixed`."""
    start = array("q", [0, tasks, *fixed])

    def launch(*varying: int) -> None:
        arguments = start + array("q", varying)
        if _ON_TEAM and threads > 1 and tasks > 1:
            _ON_TEAM(kernel, arguments.buffer_info()[0], threads, 0)
        else:
            kernel(arguments.buffer_info()[0])

    return launch
