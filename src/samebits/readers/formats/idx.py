"""MNIST's IDX files: training images, training labels, and the same for test if there are any.

Options: `factor`, the labels' name; `classes`, their names in order.
"""

from itertools import chain
from pathlib import Path

import numpy as np

from samebits.data.decoded import Factor
from samebits.readers.binary import PackedArray, damage_error, read_header
from samebits.readers.contents import Contents, Request, train_then_test

SETTINGS = {"size"}

_IMAGES, _LABELS = 2051, 2049


def read(request: Request) -> Contents:
    files = request.expect_files(2, 4)
    classes = tuple(map(str, request.options.get("classes", range(10))))
    images = [_open_array(path, _IMAGES) for path in files[::2]]
    labels = []
    for pictures, path in zip(images, files[1::2], strict=True):
        declared = _open_array(path, _LABELS)
        if declared.shape[0] != pictures.shape[0]:
            counts = f"{declared.shape[0]} labels for {pictures.shape[0]} images"
            raise damage_error(path, f"it has {counts} in {pictures.path.name}")
        if pictures.shape[1:] != images[0].shape[1:]:
            raise damage_error(pictures.path, f"its images differ in size from {files[0].name}'s")
        labels.append(declared.whole())
        if (largest := labels[-1].max()) >= len(classes):
            raise damage_error(path, f"it has the label {largest}, of {len(classes)} classes")
    return Contents(
        (sum(map(len, labels)), 1, *images[0].shape[1:]),
        np.uint8,
        (block[:, None] for block in chain.from_iterable(array.blocks() for array in images)),
        [Factor(request.options.get("factor", "class"), classes)],
        np.concatenate(labels)[:, None],
        parts=train_then_test(*map(len, labels)) if len(labels) == 2 else None,
        val_is_last=len(labels) == 2,
    )


def _open_array(path: Path, wanted: int) -> PackedArray:
    dimensions = wanted & 0xFF
    magic, *shape = read_header(path, f">{1 + dimensions}I")
    if magic != wanted:
        raise damage_error(path, f"its magic number is {magic}, not {wanted}")
    return PackedArray(path, 4 + 4 * dimensions, tuple(shape), "u1")
