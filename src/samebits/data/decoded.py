"""The one representation that every format decodes to. docs/formats.md describes its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import setting
from samebits.base.storage import read_versioned
from samebits.data.arrays import read_array

SPLITS = ("train", "val", "test")
PART_NAMES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
MISSING = -1  # the index of a factor that has no value in a row
UNSEEN = -2  # the code of a category that the training rows do not have

Level = str | int | float


@dataclass(frozen=True)
class Factor:
    """A column of indices into `values`: names, or the true numbers behind the levels."""

    name: str
    values: tuple[Level, ...]
    is_input: bool = False  # a table's categories are inputs; an image's labels are not

    @property
    def is_numeric(self) -> bool:
        return not any(isinstance(value, str) for value in self.values)


def level_codes(values: Sequence[Level], levels: Sequence[Level]) -> np.ndarray:
    """Return a table from indices into `values` to indices into `levels`. MISSING stays so."""
    places = {level: place for place, level in enumerate(levels)}
    return np.array([*(places.get(value, UNSEEN) for value in values), MISSING])


class Decoded:
    """A decoded folder, memory-mapped.

    `x` is uint8 images (N, C, H, W), float32 signals (N, C, L), int32 token ids (N, L), or a
    table's numeric `columns` with NaN for missing.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.meta: dict[str, Any] = read_versioned(folder / "meta.json")
        self.x = read_array(folder / "x.npy", mapped=True)
        self.indices = read_array(folder / "factors.npy", mapped=True)
        self.columns: list[str] = self.meta["columns"]
        self.factors = {
            entry["name"]: Factor(entry["name"], tuple(entry["values"]), entry["is_input"])
            for entry in self.meta["factors"]
        }
        self._factor_places = {name: place for place, name in enumerate(self.factors)}
        self._column_places = {name: place for place, name in enumerate(self.columns)}

    def __len__(self) -> int:
        return len(self.x)

    @property
    def is_images(self) -> bool:
        return self.x.ndim == 4

    @property
    def is_signals(self) -> bool:
        return self.x.ndim == 3

    @property
    def is_tokens(self) -> bool:
        return self.x.dtype.kind == "i"

    @property
    def is_table(self) -> bool:
        return self.x.ndim == 2 and not self.is_tokens

    def optional(self, name: str) -> np.ndarray | None:
        """Return `clean` (noiseless points), `parts` (the source's split) or `source_rows`."""
        path = self.folder / f"{name}.npy"
        return read_array(path, mapped=True) if path.exists() else None

    def source_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's place in the source, counted from 0, or its picture's name."""
        known = self.optional("source_rows")
        return rows * self.meta["settings"]["stride"] if known is None else np.asarray(known[rows])

    def require(self, name: str, key: str) -> None:
        """Refuse a setting `key` that names no factor or column."""
        if name not in self.factors and name not in self._column_places:
            known = choices([*self.factors, *self.columns], name)
            raise SamebitsError(f"{key} is {name!r}, which this dataset does not have. {known}")

    def stored(self, name: str) -> np.ndarray:
        """Return a factor's indices, or a column's numbers."""
        if name in self.factors:
            return self.indices[:, self._factor_places[name]]
        return self.x[:, self._column_places[name]]

    def levels(self, name: str) -> tuple[Factor, np.ndarray]:
        """Return a factor and its indices. A numeric column becomes one, a level for each value."""
        stored = self.stored(name)
        if name in self.factors:
            return self.factors[name], np.asarray(stored)
        values = np.unique(stored[~np.isnan(stored)])
        names = tuple(str(int(v)) if v.is_integer() else repr(v) for v in values.tolist())
        indices = np.where(np.isnan(stored), MISSING, np.searchsorted(values, stored))
        return Factor(name, names), indices

    def numbers(self, name: str) -> np.ndarray:
        """Return a column, or a factor's true values, as float64 with NaN for missing."""
        if name not in self.factors:
            return self.stored(name).astype(np.float64)
        try:
            values = np.array([*map(float, self.factors[name].values), np.nan])
        except ValueError:
            raise SamebitsError(
                f"{name} holds names, not numbers, so it cannot be regressed. "
                f"Set {setting('train.task', 'classify')}, or choose another target."
            ) from None
        return np.asarray(values[self.stored(name)])


def read_rows(folder: Path, split: str) -> np.ndarray:
    """Return the row numbers of one split, from the split or filter stage's folder."""
    return read_array(folder / f"{split}.npy")


def read_splits(folder: Path) -> dict[str, np.ndarray]:
    return {split: read_rows(folder, split) for split in SPLITS}
