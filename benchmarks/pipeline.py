"""Time small runs and a sweep, in clones of the last commit and of release 0.3.

Usage: python -m benchmarks.pipeline [single] [sweep]
It needs numba, for 0.3's compiled step, and liver's file: set SAMEBITS_MIRROR, or have a network.
Both train liver's default ensemble.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from benchmarks import REPOSITORY
from benchmarks.measuring import alternate, hardware, seconds
from samebits.dvc_tools.git_and_dvc import git, path_with_this_python, pythonpath_with_copy

RELEASE, ROUNDS = "23fa9ac", 3
LIVER = "-S", "dataset=liver", "-S", "train.epochs=20"


def run(folder: Path, *arguments: str) -> None:
    variables = os.environ | path_with_this_python() | pythonpath_with_copy(folder)
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=False)
    if done.returncode:
        sys.exit(done.stderr.decode(errors="replace"))


@contextmanager
def clone(revision: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        git(folder, "clone", "--quiet", str(REPOSITORY), ".")
        git(folder, "checkout", "--quiet", "-B", "timed", revision)
        yield folder


def report(what: str, release: float, now: float) -> None:
    print(f"{what}: {now:.1f} s, which is {now / release:.2f} of {release:.1f} s at {RELEASE}")


def single() -> None:
    """Each run has a new seed, so train and evaluate run."""
    seeds = count(1)

    def experiment(folder: Path) -> None:
        run(folder, "dvc", "exp", "run", *LIVER, "-S", f"train.seed={next(seeds)}")

    def repro(folder: Path) -> None:
        before, key, after = (folder / "params.yaml").read_text().partition("train:\n  seed: ")
        rest = after.partition("\n")[2]
        (folder / "params.yaml").write_text(f"{before}{key}{next(seeds)}\n{rest}")
        run(folder, "dvc", "repro")

    commands: dict[str, Callable[[Path], None]] = {"dvc exp run": experiment, "dvc repro": repro}
    with clone(RELEASE) as old, clone("HEAD") as new:
        for what, command in commands.items():
            contenders = {"release": partial(command, old), "now": partial(command, new)}
            alternate(contenders, 1)
            report(what, *alternate(contenders, 2 * ROUNDS - 1).values())


def sweep() -> None:
    """Each in a fresh clone, so the data stages run too."""
    grid = "samebits", "sweep", *LIVER, "-S", "train.seed=range(8)", "--jobs", "2"

    def timed(revision: str) -> float:
        with clone(revision) as folder:
            return seconds(partial(run, folder, *grid))

    for _ in range(ROUNDS):
        report("eight runs, two at a time", timed(RELEASE), timed("HEAD"))


if __name__ == "__main__":
    parts = {"single": single, "sweep": sweep}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    if not find_spec("numba"):
        sys.exit("error: without numba, 0.3 would be slow. Run: pip install 'numba>=0.68,<0.69'")
    print(hardware())
    for name in sys.argv[1:] or parts:
        parts[name]()
