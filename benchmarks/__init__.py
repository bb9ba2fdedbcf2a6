"""Speed and memory, as ratios measured in one run. docs/performance.md has the figures."""

import ctypes
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY / "src"))  # a bare GPU host has not installed samebits


def _give_mkl_its_fast_code() -> None:
    """MKL keeps that for Intel's processors, and asks this function. torch must load later."""
    if not (compiler := shutil.which("cc")):
        return print(
            "notice: with no C compiler, torch's products may be slow on AMD", file=sys.stderr
        )
    with tempfile.TemporaryDirectory() as folder:
        command = [compiler, "-shared", "-fPIC", "-x", "c", "-", "-o", f"{folder}/intel.so"]
        subprocess.run(
            command, input=b"int mkl_serv_intel_cpu_true(void) { return 1; }", check=True
        )
        ctypes.CDLL(f"{folder}/intel.so", ctypes.RTLD_GLOBAL)


# The tests import this package for its layouts, after torch or in another program.
if sys.argv[0] == "-m" and (sys.platform, platform.machine()) == ("linux", "x86_64"):
    _give_mkl_its_fast_code()
