"""Turn new rows into a model's inputs, by the schema that it was trained with."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits.api.frames import frame_cells
from samebits.base.errors import SamebitsError
from samebits.base.spelling import either
from samebits.base.validation import validate
from samebits.data.decoded import MISSING, UNSEEN
from samebits.data.preprocessing import Column, Preprocessing
from samebits.readers.encoding import detect_encoding
from samebits.readers.formats import format_of, import_format, layout_options, require_applicable
from samebits.readers.schema.categories import factorise, match_levels
from samebits.readers.schema.cells import Cells, TableError, numbered_names
from samebits.readers.schema.column_reader import ColumnReader
from samebits.readers.schema.dates import USUAL_FIRST_YEARS, WITHOUT_ZONE, DateFormat
from samebits.readers.schema.infer_schema import infer_formats
from samebits.readers.schema.numbers import NumberText, other_mark
from samebits.readers.settings import TableSettings

log = logging.getLogger(__name__)

_MOST_NOTICES = 10


def prepare_table(
    fitted: Preprocessing, raw: Any, given: TableSettings
) -> tuple[np.ndarray, Cells]:
    """Return the inputs, and the cells they came from. `given` overrules the schema."""
    schema = _merge_schema(fitted, given)
    cells = _read_cells(fitted, raw, schema, given)
    # A model of version 1 was trained with -999.0 as a number, though -999 meant missing.
    codes = given.missing if schema.format_version == 1 else schema.missing
    reader = ColumnReader(
        cells, schema.missing, is_new=True, codes=codes, replacements=schema.replacements
    )
    places = _find_columns(fitted, cells, schema)
    if schema.format_version == 1:  # an older model stored types, and no formats
        used = {name: schema.columns[name] for name in places}
        schema = infer_formats(reader, schema.model_copy(update={"columns": used}))
    elif not given.decimal:
        _check_locale(reader, schema, places)
        schema = _adopt_decimal_marks(reader, schema, places)

    values: dict[str, np.ndarray] = {}
    notices, faults = [_empty_notice(cells)], []
    for column in fitted.columns:
        place = places[column.name]
        if column.levels is None:
            try:
                found = _read_numbers(column.name, reader, place, schema)
            except TableError as fault:
                faults.append(fault)
                continue
            notices.append(_range_notice(column, found, cells, place))
            notices.append(_gap_notice(column, found, cells))
            if column.name in schema.zoned and reader.has_match(place, WITHOUT_ZONE):
                notices.append(
                    f"{column.name} had time zones in training. A time without one is read as UTC"
                )
        else:
            found = _encode_levels(column, reader, place, schema)
            notices.append(_level_notice(column, found, cells, place))
        values[column.name] = found
    if faults:
        raise TableError.combine(faults)
    _log_notices([notice for notice in notices if notice])
    return fitted.encode(len(cells), lambda column, block: values[column.name][block]), cells


def _merge_schema(fitted: Preprocessing, given: TableSettings) -> TableSettings:
    """Return the model's schema, with the options in `given` applied."""
    stored = validate(TableSettings, fitted.reading, lambda key: f"the model's schema: {key}")
    inputs = {c.name: "number" if c.levels is None else "category" for c in fitted.columns}
    columns, formats = inputs | stored.columns, dict(stored.formats)
    for name, kind in columns.items():
        if kind == "number" and given.decimal:
            formats[name] = given.decimal
        elif kind == "date" and given.dates:
            new, old = DateFormat.parse(given.dates), DateFormat.parse(stored.format_of(name))
            posix = USUAL_FIRST_YEARS[1] if stored.format_version == 1 else None
            first_year = new.first_year or old.first_year or posix
            formats[name] = str(DateFormat(new.layout or old.layout, first_year))
    stated = given.model_dump(
        include={"quotes", "sheet", "header_rows", "decimal"}, exclude_none=True
    )
    now_missing = {spelling.lower() for spelling in given.missing}
    kept = {k: x for k, x in stored.replacements.items() if k.lower() not in now_missing}
    subheaders = stored.subheaders if given.header_rows is None else []
    stored = stored.model_copy(update={"replacements": kept, "subheaders": subheaders})
    added = {"missing": given.missing, "replacements": given.replacements}
    return stored.merge(stated | added | {"columns": columns, "formats": formats})


