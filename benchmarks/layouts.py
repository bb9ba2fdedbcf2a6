"""Write files in each source's real layout, from the format's description. Tests use them too."""

import gzip
import io
import struct
import tarfile
import zlib
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import scipy.io

SHAPES_SIZES = (10, 10, 10, 8, 4, 15)


def write_idx(path: Path, array: np.ndarray) -> None:
    header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes(), 1))


def write_norb_matrix(path: Path, array: np.ndarray) -> None:
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    sizes = [*array.shape, 1, 1][: max(3, array.ndim)]
    with gzip.open(path, "wb", 1) as file:
        file.write(struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes))
        file.write(np.ascontiguousarray(array).reshape(-1).data)


def write_norb(paths: Iterable[Path], pairs: np.ndarray, labels: np.ndarray) -> None:
    """dat, cat and info. `labels` are category, instance, elevation, azimuth index, lighting."""
    stored = (labels * [1, 1, 1, 2, 1]).astype("<i4")
    for path, array in zip(paths, (pairs, stored[:, 0], stored[:, 1:]), strict=True):
        write_norb_matrix(path, array)


def mat_file(views: np.ndarray) -> bytes:
    """`views` is height, width, channel, azimuth, elevation."""
    content = io.BytesIO()
    scipy.io.savemat(content, {"im": views}, do_compression=True)
    return content.getvalue()


def write_tar(path: Path, members: Mapping[str, bytes]) -> None:
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def write_cars(path: Path, cars: Mapping[str, bytes]) -> None:
    """list.txt has the order of `cars`; the archive has the opposite, and another folder."""
    members = {f"data/cars/{name}.mat": cars[name] for name in reversed(list(cars))}
    listing = "".join(f"{name}\n" for name in cars).encode()
    write_tar(path, {"data/sprites/list.txt": b"other", **members, "data/cars/list.txt": listing})


def shapes_labels(indices: np.ndarray) -> np.ndarray:
    hues = np.linspace(0, 0.9, 10)
    values = (
        hues,
        hues,
        hues,
        np.linspace(0.75, 1.25, 8),
        np.arange(4.0),
        np.linspace(-30, 30, 15),
    )
    return np.column_stack([found[column] for found, column in zip(values, indices.T, strict=True)])


def write_shapes(path: Path, images: np.ndarray, indices: np.ndarray, chunk_rows: int) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("images", data=images, chunks=(chunk_rows, 4, 4, 1), compression="gzip")
        file.create_dataset("labels", data=shapes_labels(indices), compression="gzip")


def write_repeated_shapes(path: Path, block: np.ndarray, rows: int) -> None:
    """`rows` images, with `block` as every row of chunks: packing 6 GB would take minutes."""
    indices = np.column_stack(np.unravel_index(np.arange(rows), SHAPES_SIZES))
    with h5py.File(path, "w") as file:
        file.create_dataset("labels", data=shapes_labels(indices), compression="gzip")
        images = file.create_dataset(
            "images", (rows, 64, 64, 3), np.uint8, chunks=(len(block), 4, 4, 1), compression="gzip"
        )
        for y, x, channel in product(range(0, 64, 4), range(0, 64, 4), range(3)):
            tile = zlib.compress(block[:, y : y + 4, x : x + 4, channel].tobytes(), 4)
            for start in range(0, rows, len(block)):
                images.id.write_direct_chunk((start, y, x, channel), tile)


def write_arff(path: Path, attributes: Mapping[str, str], lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write("% generated\n@relation generated\n")
        file.writelines(f"@attribute '{name}' {kind}\n" for name, kind in attributes.items())
        file.write("@data\n")
        file.writelines(f"{line}\n" for line in lines)


def pixel_attributes() -> dict[str, str]:
    return {f"pixel{k}": "real" for k in range(1, 785)} | {"class": "{0,1,2,3,4,5,6,7,8,9}"}
