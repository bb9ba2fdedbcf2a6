"""Turn new rows, images, signals or token ids into a model's inputs."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from samebits.api.raw_images import prepare_images
from samebits.api.raw_tables import prepare_table
from samebits.base.errors import SamebitsError, choices
from samebits.data.preprocessing import Preprocessing
from samebits.data.streaming import Rows, select_rows
from samebits.readers.array_files import holds_arrays, read_arrays
from samebits.readers.formats import npz, require_applicable
from samebits.readers.schema.cells import Cells
from samebits.readers.settings import PREDICT_OPTIONS, TableSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    x: Rows
    files: list[str] = field(default_factory=list)  # for images that came from a path
    cells: Cells | None = None  # for a table


def prepare_inputs(fitted: Preprocessing, raw: Any, reading: dict[str, Any]) -> Inputs:
    """Return `raw` preprocessed. `reading` has table options that overrule the model's schema."""
    if isinstance(raw, str | Path) and not Path(raw).exists():
        raise SamebitsError(f"{raw} does not exist. Check the path.")
    if unknown := [key for key in reading if key not in PREDICT_OPTIONS]:
        known = choices(PREDICT_OPTIONS, unknown[0])
        raise SamebitsError(f"there is no argument {unknown[0]!r}. {known}")
    given = TableSettings.from_options(reading)
    if fitted.pixels or not fitted.columns:
        require_applicable(given, None, "this model's input")
    if fitted.pixels:
        return Inputs(*prepare_images(fitted, fitted.pixels.maximum, raw))
    if not fitted.columns:
        return Inputs(select_rows(_read_signals_or_tokens(fitted, raw), slice(None), fitted.scaled))
    x, cells = prepare_table(fitted, raw, given)
    return Inputs(x, cells=cells)


def _read_signals_or_tokens(fitted: Preprocessing, raw: Any) -> np.ndarray:
    wanted, origin = f"Give an array or an .npz of shape {('rows', *fitted.shape)}.", "the input"
    if isinstance(raw, str | Path):
        arrays = read_arrays(Path(raw)) if holds_arrays(Path(raw)) else {}
        fitting = [name for name, array in arrays.items() if list(array.shape[1:]) == fitted.shape]
        names = [name for name in fitting if name == fitted.reading.get("tokens")] or fitting
        if len(names) != 1:
            raise SamebitsError(f"{raw} has {len(names)} arrays that fit the model. {wanted}")
        raw, origin = arrays[names[0]], f"{raw}: {names[0]}"
    if isinstance(raw, Mapping):  # as a tokenizer gives it
        raw = raw.get(fitted.reading.get("tokens"), raw.get("input_ids"))
    try:
        x = np.asarray(raw)
    except (ValueError, TypeError, RuntimeError):
        raise SamebitsError(f"the input's rows differ in size. {wanted}") from None
    x = x[None] if list(x.shape) == fitted.shape else x
    if list(x.shape[1:]) != fitted.shape or x.dtype.kind not in "iuf":
        raise SamebitsError(f"the input is {x.dtype} {x.shape}. {wanted}")
    if x.size and 0 < fitted.vocabulary <= x.max():
        log.warning(
            "%s has ids up to %d, and the data had only up to %d",
            *(origin, x.max(), fitted.vocabulary - 1),
        )
    check = npz.check_tokens if fitted.vocabulary else npz.check_signals
    check(origin, x)
    return x
