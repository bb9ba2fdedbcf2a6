"""Find a sheet's header: below any title, of one row, several or none."""

from collections import Counter
from itertools import pairwise, zip_longest

import numpy as np
import pyarrow.compute as pc

from samebits.readers.schema.cells import Cells, name_key, numbered_names, tidy
from samebits.readers.schema.column_reader import MISSING_NUMBER, ColumnReader
from samebits.readers.schema.column_types import content_type
from samebits.readers.schema.dates import DateFormat
from samebits.readers.schema.numbers import NumberText
from samebits.readers.settings import TableSettings


def find_header(
    head: list[list[str]], settings: TableSettings, delimiter: str | None
) -> tuple[list[str], range]:
    """Return the column names, and the header's rows within `head`, the first filled rows."""
    known = set(map(name_key, settings.columns))
    found = [len(known.intersection(map(name_key, cells))) for cells in head]
    counts = [sum(bool(cell.strip()) for cell in cells) for cells in head]
    # New rows for a model may come with the names that it gave to unnamed columns.
    if settings.header_rows == 0 and not (settings.order and found[0] > counts[0] / 2):
        return numbered_names(len(head[0]) if delimiter else max(map(len, head))), range(0)
    # The first row with the most known names, or else the first as full as the table is.
    usual = Counter(counts).most_common(1)[0][0]
    full = max(usual - 1, min(usual, 2))
    start = max(range(len(head)), key=lambda k: (found[k], counts[k] >= full))
    rows = range(start, start + 1)
    if settings.subheaders:
        rows = _with_subheaders(head, start, set(map(name_key, settings.subheaders)))
    elif (settings.header_rows or 0) > 1:
        rows = _find_header_rows(head, start, settings.header_rows or 0)
    names = _join_header_rows(head[rows.start : rows.stop])
    if delimiter and _has_row_names(len(names), head[rows.stop :], delimiter):
        names = ["", *names]
    return names, rows


def _find_header_rows(head: list[list[str]], start: int, count: int) -> range:
    """Return the `count` header rows. Group names have gaps, so they may begin above `start`."""

    def is_data(place: int) -> bool:
        patterns = [NumberText.of(cells).is_number.tolist() for cells in head[place : place + 2]]
        return len(patterns) == 2 and patterns[0] == patterns[1] and any(patterns[0])

    full = start
    while start and full - start < count - 1:
        if not any(map(str.strip, head[start - 1][1:])) and not is_data(start + count - 1):
            break  # the row above is a title
        start -= 1
    return range(start, min(len(head), start + count))


def _with_subheaders(head: list[list[str]], start: int, subheaders: set[str]) -> range:
    """Return the header's rows: `start`, and its neighbours that hold only known `subheaders`."""

    def is_subheader(place: int) -> bool:
        filled = set(map(name_key, head[place])) - {""} if place < len(head) else set()
        is_data = filled != subheaders and NumberText.of(list(filled)).is_number.all()
        return filled <= subheaders and not is_data

    while start and is_subheader(start):
        start -= 1
    stop = start + 1
    while is_subheader(stop):
        stop += 1
    return range(start, stop)


def _join_header_rows(rows: list[list[str]]) -> list[str]:
    """Return the top row's names. A blank or spanning one is joined to the cells below it."""
    if len(rows) == 1:
        return rows[0]
    columns = [[tidy(cell) for cell in cells] for cells in zip_longest(*rows, fillvalue="")]
    for left, cells in pairwise(columns):
        if not cells[0] and any(cells) and any(left[1:]):
            cells[0] = left[0]
    uses = Counter(cells[0] for cells in columns)
    return [
        cells[0] if cells[0] and uses[cells[0]] == 1 else " ".join(filter(None, cells))
        for cells in columns
    ]


def _has_row_names(width: int, body: list[list[str]], delimiter: str) -> bool:
    """Whether the first column is R's row names, which have no header, and not a split 1,5."""
    firsts = [cells[0].strip() for cells in body]
    if {len(cells) for cells in body} != {width + 1} or len(set(firsts)) < len(firsts):
        return False
    is_split_number = all(c[0].strip(" -").isdecimal() and c[1].isdecimal() for c in body)
    counts_rows = firsts == [str(number + 1) for number in range(len(firsts))]
    is_padding = not any(cells[-1].strip() for cells in body)
    is_plain = counts_rows or delimiter != "," or not is_split_number
    return is_plain and not is_padding and (counts_rows or not _are_decimals(firsts))


def _are_decimals(texts: list[str]) -> bool:
    found = NumberText.of(texts)
    return bool(found.is_number.all() and found.proven_marks())


def names_are_data(cells: Cells, missing: list[str]) -> bool:
    """Return whether the row that was taken for the header is like the rows below it."""
    reader, names = ColumnReader(cells, missing), [column.name for column in cells.columns]
    found, blanks = NumberText.of(names), {*MISSING_NUMBER, *map(name_key, missing)}
    numbers, votes = [], 0
    for place, name in enumerate(names):
        if name_key(name) in blanks or name == f"unnamed {place + 1}":
            continue
        kind = content_type(reader, place)
        if kind == "category":
            text = reader.text(place)
            if pc.any(pc.equal(text, name)).as_py():
                votes += 1
            elif pc.count_distinct(text).as_py() <= len(text) / 5:
                votes -= 1
        elif kind == "date" and DateFormat().possible_days(name):
            votes += 1
        elif kind == "number" and found.is_number[place]:
            numbers.append(place)
        else:
            return False
    steps = np.diff(np.fmax(found.values("."), found.values(","))[numbers])
    # Names may be numbers too: 0, 1, 2, or years, or wavelengths.
    is_series = len(steps) and ((steps == 1).all() or (len(steps) >= 5 and (steps > 0).all()))
    return votes + (0 if is_series else len(numbers)) > 0
