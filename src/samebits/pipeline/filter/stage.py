"""The filter stage. It drops rows from a split and never moves one to another."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from samebits.base import streams
from samebits.base.errors import SamebitsError
from samebits.base.spelling import setting
from samebits.base.storage import atomic_folder, read_versioned, write_versioned
from samebits.data.arrays import write_array
from samebits.data.decoded import Decoded, Level, read_splits
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.data.same_run import require_origin, write_origin
from samebits.data.tasks import Task, task_named, usual_task
from samebits.pipeline.filter.fitting import fit_preprocessing
from samebits.pipeline.filter.levels import match_factors, parse_levels
from samebits.pipeline.filter.settings import FilterSettings
from samebits.project.settings import Settings

log = logging.getLogger(__name__)

MOST_CLASSES = 10_000


@dataclass(frozen=True)
class Selection:
    rows: dict[str, np.ndarray]
    preprocessing: Preprocessing
    use: RowUse
    used: FilterSettings


def filter_rows(decoded_folder: Path, split_folder: Path, settings: Settings, folder: Path) -> None:
    split_settings = read_versioned(split_folder / "split.json")["settings"]
    decoded = Decoded(decoded_folder)
    require_origin(split_folder, decoded)
    found = filter_splits(decoded, read_splits(split_folder), settings, split_settings)
    with atomic_folder(folder) as partial:
        for name, rows in found.rows.items():
            write_array(partial / f"{name}.npy", rows)
        fitted = found.preprocessing.to_json()
        write_versioned(partial / "preprocessing.json", fitted, found.preprocessing.format_version)
        write_versioned(partial / "row_use.json", asdict(found.use))
        write_origin(partial, decoded)
        used = {"split": split_settings, "filter": found.used.model_dump()}
        write_versioned(partial / "settings.json", used)
    log.info("kept: %s", ", ".join(f"{len(rows):,} {name}" for name, rows in found.rows.items()))


def filter_splits(
    decoded: Decoded,
    splits: dict[str, np.ndarray],
    settings: Settings,
    split: dict[str, Any],
    *,
    require_two_classes: bool = True,
) -> Selection:
    """Return the rows kept, and the preprocessing fitted on them.

    `split` holds the split's settings, as used.
    """
    target = settings.target()
    task = _choose_task(decoded, target, settings.task())
    chosen = _resolve_settings(settings, task, decoded, val_is_given=split["val"] is None)
    keep = match_factors(decoded, chosen.factors)
    if target is not None and task.has_target:
        keep &= _has_target(decoded, target)
    if chosen.classes:
        if target is None or (task.has_target and not task.has_classes):
            raise SamebitsError(
                f"{setting('filter.classes')} needs a target with classes. Unset it, or use "
                f"{setting('filter.factors')}."
            )
        factor, labels = decoded.levels(target)
        wanted = [
            i for c in chosen.classes for i in parse_levels(factor, c, setting("filter.classes"))
        ]
        keep &= np.isin(labels, wanted)
    rows = {
        name: _draw_subset(found[keep[found]], name, chosen)
        if len(found) or name == "val"
        else found
        for name, found in splits.items()
    }
    has_classes = target is not None and task.has_classes
    classes = _list_classes(decoded, str(target), keep) if has_classes else []
    if len(classes) == 1 and require_two_classes:
        raise SamebitsError(
            f"the rows kept all have {target} = {classes[0]}, and a classifier needs two classes. "
            f"Widen {setting('filter.classes')} or {setting('filter.factors')}, or choose another "
            "target."
        )
    use = RowUse(split["group"], chosen.pool)
    # As inputs, the columns that decided the split would leak it.
    left_out = {split["group"], split["column"], None if task.may_see_target else target}
    # The other scalings are promised to give what they gave before there was a pool.
    seen = use.fitted_on(rows) if chosen.normalize == "robust" else rows["train"]
    fitted = fit_preprocessing(decoded, seen, chosen.normalize, task, target, classes, left_out)
    return Selection(rows, fitted, use, chosen)


def _resolve_settings(
    settings: Settings, task: Task, decoded: Decoded, *, val_is_given: bool
) -> FilterSettings:
    """Return the filter settings. One that cannot apply is replaced if a default, else an error."""
    chosen, given = FilterSettings.of(settings), settings.given("filter")
    if chosen.normalize == "robust" and not (decoded.is_table and task.has_target):
        if "normalize" in given:
            raise SamebitsError(
                f"{setting('filter.normalize', 'robust')} needs a table, and a target to classify "
                f"or regress. Set {setting('filter.normalize', 'standard')}."
            )
        chosen = chosen.model_copy(update={"normalize": "standard"})
    if "pool" not in given and (val_is_given or chosen.n_train):
        chosen = chosen.model_copy(update={"pool": False})
    return chosen


def _choose_task(decoded: Decoded, target: str | None, name: object) -> Task:
    if target is not None:
        decoded.require(target, "target")
    task = usual_task(decoded, target) if name is None else task_named(name)
    task.check(decoded, target)
    return task


def _has_target(decoded: Decoded, target: str) -> np.ndarray:
    stored = decoded.stored(target)
    present = stored >= 0 if target in decoded.factors else ~np.isnan(stored)
    if not present.all():
        log.warning("%d rows have no %s, and are left out", (~present).sum(), target)
    return present


def _list_classes(decoded: Decoded, target: str, keep: np.ndarray) -> list[Level]:
    factor, labels = decoded.levels(target)
    classes = [factor.values[index] for index in np.unique(labels[keep])]
    if len(classes) > MOST_CLASSES:
        raise SamebitsError(
            f"{target} has {len(classes):,} values, and the limit is {MOST_CLASSES:,} classes. "
            f"Set {setting('train.task', 'regress')}, or choose another target."
        )
    return classes


def _draw_subset(rows: np.ndarray, split: str, chosen: FilterSettings) -> np.ndarray:
    """Return a seeded subset in the split's own order. A smaller one lies within a larger one."""
    count: int | None = getattr(chosen, f"n_{split}")
    if not len(rows) and (split != "val" or count):
        raise SamebitsError(
            f"no {split} rows are left ({setting('filter.classes')}: {chosen.classes}, "
            f"{setting('filter.factors')}: {chosen.factors}). Widen the filters, or change the "
            "split."
        )
    if count is None:
        return rows
    stream = streams.key(chosen.seed, "subset", split)
    if chosen.replace:
        return rows[streams.draws(stream, np.arange(count)) % max(len(rows), 1)]
    if count > len(rows):
        raise SamebitsError(
            f"{setting(f'filter.n_{split}')} is {count}, and there are {len(rows)} {split} rows. "
            f"Lower it, or set {setting('filter.replace', True)} to repeat rows."
        )
    return rows[np.sort(streams.permutation(stream, len(rows))[:count])]
