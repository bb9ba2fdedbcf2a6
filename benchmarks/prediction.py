"""How the time to predict for a CSV file grows with its columns.

Usage: python -m benchmarks.prediction
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import samebits
from benchmarks.measuring import alternate, hardware
from samebits.ingest.draft import AddOptions, draft_entry
from samebits.ingest.infer import Roles
from samebits.pipeline.filter.stage import filter_rows
from samebits.pipeline.split.stage import split
from samebits.pipeline.train.stage import train
from samebits.project.settings import Settings

ROWS, WIDTHS = 50, (4_000, 16_000)


def trained(folder: Path, width: int) -> samebits.TrainedModel:
    """A small model of `folder`/table.csv, which this writes."""
    values = np.random.default_rng(0).normal(size=(ROWS, width + 1))
    header = ",".join([*(f"c{k}" for k in range(width)), "y"])
    np.savetxt(folder / "table.csv", values, "%.3f", ",", header=header, comments="")
    made = draft_entry("wide", str(folder / "table.csv"), AddOptions(Roles("y")), folder)
    settings = Settings(made.defaults, {"train": {"epochs": 1, "hidden": [8]}})
    decoded = made.decoded.folder
    split(decoded, settings, folder / "split")
    filter_rows(decoded, folder / "split", settings, folder / "filtered")
    train(decoded, folder / "filtered", settings, folder / "results", folder / "checkpoints")
    return samebits.load_model(folder / "results/model")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        runs = {}
        for width in WIDTHS:
            (folder := Path(scratch, str(width))).mkdir()
            runs[f"{width:,} columns"] = partial(
                trained(folder, width).predict, folder / "table.csv"
            )
        times = alternate(runs, rounds=3)
    print(hardware())
    for name, taken in times.items():
        print(f"{name:>15}{taken:7.2f} s{taken / min(times.values()):7.1f}x")


if __name__ == "__main__":
    main()
