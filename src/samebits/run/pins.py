"""Fix the code paths and threads of numpy, OpenBLAS, scikit-learn, OpenCV and numba.

Each picks them by the processor, and each pick rounds in its own way. Pinned, they give one result
within a family of processors.
"""

import ctypes
import platform
from collections.abc import Mapping
from functools import cache, partial
from importlib import metadata
from typing import Any

from samebits.base.patching import when_imported, wrap

MODERN, OLDER, ARM, OTHER = "x86-64-v3", "x86-64-v2", "armv8", "unpinned"

_THREADS = ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_ONE_THREAD = ("LOKY_MAX_CPU_COUNT", "NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_OVERRULED = ("NPY_ENABLE_CPU_FEATURES", "NPY_DISABLE_CPU_FEATURES", "OPENCV_CPU_DISABLE")
_CORES = {MODERN: ("Haswell", "haswell"), OLDER: ("Nehalem", "nehalem"), ARM: ("ARMV8", "generic")}
# What numpy must leave out, by its names from 2.4 on, and before. It warns of one that it lacks.
_NUMPY_512 = "AVX512F AVX512CD AVX512_KNL AVX512_KNM AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL"
_NUMPY = {
    MODERN: ("X86_V4 AVX512_ICL AVX512_SPR", _NUMPY_512),
    OLDER: ("X86_V3 X86_V4 AVX512_ICL AVX512_SPR", f"AVX F16C FMA3 AVX2 {_NUMPY_512}"),
    ARM: ("SVE", "SVE"),
}
# OpenCV's names for LLVM's. It warns of one that the processor lacks.
_OPENCV = {MODERN: {"avx512bw": "AVX512-SKX", "avx512vnni": "AVX512-CLX", "avxvnni": "AVX_VNNI"}}
_OPENCV[OLDER] = _OPENCV[MODERN] | {"avx2": "AVX2", "fma": "FMA3", "f16c": "FP16", "avx": "AVX"}


@cache
def _cpu_features() -> set[str]:
    """Ask the processor itself: under an emulator, /proc/cpuinfo describes the host."""
    import llvmlite.binding as llvm

    return {name for name, is_there in llvm.get_host_cpu_features().items() if is_there}


def family() -> str:
    machine = platform.machine().lower()
    if machine in ("aarch64", "arm64"):
        return ARM
    if machine not in ("x86_64", "amd64") or "sse4.2" not in _cpu_features():
        return OTHER
    return MODERN if {"avx2", "fma", "bmi2"} <= _cpu_features() else OLDER


def pin_variables(given: Mapping[str, str], blas_threads: int, kind: str = "") -> dict[str, str]:
    """Return `given` with the variables for this processor's family, or for a lesser `kind`."""
    kind, found = kind or family(), {k: v for k, v in given.items() if k not in _OVERRULED}
    found |= dict.fromkeys(_THREADS, str(blas_threads)) | dict.fromkeys(_ONE_THREAD, "1")
    found |= {"PYTHONHASHSEED": "0", "NUMBA_DISABLE_INTEL_SVML": "1", "OPENCV_IPP": "disabled"}
    found["USE_HUB_KERNELS"] = "NO"  # which transformers would download for a card alone
    tunables = [x for x in found.pop("GLIBC_TUNABLES", "").split(":") if x and ".hwcaps=" not in x]
    if kind == OLDER:
        tunables.append("glibc.cpu.hwcaps=-AVX2,-FMA,-FMA4,-AVX")
    if tunables:
        found["GLIBC_TUNABLES"] = ":".join(tunables)
    if kind != OTHER:
        is_older_numpy = tuple(map(int, metadata.version("numpy").split(".")[:2])) < (2, 4)
        found["NPY_DISABLE_CPU_FEATURES"] = _NUMPY[kind][1 if is_older_numpy else 0]
        found["OPENBLAS_CORETYPE"], found["NUMBA_CPU_NAME"] = _CORES[kind]
        found["NUMBA_CPU_FEATURES"] = ""
    if names := [name for key, name in _OPENCV.get(kind, {}).items() if key in _cpu_features()]:
        found["OPENCV_CPU_DISABLE"] = ",".join(names)
    return found


def pin_libraries(blas_threads: int) -> None:
    """Pin what no variable can, in the script's process."""
    for name in ("numpy._core._multiarray_umath", "scipy.linalg._fblas"):
        when_imported(name, partial(_set_blas_threads, blas_threads))
    # OMP_NUM_THREADS would set these too, but it must be left to torch.
    when_imported(
        "sklearn.utils._openmp_helpers",
        lambda module: wrap(module, "_openmp_effective_n_threads", lambda *args, **kwargs: 1),
    )
    when_imported(
        "joblib.parallel",
        lambda module: wrap(module.Parallel, "__init__", _serialise_shared_memory),
    )
    when_imported("numba", lambda module: wrap(module, "set_num_threads", lambda set_, n: set_(1)))
    when_imported("cv2", _silence_opencv)


def _set_blas_threads(count: int, module: Any) -> None:
    """Set them by a call: from its variable, OpenBLAS takes no more than there are cores."""
    library = ctypes.CDLL(module.__file__)
    for name in ("scipy_openblas_set_num_threads", "openblas_set_num_threads"):
        for ending in ("64_", ""):
            if function := getattr(library, name + ending, None):
                function(count)


def _serialise_shared_memory(start: Any, parallel: Any, *args: Any, **kwargs: Any) -> None:
    """Run tasks that share memory in turn. A forest's trees would add up in any order."""
    start(parallel, *args, **kwargs)
    if kwargs.get("require") == "sharedmem":
        parallel.n_jobs = 1


def _silence_opencv(cv2: Any) -> None:
    """Silence OpenCV's warning, at its first use of Intel's library, that this is switched off."""
    if hasattr(cv2, "ipp"):
        before = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        cv2.ipp.useIPP()
        cv2.utils.logging.setLogLevel(before)
