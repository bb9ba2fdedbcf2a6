"""An imitated NVIDIA card, for a process that is started with `environment()`.

    cuda.cpp       NVIDIA's runtime and driver: memory, copies, streams and graphs
    operations.py  torch's own kernels, computed by their CPU forms, with NVIDIA's casts and NaNs
    kernels.py     samebits' kernels, from their own source, with g++ and prelude.h for NVRTC

The tests that are marked `cuda` run on a real card if there is one, and otherwise on this.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).parent
BUILT = HERE / "__pycache__"  # which git and receipts pass over
NAME = "Imitation 9000"
IS_IMITATED = "IMITATED_CARDS" in os.environ


def compiled(text, *options):
    """The path of a shared library."""
    path = BUILT / f"{hashlib.sha256(repr([text, options]).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        BUILT.mkdir(exist_ok=True)
        partial = f"{path}.{os.urandom(4).hex()}"
        command = ["g++", "-std=c++20", "-O1", "-w", "-ffp-contract=off", "-shared", "-fPIC"]
        variables = {"PATH": os.environ["PATH"], "TMPDIR": str(BUILT)}
        command += [*options, "-x", "c++", "-", "-o", partial]
        subprocess.run(command, input=text.encode(), env=variables, check=True)
        os.replace(partial, path)
    return path


def environment(cards=1):
    """The variables that give a process so many cards. It skips a test where that cannot be."""
    import pytest

    site = Path(find_spec("torch").origin).parents[1]
    headers = site / "nvidia/cu13/include", site / "triton/backends/nvidia/include"
    if sys.platform != "linux" or not shutil.which("g++") or not all(map(Path.is_dir, headers)):
        pytest.skip("needs Linux, g++, and PyPI's CUDA build of torch")
    options = *(f"-I{folder}" for folder in headers), "-Wl,-soname,libcuda.so.1"
    paths = HERE / "site", HERE.parents[1], HERE.parents[1] / "src"
    return {
        "IMITATED_CARDS": str(cards),
        "LD_PRELOAD": str(compiled((HERE / "cuda.cpp").read_text(), *options)),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
    }
