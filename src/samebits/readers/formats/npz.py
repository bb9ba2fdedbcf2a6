"""numpy arrays of one length. An array of three or four axes is images; the rest are columns."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from samebits.base.errors import SamebitsError
from samebits.base.memory import require_memory
from samebits.data.decoded import MISSING, Factor
from samebits.readers.binary import open_zip
from samebits.readers.contents import Contents, Request
from samebits.readers.settings import TableSettings
from samebits.readers.tables.cells import Cells
from samebits.readers.tables.contents import table_contents
from samebits.readers.tables.typed import typed_cells

SETTINGS = {"table", "size"}


def read(request: Request) -> Contents:
    (path,) = request.expect_files(1)
    arrays = read_arrays(path)
    images = take_images(path.name, arrays)
    table = table_contents(lambda *_: array_cells(path.name, arrays), request) if arrays else None
    if images is None:
        if table is None or request.settings.size:
            raise SamebitsError(f"{path.name} holds no images. Check it, and unset decode.size.")
        return table
    # Beside images, every other column is a label.
    factors, indices = [], [np.empty((len(images), 0), np.int32)]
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
    return Contents(images.shape, np.uint8, [images], factors, np.hstack(indices))


def cells(path: Path, settings: TableSettings) -> Cells:
    arrays = read_arrays(path)
    take_images(path.name, arrays)
    return array_cells(path.name, arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The file's arrays, each checked against its stored size before it is allocated."""
    arrays = {}
    with open_zip(path) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as file:
                first = np.lib.format.read_magic(file) == (1, 0)
                header = getattr(np.lib.format, f"read_array_header_{1 if first else 2}_0")
                shape, _, dtype = header(file)
                size = math.prod(shape) * dtype.itemsize
                if dtype.hasobject or dtype.names:
                    raise SamebitsError(
                        f"{path.name}: {entry.filename} holds Python objects or records. "
                        "Save it as numbers, or as text with .astype(str)."
                    )
                if size != entry.file_size - file.tell():
                    raise ValueError(f"{entry.filename} claims a shape that it does not hold")
            require_memory(size, path.name, "Use fewer rows.")
            with archive.open(entry) as file:
                arrays[entry.filename.removesuffix(".npy")] = np.lib.format.read_array(file)
    shapes = {name: array.shape for name, array in arrays.items()}
    if len({shape[:1] for shape in shapes.values()}) != 1 or () in shapes.values():
        raise SamebitsError(
            f"{path.name} holds {shapes}. Every array needs one entry for each row."
        )
    return arrays


def take_images(origin: str, arrays: dict[str, np.ndarray]) -> np.ndarray | None:
    """Remove the array of images, if there is one, and return it as (N, C, H, W)."""
    names = [name for name, array in arrays.items() if array.ndim > 2]
    if len(names) > 1:
        raise SamebitsError(f"{origin} holds several arrays of images: {names}. Keep one.")
    return channels_first(f"{origin}: {names[0]}", arrays.pop(names[0])) if names else None


def channels_first(origin: str, images: np.ndarray) -> np.ndarray:
    """(N, H, W), (N, H, W, C) or (N, C, H, W) as the last."""
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[1] > 4 >= images.shape[3]:
        images = images.transpose(0, 3, 1, 2)
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[1] > 4 or not images.size:
        raise SamebitsError(
            f"{origin} is {images.dtype} {images.shape}. Images must be uint8 with up to four "
            "channels. Other data goes in as a table: reshape it to (rows, columns)."
        )
    return images


def array_cells(origin: str, arrays: Mapping[str, np.ndarray]) -> Cells:
    """A matrix `x` gives the columns x_0, x_1 and so on. One of a single column keeps its name."""
    columns = []
    for name, array in arrays.items():
        matrix = array.reshape(len(array), math.prod(array.shape[1:]))
        for place, column in enumerate(matrix.T):
            columns.append((name if matrix.shape[1] == 1 else f"{name}_{place}", column))
    return replace(typed_cells(origin, columns), layout={"totals": "keep"})  # arrays have none
