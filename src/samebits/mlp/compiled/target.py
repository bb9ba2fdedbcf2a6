"""The processor to compile for, and the block sizes that suit it."""

import os
from contextlib import suppress

import llvmlite.binding as llvm


def _processor() -> tuple[str, str]:
    """This machine's, unless numba's variable asks for the architecture's baseline."""
    if os.environ.get("NUMBA_CPU_NAME") != "generic":
        with suppress(RuntimeError):  # LLVM cannot read every system's features
            return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return "generic", ""


TRIPLE = llvm.get_process_triple()
CPU, FEATURES = _processor()


def _lanes() -> int:
    """Enough float64 sums to keep the multipliers busy, and few enough to stay in registers."""
    features = FEATURES.split(",")
    if "+avx512f" in features:
        return 64
    return 32 if "+avx" in features or TRIPLE.startswith(("aarch64", "arm64")) else 16


LANES = _lanes()  # the values in a vector, and so the columns in a panel
DEPTH = 4096 // LANES  # the rows of a panel that fill 32 KB, the first-level cache


def machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(TRIPLE)
    # Code that is loaded at any address, with the relocations that numba's own loader asks for.
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(CPU, FEATURES, 2, reloc, "jitdefault", jit=True)
