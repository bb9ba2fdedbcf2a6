"""Arrays that may be larger than memory. A small one is always an ordinary array."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from samebits.base.cache import cache_folder
from samebits.base.errors import SamebitsError
from samebits.base.memory import host_memory

BLOCK_VALUES = 1 << 20  # which stay in a processor's last cache


@cache
def largest_resident() -> int:
    """Return the size in bytes above which an array stays on disk."""
    return min(1 << 29, host_memory() // 16)


@dataclass(frozen=True)
class LazyRows:
    """`convert(source[rows])`, of which only the rows that are indexed are ever read."""

    source: np.ndarray
    rows: np.ndarray
    convert: Callable[[np.ndarray], np.ndarray]  # of each row by itself. It may work in place

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = self.rows[index]
        found = self.convert(np.asarray(self.source)[np.atleast_1d(rows)])
        return np.ascontiguousarray(found if np.ndim(rows) else found[0])

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self[:1].shape[1:]

    @cached_property
    def nbytes(self) -> int:
        return len(self) * self[:1].nbytes


Rows = np.ndarray | LazyRows


def select_rows(
    source: Rows,
    index: np.ndarray | slice,
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Rows:
    """Return `convert(source[index])`: as an array if it is small, and otherwise read on demand."""
    if isinstance(source, LazyRows):
        assert convert is np.asarray
        found = replace(source, rows=source.rows[index])
    else:
        found = LazyRows(source, np.arange(len(source))[index], convert)
    read = len(found) * found.source[:1].nbytes
    return found if max(read, found.nbytes) > largest_resident() else found[:]


def row_slices(shape: Sequence[int], multiple: int = 1) -> Iterator[slice]:
    """Yield consecutive blocks of an array's rows, each a multiple of `multiple` long."""
    step = multiple * max(1, BLOCK_VALUES // max(1, multiple * math.prod(shape[1:])))
    return (slice(start, start + step) for start in range(0, shape[0], step))


def row_blocks(array: Rows) -> Iterator[np.ndarray]:
    return (array[block] for block in row_slices(array.shape))


def scratch_array(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Like `np.empty`, but a large one is mapped from a file with no name in the cache's folder."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= largest_resident():
        return np.empty(shape, dtype)
    (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(folder).free):  # a full disk would be a SIGBUS
        raise SamebitsError(
            f"the data needs {size / 1e9:,.1f} GB of room in {folder}, which has {free / 1e9:,.1f} "
            "GB. Set SAMEBITS_CACHE to a folder on a larger disk, or use fewer rows."
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=tuple(shape)))
