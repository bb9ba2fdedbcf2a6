"""Open the arrays of an .npz, an HDF5 file, or a folder of .npy files. Large ones are mapped."""

import math
import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from samebits.base.errors import SamebitsError
from samebits.data.streaming import largest_resident, row_blocks, row_slices, scratch_array
from samebits.readers.binary import MOST_DEFLATE_RATIO, damage_error, open_zip

HDF5_ENDINGS = (".h5", ".hdf5", ".hdf")
_PIECE_BYTES = 1 << 22

_NpyHeader = tuple[tuple[int, ...], bool, np.dtype]  # shape, is in Fortran's order, dtype


def holds_arrays(path: Path) -> bool:
    if path.is_dir():
        return bool(list_npy_files(path))
    return path.suffix.lower() in (".npz", ".npy", *HDF5_ENDINGS)


def list_npy_files(path: Path) -> list[Path]:
    """Return the .npy files that lie directly in a folder, or the file itself."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.glob("[!.]*.[nN][pP][yY]") if file.is_file())


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays by name. All have one length, and none may be changed."""
    if path.is_dir() or path.suffix.lower() == ".npy":
        arrays = _read_npy(path)
    else:
        arrays = _read_hdf5(path) if path.suffix.lower() in HDF5_ENDINGS else _read_npz(path)
    shapes = {name: array.shape for name, array in arrays.items()}
    if len({shape[:1] for shape in shapes.values()}) != 1 or () in shapes.values():
        raise SamebitsError(
            f"{path.name} holds {str(shapes)[:500]}. Every array needs one entry for each row."
        )
    return arrays


def _read_npy(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    for file in list_npy_files(path):
        try:
            with file.open("rb") as opened:
                header = _read_npy_header(opened, file.stat().st_size, file.name)
                arrays[file.stem] = _memory_map(file, opened.tell(), header)
        except ValueError as error:
            raise damage_error(file, error) from None
    kinds = Counter((re.sub(r"\d+", "N", name), x.shape[1:]) for name, x in arrays.items())
    for (pattern, row), count in kinds.items():
        if count >= (2 if row else 3):
            raise SamebitsError(
                f"{path.name} has {count} files named like {pattern}.npy, which may be rows, parts "
                "or columns. Join them with np.stack or np.concatenate: each file is one array, "
                "with an entry for every row."
            )
    return arrays


def _read_npy_header(file: IO[bytes], size: int, name: str) -> _NpyHeader:
    """Return the header, after checking that the file's `size` agrees with it."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject or dtype.names:
        raise SamebitsError(
            f"{name} holds Python objects or records. "
            "Save it as numbers, or as text with .astype(str)."
        )
    if math.prod(shape) * dtype.itemsize != size - file.tell():
        raise ValueError(f"{name} claims a shape that it does not hold")
    return shape, is_fortran, dtype


def _memory_map(path: Path, offset: int, header: _NpyHeader) -> np.ndarray:
    shape, is_fortran, dtype = header
    if not math.prod(shape) * dtype.itemsize:
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(path, dtype, "r", offset, shape, "F" if is_fortran else "C"))


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    with open_zip(path) as archive:
        for entry in archive.infolist():
            if entry.file_size > max(entry.compress_size, 1) * MOST_DEFLATE_RATIO:
                raise ValueError(f"{entry.filename} claims a size that it does not hold")
            with archive.open(entry) as file:
                header = _read_npy_header(file, entry.file_size, f"{path.name}: {entry.filename}")
                is_stored = entry.compress_type == zipfile.ZIP_STORED
                if is_stored and entry.file_size > largest_resident():
                    array = _memory_map(path, _content_offset(path, entry) + file.tell(), header)
                    while file.read(_PIECE_BYTES):  # to its end, where its CRC is checked
                        pass
                else:
                    array = _read_array(file, entry.file_size - file.tell(), header)
            arrays[entry.filename.removesuffix(".npy")] = array
    return arrays


def _content_offset(path: Path, entry: zipfile.ZipInfo) -> int:
    """Return where a member's data begins: after 30 bytes that end with two fields' lengths."""
    with path.open("rb") as file:
        file.seek(entry.header_offset + 26)
        return int(entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4))))


def _read_array(file: IO[bytes], size: int, header: _NpyHeader) -> np.ndarray:
    shape, is_fortran, dtype = header
    memory = scratch_array([size], np.uint8)
    for start in range(0, size, _PIECE_BYTES):
        piece = memory[start : start + _PIECE_BYTES]
        piece[:] = np.frombuffer(file.read(len(piece)), np.uint8, len(piece))
    return np.ndarray(shape, dtype, memory.data, order="F" if is_fortran else "C")


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, zlib.error) as error:
        raise damage_error(path, error) from None


def require_fully_written(path: Path, dataset: Any) -> None:
    """Refuse a dataset that is partly unwritten or in other files: HDF5 would fill it in."""
    name = dataset.name.removeprefix("/")
    if dataset.external or dataset.is_virtual:
        raise damage_error(path, f"`{name}` lies in other files")
    if dataset.chunks:
        counts = (-(-n // step) for n, step in zip(dataset.shape, dataset.chunks, strict=True))
        is_written = dataset.id.get_num_chunks() == math.prod(counts)
    else:
        is_written = dataset.id.get_storage_size() >= dataset.nbytes
    if not is_written or dataset.nbytes > path.stat().st_size * MOST_DEFLATE_RATIO:
        raise damage_error(path, f"`{name}` claims {len(dataset):,} rows, which it does not hold")


def _read_hdf5(path: Path) -> dict[str, np.ndarray]:
    """Return every group's arrays by path. A scalar describes the file, and is left out."""
    with open_hdf5(path) as file:
        names: list[str] = []
        file.visit(names.append)
        names = [name for name in names if getattr(file[name], "shape", None)]
        return {name: _read_dataset(path, file[name]) for name in names}


def _read_dataset(path: Path, dataset: Any) -> np.ndarray:
    import h5py

    require_fully_written(path, dataset)
    if h5py.check_string_dtype(dataset.dtype):
        return np.array(dataset.asstr("utf-8")[()], str)
    if dataset.dtype.hasobject or dataset.dtype.names:
        raise SamebitsError(
            f"{path.name}: {dataset.name} holds records, or rows of several lengths. Save plain "
            "arrays, or for a table of pandas', use to_parquet."
        )
    if dataset.ndim == 1 and (labels := h5py.check_enum_dtype(dataset.dtype)):
        names = {code: label for label, code in labels.items()}
        return np.array([names[code] for code in dataset[()].tolist()], str)
    array = _read_numbers(path, dataset)
    fill = dataset.attrs.get("_FillValue")  # netCDF's mark of a missing value
    are_pixels = array.ndim > 2 and array.dtype.kind != "f"
    if fill is None or are_pixels or not any((x == fill).any() for x in row_blocks(array)):
        return array
    if array.ndim > 2:
        raise SamebitsError(
            f"{path.name}: {dataset.name} holds its _FillValue, and signals can have no gaps. "
            "Fill them, or leave those rows out."
        )
    return np.where(array == fill, np.nan, array)


def _read_numbers(path: Path, dataset: Any) -> np.ndarray:
    if dataset.nbytes > largest_resident() and (offset := dataset.id.get_offset()) is not None:
        return _memory_map(path, offset, (dataset.shape, False, dataset.dtype))
    array = scratch_array(dataset.shape, dataset.dtype)
    # Whole rows of chunks: any other slice would unpack each chunk many times.
    for block in row_slices(dataset.shape, dataset.chunks[0] if dataset.chunks else 1):
        dataset.read_direct(array, block, block)
    return array
