"""The split stage: row numbers for train, val and test, with no copy of the data."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from samebits.base.errors import SamebitsError
from samebits.base.spelling import setting
from samebits.base.storage import atomic_folder, write_versioned
from samebits.data.arrays import write_array
from samebits.data.decoded import MISSING, PART_NAMES, Decoded
from samebits.data.same_run import write_origin
from samebits.pipeline.split import holdout
from samebits.pipeline.split.settings import SplitSettings
from samebits.project.settings import Settings

log = logging.getLogger(__name__)

_DEFAULT_SHARE = 0.2


def split(decoded_folder: Path, settings: Settings, folder: Path) -> None:
    decoded = Decoded(decoded_folder)
    splits, used = split_rows(decoded, settings)
    with atomic_folder(folder) as partial:
        for name, rows in splits.items():
            write_array(partial / f"{name}.npy", rows.astype(np.int64))
        write_versioned(partial / "split.json", {"settings": used})
        write_origin(partial, decoded)
    log.info("split: %s", ", ".join(f"{len(rows):,} {name}" for name, rows in splits.items()))


def split_rows(
    decoded: Decoded, settings: Settings, *, to_test: bool = True
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return each split's rows, and the settings as used. Only `to_test` draws test rows."""
    chosen = SplitSettings.of(settings)
    labels = _read_labels(decoded, settings.target()) if chosen.stratify else None
    if chosen.stratify and labels is None:
        is_usual_target = settings.target() == settings.defaults.get("target")
        if is_usual_target or "stratify" in settings.given("split"):
            raise SamebitsError(
                f"{setting('split.stratify')} needs a target with classes. Set it to false, or "
                "choose another `target`."
            )
        chosen = chosen.model_copy(update={"stratify": False})  # it was for the default target
    groups = _read_groups(decoded, chosen.group) if chosen.group else None

    def hold_out(
        rows: np.ndarray, amount: float, key: str, last: bool = False
    ) -> holdout.KeptAndHeld:
        if not amount:
            return rows, rows[:0]
        if groups is not None:
            return holdout.split_by_group(rows, groups, amount, chosen.seed, key)
        count = holdout.count_held_out(amount, len(rows), key)
        if labels is not None:
            return holdout.split_stratified(rows, labels, count, chosen.seed)
        if last:
            return rows[:-count], rows[-count:]
        return holdout.split_at_random(rows, count, chosen.seed)

    parts = _read_parts(decoded, chosen.column) if chosen.column else decoded.optional("parts")
    if parts is None:
        parts = np.zeros(len(decoded), np.int8)
    train, val, test = (np.flatnonzero(parts == part) for part in range(3))
    if not len(train):
        raise SamebitsError(
            f"no row is marked for training. Check {setting('split.column')} and "
            f"{setting('decode.stride')}."
        )
    for name, given in (("test", test), ("val", val)):
        if len(given) and name in settings.given("split"):
            raise SamebitsError(
                f"{setting(f'split.{name}')} cannot apply: the data says which rows are {name} "
                f"rows. Leave it blank; {setting(f'filter.n_{name}')} takes a subset."
            )

    test_amount = val_amount = None
    if chosen.folds:
        if len(train) < len(decoded):
            raise SamebitsError(
                f"{setting('split.folds')} and {setting('split.fold')} cannot apply: the data says "
                "which rows are test or val rows. Leave them blank."
            )
        train, test = holdout.split_by_fold(len(decoded), chosen, labels, groups)
    elif to_test and not len(test):
        test_amount = _DEFAULT_SHARE if chosen.test is None else chosen.test
        if not test_amount:
            raise SamebitsError(
                f"{setting('split.test')} is 0, which leaves nothing to evaluate on. Raise it."
            )
        train, test = hold_out(train, test_amount, setting("split.test"))
    if not len(val):
        last = decoded.meta["val_is_last"]
        usual = len(train) // 6 if last and groups is None else _DEFAULT_SHARE
        val_amount = usual if chosen.val is None else chosen.val
        train, val = hold_out(train, val_amount, setting("split.val"), last)
    if groups is not None and (shared := np.intersect1d(groups[train], groups[test])).size:
        log.warning(
            "the data's own split has %d values of %s in both train and test; "
            f"{setting('split.group')} cannot keep those together",
            *(len(shared), chosen.group),
        )
    used = chosen.model_dump() | {"test": test_amount, "val": val_amount}
    return {"train": train, "val": val, "test": test}, used


def _read_labels(decoded: Decoded, target: str | None) -> np.ndarray | None:
    """Return each row's class, or None if the target has no classes."""
    if target is not None:
        decoded.require(target, "target")
        factor, labels = decoded.levels(target)
        if target in decoded.factors or len(factor.values) <= len(decoded) // 10:
            return labels
    return None


def _read_groups(decoded: Decoded, name: str) -> np.ndarray:
    decoded.require(name, setting("split.group"))
    groups = decoded.levels(name)[1]
    if missing := int((groups == MISSING).sum()):
        raise SamebitsError(
            f"{setting('split.group')}: {name} is missing in {missing} rows, which could belong to "
            "any group. Fill it in, or remove those rows."
        )
    return groups


def _read_parts(decoded: Decoded, name: str) -> np.ndarray:
    decoded.require(name, setting("split.column"))
    factor, indices = decoded.levels(name)
    unknown = [repr(value) for value in factor.values if str(value).lower() not in PART_NAMES]
    if unknown or (indices == MISSING).any():
        raise SamebitsError(
            f"{setting('split.column')}: {name} holds {unknown[0] if unknown else 'a blank'}. "
            "Every row must say train, val or test."
        )
    return np.array([PART_NAMES[str(value).lower()] for value in factor.values])[indices]
