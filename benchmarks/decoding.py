"""Time and heap from fetch to filter, on generated files of full size and of a tenth of it.

Usage: python -m benchmarks.decoding [NAME ...]
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import REPOSITORY, layouts
from benchmarks.measuring import hardware, in_child, seconds
from samebits.pipeline.decode.stage import decode
from samebits.pipeline.fetch.stage import fetch
from samebits.pipeline.filter.stage import filter_rows
from samebits.pipeline.split.stage import split
from samebits.project.settings import Settings

RANDOM = np.random.default_rng(0)


def blocky(*shape: int) -> np.ndarray:
    """Images (N, H, W, ...) of flat patches, which pack about as rendered ones do."""
    coarse = RANDOM.integers(256, size=(shape[0], shape[1] // 8, shape[2] // 8, *shape[3:]))
    return coarse.astype(np.uint8).repeat(8, axis=1).repeat(8, axis=2)


def shapes(folder: Path, part: int) -> dict[str, Any]:
    layouts.write_repeated_shapes(folder / "0.h5", blocky(15_000, 64, 64, 3), 480_000 // part)
    return {"format": "shapes3d"}


def cars(folder: Path, part: int) -> dict[str, Any]:
    car = layouts.mat_file(
        blocky(96, 128, 128, 3).transpose(1, 2, 3, 0).reshape(128, 128, 3, 24, 4)
    )
    layouts.write_cars(folder / "0.tar.gz", {f"car_{k}": car for k in range(183 // part)})
    return {"format": "cars3d"}


def norb(folder: Path, part: int) -> dict[str, Any]:
    rows = 24_300 // part
    pairs = blocky(2 * rows, 96, 96).reshape(rows, 2, 96, 96)
    pairs >>= 1
    pairs += RANDOM.integers(3, size=pairs.shape, dtype=np.uint8)  # a camera's noise
    labels = np.column_stack([RANDOM.integers(size, size=rows) for size in (5, 5, 9, 18, 6)])
    layouts.write_norb([folder / f"{k}.gz" for k in range(3)], pairs, labels)
    for k in range(3):
        shutil.copy(folder / f"{k}.gz", folder / f"{k + 3}.gz")
    return {"format": "norb"}


def arff(folder: Path, part: int) -> dict[str, Any]:
    pixels = RANDOM.integers(256, size=(500, 784)) * (RANDOM.random((500, 784)) < 0.2)
    lines = [",".join(map(str, [*row, k % 10])) for k, row in enumerate(pixels.tolist())]
    rows = islice(cycle(lines), 70_000 // part)
    layouts.write_arff(folder / "0.arff", layouts.pixel_attributes(), rows)
    return {"format": "arff_images", "options": {"shape": [1, 28, 28], "test_rows": 10_000 // part}}


def table(folder: Path, part: int) -> dict[str, Any]:
    """44 columns of numbers with gaps, 5 of categories, and the target."""
    lines = [
        ",".join(
            [
                *("" if value > 2.5 else f"{value * 100:.4f}" for value in RANDOM.normal(size=44)),
                *(f"level {level}" for level in RANDOM.integers(8, size=5)),
                RANDOM.choice(["b", "g"]),
            ]
        )
        for _ in range(5000)
    ]
    with (folder / "0.csv").open("w") as file:
        file.write(",".join([*(f"c{k}" for k in range(49)), "class"]) + "\n")
        file.writelines(f"{line}\n" for line in islice(cycle(lines), 1_000_000 // part))
    return {"format": "csv"}


# The catalog entry whose defaults each case takes, and what writes its files.
CASES: dict[str, tuple[str, Callable[[Path, int], dict[str, Any]]]] = {
    "3dshapes": ("3dshapes", shapes),
    "cars3d": ("cars3d", cars),
    "norb": ("norb", norb),
    "mnist_784": ("mnist_784", arff),
    "table": ("ionosphere", table),
}


def run_stages(folder: Path) -> None:
    settings = Settings.read(folder, {})
    fetch(folder, folder / "raw")
    taken = seconds(lambda: decode(folder, folder / "raw", settings, folder / "decoded"))
    split(folder / "decoded", settings, folder / "split")
    filter_rows(folder / "decoded", folder / "split", settings, folder / "filtered")
    (folder / "seconds").write_text(str(taken))


def measure(name: str, part: int) -> tuple[float, float, float, float]:
    """Seconds to decode, seconds in all, peak heap, and the MB that split and filter write."""
    entry, write = CASES[name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "source").mkdir()
        source = write(folder / "source", part)
        source["files"] = [{"name": path.name} for path in sorted((folder / "source").iterdir())]
        (folder / "source/source.yaml").write_text(json.dumps(source))
        shutil.copy(REPOSITORY / "data/catalog" / entry / "defaults.yaml", folder)
        in_all, heap = in_child("benchmarks.decoding", "--child", scratch)
        written = sum(
            f.stat().st_size for s in ("split", "filtered") for f in (folder / s).iterdir()
        )
        return float((folder / "seconds").read_text()), in_all, heap, written / 1e6


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--child"]:
        run_stages(Path(arguments[1]))
        return
    if not set(arguments) <= set(CASES):
        sys.exit(f"{__doc__}\nNames: {', '.join(CASES)}")
    print(hardware())
    print(f"{'':<10} decode s  of a tenth  fetch to filter s  heap MB  split and filter MB")
    for name in arguments or CASES:
        tenth, (decoding, in_all, heap, written) = measure(name, 10)[0], measure(name, 1)
        figures = (
            f"{decoding:9.1f}{decoding / tenth:11.1f}x{in_all:19.1f}{heap:9.0f}{written:21.1f}"
        )
        print(f"{name:<10}{figures}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
