"""Python's tables as cells or tensors: DataFrames, Series, dicts, lists and matrices."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from samebits.base.errors import SamebitsError
from samebits.readers.schema.categories import categorise
from samebits.readers.schema.cells import Cells, name_key, numbered_names
from samebits.readers.schema.typed import typed_cells

_ORIGIN = "the input"


def frame_cells(raw: Any, inputs: Sequence[str]) -> Cells:
    """Return `raw` as cells. `inputs` are the model's columns; unnamed ones are numbered."""
    if _is_pandas(raw) and raw.ndim == 1:
        raw = _from_series(raw, inputs)
    if isinstance(raw, Mapping) and not any(map(_is_column, raw.values())):
        raw = [raw]
    if isinstance(raw, list | tuple) and raw and all(hasattr(row, "keys") for row in raw):
        spelled = {name_key(name): name for name in inputs}
        raw = [_respell_keys(row, spelled) for row in raw]
        names = dict.fromkeys(name for row in raw for name in row)
        raw = {name: [row.get(name) for row in raw] for name in names}
    if isinstance(raw, Mapping):  # DataFrame.to_dict() gives a dict for each column
        require_aligned(raw.values())
        pairs = ((k, list(v.values()) if isinstance(v, Mapping) else v) for k, v in raw.items())
        return typed_cells(_ORIGIN, pairs)
    if _is_pandas(raw):
        cells = typed_cells(_ORIGIN, raw.items())
        is_unnamed = list(raw.columns) == list(range(raw.shape[1])) and set(inputs) - {*cells.names}
        return cells.with_names(numbered_names(raw.shape[1])) if is_unnamed else cells
    if hasattr(raw, "__arrow_c_stream__"):
        table = pa.table(raw)
        return typed_cells(_ORIGIN, zip(table.column_names, table.columns, strict=True))
    if isinstance(raw, np.ndarray) and raw.dtype.names:
        return typed_cells(_ORIGIN, ((name, np.atleast_1d(raw[name])) for name in raw.dtype.names))
    matrix = _as_matrix(raw, len(inputs))
    return typed_cells(_ORIGIN, zip(numbered_names(matrix.shape[1]), matrix.T, strict=True))


def _respell_keys(row: Any, spelled: dict[str, str]) -> dict[Any, Any]:
    """Return the row with its keys in the model's spelling, unless two would then collide."""
    names = {key: spelled.get(name_key(str(key)), key) for key in row.keys()}  # noqa: SIM118
    is_clear = len(set(names.values())) == len(names)
    return {name if is_clear else key: row[key] for key, name in names.items()}


def require_aligned(columns: Iterable[Any]) -> None:
    """Refuse pandas indexes that differ only in order, since rows are paired by position."""
    indexes = [column.index for column in columns if _is_pandas(column)]
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and set(index) == set(indexes[0]):
            raise SamebitsError(
                "the rows come with the same index labels in different orders. Put them in one "
                "order with sort_index(), or pass .to_numpy() to pair them as they stand."
            )


def _is_pandas(value: object) -> bool:
    return hasattr(value, "iloc")


def _is_column(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _from_series(series: Any, inputs: Sequence[str]) -> Any:
    """Return a row if its labels are columns, a column if it has a name, or else a list."""
    needed = set(map(name_key, inputs))
    if series.index.dtype.kind not in "iu" and needed & {name_key(str(k)) for k in series.index}:
        return series.to_dict()
    if isinstance(series.name, str):
        return series.to_frame()
    return series.to_dict() if series.index.dtype.kind == "O" else series.tolist()


def _as_matrix(raw: Any, width: int) -> np.ndarray:
    if isinstance(raw, Tensor):
        raw = raw.detach().cpu().numpy()
    if isinstance(raw, np.ma.MaskedArray):
        raw = np.where(np.ma.getmaskarray(raw), np.array(None), raw.data)
    try:
        matrix = np.asarray(raw) if isinstance(raw, np.ndarray) else np.array(raw, object)
    except ValueError:
        matrix = np.empty(())
    if matrix.ndim == 1 and not any(map(_is_column, matrix)):
        return matrix[:, None] if width == 1 else matrix[None]
    if matrix.ndim != 2:
        raise SamebitsError(
            f"{_ORIGIN} is a {type(raw).__name__} that is not rows of one length. "
            "Give a file, a DataFrame, a dict of columns, a list of dicts or a matrix."
        )
    return matrix


def as_tensor(values: Any, argument: str) -> Tensor:
    """Return numbers or booleans as a tensor of their own type. A missing value is NaN."""
    if isinstance(values, Tensor):
        return values
    try:
        array = _from_pandas(values) if _is_pandas(values) else np.asarray(values)
        array = np.array(array.tolist()) if array.dtype == object else array
        if not array.ndim:
            raise TypeError
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError):
        kinds = values.dtypes.items() if _is_pandas(values) and values.ndim == 2 else ()
        names = ", ".join(str(name) for name, kind in kinds if kind.kind not in "biuf")
        hint = f" (see {names})" if names else ""
        raise SamebitsError(
            f"{argument} is not rows of numbers and booleans{hint}. Encode "
            "text, as pandas.get_dummies does, or open the table's file with samebits.load."
        ) from None


def as_labels(values: Any) -> tuple[Tensor, list[Any]]:
    """Return text or categories as indices and their classes. Numbers have no classes."""
    if _is_pandas(values) and values.ndim == 2 and values.shape[1] == 1:
        labels, classes = as_labels(values.iloc[:, 0])
        return (labels, classes) if classes else (as_tensor(values, "y"), [])
    if hasattr(categorical := getattr(values, "cat", values), "categories"):
        classes, indices = categorical.categories.tolist(), np.asarray(categorical.codes)
    elif not isinstance(values, Tensor) and _is_text(values):
        text = typed_cells("y", [("y", values)]).columns[0].values
        classes, indices = categorise(text, cased=True)
    else:
        return as_tensor(values, "y"), []
    if missing := int((indices < 0).sum()):
        raise SamebitsError(f"y has no label in {missing} rows. Drop those rows, or label them.")
    return torch.from_numpy(indices.astype(np.int64)), classes


def _is_text(values: Any) -> bool:
    is_numeric = getattr(getattr(values, "dtype", None), "kind", "O") in "biuf"
    is_flat = _is_column(values) and getattr(values, "ndim", 1) == 1
    return is_flat and not is_numeric and any(isinstance(value, str) for value in values)


def _from_pandas(values: Any) -> np.ndarray:
    if values.ndim == 2:
        return np.stack([_from_pandas(column) for _, column in values.items()], axis=1)
    if not values.hasnans or values.dtype.kind not in "biufO":
        return np.asarray(values.to_numpy())
    if _is_text(values):
        raise TypeError
    own = getattr(values.dtype, "numpy_dtype", values.dtype)
    return np.asarray(values.to_numpy(own if own.kind == "f" else float, na_value=np.nan))
