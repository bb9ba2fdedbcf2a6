"""An ARFF table whose numeric columns are the pixels of an image.

Options: `shape`, as [channels, height, width]; `test_rows`, the official test rows at its end.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from samebits.readers.binary import damage_error
from samebits.readers.contents import Contents, Request, train_then_test
from samebits.readers.formats import arff
from samebits.readers.schema.contents import table_contents

SETTINGS = {"size"}


def read(request: Request) -> Contents:
    table = table_contents(arff.cells, request)
    (path,), (rows, width) = request.files, table.shape
    shape, test_rows = tuple(request.options.get("shape", ())), request.options.get("test_rows", 0)
    if len(shape) != 3 or math.prod(shape) != width or rows <= test_rows:
        wanted = f"source.yaml expects the shape {list(shape)} and {test_rows} test rows"
        raise damage_error(path, f"it has {rows} rows of {width} numbers, where {wanted}")

    def blocks() -> Iterator[np.ndarray]:
        for block in table.blocks:
            with np.errstate(invalid="ignore"):
                pixels = block.astype(np.uint8)
            if (pixels != block).any():
                raise damage_error(path, "a pixel is not a whole number from 0 to 255")
            yield pixels.reshape(-1, *shape)

    return Contents(
        (rows, *shape),
        np.uint8,
        blocks(),
        [replace(factor, is_input=False) for factor in table.factors],
        table.indices,
        parts=train_then_test(rows - test_rows, test_rows) if test_rows else None,
        val_is_last=bool(test_rows),
    )
