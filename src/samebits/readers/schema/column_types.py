"""Infer a column's type."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits.readers.schema.cells import matches
from samebits.readers.schema.column_reader import MISSING_LEVEL, ColumnReader
from samebits.readers.schema.dates import DateFormat
from samebits.readers.schema.numbers import NumberText
from samebits.readers.settings import ColumnType

SAMPLE_ROWS = 2000

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^unnamed|^__index_level)|[a-z]I[dD]$")
_COUNTER_NAME = re.compile(r"index|key|row|no\.?|#", re.IGNORECASE)  # may name a measurement
_WHOLE = r"^[+-]?\d+(\.0*)?$"
_CODE = r"^\s*(0\d+|-?\d{16,})\s*$"
_LETTERED = r"^\p{Lu}[\pL\d./ -]*\d\p{Lu}?$"
_AMOUNT = r"(?i)^(about|approx|ca|max|min|over|under|usd|eur|gbp|chf)\.? ?\d+$"
_MARKED = r"[.,]\d"
_FORMULA_ERROR = r"^#\pL[\pL/0]+[!?]?$"  # in any language: #DIV/0!, #NV
_FEW_MARKS, _FEWEST_COUNTED = 5, 10


def content_type(reader: ColumnReader, place: int) -> ColumnType:
    """Return the type of a column's cells. Stray words among numbers leave it `number`."""
    column = reader.cells.columns[place]
    if column.kind:
        return column.kind
    kind = _infer_text_type(reader, place) if column.is_text else "number"
    return "category" if kind == "number" and _are_codes(reader, place) else kind


def column_type(reader: ColumnReader, place: int) -> ColumnType:
    """Return the `content_type`, or `ignore` or `label` for a column that identifies rows."""
    name, kind = reader.cells.names[place], content_type(reader, place)
    if kind not in ("number", "category"):
        return kind
    if kind == "number" and not (_ID_NAME.search(name) or _COUNTER_NAME.fullmatch(name)):
        return kind
    text = reader.text(place, MISSING_LEVEL).drop_null()
    different = pc.count_distinct(text).as_py()
    is_unique = different >= 0.95 * len(text)
    if kind == "number" and not matches(text, _WHOLE).all():
        return kind
    if _ID_NAME.search(name) and (is_unique or different > 2):
        return "ignore" if is_unique else "label"
    if kind == "number":
        return "ignore" if is_unique and _look_like_row_numbers(text) else kind
    is_telling = len(reader.cells) >= 20 or _COUNTER_NAME.fullmatch(name)
    return "ignore" if is_unique and is_telling else kind


def counts_rows(reader: ColumnReader, place: int) -> bool:
    """Whether a column of numbers numbers the rows: in any order, or in theirs with a few gaps."""
    text = reader.text(place).drop_null()
    if len(text) < max(_FEWEST_COUNTED, 0.9 * len(reader.cells)) or not matches(text, _WHOLE).all():
        return False
    values = np.asarray(text.cast(pa.float64()))
    steps = np.diff(values)
    is_ordered = ((steps > 0).all() or (steps < 0).all()) and np.ptp(values) < 1.25 * len(values)
    return bool(is_ordered or (np.diff(np.sort(values)) == 1).all())


def _infer_text_type(reader: ColumnReader, place: int) -> ColumnType:
    text = reader.text(place).drop_null()
    if not len(text):
        return "category" if len(reader.text(place, MISSING_LEVEL).drop_null()) else "number"
    text = text.take(np.arange(0, len(text), max(1, len(text) // SAMPLE_ROWS)))
    is_number = NumberText(text).is_number
    words = text.filter(~is_number)
    if is_number.any() and matches(words, _FORMULA_ERROR).all():
        return "number"
    are_digits = is_number.any() and matches(text.filter(is_number), r"^\d+$").all()
    if are_digits and _are_lettered_codes(words):
        return "category"
    # Levels such as 2, 3, 4, 5more are few, and the word among them is common.
    if pc.count_distinct(text.filter(is_number)).as_py() > 10:
        are_marks = pc.count_distinct(words).as_py() <= _FEW_MARKS
        if len(words) < len(text) / 2 or are_marks or matches(words, "^[<>\u2264\u2265]").all():
            return "number"
    elif len(words) < len(text) / 2 and len(words) <= max(1, len(text) // 20):
        return "number"
    dates = sum(bool(DateFormat().possible_days(word)) for word in words.to_pylist())
    return "date" if dates > len(text) / 2 else "category"


def _are_lettered_codes(words: pa.ChunkedArray) -> bool:
    """Return whether the words are codes such as PC 17599 and A/5 21171, unlike "About 30"."""
    is_code = matches(words, _LETTERED) & ~matches(words, _AMOUNT)
    return bool(pc.count_distinct(words.filter(is_code)).as_py() >= 3 and is_code.mean() > 0.8)


def _are_codes(reader: ColumnReader, place: int) -> bool:
    """Return whether a column has whole numbers with leading zeros, or too long for float64."""
    column = reader.cells.columns[place]
    if not column.is_text:
        ends = pc.min_max(column.values).as_py().values()
        is_long = pa.types.is_integer(column.values.type) and any(abs(e or 0) > 2**53 for e in ends)
        return is_long and _collide_as_floats(column.values)
    if reader.has_match(place, _MARKED, SAMPLE_ROWS) or not reader.has_match(place, _CODE):
        return False
    text = reader.text(place).drop_null()
    if matches(text, r"^0\d+$").any():
        return not matches(text, _MARKED).any()
    return bool(matches(text, r"^-?\d+$").all()) and _collide_as_floats(text)


def _collide_as_floats(values: pa.ChunkedArray) -> bool:
    exact = pc.unique(values)
    return len(pc.unique(exact.cast(pa.float64(), safe=False))) < len(exact)


def _look_like_row_numbers(text: pa.ChunkedArray) -> bool:
    """Whether whole numbers rise throughout, or fill most of their range, as row numbers do."""
    values = np.asarray(text.cast(pa.float64()))
    return bool(len(values) < 2 or (np.diff(values) > 0).all() or np.ptp(values) < 2 * len(values))
