"""Cells from values that have types: Arrow, numpy and pandas columns, and Python lists."""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from samebits.base.errors import SamebitsError
from samebits.readers.schema.cells import Cells, RawColumn

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class TypedNumber(str):
    """The text of a value that was stored as a number. No decimal mark applies to it."""


def as_text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return "" if value != value else TypedNumber(repr(float(value)).removesuffix(".0"))
    if isinstance(value, int | np.integer | Decimal) and not isinstance(value, bool):
        return TypedNumber(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas is not imported
        return ""
    return value.hex() if isinstance(value, bytes) else str(value)


def typed_mask(texts: Iterable[str]) -> np.ndarray:
    return np.array([isinstance(text, TypedNumber) for text in texts], bool)


def typed_cells(origin: str, columns: Iterable[tuple[object, Any]]) -> Cells:
    """Return cells from pairs of a column's name and its values."""
    sources = [_make_column(origin, str(name), values) for name, values in columns]
    if len({len(source.values) for source in sources}) > 1:
        raise SamebitsError(f"{origin}: the columns differ in length. Give one value for each row.")
    return Cells(origin, sources)


def _make_column(origin: str, name: str, values: Any) -> RawColumn:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise SamebitsError(f"{origin}: {name!r} is one value beside columns. Give one each row.")
    if str(getattr(values, "dtype", "")).startswith("period"):  # Arrow would give their ordinals
        return _from_objects(name, values)
    if str(getattr(getattr(values, "dtype", None), "categories", None)).startswith("Interval"):
        return replace(_from_objects(name, values), kind="cased_category")  # from pandas.cut
    if isinstance(values, pa.ChunkedArray):
        return _from_arrow(name, values)
    if hasattr(values, "to_arrow"):  # a series of polars
        return _from_arrow(name, _chunked(values.to_arrow()))
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # numbers and text in one column
        return _from_objects(name, values)
    return _from_arrow(name, array if isinstance(array, pa.ChunkedArray) else _chunked(array))


def _from_arrow(name: str, column: pa.ChunkedArray) -> RawColumn:
    kind = column.type
    if pa.types.is_duration(kind):
        return RawColumn(name, column.cast(pa.int64()), ticks=_TICKS_A_SECOND[kind.unit])
    if pa.types.is_dictionary(kind):
        own = pa.string() if pa.types.is_string_view(kind.value_type) else kind.value_type
        decoded = [chunk.dictionary.cast(own).take(chunk.indices) for chunk in column.chunks]
        plain = _from_arrow(name, pa.chunked_array(decoded, own))
        return RawColumn(name, plain.values, "cased_category", plain.format)
    if pa.types.is_nested(getattr(kind, "storage_type", kind)):
        nothing = _chunked(pa.nulls(len(column), pa.string()))
        return RawColumn(name, nothing, "ignore", unreadable=str(kind))
    if pa.types.is_integer(kind):
        return RawColumn(name, column)
    if pa.types.is_floating(kind):
        return RawColumn(name, column.cast(pa.float64()))
    if pa.types.is_decimal(kind):  # through text, since Arrow's own cast is not correctly rounded
        return RawColumn(name, column.cast(pa.string()), typed=np.ones(len(column), bool))
    if isinstance(kind, pa.BaseExtensionType):  # such as a UUID
        return _from_objects(name, column.to_pylist())
    try:
        is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
        return RawColumn(name, column.cast(pa.string()), format="text" if is_text else None)
    except pa.ArrowException:  # bytes that are not text
        return RawColumn(name, _from_objects(name, column.to_pylist()).values, "ignore")


def _from_objects(name: str, values: Iterable[object]) -> RawColumn:
    texts = [as_text(value) for value in values]
    return RawColumn(name, _chunked(pa.array(texts, pa.string())), typed=typed_mask(texts))


def _chunked(array: pa.Array) -> pa.ChunkedArray:
    return pa.chunked_array([array])
