"""3D Shapes: an HDF5 file of `images` (N, 64, 64, 3) and `labels` (N, 6)."""

import zlib
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import h5py
import numpy as np

from samebits.data.decoded import Factor
from samebits.readers.array_files import open_hdf5, require_fully_written
from samebits.readers.binary import damage_error
from samebits.readers.contents import Contents, Request
from samebits.readers.parallel import ordered_map

SETTINGS = {"size"}

_SIDE = 64
_IMAGE = (_SIDE, _SIDE, 3)
_MOST_BLOCK_ROWS = 20_000
_HUES = tuple(k / 10 for k in range(10))
_FACTORS = [
    Factor("floor_hue", _HUES),
    Factor("wall_hue", _HUES),
    Factor("object_hue", _HUES),
    Factor("scale", tuple((21 + 2 * k) / 28 for k in range(8))),  # 0.75 to 1.25
    Factor("shape", ("cube", "cylinder", "sphere", "capsule")),
    Factor("orientation", tuple(30 * (k - 7) / 7 for k in range(15))),  # degrees
]


def read(request: Request) -> Contents:
    (path,) = request.expect_files(1)
    with open_hdf5(path) as file:
        rows = len(_open_dataset(path, file, "images", _IMAGE, "u"))
        labels = _open_dataset(path, file, "labels", (len(_FACTORS),), "f")
        if len(labels) != rows:
            raise damage_error(path, f"it has {len(labels)} labels for {rows} images")
        indices = _index_labels(path, labels[:])
    return Contents((rows, 3, _SIDE, _SIDE), np.uint8, _read_blocks(path), _FACTORS, indices)


def _open_dataset(
    path: Path, file: h5py.File, name: str, row_shape: tuple[int, ...], kind: str
) -> h5py.Dataset:
    found = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(found, h5py.Dataset):
        raise damage_error(path, f"it holds no dataset `{name}`")
    wide_pixels = kind == "u" and found.dtype.itemsize > 1
    if found.shape[1:] != row_shape or found.dtype.kind != kind or wide_pixels or not len(found):
        held = f"{found.dtype} {found.shape}"
        raise damage_error(path, f"`{name}` is {held}; rows must be {row_shape}")
    require_fully_written(path, found)
    return found


def _index_labels(path: Path, labels: np.ndarray) -> np.ndarray:
    indices = np.empty(labels.shape, np.int32)
    for place, factor in enumerate(_FACTORS):
        values = np.array(factor.values if factor.is_numeric else range(len(factor.values)), float)
        indices[:, place] = np.searchsorted((values[:-1] + values[1:]) / 2, labels[:, place])
        if not np.allclose(values[indices[:, place]], labels[:, place], rtol=0, atol=1e-4):
            raise damage_error(path, f"it holds a {factor.name} that 3D Shapes does not have")
    return indices


def _read_blocks(path: Path) -> Iterator[np.ndarray]:
    with open_hdf5(path) as file:
        images = file["images"]
        # Whole rows of chunks: any other slice would unpack each chunk many times.
        step = min(images.chunks[0] if images.chunks else 1024, _MOST_BLOCK_ROWS)
        for start in range(0, len(images), step):
            if _is_tiled(images):
                yield _unpack_tiles(images, start)
            else:
                yield images[start : start + step].transpose(0, 3, 1, 2)


def _is_tiled(images: h5py.Dataset) -> bool:
    """Return whether chunks are plain gzip tiles of one channel, as in the published file."""
    if images.compression != "gzip" or images.id.get_create_plist().get_nfilters() != 1:
        return False
    rows, height, width, channels = images.chunks
    return bool(rows <= _MOST_BLOCK_ROWS and channels == 1 and _SIDE % height == _SIDE % width == 0)


def _unpack_tiles(images: h5py.Dataset, start: int) -> np.ndarray:
    """Return one row of chunks. HDF5 would unpack it on one core, a byte at a time."""
    rows, height, width, _ = images.chunks
    block = np.empty((rows, 3, _SIDE, _SIDE), np.uint8)

    def unpack_strip(corner: tuple[int, int]) -> None:
        channel, top = corner
        strip = np.empty((rows, height, _SIDE // width), f"V{width}")
        for place in range(_SIDE // width):
            skipped, tile = images.id.read_direct_chunk((start, top, place * width, channel))
            if not skipped:
                stream = zlib.decompressobj()
                tile = stream.decompress(tile, rows * height * width + 1)
                if not stream.eof:
                    raise ValueError("a chunk is cut short or too long")
            strip[:, :, place] = np.frombuffer(tile, strip.dtype).reshape(rows, height)
        block[:, channel, top : top + height] = strip.view(np.uint8)

    list(ordered_map(unpack_strip, product(range(3), range(0, _SIDE, height))))
    return block[: len(images) - start]
