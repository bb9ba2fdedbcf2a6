"""Write .npy and .npz files with bytes that no Python, numpy or operating system changes."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from samebits.base.errors import SamebitsError


def write_blocks(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[np.ndarray]
) -> None:
    """Write one C-order .npy from consecutive blocks of rows.

    Plain writes, not a memory map: a full disk is then an error, not a SIGBUS.
    """
    with path.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
        np.lib.format.write_array_header_1_0(file, header)
        written = 0
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).reshape(-1).data)
            written += len(block)
    if written != shape[0]:
        raise SamebitsError(f"the source gave {written} rows of the {shape[0]} that it declares.")


def write_array(path: Path, array: np.ndarray) -> None:
    write_blocks(path, array.shape, array.dtype, [array])


def read_array(path: Path, *, mapped: bool = False) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r" if mapped else None)
    except (FileNotFoundError, ValueError, EOFError):
        raise SamebitsError(f"{path} is missing or damaged. Run `dvc repro` to make it.") from None


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Like `np.savez`, whose zip headers record the operating system."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            content = io.BytesIO()
            np.save(content, array, allow_pickle=False)
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.create_system, entry.external_attr = 3, 0o644 << 16
            archive.writestr(entry, content.getvalue())
