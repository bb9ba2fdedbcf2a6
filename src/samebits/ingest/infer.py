"""Work out a new dataset's defaults.yaml from its data."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import column_flag, either, flag
from samebits.data.decoded import Decoded
from samebits.data.streaming import row_blocks
from samebits.data.tasks import CLASSIFY, RECONSTRUCT, REGRESS
from samebits.ingest.acquire import Acquired
from samebits.readers.array_files import read_arrays
from samebits.readers.formats import import_format, npz
from samebits.readers.formats.image_folders import open_images
from samebits.readers.images import Rendering
from samebits.readers.schema.cells import Cells, matches
from samebits.readers.schema.column_reader import ColumnReader, declared_numbers
from samebits.readers.schema.column_types import SAMPLE_ROWS, column_type, content_type, counts_rows
from samebits.readers.schema.contents import keep_data_rows
from samebits.readers.schema.dates import ORDERS, DateFormat
from samebits.readers.schema.header import names_are_data
from samebits.readers.schema.infer_schema import infer_schema
from samebits.readers.settings import ColumnType, TableSettings

log = logging.getLogger(__name__)

_MOST_NUMBERED_CLASSES = 12
_WITH_UNIT = r"^\s*(-?\d[\d.,' ]*\pZ?[\pL°][\pL/²³.]{0,5}|\pL{1,3}\$?\pZ-?\d[\d.,' ]*)\s*$"
_LARGEST_KEPT_SIDE, _USUAL_SIDE = 64, 32
_TOKEN_NAMES, _LARGEST_PIXEL = ("input_ids", "token_ids", "tokens"), 255


@dataclass(frozen=True)
class Roles:
    """The columns that the user named."""

    target: str | None = None
    group: str | None = None
    split_column: str | None = None


def infer_image_settings(archive_path: Path) -> tuple[dict[str, Any], Rendering]:
    """Return the decode settings and rendering. Small squares keep their size; grey stays grey."""
    sizes, modes = set[int](), set[str]()

    def record_images() -> Iterator[Image.Image]:
        for image in open_images(archive_path):
            sizes.update(image.size)
            modes.add(Image.getmodebase(image.mode))
            yield image

    rendering = Rendering.fit(record_images())
    keeps = len(sizes) == 1 and max(sizes) <= _LARGEST_KEPT_SIDE
    size = max(sizes) if keeps else _USUAL_SIDE
    return {"size": size, "mode": "grey" if modes == {"L"} else "rgb"}, rendering


def array_cells(
    path: Path, tokens: str | None, given: TableSettings
) -> tuple[Cells | None, dict[str, Any], bool]:
    """Return an .npz file's columns if any, source.yaml's options, and whether it is a table."""
    arrays = read_arrays(path)
    _require_one_set_of_rows(path.name, arrays)
    integers = [name for name, a in arrays.items() if a.ndim == 2 and a.dtype.kind in "iu"]
    tokens = tokens or next((name for name in integers if name.lower() in _TOKEN_NAMES), None)
    x = npz.pop_inputs(path.name, arrays, tokens)
    if x is not None and x.ndim == 3:
        _require_no_gaps(path.name, x, given)
    if x is not None and x.ndim == 3 and x.shape[1] >= x.shape[2]:
        log.warning(
            "%s is read as signals of %d channels and length %d. If the channels come last, "
            "transpose it. If these are images, save them as uint8.",
            *(path.name, *x.shape[1:]),
        )
    for name in integers if x is None else ():
        if arrays[name].shape[1] > 1 and arrays[name].max(initial=0) > _LARGEST_PIXEL:
            fix = either(f"pass {flag('tokens', name)}", "name it input_ids")
            log.warning("%s is read as amounts. If it holds token ids, %s", name, fix)
    cells = npz.array_cells(path.name, arrays) if arrays else None
    return cells, {"tokens": tokens} if tokens else {}, x is None


def _require_no_gaps(origin: str, signals: np.ndarray, given: TableSettings) -> None:
    codes = declared_numbers(given)
    if len(codes) and any(np.isin(block, codes).any() for block in row_blocks(signals)):
        raise SamebitsError(
            f"the signals in {origin} hold a value of {flag('missing')} or {flag('replace')}, "
            "which can apply only to their labels. Change those values in the file."
        )


def _require_one_set_of_rows(origin: str, names: Collection[str]) -> None:
    """Refuse `X_train` beside `X_test`, which would pass for columns of the same rows."""
    lowered = {name.lower(): name for name in names}
    for lower, name in lowered.items():
        for split in ("test", "val", "valid", "validation") if "train" in lower else ():
            if other := lowered.get(lower.replace("train", split)):
                raise SamebitsError(
                    f"{origin} holds {name} and {other}, which seem to be different rows. Join "
                    f"them with np.concatenate, and give {flag('split-column')} an array that says "
                    "train or test for each row. If they are columns of the same rows, rename one."
                )


def read_file_cells(data: Acquired, roles: Roles, given: TableSettings) -> Cells:
    """Return a table file's rows of data. Refuse one whose guessed header looks like data."""
    named = [name for name in (roles.target, roles.group, roles.split_column) if name]
    known = given.model_copy(update={"columns": dict.fromkeys(named, "label") | given.columns})
    cells: Cells = import_format(data.source["format"]).cells(data.path, known)
    header_is_guessed = cells.lines is not None and given.header_rows is None
    if header_is_guessed and names_are_data(cells, given.missing):
        raise SamebitsError(
            f"{cells.origin} seems to have no header: its first row is like the others. Pass "
            f"{either('--no-header', 'header_rows=0')}, and the columns are column_1 to "
            f"column_{len(cells.names)}. If that row does name them, pass {flag('header-rows', 1)}."
        )
    return keep_data_rows(cells, given)


