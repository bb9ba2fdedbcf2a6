"""Read arrays from a binary file, gzipped or not, without trusting the sizes it claims."""

import gzip
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import numpy as np

from samebits.base.errors import SamebitsError

MOST_DEFLATE_RATIO = 1032  # deflate cannot pack tighter than this
_BLOCK_BYTES = 1 << 22
_LARGEST_ROW = 1 << 28


def damage_error(path: Path, reason: object) -> SamebitsError:
    return SamebitsError(
        f"{path.name} is damaged or in another format: {reason}. Replace it with a whole copy."
    )


@contextmanager
def open_maybe_gzip(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, gzipped or not. Read it to the end: only then is gzip's checksum verified."""
    try:
        with gzip.open(path) if _is_gzip(path) else path.open("rb") as file:
            yield cast("IO[bytes]", file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damage_error(path, error) from None


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, OSError) as error:
        raise damage_error(path, error) from None


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def read_header(path: Path, layout: str) -> tuple[int, ...]:
    """Return the numbers that a `struct` layout finds at the start of the file."""
    with open_maybe_gzip(path) as file:
        header = file.read(struct.calcsize(layout))
    if len(header) < struct.calcsize(layout):
        raise damage_error(path, "it ends inside its header")
    return struct.unpack(layout, header)


class PackedArray:
    """A C-order array that fills a file after `offset` bytes of header."""

    def __init__(self, path: Path, offset: int, shape: tuple[int, ...], dtype: str) -> None:
        self.path, self.offset, self.shape, self.dtype = path, offset, shape, np.dtype(dtype)
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        capacity = path.stat().st_size * (MOST_DEFLATE_RATIO if _is_gzip(path) else 1)
        fits = shape[0] * self._row_bytes <= capacity and self._row_bytes <= _LARGEST_ROW
        if min(shape) < 1 or not fits:
            raise damage_error(path, f"its header claims the shape {shape}, which it cannot hold")

    def blocks(self) -> Iterator[np.ndarray]:
        rows = max(1, _BLOCK_BYTES // self._row_bytes)
        with open_maybe_gzip(self.path) as file:
            file.read(self.offset)
            for start in range(0, self.shape[0], rows):
                wanted = min(rows, self.shape[0] - start) * self._row_bytes
                content = file.read(wanted)
                if len(content) < wanted:
                    raise damage_error(self.path, f"it ends before its {self.shape[0]} rows do")
                yield np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])
            if file.read(1):
                raise damage_error(self.path, f"it goes on after its {self.shape[0]} rows")

    def whole(self) -> np.ndarray:
        return np.concatenate(list(self.blocks()))
