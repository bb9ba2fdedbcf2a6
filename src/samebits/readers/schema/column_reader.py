"""Apply a schema to a table's columns. A cell's value depends on no other cell."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits.base.errors import SamebitsError
from samebits.base.spelling import column_flag, flag
from samebits.readers.schema.categories import factorise
from samebits.readers.schema.cells import Cells, TableError, as_mask, matches
from samebits.readers.schema.dates import ORDERS, DateFormat
from samebits.readers.schema.numbers import NumberText, other_mark
from samebits.readers.settings import TableSettings

MISSING_CASED = ("", "?")
MISSING_LEVEL = (
    *MISSING_CASED,
    *("na", "n/a", "n.a.", "nan", "null", "<na>", "#n/a", "missing", "\\n"),
)
# These are real levels in some categories, such as a sign or a kind of garage.
_PLACEHOLDERS = ("none", "nil", "nat", "-", "--", "\u2013", "\u2014", ".", "unknown")
MISSING_NUMBER = (*MISSING_LEVEL, *_PLACEHOLDERS)
_BOUND = re.compile(r"[<>\u2264\u2265]=? ?(.*\d)")  # as a laboratory writes what it cannot measure
_MOST_STRAYS = 10  # spellings in a column
_PROBE_ROWS = 2000
_LARGEST = 1e100  # squares and sums of these stay finite


class ColumnReader:
    """Reads columns, by their place, as a type. `is_new` says that their types are settled.

    A number or date among `missing`, or else among `codes`, matches by its value too.
    """

    def __init__(
        self,
        cells: Cells,
        missing: list[str],
        *,
        is_new: bool = False,
        codes: list[str] | None = None,
        replacements: Mapping[str, float] | None = None,
    ) -> None:
        self._replacements = dict(replacements or {})
        self.cells, self._missing, self._is_new = cells, tuple(missing), is_new
        self._codes = self._missing if codes is None else tuple(codes)

    def text(
        self, place: int, missing: tuple[str, ...] | None = None, most: int | None = None
    ) -> pa.ChunkedArray:
        """Return the column trimmed, with null for each spelling of `missing`."""
        if missing is None:
            # What is replaced by a number says nothing of a column's type or decimal mark.
            missing = (*MISSING_NUMBER, *self._replacements)
        values = self.cells.column(place).values.slice(0, most)
        text = pc.utf8_trim_whitespace(values.cast(pa.string()))
        is_missing = pc.is_in(pc.ascii_lower(text), _lowercase(missing + self._missing))
        return pc.if_else(is_missing, None, text)

    def written_text(self, place: int, most: int | None = None) -> pa.ChunkedArray:
        """Return `text`, with null also where the file stores a number, which has no mark."""
        text, typed = self.text(place, most=most), self.cells.columns[place].typed
        return text if typed is None else pc.if_else(typed[:most], None, text)

    def numbers(self, place: int, mark: str | None) -> np.ndarray:
        """Return a column as float64, with NaN for missing. The default `mark` is a point."""
        column = self.cells.column(place)
        if not column.is_text:
            values = np.asarray(column.values.cast(pa.float64(), safe=False))
        else:
            values = self._parse_numbers(place, mark or ".")
            if column.typed is not None:
                stored = pc.if_else(column.typed, column.values, None).cast(pa.float64())
                values = np.where(column.typed, stored, values)
        missing = np.isnan(values) | np.isin(values, _sentinels(self._codes, mark or "."))
        for spelling, number in self._replacements.items():
            is_replaced = np.isin(values, _sentinels((spelling,), mark or "."))
            if column.is_text:
                cells = pc.ascii_lower(pc.utf8_trim_whitespace(column.values))
                is_replaced |= as_mask(pc.is_in(cells, _lowercase((spelling,))))
            values, missing = np.where(is_replaced, number, values), missing & ~is_replaced
        if (too_large := (np.abs(values) > _LARGEST) & ~missing).any():
            problem = "is too large. Correct it, or leave it empty."
            raise self.cells.cell_error(place, too_large, problem)
        return np.where(missing, np.nan, values + 0.0)  # one NaN, and one zero

    def dates(self, place: int, written: str | None) -> np.ndarray:
        """Return a column as days since 1970, with NaN for missing. `written` is its format."""
        layout = DateFormat.parse(written)
        texts, indices = factorise(self._without_sentinels(self.text(place, MISSING_NUMBER)))
        self._require_whole_fractions(place, layout, texts, indices)
        days, strays = np.full(len(texts) + 1, np.nan), []
        for index, text in enumerate(texts):
            if len(readings := layout.possible_days(text)) == 1:
                days[index] = readings.pop()
            elif readings or (layout.layout and DateFormat().possible_days(text)):
                raise self._date_error(place, indices == index, text, layout)
            else:
                strays.append(index)
        if strays:
            raise self._stray_error(place, np.isin(indices, strays), "a date like the others")
        # A workbook stores 1970-01-01 with a time of day, so dates too are missing by value.
        declared = (layout.possible_days(spelling) for spelling in self._codes)
        days[np.isin(days, [found.pop() for found in declared if len(found) == 1])] = np.nan
        return np.asarray(days[indices])

    def _require_whole_fractions(
        self, place: int, layout: DateFormat, texts: list[str], indices: np.ndarray
    ) -> None:
        """Refuse a stored number that may have lost a last zero, as October does in 2020.10."""
        column = self.cells.columns[place]
        if column.is_text and column.typed is None:
            return
        doubtful = [
            index
            for index, text in enumerate(texts)
            if re.fullmatch(r"\d+\.\d+", text)
            and layout.possible_days(f"{text}0") - layout.possible_days(text)
        ]
        if doubtful:
            problem = "is stored as a number, and may have lost a last 0. Store the dates as text."
            raise self.cells.cell_error(place, np.isin(indices, doubtful), problem)

    def levels(self, place: int, *, cased: bool) -> pa.ChunkedArray:
        """Return a category's values, with null for missing."""
        column = self.cells.column(place)
        if column.is_text:
            values = self.text(place, MISSING_CASED if cased else MISSING_LEVEL)
        else:
            values = pc.if_else(pc.is_nan(column.values), None, column.values)
        return self._without_sentinels(values)

    def _without_sentinels(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return `values` with null for the numbers that mean missing, however written."""
        if not len(sentinels := _sentinels(self._codes, ".")):
            return values
        texts, indices = factorise(values)
        numbers = np.append(_read_leniently(NumberText.of(texts), "."), np.nan)
        return pc.if_else(np.isin(numbers, sentinels)[indices], None, values)

    def _parse_numbers(self, place: int, mark: str) -> np.ndarray:
        column = self.cells.columns[place]
        # Plain numbers and gaps need neither trimming nor the grammar, which is ten times slower.
        if mark == "." and not self._missing and not self._replacements:
            filled = pc.if_else(pc.equal(column.values, ""), None, column.values)
            with suppress(pa.ArrowInvalid):
                filled.slice(0, _PROBE_ROWS).cast(pa.float64())  # failing in full is slow
                return np.asarray(filled.cast(pa.float64()))
        text = self.written_text(place)
        if mark == ".":
            with suppress(pa.ArrowInvalid):
                return np.asarray(text.cast(pa.float64()))
        found = NumberText(text)
        if (stray := as_mask(text.is_valid()) & ~found.is_number).any():
            raise self._stray_error(place, stray, "a number")
        if (foreign := found.needs(other_mark(mark))).any():
            fix = flag("decimal", other_mark(mark))
            if not self._is_new:
                fix = column_flag("format", self.cells.names[place], other_mark(mark))
            problem = (
                f"has another decimal mark than {mark!r}, by which its column is read. "
                f"Correct it, or if the whole column is written so, pass {fix}"
            )
            raise self.cells.cell_error(place, foreign, problem)
        return found.values(mark)

    def _date_error(
        self, place: int, wrong: np.ndarray, text: str, layout: DateFormat
    ) -> TableError:
        """Return the error for a date with several readings, or none in its column's format."""
        fault = partial(self.cells.cell_error, place, wrong)
        orders = [order for order in ORDERS if DateFormat(order).possible_days(text)]
        if not layout.possible_days(text):
            fix = f"give the format of them all with {flag('dates')}"
            if orders and not self._is_new:  # another `dates` could misread other columns
                own = column_flag("format", self.cells.names[place], orders[0])
                fix = f"if the whole column is written so, pass {own}"
            return fault(
                f"is not a date in its column's format, {layout.layout}. Correct it, or {fix}."
            )
        if len(DateFormat(layout.layout, 1900).possible_days(text)) == 1:
            example = str(DateFormat(layout.layout, 1930))
            return fault(
                "has a two-digit year that may be in either century. Give a format that says "
                f"where the years begin, such as {flag('dates', example)}.",
                dates=example,
            )
        flags = " or ".join(flag("dates", order) for order in orders)
        return fault(
            f"may be read in more than one order. Give its format: {flags}.", dates=orders[0]
        )

    def _stray_error(self, place: int, stray: np.ndarray, wanted: str) -> TableError:
        """Return an error with a line for each spelling among the cells that are not `wanted`."""
        name, text = self.cells.names[place], self.text(place, MISSING_NUMBER)
        spellings, indices = factorise(pc.if_else(stray, text, None))
        fault = partial(self.cells.cell_error, place)
        as_category = f"make the column a category with {column_flag('type', name, 'category')}"
        if len(spellings) > _MOST_STRAYS and not self._is_new:
            problem = f"is not {wanted}, nor are {len(spellings) - 1} other spellings."
            return fault(
                stray, f"{problem} Correct them, or {as_category}.", columns={name: "category"}
            )
        header = ""
        if self.cells.lines is not None and stray[0] and stray.sum() == 1:
            rows = self.cells.layout.get("header_rows", 1) + 1
            hint = f"If this line is part of the header, pass {flag('header-rows', rows)}. "
            if self._starts_with_units:
                problem = f"is not {wanted}. {hint}Otherwise correct it."
                return fault(stray, problem, header_rows=rows)
            header = "" if self._is_new else hint
        faults, declare = [], f"declare it with {flag('missing')}"
        for index, spelling in enumerate(spellings[:_MOST_STRAYS]):
            wrong, bound = indices == index, _BOUND.fullmatch(spelling)
            problem = f"is not {wanted}. {header}Correct it, "
            limit = float(_read_leniently(NumberText.of([bound[1]]), ".")[0]) if bound else np.nan
            if wanted == "a number" and np.isfinite(limit):
                problem += f"give it a value with {flag('replace')}, or {declare}."
                faults.append(fault(wrong, problem, replacements={spelling: limit}))
            elif self._is_new:
                faults.append(fault(wrong, f"{problem}or {declare}."))
            else:
                problem += f"{declare}, or {as_category}."
                faults.append(fault(wrong, problem, missing=[spelling]))
        return TableError.combine(faults)

    @cached_property  # each column of numbers asks
    def _starts_with_units(self) -> bool:
        """Whether the first row has no number, and no text that its column repeats."""
        for place, column in enumerate(self.cells.columns):
            if column.unreadable or (first := self.text(place, most=1)).null_count:
                continue
            repeats = as_mask(pc.equal(self.text(place), first[0])).sum() > 1
            if repeats or NumberText(first).is_number[0] or _BOUND.fullmatch(first[0].as_py()):
                return False
        return True

    def decimal_mark_error(self, place: int, found: NumberText) -> SamebitsError:
        """Return the error for a column whose decimal mark nothing settles."""
        marks = " or ".join(flag("decimal", mark) for mark in ".,")
        problem = f"may hold decimals or thousands. Name the decimal mark: {marks}"
        likelier = "," if self.cells.layout.get("delimiter") == ";" else "."
        return self.cells.cell_error(place, found.ambiguous, problem, decimal=likelier)

    def has_match(self, place: int, pattern: str, most: int | None = None) -> bool:
        """Return whether any cell that is stored as text matches."""
        column = self.cells.column(place)
        return column.is_text and bool(matches(column.values.slice(0, most), pattern).any())


@cache
def _lowercase(spellings: tuple[str, ...]) -> pa.Array:
    return pc.ascii_lower(pa.array([*spellings, *(word.lower() for word in spellings)]))


def declared_numbers(settings: TableSettings) -> np.ndarray:
    """Return the numbers that the settings call missing, or replace."""
    return _sentinels((*settings.missing, *settings.replacements), ".")


@cache
def _sentinels(missing: tuple[str, ...], mark: str) -> np.ndarray:
    """Return the numbers among the spellings of missing, and their roundings to float32."""
    values = _read_leniently(NumberText.of(list(missing)), mark)
    values = values[~np.isnan(values)]
    return np.concatenate([values, values[values % 1 != 0].astype(np.float32)])


def _read_leniently(found: NumberText, mark: str) -> np.ndarray:
    return np.where(found.fits[mark], found.values(mark), found.values(other_mark(mark)))
