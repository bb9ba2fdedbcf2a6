"""Delimited text: commas, semicolons, tabs or bars, in the usual encodings."""

import csv
import logging
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from samebits.base.errors import SamebitsError
from samebits.base.spelling import flag
from samebits.readers.encoding import detect_encoding, encoding_error
from samebits.readers.schema.cells import Cells, name_key
from samebits.readers.schema.rows import HEAD_ROWS, Row, gather_cells
from samebits.readers.settings import TableSettings

log = logging.getLogger(__name__)

SETTINGS = {"table"}
LAYOUT = {"encoding", "delimiter", "quotes", "header_rows"}

_DELIMITERS = ",;\t|"
_LONGEST_CELL = 1 << 24
_QUOTES: dict[str, dict[str, Any]] = {
    "double": {},
    "backslash": {"escapechar": "\\", "doublequote": False},
    "none": {"quoting": csv.QUOTE_NONE},
}


def cells(path: Path, settings: TableSettings) -> Cells:
    encoding = settings.encoding or detect_encoding(path)
    quotes = _QUOTES[settings.quotes or "double"]
    csv.field_size_limit(_LONGEST_CELL)
    try:
        with path.open(encoding=encoding, newline="") as file:
            first = file.readline().removeprefix("\ufeff")
            if first.count("\0") > len(first) / 3:  # UTF-16 with no byte order mark
                raise UnicodeError
            head = [first, *islice(file, HEAD_ROWS)]
            delimiter = _detect_delimiter(head, settings, quotes)
            rows = _read_rows(path, chain(head, file), delimiter, quotes)
            return gather_cells(path, rows, settings, encoding=encoding, delimiter=delimiter)
    except (UnicodeError, LookupError):
        raise encoding_error(path, encoding) from None


def _detect_delimiter(head: list[str], settings: TableSettings, quotes: dict[str, Any]) -> str:
    """Return the one that finds most known names, else the schema's, else the most regular."""
    known = set(map(name_key, settings.columns))

    def score(delimiter: str) -> tuple[int, bool, int, int]:
        try:
            rows = list(csv.reader(head, delimiter=delimiter, skipinitialspace=True, **quotes))
        except csv.Error:
            rows = []
        names = max((len(known.intersection(map(name_key, row))) for row in rows), default=0)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        is_usual = delimiter == settings.delimiter and bool(names or count > len(rows) / 2)
        return names, is_usual, count, width

    return max(dict.fromkeys((settings.delimiter or "") + _DELIMITERS), key=score)


def _read_rows(
    path: Path, lines: Iterator[str], delimiter: str, quotes: dict[str, Any]
) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True, **quotes)
    line = 1
    try:
        for row in reader:
            if reader.line_num > line:
                _refuse_swallowed_rows(path, line, row, delimiter)
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise SamebitsError(
            f"{path.name}, line {line}: {error}. Check the quotation marks from that line on. "
            + _advise_on_quotes()
        ) from None


def _refuse_swallowed_rows(path: Path, line: int, row: list[str], delimiter: str) -> None:
    """Refuse a cell that two stray quotation marks, such as ditto marks, made of whole rows."""
    lines = delimiter.join(row).splitlines()
    if len(row) < 2 or any(text.count(delimiter) != len(row) - 1 for text in lines):
        return
    where = f"{path.name}, line {line}: a cell in quotation marks runs over {len(lines)} lines"
    edges = (delimiter, "\r", "\n")
    if any(cell.startswith(edges) and cell.endswith(edges) for cell in row):
        raise SamebitsError(
            f"{where}, each a whole row. If they are ditto marks, fill them in. "
            f"{_advise_on_quotes()}"
        )
    log.warning(
        "%s that each look like a row. Check that those marks are meant. %s",
        *(where, _advise_on_quotes()),
    )


def _advise_on_quotes() -> str:
    return (
        f"If they are only text, pass {flag('quotes', 'none')}. "
        f'If a cell has \\" for one, pass {flag("quotes", "backslash")}.'
    )
