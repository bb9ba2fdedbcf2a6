"""Gather a sheet's rows into columns."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from samebits.base.errors import SamebitsError
from samebits.base.memory import require_memory
from samebits.readers.schema.cells import Cells, RawColumn, matches, tidy
from samebits.readers.schema.header import find_header
from samebits.readers.schema.numbers import NumberText
from samebits.readers.schema.typed import typed_mask
from samebits.readers.settings import TableSettings

Row = tuple[int, list[str]]  # a line number, and the cells

HEAD_ROWS = 100  # the header must be among these
_BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 500_000, 256


def gather_cells(path: Path, rows: Iterator[Row], settings: TableSettings, **layout: Any) -> Cells:
    """Return the rows below the header as columns.

    `layout` has no `delimiter` for a workbook, whose rows may stop at their last filled cell.
    """
    require_memory(3 * path.stat().st_size, path.name, "Use fewer rows or columns.")
    delimiter, start, head = layout.get("delimiter"), [], []
    for row in rows:
        start.append(row)
        if _is_filled(row[1]):
            head.append(row)
        if len(head) == HEAD_ROWS:
            break
    if not head:
        raise SamebitsError(f"{path.name} is empty. Check the file.")
    names, header_rows = find_header([cells for _, cells in head], settings, delimiter)
    own = [head[place] for place in header_rows]
    after = own[-1][0] if own else 0
    # Files that were joined repeat their header. A row may equal one of numbers, or of one name.
    repeats = [c for _, c in own if len(c) > 1 and not NumberText.of(c).is_number.all()]
    body = chain((row for row in start if row[0] > after), rows)
    table = _TableBuilder(path, names, delimiter, own[0][0] if own else head[0][0])
    while block := list(islice(body, max(_FEWEST_BLOCK_ROWS, _BLOCK_CELLS // table.width))):
        table.add([row for row in block if row[1] not in repeats])
    subheaders = [tidy(cell) for _, cells in own[1:] for cell in cells if tidy(cell)]
    found = {"header_rows": len(own), "subheaders": list(dict.fromkeys(subheaders))}
    return table.cells(layout | found)


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


class _TableBuilder:
    def __init__(self, path: Path, names: list[str], delimiter: str | None, line: int) -> None:
        self.path, self.names, self.delimiter, self.first_line = path, names, delimiter, line
        self.width = len(names)
        self.named = max(place for place, name in enumerate(names) if name.strip()) + 1
        self.chunks: list[list[pa.Array]] = [[] for _ in names]
        self.typed = [np.empty((0, self.width), bool)]
        self.lines = [np.empty(0, np.int64)]
        self.empty_rows: list[int] = []
        self.count = 0  # the rows so far
        self.end = 0  # the same, without blank lines at the end

    def add(self, block: list[Row]) -> None:
        flat: list[str] = []
        lines, width = [], self.width
        for line, cells in block:
            is_filled = (cells and cells[0].strip()) or _is_filled(cells)
            # A line with nothing on it is a row only where a row has no delimiter to show.
            if not is_filled and self.delimiter and len(cells) <= 1 < width:
                continue
            if not is_filled:
                self.empty_rows.append(self.count)
                flat += [""] * width
            else:
                flat += cells if len(cells) == width else self._fit_to_width(line, cells)
            lines.append(line)
            self.count += 1
            if is_filled or (self.delimiter and cells):
                self.end = self.count
        text = pa.array(flat, pa.string())
        for place, chunk in enumerate(self.chunks):
            chunk.append(text.take(np.arange(place, len(flat), width)))
        self.lines.append(np.array(lines, np.int64))
        if not self.delimiter:
            self.typed.append(typed_mask(flat).reshape(-1, width))

    def _fit_to_width(self, line: int, cells: list[str]) -> list[str]:
        if (self.delimiter and len(cells) < self.named) or _is_filled(cells[self.width :]):
            hint = f"; a cell that holds {self.delimiter!r} needs quotes" if self.delimiter else ""
            raise SamebitsError(
                f"{self.path.name}, line {line} has {len(cells)} cells, and line "
                f"{self.first_line} has {self.named}. Correct or remove that line{hint}."
            )
        return (cells + [""] * self.width)[: self.width]

    def cells(self, layout: dict[str, Any]) -> Cells:
        columns, typed = [], np.concatenate(self.typed)[: self.end]
        for place, (name, chunk) in enumerate(zip(self.names, self.chunks, strict=True)):
            values = pa.chunked_array(chunk, pa.string()).slice(0, self.end)
            if tidy(name) or matches(values, r"[^\s\pZ]").any():
                numbers = typed[:, place] if typed[:, place].any() else None
                columns.append(
                    RawColumn(tidy(name) or f"unnamed {place + 1}", values, typed=numbers)
                )
        empty_rows = [row for row in self.empty_rows if row < self.end]
        lines = np.concatenate(self.lines)[: self.end]
        return Cells(self.path.name, columns, lines, empty_rows, layout)