def _read_cells(
    fitted: Preprocessing, raw: Any, schema: TableSettings, given: TableSettings
) -> Cells:
    inputs = [column.name for column in fitted.columns]
    if isinstance(raw, str | Path):
        path = Path(raw)
        name, encoding = format_of(path, tables_only=True), given.encoding
        require_applicable(given, name, path.name)
        # A new file need not be saved like the old one. Only its meaning must be the same.
        if not encoding and "encoding" in layout_options(name):
            encoding = detect_encoding(path, schema.encoding)
        reading = schema.model_copy(update={"encoding": encoding})
        cells: Cells = import_format(name).cells(path, reading)
    else:
        cells = frame_cells(raw, inputs)
    count = len(cells.names)
    if cells.names != numbered_names(count) or (
        schema.header_rows != 0 and all(cells.find(name) is not None for name in inputs)
    ):
        return cells
    # Columns without names come in the training file's order: the inputs, or all, or all but one.
    needed = set(inputs)
    ordered = [name for name in schema.order if name in needed] or inputs
    for names in (ordered, [name for name in schema.order if name != fitted.target], schema.order):
        if len(names) == count and needed <= set(names):
            return cells.with_names(names)
    raise SamebitsError(
        f"{cells.origin} has {count} columns without names, and the model takes {len(inputs)}. "
        f"Pass them by name, or in this order: {', '.join(ordered[:30])}."
    )


def _find_columns(fitted: Preprocessing, cells: Cells, schema: TableSettings) -> dict[str, int]:
    found = {column.name: cells.find(column.name) for column in fitted.columns}
    if absent := [name for name, place in found.items() if place is None]:
        fix = "Add them; a cell may be empty."
        if cells.lines is not None and len(absent) == len(found):
            fix += f" If it has no header, pass {either('--no-header', 'header_rows=0')}."
        raise SamebitsError(
            f"{cells.origin} lacks columns that the model needs: {', '.join(absent[:30])}. {fix}"
        )
    cells.require_unrepeated(found, schema.columns)
    return {name: place for name, place in found.items() if place is not None}


def _check_locale(reader: ColumnReader, schema: TableSettings, places: dict[str, int]) -> None:
    """Refuse ambiguous numbers if a new delimiter suggests another decimal mark, as ; does."""
    delimiter = reader.cells.layout.get("delimiter")
    doubted = {";": ".", ",": ","}.get(str(delimiter))
    if not doubted or delimiter == schema.delimiter or len(reader.cells.columns) < 2:
        return
    texts = {
        place: NumberText(reader.written_text(place))
        for name, place in places.items()
        if schema.columns[name] == "number" and schema.format_of(name) == doubted
    }
    if not any(text.needs(doubted).any() for text in texts.values()):
        for place, text in texts.items():
            if text.ambiguous.any():
                raise reader.decimal_mark_error(place, text)


def _adopt_decimal_marks(
    reader: ColumnReader, schema: TableSettings, places: dict[str, int]
) -> TableSettings:
    """Return the schema, with the new file's decimal marks if no value depends on the choice.

    So 2,5 is read, or refused, and never changes what 1,250 means in another row.
    """
    found = {
        name: NumberText(reader.written_text(place))
        for name, place in places.items()
        if schema.columns[name] == "number"
        and reader.has_match(place, "," if schema.format_of(name) == "." else "[.,]")
    }
    dotted = (
        NumberText(reader.written_text(place))
        for name, place in places.items()
        if schema.columns[name] == "number" and name not in found and reader.has_match(place, r"\.")
    )
    marks = {name: schema.format_of(name) or "." for name in found}
    foreign = {name for name, text in found.items() if text.needs(other_mark(marks[name])).any()}
    is_european = bool(foreign) or reader.cells.layout.get("delimiter") == ";"
    for name, text in found.items():
        unsettled = is_european or (text.ambiguous & text.contains(",")).any()
        if unsettled and not schema.format_of(name) and text.ambiguous.any():
            raise reader.decimal_mark_error(places[name], text)
    if not foreign or any(text.ambiguous.any() for text in (*found.values(), *dotted)):
        return schema
    others = {name: found[name].proven_marks()[0] for name in foreign}
    return schema.model_copy(update={"formats": schema.formats | others})


