"""The CUDA kernels' own source and launch code, run on the CPU: g++ stands in for NVRTC."""

import ctypes
import hashlib
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from samebits.mode.kernels.cuda import runtime

PRELUDE = """
extern struct Index { unsigned x; } threadIdx, blockIdx;
void __syncthreads();
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(n)
#define __align__(n)
#define __shared__ static
#define ROUNDED(T, P) \\
    inline T P##add_rn(T a, T b) { return a + b; } inline T P##sub_rn(T a, T b) { return a - b; } \\
    inline T P##mul_rn(T a, T b) { return a * b; } inline T P##div_rn(T a, T b) { return a / b; }
ROUNDED(float, __f) ROUNDED(double, __d)
#define __fmaf_rn __builtin_fmaf
#define __fma_rn __builtin_fma
#define __fsqrt_rn __builtin_sqrtf
#define __dsqrt_rn __builtin_sqrt
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
""" + "".join(
    f"#define {name}{kind} __builtin_{name}{kind}\n"
    for name in ("fabs", "rint", "floor", "trunc")
    for kind in ("", "f")
)
ENTRY = '\nextern "C" void enter(void* given) { kernel(*(Arguments*)given); }\n'
COMPILE = "g++", "-std=c++20", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-o"


class Emulator:
    def __init__(self, folder):
        if not (shutil.which("g++") and torch.backends.cuda.is_built()):
            pytest.skip("needs g++, and a CUDA build of torch")
        if torch.cuda.is_available():
            pytest.skip("there is a real card, which tests/train/test_cuda.py uses")
        self.folder, self.launched, self.driver = folder, set(), folder / "driver.so"
        subprocess.run([*COMPILE, self.driver, Path(__file__).with_name("driver.cpp")], check=True)

    def compiled(self, source, architecture):
        path = self.folder / f"{hashlib.sha256(source.encode()).hexdigest()}.so"
        text = (PRELUDE + source + ENTRY).encode()
        subprocess.run(
            [*COMPILE, path, "-x", "c++", "-", "-x", "none", self.driver], input=text, check=True
        )
        return bytes(path) + b"\0"

    @contextmanager
    def installed(self, monkeypatch):
        def noting(source, *args):
            launch = launcher(source, *args)
            return lambda *varying: self.launched.add(source) or launch(*varying)

        self.launched.clear()
        launcher = runtime.launcher
        monkeypatch.setattr(runtime, "launcher", noting)
        driver, library = ctypes.CDLL(str(self.driver)), runtime._library
        monkeypatch.setattr(runtime, "_library", lambda n: driver if n == "cu" else library(n))
        monkeypatch.setattr(runtime, "kept", lambda inputs, _: ("", self.compiled(*inputs[:2])))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 9))
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
        monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
        with FakeTensorMode():  # leaves torch with a device guard that calls no driver
            pass
        torch._C._set_only_lift_cpu_tensors(True)
        try:
            yield
        finally:
            torch._C._set_only_lift_cpu_tensors(False)
