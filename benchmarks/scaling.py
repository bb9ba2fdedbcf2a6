"""ResNet-18 on two processes against one, and a spot check against a full audit, through DVC.

python -m benchmarks.scaling [--epochs 700]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import hardware, seconds
from samebits.dvc_tools.git_and_dvc import path_with_this_python

ONE_THREAD_EACH = {"1": {"OMP_NUM_THREADS": "1"}, "2": {"OMP_NUM_THREADS": "2"}}
RESNET = "dataset=noise train.model=resnet train.shards=2 train.batch_size=256 train.epochs=3"


def run(folder: Path, *command: object, **variables: str) -> list[tuple[float, str]]:
    """Each line that `python -m ...` prints, with its time."""
    arguments, env = (
        [sys.executable, "-m", *map(str, command)],
        os.environ | path_with_this_python(),
    )
    with subprocess.Popen(
        arguments,
        cwd=folder,
        env=env | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout or ()]
    if process.returncode:
        sys.exit("".join(line for _, line in lines))
    return lines


def experiment(project: Path, name: str, settings: str) -> None:
    overrides = [word for setting in settings.split() for word in ("-S", setting)]
    run(project, "dvc", "exp", "run", "--name", name, *overrides)


def processes(project: Path) -> None:
    """Epochs after the first, with validation, and the whole stage with its start."""
    pixels = np.random.default_rng(0).integers(256, size=(600, 64, 64, 3), dtype=np.uint8)
    np.savez(project.parent / "noise.npz", images=pixels, y=np.arange(600) % 10)
    run(project, "samebits", "add", "noise", "../noise.npz", "--target", "y")
    experiment(project, "resnet", RESNET)  # which compiles its kernels
    found: dict[str, list[tuple[float, float]]] = {count: [] for count in ONE_THREAD_EACH}
    for count, threads in ONE_THREAD_EACH.items():
        lines = run(project, "stages.train", SAMEBITS_PROCESSES=count, **threads)
        ends = [at for at, line in lines if re.match(r"epoch \d", line)]
        found[count].append(((ends[-1] - ends[0]) / (len(ends) - 1), lines[-1][0] - lines[0][0]))
    one, two = (np.mean(times, 0) for times in found.values())
    for name, alone, shared in zip(("an epoch", "the stage"), one, two, strict=True):
        print(f"{name}: {alone:.1f} s on one process, {alone / shared:.2f} times as fast on two")


def spot(project: Path, epochs: int) -> None:
    settings = f"train.model=cnn train.epochs={epochs} train.patience=0 train.snapshots=10"
    experiment(project, "long", settings)
    audit = partial(run, project, "samebits", "audit", "long")
    full, one = seconds(audit), seconds(partial(audit, "--spot", 1))
    print(f"a full audit: {full:.0f} s. --spot 1 of ten: {one / full:.3f} of that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=700, help="of the run that is audited")
    given = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        for name, measure in (("a", processes), ("b", partial(spot, epochs=given.epochs))):
            run(Path(folder), "samebits", "init", name)
            measure(Path(folder, name))


if __name__ == "__main__":
    main()
