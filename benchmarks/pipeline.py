"""Time small runs and a sweep, in clones of the last commit and of the first release.

Usage: python -m benchmarks.pipeline [single] [sweep]
It needs liver's file: set SAMEBITS_MIRROR, or have a network. Both clones get the release's catalog
folder for it, so that they train the same network.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import REPOSITORY
from benchmarks.measuring import alternate, hardware, seconds
from samebits.dvc_tools.git_and_dvc import git, path_with_this_python

RELEASE, ROUNDS = "583f6a2", 3
LIVER = "-S", "dataset=liver", "-S", "train.epochs=20"


def run(folder: Path, *arguments: str) -> None:
    variables = os.environ | path_with_this_python() | {"PYTHONPATH": str(folder / "src")}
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
        git(folder, "checkout", RELEASE, "--", "data/catalog/liver")
        git(folder, "commit", "--quiet", "--allow-empty", "--message", "The release's liver")
        yield folder


def report(what: str, release: float, now: float) -> None:
    print(
        f"{what}: {now:.1f} s, and {release:.1f} s at {RELEASE}: {release / now:.2f} times as fast"
    )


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
    print(hardware())
    for name in sys.argv[1:] or parts:
        parts[name]()
