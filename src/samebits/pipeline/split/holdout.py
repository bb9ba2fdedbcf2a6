"""Hold rows out: at random, in proportion to their classes, by whole groups, or as a fold."""

import math

import numpy as np

# RandomState's permutation is integer arithmetic that numpy has frozen, and it is what
# scikit-learn's train_test_split uses, so published splits come out the same.
from numpy.random import RandomState

from samebits.base.errors import SamebitsError
from samebits.base.spelling import setting
from samebits.data.folds import assign_folds
from samebits.pipeline.split.settings import SplitSettings

KeptAndHeld = tuple[np.ndarray, np.ndarray]  # row numbers


def count_held_out(amount: float, available: int, key: str, unit: str = "rows") -> int:
    """Return how many of `available` a share or a count stands for."""
    count = amount if isinstance(amount, int) else math.ceil(amount * available)
    if count >= available:
        raise SamebitsError(
            f"{key}={amount} holds out {count} of {available} {unit}, and leaves none to train on. "
            "Lower it, or use more data."
        )
    return count


def split_at_random(rows: np.ndarray, count: int, seed: int) -> KeptAndHeld:
    shuffled = rows[RandomState(seed).permutation(len(rows))]
    return shuffled[count:], shuffled[:count]


def split_stratified(rows: np.ndarray, labels: np.ndarray, count: int, seed: int) -> KeptAndHeld:
    """Hold out each class's share of `count`, to within one row. `labels` covers all rows."""
    shuffled = rows[RandomState(seed).permutation(len(rows))]
    _, classes, sizes = np.unique(labels[shuffled], return_inverse=True, return_counts=True)
    quotas, remainders = np.divmod(sizes * count, len(rows))
    quotas[np.argsort(-remainders, kind="stable")[: count - quotas.sum()]] += 1
    place_in_class = np.empty(len(rows), np.int64)
    starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    place_in_class[np.argsort(classes, kind="stable")] = np.arange(len(rows)) - starts
    held = place_in_class < quotas[classes]
    return shuffled[~held], shuffled[held]


def split_by_group(
    rows: np.ndarray, groups: np.ndarray, amount: float, seed: int, key: str
) -> KeptAndHeld:
    """Hold out whole groups. `amount` is a share or a count of them."""
    present = np.unique(groups[rows])
    count = count_held_out(amount, len(present), key, "groups")
    _, held_groups = split_at_random(present, count, seed)
    held = np.isin(groups[rows], held_groups)
    return rows[~held], rows[held]


def split_by_fold(
    rows: int, chosen: SplitSettings, labels: np.ndarray | None, groups: np.ndarray | None
) -> KeptAndHeld:
    folds = chosen.folds or 0
    units = rows if groups is None else len(np.unique(groups))
    if folds > units:
        raise SamebitsError(
            f"{setting('split.folds')} is {folds}, and there are only {units} "
            f"{'rows' if groups is None else 'groups'}. Lower it."
        )
    held = assign_folds(rows, folds, chosen.seed, labels, groups) == chosen.fold
    return np.flatnonzero(~held), np.flatnonzero(held)
