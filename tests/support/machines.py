"""Environments in which this machine computes as other machines would."""

import platform

OTHER_MACHINES = {
    "one thread": {"OMP_NUM_THREADS": "1"},
    "scalar kernels": {
        "ATEN_CPU_CAPABILITY": "default",
        "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA",
    },
    "another BLAS path": {"MKL_CBWR": "COMPATIBLE", "OPENBLAS_CORETYPE": "Nehalem"},
}
ALL_AT_ONCE = {name: value for found in OTHER_MACHINES.values() for name, value in found.items()}


def lesser(processor):
    """The kernels, compiled with AVX2 at most, or without even a fused multiply-add."""
    return {"SAMEBITS_CPU": processor} if platform.machine() == "x86_64" else {}


MACHINES = [
    {"OMP_NUM_THREADS": "3", "MKL_DYNAMIC": "FALSE", "OMP_WAIT_POLICY": "PASSIVE"},
    OTHER_MACHINES["one thread"] | OTHER_MACHINES["scalar kernels"] | lesser("x86-64"),
    OTHER_MACHINES["one thread"]
    | OTHER_MACHINES["another BLAS path"]
    | {"ONEDNN_MAX_CPU_ISA": "SSE41"}
    | lesser("haswell"),
]
