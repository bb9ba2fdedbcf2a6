"""Measure every figure of docs/performance.md, in its order: python -m benchmarks

It takes about 50 minutes on two cores, and needs Linux, 32 GB of disk, numba for release 0.3, and
MNIST and liver from a network or from SAMEBITS_MIRROR.
"""

import subprocess
import sys

from benchmarks import REPOSITORY

BENCHMARKS = (
    "training --rows 12800 --device cpu",
    "models",
    "scripts examples/small_gpt.py examples/spectrograms.py",
    "receipts",
    "scaling",
    "decoding",
    "prediction",
    "streaming",
    "pipeline",
)

failed = []
for benchmark in BENCHMARKS:
    print(f"\n$ python -m benchmarks.{benchmark}", flush=True)
    command = [sys.executable, "-m", *f"benchmarks.{benchmark}".split()]
    if subprocess.run(command, cwd=REPOSITORY, check=False).returncode:
        failed.append(benchmark)
if failed:
    sys.exit(f"error: these failed: {', '.join(failed)}")
