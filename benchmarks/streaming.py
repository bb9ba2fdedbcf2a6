"""Signals from `samebits add` through `dvc repro`, with a limit on the heap and without.

Usage: python -m benchmarks.streaming [GIGABYTES]. It needs Linux, and eight times that on disk.
"""

import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import hardware, in_child
from samebits.base.storage import file_digest
from samebits.dvc_tools.git_and_dvc import path_with_this_python

ROW, LIMIT = (4, 2048), 2 * 10**9
ALL_RESIDENT = (
    "import samebits.data.streaming as streaming\nstreaming.largest_resident = lambda: 2**60\n"
)


def write_signals(folder: Path, gigabytes: float) -> None:
    rows, random = int(gigabytes * 1e9 / (4 * np.prod(ROW))), np.random.default_rng(0)
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (rows, *ROW))
    y = random.integers(2, size=rows)
    for start in range(0, rows, 1000):
        block = slice(start, start + 1000)
        x[block] = random.standard_normal(x[block].shape, np.float32) + 0.02 * y[block, None, None]
    np.save(folder / "y.npy", y)


def measure(title: str, signals: Path, limit: int, prelude: str = "") -> float:
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        init = [sys.executable, "-m", "samebits", "init", str(project)]
        subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
        params, stages = project / "params.yaml", project / "stages/__init__.py"
        params.write_text(params.read_text().replace("dataset: digits", "dataset: signals"))
        stages.write_text(stages.read_text() + prelude)
        run = partial(
            in_child,
            cwd=project,
            env=os.environ | path_with_this_python(),
            stdout=subprocess.DEVNULL,
            preexec_fn=partial(resource.setrlimit, resource.RLIMIT_DATA, (limit, limit)),
        )
        added = run("samebits", "add", "signals", str(signals), "--target", "y")
        seconds, heap = run("dvc", "repro")
        weights = file_digest(project / "results/model/weights.npz")[:12]
    print(
        f"| {title} | {added[0]:.0f} | {added[1]:.0f} | {seconds:.0f} | {heap:.0f} | {weights} |",
        flush=True,
    )
    return added[0] + seconds


def main(gigabytes: float) -> None:
    print(f"{hardware()}\n| case | add: s | heap MB | repro: s | heap MB | weights |")
    with tempfile.TemporaryDirectory() as scratch:
        write_signals(signals := Path(scratch), gigabytes / 10)
        measure(f"{gigabytes / 10:g} GB, limited", signals, LIMIT)
        write_signals(signals, gigabytes)
        limited = measure(f"{gigabytes:g} GB, limited", signals, LIMIT)
        resident = measure(
            "no limit, all rows in memory", signals, resource.RLIM_INFINITY, ALL_RESIDENT
        )
    print(f"With the limit, it takes {limited / resident:.2f} times as long.")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 4)
