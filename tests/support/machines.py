"""Environments in which this machine computes as other machines would."""

import ctypes
import errno
import platform
import struct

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


def without_sandbox():
    """As `preexec_fn`: a Linux that has neither Landlock nor seccomp(2)."""
    hidden, libc = (444, 277 if platform.machine() == "aarch64" else 317), ctypes.CDLL(None)
    load, if_equal, give, allow, fail = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000 | errno.ENOSYS
    program = [(load, 0, 0, 0), (if_equal, 2, 0, hidden[0]), (if_equal, 1, 0, hidden[1])]
    program += [(give, 0, 0, allow), (give, 0, 0, fail)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    assert libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0  # no new privileges
    assert libc.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code))) == 0
