"""Assign rows to folds: for cross-validation, and for the members of an ensemble."""

import numpy as np
from numpy.random import RandomState  # numpy has frozen its permutations


def assign_folds(
    rows: int,
    folds: int,
    seed: int,
    labels: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Return each row's fold. There must be a row, or a group, for each.

    With `labels`, every fold gets its share of each class. With `groups`, a group stays whole.
    With neither, these are the folds of scikit-learn's shuffled `KFold`.
    """
    classes = np.zeros(rows, int) if labels is None else np.unique(labels, return_inverse=True)[1]
    if groups is not None:
        return _assign_groups(np.unique(groups, return_inverse=True)[1], classes, folds, seed)
    order, in_turn = RandomState(seed).permutation(rows), np.arange(rows) % folds
    assigned = np.empty(rows, np.int64)
    if labels is None:
        assigned[order] = np.sort(in_turn)
    else:
        assigned[order[np.argsort(classes[order], kind="stable")]] = in_turn
    return assigned


def _assign_groups(groups: np.ndarray, classes: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Give each group, the weightiest first, to the fold that has least of its classes."""
    totals = np.bincount(classes)
    worth = 2**20 * int(totals.min()) // totals + 1  # a rare class's row counts for more
    pairs, counts = np.unique(groups * len(totals) + classes, return_counts=True)
    owners, kinds = np.divmod(pairs, len(totals))
    starts = np.searchsorted(owners, np.arange(owners[-1] + 2))
    weights, sizes = counts * worth[kinds], np.bincount(groups)
    order = RandomState(seed).permutation(len(sizes))
    order = order[np.argsort(-np.add.reduceat(weights, starts[:-1])[order], kind="stable")]

    held, rows = np.zeros((folds, len(totals)), np.int64), np.zeros(folds, np.int64)
    assigned = np.empty(len(sizes), np.int64)
    for group in order.tolist():
        own = slice(starts[group], starts[group + 1])
        fold = assigned[group] = np.lexsort((rows, held[:, kinds[own]] @ weights[own]))[0]
        held[fold, kinds[own]] += counts[own]
        rows[fold] += sizes[group]
    return assigned[groups]
