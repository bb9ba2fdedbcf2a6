"""smallNORB's binary matrices: dat, cat and info for training, then the same for testing."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from samebits.data.decoded import Factor
from samebits.readers.binary import PackedArray, damage_error, read_header
from samebits.readers.contents import Contents, Request, train_then_test

SETTINGS = {"size", "mode"}
MODES = ("left", "right", "stereo", "all")

_MAGIC = {"u1": 0x1E3D4C55, "<i4": 0x1E3D4C54}
_PAIR = (2, 96, 96)
_FACTORS = [
    Factor("category", ("animal", "human", "plane", "truck", "car")),
    Factor("instance", tuple(range(10))),
    Factor("elevation", tuple(range(30, 71, 5))),  # degrees
    Factor("azimuth", tuple(range(0, 360, 20))),  # degrees
    Factor("lighting", tuple(range(6))),
]
_STORED_STEP = np.array([1, 1, 1, 2, 1])  # azimuth alone is stored as 0, 2, ... 34


def read(request: Request) -> Contents:
    files = request.expect_files(6)
    mode = request.settings.mode or "left"
    pairs = [_open_matrix(path, "u1", _PAIR) for path in files[::3]]
    indices = [_read_labels(*found) for found in zip(pairs, files[1::3], files[2::3], strict=True)]
    rows_a_pair = 2 if mode == "all" else 1
    counts = [len(part) * rows_a_pair for part in indices]
    shape = (sum(counts), 2 if mode == "stereo" else 1, *_PAIR[1:])
    cameras = {"left": slice(0, 1), "right": slice(1, 2)}.get(mode, slice(None))

    def blocks() -> Iterator[np.ndarray]:
        for matrix in pairs:
            for block in matrix.blocks():
                yield block[:, cameras].reshape(-1, *shape[1:])

    labels = np.concatenate(indices).repeat(rows_a_pair, axis=0)
    return Contents(shape, np.uint8, blocks(), _FACTORS, labels, parts=train_then_test(*counts))


def _open_matrix(path: Path, dtype: str, row_shape: tuple[int, ...]) -> PackedArray:
    dimensions = 1 + len(row_shape)
    stored_sizes = max(3, dimensions)  # the header always has three sizes or more
    magic, declared, *sizes = read_header(path, f"<{2 + stored_sizes}i")
    if magic != _MAGIC[dtype]:
        raise damage_error(path, f"its magic number is {magic:#x}, not {_MAGIC[dtype]:#x}")
    if declared != dimensions or tuple(sizes[1:dimensions]) != row_shape:
        raise damage_error(path, f"its sizes are {sizes}, where each row must be {row_shape or 1}")
    return PackedArray(path, 8 + 4 * stored_sizes, (sizes[0], *row_shape), dtype)


def _read_labels(pairs: PackedArray, cat: Path, info: Path) -> np.ndarray:
    parts = []
    for path, row_shape, places in ((cat, (), slice(0, 1)), (info, (4,), slice(1, 5))):
        matrix = _open_matrix(path, "<i4", row_shape)
        if matrix.shape[0] != pairs.shape[0]:
            counts = f"{matrix.shape[0]} rows for {pairs.shape[0]} pairs"
            raise damage_error(path, f"it has {counts} in {pairs.path.name}")
        indices, odd = np.divmod(matrix.whole().reshape(pairs.shape[0], -1), _STORED_STEP[places])
        sizes = [len(factor.values) for factor in _FACTORS[places]]
        if odd.any() or (indices < 0).any() or (indices >= sizes).any():
            raise damage_error(path, "it holds a label that smallNORB does not have")
        parts.append(indices)
    return np.hstack(parts)