def infer_table_settings(
    cells: Cells,
    roles: Roles,
    given: TableSettings,
    targets: Sequence[str] = (),
    not_inputs: Sequence[str] = (),
    *,
    needs_target: bool = True,
    drops_counters: bool = False,
) -> tuple[Roles, dict[str, Any]]:
    """Return the roles as the file spells them, and the table's whole schema.

    `targets` and `not_inputs` are what the source says of its own columns.
    """

    def find_name(name: str, option: str) -> str:
        place = cells.find(name)
        if place is None and given.header_rows == 0:
            place = cells.find(f"column_{name}")
        if place is None:
            raise SamebitsError(
                f"{flag(option)}: {cells.origin} has no column {name!r}. "
                f"{choices(cells.names, name)}"
            )
        return cells.names[place]

    listed = _resolve_openml_names(targets, cells)
    if not (target := roles.target or next(iter(listed), None)) and needs_target:
        raise SamebitsError(
            f"name the column to predict with {flag('target')}, or pass "
            f"{flag('task', 'reconstruct')}. " + choices(cells.names)
        )
    target = target and find_name(target, "target")
    group = roles.group and find_name(roles.group, "group")
    split_column = roles.split_column and find_name(roles.split_column, "split-column")
    stated = {find_name(name, "type"): kind for name, kind in given.columns.items()}
    formats = {find_name(name, "format"): text for name, text in given.formats.items()}
    cells.require_unrepeated([name for name in (target, group, split_column) if name], stated)
    for numbered, name in cells.renamed.items():
        log.warning("%s repeats the name %r; that column is now %r", cells.origin, name, numbered)

    others = [name for name in listed if name != target] if len(listed) > 1 else []
    if others:
        log.warning("OpenML lists %d more targets. They are labels, and not inputs", len(others))
    reader = ColumnReader(cells, given.missing, replacements=given.replacements)
    left_out = _resolve_openml_names(not_inputs, cells)

    def infer_type(place: int, name: str) -> ColumnType:
        if "%" in formats.get(name, "") or formats.get(name, "")[:3] in ORDERS:
            return "date"
        if name == target:
            kind = _infer_target_type(reader, place)
            if kind == "category":
                _warn_of_case(reader, place, is_target=True)
            return kind
        if name in (group, split_column, *others):
            return "label"
        if name in left_out:
            return "ignore"
        kind = column_type(reader, place)
        if kind not in ("number", "date") and _all_have_units(reader, place):
            log.warning(
                "%s is read as text (%s), not as numbers: its cells hold a unit or a currency's "
                "name. To use the numbers, take that out.",
                *(name, kind),
            )
        if kind == "category":
            _warn_of_case(reader, place)
        return kind

    types = {name: stated.get(name) or infer_type(at, name) for at, name in enumerate(cells.names)}
    if drops_counters:
        types |= _ignore_row_counters(reader, types, {target, *stated})
    for text in (given.dates or "", *formats.values()):
        if "%" in text and DateFormat.parse(text).drops_week:
            raise SamebitsError(
                f"{text!r} has a week but no day. Add a weekday to each cell, such as -1 for "
                "Monday, and -%w to the pattern."
            )
    if "%" in (given.dates or "") and "date" not in types.values():
        raise SamebitsError(
            f"no column of {cells.origin} is read as dates, so {flag('dates')} has no effect. Say "
            f"which ones are, with {column_flag('type', 'COLUMN', 'date')}."
        )
    schema = infer_schema(cells, given.model_copy(update={"columns": types, "formats": formats}))
    stored = schema.model_dump(exclude_defaults=True, exclude={"order"})
    return Roles(target, group, split_column), stored


