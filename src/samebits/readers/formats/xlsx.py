"""One sheet of an Excel workbook."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.xml.constants import SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import flag
from samebits.readers.binary import damage_error
from samebits.readers.schema.cells import Cells, name_key
from samebits.readers.schema.rows import HEAD_ROWS, Row, gather_cells
from samebits.readers.schema.typed import as_text
from samebits.readers.settings import TableSettings

log = logging.getLogger(__name__)

SETTINGS = {"table"}
LAYOUT = {"sheet", "header_rows"}

_STRUCTURE = re.compile(rb"[<:](?:f|mergeCell)[\s/>]")


def cells(path: Path, settings: TableSettings) -> Cells:
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            sheet = _choose_sheet(path, book, settings)
            return gather_cells(path, _fill_merged_cells(path, sheet, settings), settings)
    except (SamebitsError, MemoryError):
        raise
    except Exception as error:  # from zipfile, zlib, the XML parser or openpyxl
        raise damage_error(path, error) from None


def _choose_sheet(path: Path, book: openpyxl.Workbook, settings: TableSettings) -> Any:
    """Return the sheet that the settings name, or else the one with most known columns."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # some programs write a wrong size, which would cut the rows
    if settings.sheet in sheets:
        return sheets[settings.sheet]
    known = set(map(name_key, settings.columns))
    found = {}
    for title, sheet in sheets.items():
        head = {name_key(cell) for _, row in _read_rows(sheet, HEAD_ROWS) for cell in row}
        found[title] = len(known & head)
    best = [title for title, count in found.items() if count == max(found.values())]
    if settings.sheet is not None or len(best) > 1:
        problem = f"no sheet {settings.sheet!r}" if settings.sheet else "several likely sheets"
        raise SamebitsError(
            f"{path.name} has {problem}. Name one with {flag('sheet')}. {choices(sheets)}"
        )
    if others := [title for title, count in found.items() if count and title != best[0]]:
        log.warning(
            "%s: read the sheet %r, and not %s. %s names another",
            *(path.name, best[0], ", ".join(map(repr, others)), flag("sheet")),
        )
    return sheets[best[0]]


def _read_rows(sheet: Any, most: int | None = None) -> Iterator[Row]:
    for number, row in enumerate(sheet.iter_rows(max_row=most, values_only=True), 1):
        yield number, [as_text(value) for value in row]


def _fill_merged_cells(path: Path, sheet: Any, settings: TableSettings) -> Iterator[Row]:
    """Yield the rows, with a merged cell's value in each cell that it covers."""
    merged, uncomputed = _find_merges_and_formulas(sheet)
    ignored = {name_key(name) for name, kind in settings.columns.items() if kind == "ignore"}
    unused: set[int] = set()
    spans: list[tuple[int, range, str]] = []  # the last row, the columns and the value
    for number, row in _read_rows(sheet):
        if number <= HEAD_ROWS:
            unused |= {place for place, cell in enumerate(row) if name_key(cell) in ignored}
        if needed := [cell for place, cell in uncomputed.get(number, ()) if place not in unused]:
            raise SamebitsError(
                f"{path.name}, cell {needed[0]} holds a formula with no stored value. "
                "Open the workbook in Excel or LibreOffice and save it, which computes them."
            )
        spans = [span for span in spans if span[0] >= number]
        # A title stays one cell, however wide.
        is_title = number in merged and sum(map(bool, row)) == 1 and not spans
        for last, places in merged.get(number, ()):
            if places[0] < len(row) and not (is_title and len(places) > 1):
                spans.append((last, places, row[places[0]]))
        for _, places, value in spans:
            row += [""] * (places.stop - len(row))
            row[places.start : places.stop] = [value] * len(places)
        yield number, row


def _find_merges_and_formulas(sheet: Any) -> tuple[dict[int, list[Any]], dict[int, list[Any]]]:
    """Return, by row, the merged ranges that begin in it and its formulas without a value.

    openpyxl tells neither while it streams values, and its other mode holds every cell in memory.
    """
    merged, uncomputed = defaultdict(list), defaultdict(list)
    cell, formula, value, merge, row = (
        f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("c", "f", "v", "mergeCell", "row")
    )
    with sheet._get_source() as source:
        pieces = iter(lambda: source.read(1 << 20), b"")
        # Most sheets have neither, and a search is far quicker than a parse.
        if not any(_STRUCTURE.search(a[-20:] + b) for a, b in pairwise(chain([b""], pieces))):
            return {}, {}
        source.seek(0)
        for _, element in iterparse(source):
            if element.tag == merge:
                left, top, right, bottom = range_boundaries(element.get("ref"))
                merged[top].append((bottom, range(left - 1, right)))
            elif element.tag == cell and element.find(formula) is not None:
                is_empty_text = element.get("t") == "str" and element.find(value) is not None
                if not element.findtext(value) and not is_empty_text:
                    number, column = coordinate_to_tuple(element.get("r"))
                    uncomputed[number].append((column - 1, element.get("r")))
            elif element.tag == row:
                element.clear()
    return merged, uncomputed
