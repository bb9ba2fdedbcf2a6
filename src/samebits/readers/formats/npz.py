"""numpy arrays of one length: images, signals or token ids with their labels, or else a table.

Option: `tokens`, the name of the array of token ids.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import setting
from samebits.data.decoded import MISSING, Factor
from samebits.data.streaming import row_blocks, row_slices, scratch_array
from samebits.readers.array_files import read_arrays
from samebits.readers.contents import Contents, Request
from samebits.readers.schema.cells import Cells
from samebits.readers.schema.contents import table_contents
from samebits.readers.schema.typed import typed_cells
from samebits.readers.settings import TableSettings

log = logging.getLogger(__name__)

SETTINGS = {"table", "size"}

_MOST_TOKENS = 2**24
_STORED_TYPES: dict[int, type[np.generic]] = {2: np.int32, 3: np.float32, 4: np.uint8}  # by axes


def read(request: Request) -> Contents:
    (path,) = request.expect_files(1)
    arrays = read_arrays(path)
    x = pop_inputs(path.name, arrays, request.options.get("tokens"))
    if request.settings.size and (x is None or x.ndim != 4):
        raise SamebitsError(
            f"{path.name} holds no images. Check it, and unset {setting('decode.size')}."
        )
    table = table_contents(lambda *_: array_cells(path.name, arrays), request) if arrays else None
    if x is None:
        assert table
        return table
    # Beside these inputs, every other column is a label.
    factors, indices = [], [np.empty((len(x), 0), np.int32)]
    if table:
        factors = [replace(factor, is_input=False) for factor in table.factors]
        indices.append(table.indices)
        for name, numbers in zip(table.columns, np.vstack(list(table.blocks)).T, strict=True):
            values = np.unique(numbers[~np.isnan(numbers)])
            levels = values.tolist()
            whole = all(value.is_integer() for value in levels)
            factors.append(Factor(name, tuple(str(int(v)) if whole else v for v in levels)))
            found = np.where(np.isnan(numbers), MISSING, np.searchsorted(values, numbers))
            indices.append(found[:, None])
    reading = {"tokens": request.options["tokens"]} if x.ndim == 2 else {}
    dtype = _STORED_TYPES[x.ndim]
    return Contents(x.shape, dtype, row_blocks(x), factors, np.hstack(indices), reading=reading)


def cells(path: Path, settings: TableSettings) -> Cells:
    arrays = read_arrays(path)
    pop_inputs(path.name, arrays)
    return array_cells(path.name, arrays)


def pop_inputs(
    origin: str, arrays: dict[str, np.ndarray], tokens: str | None = None
) -> np.ndarray | None:
    """Remove the array of images, signals or token ids, if there is one, and return it."""
    if tokens is not None and tokens not in arrays:
        raise SamebitsError(f"{origin} has no array {tokens!r}. {choices(arrays, tokens)}")
    names = [name for name, array in arrays.items() if array.ndim > 2 or name == tokens]
    if len(names) > 1:
        raise SamebitsError(f"{origin} holds several arrays of inputs: {names}. Keep one.")
    if not names:
        return None
    x, origin = arrays.pop(names[0]), f"{origin}: {names[0]}"
    if tokens is not None:
        for name in [name for name, array in arrays.items() if array.shape == x.shape]:
            log.warning("%s is left out: a model gets only the token ids", name)
            del arrays[name]
        check_tokens(origin, x)
    elif x.ndim == 3 and x.dtype.kind == "f":
        check_signals(origin, x)
    else:
        return channels_first(origin, x)
    return x


def check_tokens(origin: str, ids: np.ndarray) -> None:
    is_matrix = ids.ndim == 2 and ids.dtype.kind in "iu" and ids.size
    if not is_matrix or not 0 <= ids.min() <= ids.max() < _MOST_TOKENS:
        raise SamebitsError(
            f"{origin} is {ids.dtype} {ids.shape}. Token ids must be integers from 0 to below "
            f"{_MOST_TOKENS:,}, padded to the shape (rows, length)."
        )


def check_signals(origin: str, values: np.ndarray) -> None:
    with np.errstate(over="ignore"):
        are_finite = all(np.isfinite(np.asarray(x, np.float32)).all() for x in row_blocks(values))
    if not values.size or not are_finite:
        raise SamebitsError(
            f"{origin} is empty, or has a NaN or a value past float32's range. "
            "Fill the gaps, or leave those rows out."
        )


def channels_first(origin: str, images: np.ndarray) -> np.ndarray:
    """Return images of (N, H, W), (N, H, W, C) or (N, C, H, W) as (N, C, H, W)."""
    given = images.shape
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[1] > 4 >= images.shape[3]:
        images = images.transpose(0, 3, 1, 2)
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[1] > 4 or not images.size:
        raise SamebitsError(
            f"{origin} is {images.dtype} {given}. Images must be uint8 with up to four "
            "channels, and signals floats of shape (rows, channels, length). Other data goes in "
            "as a table: reshape it to (rows, columns)."
        )
    return images


def array_cells(origin: str, arrays: Mapping[str, np.ndarray]) -> Cells:
    """Return arrays as columns. A matrix `x` gives x_0, x_1 and so on, or `x` if it has one."""
    columns = []
    for name, array in arrays.items():
        matrix = array.reshape(len(array), math.prod(array.shape[1:]))
        for place, column in enumerate(_transpose(matrix)):
            columns.append((name if matrix.shape[1] == 1 else f"{name}_{place}", column))
    return replace(typed_cells(origin, columns), layout={"totals": "keep"})  # arrays have none


def _transpose(matrix: np.ndarray) -> np.ndarray:
    """Return the transpose, in memory that Arrow can use as it is."""
    native = np.float64 if matrix.dtype.kind == "f" else matrix.dtype.newbyteorder("=")
    columns = scratch_array(matrix.shape[::-1], native)
    for block in row_slices(matrix.shape):
        columns[:, block] = matrix[block].T
    return columns