def _read_numbers(name: str, reader: ColumnReader, place: int, schema: TableSettings) -> np.ndarray:
    """Return a column of numbers, dates or durations, in the unit that the model was trained on."""
    stored, written = reader.cells.columns[place], schema.format_of(name)
    if schema.columns[name] == "date":
        found = reader.dates(place, _date_format(stored.format, written))
    else:
        found = reader.numbers(place, written)
    trained = schema.ticks.get(name)
    if stored.ticks and trained and stored.ticks != trained:
        return found * trained / stored.ticks
    return found


def _date_format(declared: str | None, stored: str | None) -> str | None:
    """Return the pattern that the new file declares, or else the schema's format."""
    if declared is None or "%" not in declared:
        return stored
    return str(DateFormat(declared, DateFormat.parse(stored).first_year))


def _encode_levels(
    column: Column, reader: ColumnReader, place: int, schema: TableSettings
) -> np.ndarray:
    cased = schema.columns[column.name] == "cased_category"
    texts, indices = factorise(reader.levels(place, cased=cased))
    levels = [str(level) for level in column.levels or []]
    codes = match_levels(texts, levels, cased=cased, mark=schema.decimal)
    return np.asarray(np.array([*codes, MISSING])[indices])


def _empty_notice(cells: Cells) -> str | None:
    if not (rows := cells.empty_rows):
        return None
    return f"{cells.where(rows[0])}: {len(rows)} rows are empty, and get a prediction all the same"


def _range_notice(column: Column, values: np.ndarray, cells: Cells, place: int) -> str | None:
    """Return a warning if values lie outside the training range by more than its width."""
    if column.span is None:
        return None
    low, high = column.span
    if not (far := (values < low - (high - low)) | (values > high + (high - low))).any():
        return None
    if low == high:
        problem = "differ from the one value that it had in training, and have no effect"
    else:
        problem = "lie far outside the training range, so their predictions are doubtful"
    return f"{column.name}: {far.sum()} rows {problem} ({_examples(cells, place, far)})"


def _gap_notice(column: Column, values: np.ndarray, cells: Cells) -> str | None:
    if column.flagged or not (missing := np.isnan(values)).any():
        return None
    if not len(gaps := np.setdiff1d(np.flatnonzero(missing), cells.empty_rows)):
        return None
    return (
        f"{column.name} is missing in {len(gaps)} rows ({cells.where(gaps[0])}), and never was in "
        "training. They count as having its usual value"
    )


def _level_notice(column: Column, codes: np.ndarray, cells: Cells, place: int) -> str | None:
    if (unseen := codes == UNSEEN).any():
        return (
            f"{column.name}: {unseen.sum()} rows hold a category that the model has no input for "
            f"({_examples(cells, place, unseen)}), and "
            + ("have no effect" if column.is_constant else "count as none of the known ones")
        )
    lost = [level for level in ("None", "NA") if level in (column.levels or [])]
    if lost and cells.lines is None and not column.flagged and (codes == MISSING).any():
        return (
            f"{column.name} has missing values, and had none in training. If pandas read the level "
            f"{lost[0]!r} as missing, read the file with keep_default_na=False"
        )
    return None


def _examples(cells: Cells, place: int, rows: np.ndarray) -> str:
    values = pc.unique(cells.columns[place].values.filter(pa.array(rows)))
    return ", ".join(map(repr, values[:5].to_pylist()))


def _log_notices(notices: list[str]) -> None:
    for notice in notices[:_MOST_NOTICES]:
        log.warning("%s", notice)
    if len(notices) > _MOST_NOTICES:
        log.warning("and the like in %d more columns", len(notices) - _MOST_NOTICES)
