"""Time the pipeline's overhead, and a sweep against single runs, in clones of the last commit.

Usage: python -m benchmarks.pipeline [repro] [sweep]
The sweep needs liver's file: set SAMEBITS_MIRROR, or have a network.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import REPOSITORY
from benchmarks.measuring import alternate, hardware, seconds

DATASETS, SEEDS = ("ionosphere", "liver"), 5


def run(folder: Path, *arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def clone() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["git", "clone", "--quiet", REPOSITORY, scratch], check=True)
        yield Path(scratch)


def repro() -> None:
    with clone() as folder:
        commands = {
            "imports": lambda: run(folder, "-c", "import torch, sklearn.datasets"),
            "repro": lambda: run(folder, "-m", "dvc", "repro", "--force"),
        }
        alternate(commands, 1)
        imports, whole = alternate(commands, 3).values()
    print(
        f"dvc repro --force {whole:.1f} s, the imports {imports:.1f} s: {whole / imports:.2f} times"
    )


def sweep() -> None:
    def singly(folder: Path) -> None:
        for dataset in DATASETS:
            for seed in range(SEEDS):
                settings = ["-S", f"dataset={dataset}", "-S", f"train.seed={seed}"]
                run(folder, "-m", "dvc", "exp", "run", *settings)

    grid = [
        "-S",
        f"dataset={','.join(DATASETS)}",
        "-S",
        f"train.seed=range({SEEDS})",
        "--jobs",
        "2",
    ]
    with clone() as first, clone() as second:
        slow = seconds(lambda: singly(first))
        fast = seconds(lambda: run(second, "-m", "samebits", "sweep", *grid))
    print(f"ten runs in a row {slow:.1f} s, sweep --jobs 2 {fast:.1f} s: {slow / fast:.2f} times")


if __name__ == "__main__":
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    parts = {"repro": repro, "sweep": sweep}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    print(hardware())
    for name in sys.argv[1:] or parts:
        parts[name]()
