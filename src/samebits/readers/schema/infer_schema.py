"""Infer what the settings leave open, once. What could mean two things is an error."""

from functools import cached_property

import pyarrow.compute as pc

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import column_flag
from samebits.readers.schema.categories import BOOLEANS
from samebits.readers.schema.cells import Cells
from samebits.readers.schema.column_reader import ColumnReader
from samebits.readers.schema.column_types import SAMPLE_ROWS, column_type
from samebits.readers.schema.dates import ORDERS, USUAL_FIRST_YEARS, WITH_OFFSET, DateFormat
from samebits.readers.schema.numbers import MARKS, NumberText
from samebits.readers.settings import CATEGORICAL, ColumnType, TableSettings

_ALL_NUMBERS = r"^(?:[A-Za-z]+,?\pZ)?(?P<date>\d\d?[-/.\pZ]+\d\d?[-/.,\pZ]+\d{1,4})(?:[Tt,\pZ]|$)"
_LEVEL_FORMATS = ("boolean", "text")


def infer_schema(cells: Cells, given: TableSettings) -> TableSettings:
    """Return a table's whole schema: `given`, with every blank that matters filled in."""
    reader = ColumnReader(cells, given.missing, replacements=given.replacements)
    named = {name: cells.find(name) for name in (*given.columns, *given.formats)}
    for name, place in named.items():
        if place is None and given.columns.get(name) != "ignore":
            raise SamebitsError(
                f"{cells.origin} has no column {name!r}. Restore it, or remove it from "
                f"decode.table in defaults.yaml. {choices(cells.names, name)}"
            )
    spelled = {place: name for name, place in named.items()}
    order = [spelled.get(place, name) for place, name in enumerate(cells.names)]
    # The settings' order leads, so that moving a column in the file changes nothing.
    types = {name: kind for name, kind in given.columns.items() if named[name] is not None}
    types |= {name: column_type(reader, at) for at, name in enumerate(order) if name not in types}
    cells.require_unrepeated([name for name in types if types[name] != "ignore"], given.columns)
    dates = {name: order.index(name) for name, kind in types.items() if kind == "date"}
    zoned = [name for name, at in dates.items() if reader.has_match(at, WITH_OFFSET, SAMPLE_ROWS)]
    ticks = {name: c.ticks for name, c in zip(order, cells.columns, strict=True) if c.ticks}
    found = {"columns": types, "order": order, "zoned": zoned, "ticks": ticks}
    typed = given.model_copy(update=found)
    return infer_formats(reader, typed).model_copy(update=cells.layout)


def infer_formats(reader: ColumnReader, given: TableSettings) -> TableSettings:
    """Return `given`, with a decimal mark or date format wherever one of its columns shows one."""
    learner = _FormatFinder(reader, given)
    found = {name: learner.find_format(name, kind) for name, kind in given.columns.items()}
    marks = {found[name] for name, kind in given.columns.items() if kind == "number"} - {None}
    decimal = (learner.obeys_flags and given.decimal) or (marks.pop() if len(marks) == 1 else None)
    shared = given.model_copy(update={"format_version": 2, "decimal": decimal, "formats": {}})
    own = {name: text for name, text in found.items() if text and text != shared.format_of(name)}
    return shared.model_copy(update={"formats": own})


class _FormatFinder:
    def __init__(self, reader: ColumnReader, given: TableSettings) -> None:
        self.reader, self.cells, self.given = reader, reader.cells, given
        self.obeys_flags = given.format_version > 1
        self.dates = DateFormat.parse(given.dates)

    def find_format(self, name: str, kind: ColumnType) -> str | None:
        place, own = self.cells.find(name), self.given.formats.get(name)
        if place is None or kind == "ignore":
            return None
        if kind == "date":
            return str(DateFormat.parse(own) if own else self._date_format(place))
        allowed = _LEVEL_FORMATS if kind in CATEGORICAL else MARKS
        if own not in (None, *allowed):
            raise SamebitsError(
                f"the format of {name!r} is {own!r}. For a {kind} it must be "
                f"{' or '.join(map(repr, allowed))}. For dates, add "
                f"{column_flag('type', name, 'date')}."
            )
        find = self._level_format if kind in CATEGORICAL else self._decimal_mark
        return own or find(place)

    def _level_format(self, place: int) -> str | None:
        if self.cells.column(place).format == "text":
            return "text"
        spellings = pc.unique(self.reader.levels(place, cased=False)).drop_null()[:99].to_pylist()
        return "boolean" if {str(text).lower() for text in spellings} == set(BOOLEANS) else None

    def _decimal_mark(self, place: int) -> str | None:
        if self.obeys_flags and self.given.decimal:
            return self.given.decimal
        if not self.cells.column(place).is_text:
            return None
        if proven := self._mark_evidence(place, SAMPLE_ROWS).proven_marks():
            return proven[0]
        if not self.reader.has_match(place, "[.,]"):
            return None
        found = self._mark_evidence(place)
        if (proven := found.proven_marks()) or not found.ambiguous.any():
            return proven[0] if proven else None
        if len(self._file_marks) == 1:
            return next(iter(self._file_marks))
        if self.given.decimal:
            return self.given.decimal
        if (
            self._file_marks
            or found.contains(",").any()
            or self.cells.layout.get("delimiter") == ";"
            or (self.obeys_flags and found.looks_grouped())
        ):
            raise self.reader.decimal_mark_error(place, found)
        return "."

    def _mark_evidence(self, place: int, most: int | None = None) -> NumberText:
        """Return the cells that may show a decimal mark. In version 1, stored numbers do too."""
        read = self.reader.written_text if self.obeys_flags else self.reader.text
        return NumberText(read(place, most=most).drop_null())

    @cached_property
    def _file_marks(self) -> set[str]:
        marks: set[str] = set()
        for place, column in enumerate(self.cells.columns):
            if column.is_text and not column.unreadable:
                found = self._mark_evidence(place, SAMPLE_ROWS)
                marks.update(found.proven_marks() if found.is_number.all() else ())
        return marks

    def _date_format(self, place: int) -> DateFormat:
        first_year = self.dates.first_year or (None if self.obeys_flags else USUAL_FIRST_YEARS[1])
        if (declared := self.cells.column(place).format) not in (None, *_LEVEL_FORMATS):
            return DateFormat(declared, first_year)
        if self.dates.layout and (self.obeys_flags or self.dates.layout not in ORDERS):
            return self.dates
        matched = pc.extract_regex(self.reader.text(place), _ALL_NUMBERS)
        open_dates = pc.struct_field(matched, "date")
        if not (texts := pc.unique(open_dates).drop_null().to_pylist()):
            return DateFormat(self.dates.layout, first_year)
        readings = {
            order: [DateFormat(order, 2000).possible_days(text) for text in texts]
            for order in (ORDERS if self.obeys_flags else ORDERS[:2])
        }
        faults = {order: found.count(set()) for order, found in readings.items()}
        best = [order for order in readings if faults[order] == min(faults.values())]
        # With no one order, the reader refuses each date that depends on it.
        return DateFormat(best[0] if len(best) == 1 else self.dates.layout, first_year)
