"""What a format's reader is given, and what it gives back."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from samebits.base.errors import SamebitsError
from samebits.data.decoded import Factor
from samebits.readers.settings import DecodeSettings


@dataclass(frozen=True)
class Request:
    files: list[Path]  # in the order of source.yaml
    options: dict[str, Any]  # from source.yaml
    settings: DecodeSettings

    def expect_files(self, *counts: int) -> list[Path]:
        if len(self.files) not in counts:
            wanted = " or ".join(map(str, counts))
            raise SamebitsError(
                f"source.yaml lists {len(self.files)} files, and its format takes {wanted}. "
                "docs/formats.md gives their order."
            )
        return self.files


@dataclass(frozen=True)
class Contents:
    """A source's rows. `blocks` streams `x`, which may be far larger than memory."""

    shape: tuple[int, ...]
    dtype: type[np.generic]
    blocks: Iterable[np.ndarray]
    factors: list[Factor]
    indices: np.ndarray  # (rows, factors)
    columns: list[str] = field(default_factory=list)
    clean: np.ndarray | None = None
    parts: np.ndarray | None = None  # the source's own split: 0 train, 1 val, 2 test
    source_rows: np.ndarray | None = None  # pictures' names, or rows' places if some were left out
    val_is_last: bool = False  # by custom, validation takes the last training rows
    pixel_max: int = 255
    reading: dict[str, Any] = field(default_factory=dict)


def train_then_test(train_rows: int, test_rows: int) -> np.ndarray:
    """Return `parts` for a source that lists its training rows first."""
    return np.repeat(np.array([0, 2], np.int8), [train_rows, test_rows])
