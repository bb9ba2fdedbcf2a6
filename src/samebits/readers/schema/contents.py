"""A table's cells as decoded contents: numbers and dates in `x`, categories as factors."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from samebits.base.spelling import either, flag
from samebits.data.decoded import Factor
from samebits.data.streaming import row_blocks, scratch_array
from samebits.readers.contents import Contents, Request
from samebits.readers.parallel import ordered_map
from samebits.readers.schema.categories import categorise
from samebits.readers.schema.cells import Cells, TableError
from samebits.readers.schema.column_reader import ColumnReader
from samebits.readers.schema.infer_schema import infer_schema
from samebits.readers.schema.totals import find_totals
from samebits.readers.settings import CATEGORICAL, TableSettings

log = logging.getLogger(__name__)


def table_contents(read: Callable[[Path, TableSettings], Cells], request: Request) -> Contents:
    (path,) = request.expect_files(1)
    settings = request.settings.table or TableSettings()
    return cell_contents(keep_data_rows(read(path, settings), settings), settings)


def cell_contents(cells: Cells, settings: TableSettings) -> Contents:
    schema = infer_schema(cells, settings)
    new = [name for name in schema.columns if name not in settings.columns]
    if new and settings.format_version > 1:
        log.warning(
            "%s has columns that decode.table in defaults.yaml lacks. They are read as: %s",
            *(cells.origin, ", ".join(f"{name} ({schema.columns[name]})" for name in new[:30])),
        )
    reader = ColumnReader(cells, schema.missing, replacements=schema.replacements)
    rows, faults = len(cells), dict[str, TableError]()
    places = {name: place for place, name in enumerate(schema.order)}

    def numbers(name: str) -> np.ndarray:
        read = reader.dates if schema.columns[name] == "date" else reader.numbers
        try:
            return read(places[name], schema.format_of(name))
        except TableError as fault:
            faults[name] = fault
            return np.zeros(rows)

    names = [name for name, kind in schema.columns.items() if kind in ("number", "date")]
    x = scratch_array((len(names), rows), np.float64).T
    for place, values in enumerate(ordered_map(numbers, names)):
        x[:, place] = values
    if faults:
        raise TableError.combine([faults[name] for name in names if name in faults])

    factors, indices = [], [np.empty((rows, 0), np.int32)]
    for name, kind in schema.columns.items():
        if kind in CATEGORICAL:
            cased = kind == "cased_category"
            levels, found = categorise(reader.levels(places[name], cased=cased), cased=cased)
            factors.append(Factor(name, tuple(levels), is_input=kind != "label"))
            indices.append(found[:, None])

    unset = {key for key in ("quotes", "replacements") if not getattr(schema, key)}
    return Contents(
        x.shape,
        np.float64,
        row_blocks(x),
        factors,
        np.hstack(indices),
        names,
        source_rows=cells.source_rows,
        reading=schema.model_dump(exclude={"sheet", "totals", *unset}),
    )


def keep_data_rows(cells: Cells, settings: TableSettings) -> Cells:
    """Return the cells without empty rows, and without totals if the settings drop them."""
    cells = cells.drop_rows(cells.empty_rows)
    if "keep" in (settings.totals, cells.layout.get("totals")):
        return cells
    if (rows := find_totals(cells)) and settings.totals is None:
        raise TableError(
            f"{cells.where(rows[0])} is a row of totals, not data: other rows add up to it. "
            f"Remove {f'the {len(rows)} rows of that kind' if rows[1:] else 'it'}, or pass "
            f"{flag('totals', 'drop')}. If it is data, pass {flag('totals', 'keep')}"
            + either(" (decode.table in defaults.yaml).", "."),
            [{"totals": "drop"}],
        )
    if rows:
        log.warning("%s: left out as totals, %d rows in all", cells.where(rows[0]), len(rows))
    return cells.drop_rows(rows)
