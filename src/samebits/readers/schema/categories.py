"""Named levels, in an order that does not depend on the file's."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits.data.decoded import MISSING, UNSEEN
from samebits.readers.schema.cells import name_key, tidy
from samebits.readers.schema.typed import as_text

BOOLEANS = {"false": False, "true": True}


def natural_sort_key(name: str) -> tuple[int, float, str, str]:
    """Return a key that sorts numbers by value, then names without regard to case."""
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name):
        return 0, float(name), "", name
    return 1, 0.0, name.casefold(), name


def factorise(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """Return the column's different values as text, and each row's index into them, or -1."""
    values = pc.unique(column).drop_null()
    indices = np.asarray(pc.index_in(column, values).fill_null(MISSING))
    return [str(as_text(value)) for value in values.to_pylist()], indices


def categorise(column: pa.ChunkedArray, *, cased: bool) -> tuple[list[str], np.ndarray]:
    """Return sorted levels, and each row's index. A level takes its commonest spelling."""
    texts, indices = factorise(column)
    key = tidy if cased else _level_key
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in zip(texts, np.bincount(indices[indices != MISSING]), strict=True):
        spellings[key(text)][tidy(text)] += int(count)
    names = {k: max(sorted(counts), key=counts.__getitem__) for k, counts in spellings.items()}
    levels = sorted(names.values(), key=natural_sort_key)
    places = {level: place for place, level in enumerate(levels)}
    return levels, np.array([*(places[names[key(t)]] for t in texts), MISSING], np.int32)[indices]


def match_levels(
    texts: Sequence[str], levels: Sequence[str], *, cased: bool, mark: str | None
) -> list[int]:
    """Return each text's index in `levels`: by spelling, or else as the one level of its value.

    Spreadsheets and pandas turn 007 into 7, 2 into 2.0 and TRUE into True.
    """
    key = tidy if cased else _level_key
    by_value = defaultdict(list)
    for place, level in enumerate(levels):
        by_value[_numeric_value(level, mark)].append(place)
    by_value.pop(None, None)
    spelled = {key(level): place for place, level in enumerate(levels)}
    spelled |= {level: place for place, level in enumerate(levels)}

    def index(text: str) -> int:
        alike = by_value.get(_numeric_value(text, mark), [])
        return spelled.get(text, spelled.get(key(text), alike[0] if len(alike) == 1 else UNSEEN))

    return [index(text) for text in texts]


def _level_key(text: str) -> str:
    """Return a key under which Yes equals yes and 2.0 equals 2. 1.10 and 1.000 stay as written."""
    return re.sub(r"^(-?[0-9]+)[.,]00?$", r"\1", name_key(text))


def _numeric_value(text: str, mark: str | None) -> Decimal | None:
    text = name_key(text).replace(mark or ".", ".")
    if text in BOOLEANS:
        return Decimal(BOOLEANS[text])
    is_number = re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?", text)
    return Decimal(text) if is_number else None