def _ignore_row_counters(
    reader: ColumnReader, types: dict[str, ColumnType], meant: set[str | None]
) -> dict[str, ColumnType]:
    """Return `ignore` for each column that counts the rows, unless those are the only inputs."""
    counters = [
        name
        for place, (name, kind) in enumerate(types.items())
        if kind == "number" and name not in meant and counts_rows(reader, place)
    ]
    used = [name for name, kind in types.items() if kind not in ("label", "ignore")]
    if len(used) <= len(counters) + 1:  # the one is the target
        return {}
    for name in counters:
        log.warning(
            "%s counts the rows, and would leak their order, so it is left out. To keep it, pass "
            "%s",
            *(name, column_flag("type", name, "number")),
        )
    return dict.fromkeys(counters, "ignore")


def _warn_of_case(reader: ColumnReader, place: int, *, is_target: bool = False) -> None:
    """Warn of spellings that differ only in case, as Aa and aa do: in an input, of common ones."""
    name, most = reader.cells.names[place], None if is_target else SAMPLE_ROWS
    tallies = pc.value_counts(reader.text(place, most=most).drop_null()).to_pylist()
    counts = Counter({tally["values"]: tally["counts"] for tally in tallies})
    commonest: dict[str, str] = {}
    for text, count in counts.most_common():
        first = commonest.setdefault(text.casefold(), text)
        if first != text and (is_target or count >= max(10, counts[first] / 3)):
            log.warning(
                "%s: %r and %r count as one level. If case matters, pass %s",
                *(name, first, text, column_flag("type", name, "cased_category")),
            )
            return


def _all_have_units(reader: ColumnReader, place: int) -> bool:
    if reader.cells.columns[place].unreadable:
        return False
    values = pc.unique(reader.text(place, most=SAMPLE_ROWS).drop_null())
    return len(values) > _MOST_NUMBERED_CLASSES and bool(matches(values, _WITH_UNIT).all())


def _infer_target_type(reader: ColumnReader, place: int) -> ColumnType:
    """Return the target's type: a category if the file stores a few whole numbers as text."""
    if reader.cells.columns[place].format == "text":
        values = pc.unique(reader.text(place).drop_null())
        if len(values) <= _MOST_NUMBERED_CLASSES and matches(values, r"^-?\d+$").all():
            return "category"
    return content_type(reader, place)


def _resolve_openml_names(entries: Sequence[str], cells: Cells) -> list[str]:
    """Return the columns that OpenML lists. It joins names with commas, which a name may hold."""
    names = (
        part
        for entry in entries
        for part in ([entry] if cells.find(entry) is not None else entry.split(","))
    )
    places = ((name, cells.find(name.strip("\"' "))) for name in names)
    return [name if place is None else cells.names[place] for name, place in places]


def infer_task(decoded: Decoded, target: str | None) -> str:
    """Return classify for text or a few whole numbers, reconstruct for no target, else regress."""
    if target is None:
        return RECONSTRUCT.name
    if target in decoded.factors and not decoded.factors[target].is_numeric:
        return CLASSIFY.name
    values = np.unique(decoded.numbers(target))
    values = values[~np.isnan(values)]
    few = len(values) <= max(2, min(_MOST_NUMBERED_CLASSES, len(decoded) // 10))
    return CLASSIFY.name if few and (values == values.round()).all() else REGRESS.name
