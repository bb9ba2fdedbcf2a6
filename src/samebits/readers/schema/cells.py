"""A table as its file holds it, before any cell is interpreted."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits.base.errors import SamebitsError
from samebits.base.spelling import column_flag
from samebits.readers.settings import ColumnType

_MOST_FAULTS = 40


class TableError(SamebitsError):
    """Each of `fixes` is a change of the table's settings that would get past a fault."""

    def __init__(self, message: str, fixes: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.fixes = list(fixes)

    @classmethod
    def combine(cls, errors: Sequence["TableError"], *, is_fixed: bool = True) -> "TableError":
        lines = list(dict.fromkeys(line for error in errors for line in str(error).split("\n")))
        if len(lines) > _MOST_FAULTS:
            lines[_MOST_FAULTS:] = [f"and {len(lines) - _MOST_FAULTS} more"]
        fixes = [fix for error in errors for fix in error.fixes]
        return cls("\n".join(lines), fixes if is_fixed and all(x.fixes for x in errors) else [])


def tidy(text: str) -> str:
    """Return `text` without stray spaces, and with accents composed one way."""
    visible = text.replace("\0", "").replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def name_key(text: str) -> str:
    """Return a key for comparing names, which ignores case and stray spaces."""
    return tidy(text).casefold()


@dataclass(frozen=True)
class RawColumn:
    """One column, and what its file declares about it."""

    name: str
    values: pa.ChunkedArray  # text, integers or float64
    kind: ColumnType | None = None
    format: str | None = None
    typed: np.ndarray | None = None  # which cells of a text column the file holds as numbers
    unreadable: str | None = None  # its type, if it holds lists or the like and so no `values`
    ticks: int | None = None  # in a second, if the values are durations

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.values.type))


@dataclass(frozen=True)
class Cells:
    """A table's columns, with the name of its file in `origin`."""

    origin: str
    columns: list[RawColumn]
    lines: np.ndarray | None = None  # each row's line, for messages
    empty_rows: Sequence[int] = ()  # of a sheet: no data to train on, but rows to predict for
    layout: dict[str, Any] = field(default_factory=dict)  # the settings that found the cells
    source_rows: np.ndarray | None = None  # each row's first place, once some have been left out

    def __post_init__(self) -> None:
        if not self.columns or not len(self):
            raise SamebitsError(f"{self.origin} has no rows of data. Check the file.")

    def __len__(self) -> int:
        return len(self.columns[0].values)

    @cached_property
    def names(self) -> list[str]:
        """The columns' names. A repeated one is numbered as pandas does it: x, x.1, x.2."""
        taken, names = {column.name for column in self.columns}, []
        repeats: dict[str, int] = {}
        for column in self.columns:
            name = column.name
            while column.name in repeats and name in taken:
                repeats[column.name] += 1
                name = f"{column.name}.{repeats[column.name]}"
            repeats.setdefault(column.name, 0)
            taken.add(name)
            names.append(name)
        return names

    @property
    def renamed(self) -> dict[str, str]:
        """The numbered names, each with the name that it repeats."""
        pairs = zip(self.names, self.columns, strict=True)
        return {name: column.name for name, column in pairs if name != column.name}

    def require_unrepeated(self, used: Collection[str], known: Collection[str]) -> None:
        """Refuse a repeat of a name in `used`, unless its numbered name is in `known`."""
        keys = set(map(name_key, used))
        for numbered, name in self.renamed.items():
            if name_key(name) in keys and numbered not in known:
                raise SamebitsError(
                    f"{self.origin} has two columns named {name!r}. Rename one, or add the data "
                    "with a type for the second, such as "
                    f"{column_flag('type', numbered, 'ignore')}."
                )

    def find(self, name: str) -> int | None:
        """Return the place of the column `name`, or of the one that differs in case or spaces."""
        alike = self._places.get(name_key(name), [])
        same = [place for place in alike if self.names[place] == name] or alike
        return same[0] if len(same) == 1 else None

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, name in enumerate(self.names):
            places[name_key(name)].append(place)
        return places

    def column(self, place: int) -> RawColumn:
        """Return the column at `place`. Refuse one that holds lists or the like."""
        if kind := self.columns[place].unreadable:
            raise SamebitsError(
                f"{self.origin}: column {self.names[place]!r} holds {kind}, not numbers, text or "
                "dates. Leave it out, or give each of its parts a column."
            )
        return self.columns[place]

    def with_names(self, names: Sequence[str]) -> "Cells":
        pairs = zip(self.columns, names, strict=True)
        return replace(self, columns=[replace(column, name=name) for column, name in pairs])

    def drop_rows(self, rows: Sequence[int]) -> "Cells":
        if not len(rows):
            return self
        kept = np.ones(len(self), bool)
        kept[list(rows)] = False
        columns = [
            replace(c, values=c.values.filter(kept), typed=_where(c.typed, kept))
            for c in self.columns
        ]
        places = np.flatnonzero(kept) if self.source_rows is None else self.source_rows[kept]
        lines = _where(self.lines, kept)
        return replace(self, columns=columns, lines=lines, empty_rows=(), source_rows=places)

    def where(self, row: int) -> str:
        place = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.origin}, {place}"

    def cell_error(self, place: int, wrong: np.ndarray, problem: str, **fix: Any) -> "TableError":
        """Return an error about the first cell of a column where the mask `wrong` is true."""
        row = int(np.argmax(wrong))
        value = str(self.columns[place].values[row].as_py())[:60]
        message = f"{self.where(row)}, column {self.names[place]!r}: {value!r} {problem}"
        return TableError(message, [fix] if fix else [])


def _where(array: np.ndarray | None, mask: np.ndarray) -> np.ndarray | None:
    return None if array is None else array[mask]


def as_mask(flags: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.fill_null(flags, False))


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(text, pattern))


def numbered_names(count: int) -> list[str]:
    """Return names for columns that have none."""
    return [f"column_{place + 1}" for place in range(count)]
