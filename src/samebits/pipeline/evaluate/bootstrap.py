"""Seeded bootstrap intervals, with the same bits on every machine."""

import numpy as np

from samebits.base import streams
from samebits.base.portable import ordered_sum

RESAMPLES = 2000
FEWEST_UNITS = 5  # rows or groups. With fewer, an interval is far too narrow
_MOST_UNITS = 4096


def bootstrap_means(values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return the mean row of a matrix, for each resample of its rows or of whole `groups`.

    Very many units are first merged at random, which leaves the mean's variance as it is.
    """
    units = np.arange(len(values)) if groups is None else np.unique(groups, return_inverse=True)[1]
    units = streams.permutation(streams.key(0, "units"), int(units.max()) + 1)[units] % _MOST_UNITS
    totals = np.zeros((int(units.max()) + 1, values.shape[1] + 1))
    np.add.at(totals, units, np.column_stack([values, np.ones(len(values))]))  # row after row
    positions = np.arange(len(totals))

    def sum_resample(number: int) -> np.ndarray:
        drawn = streams.draws(streams.key(0, "bootstrap", number), positions) % len(totals)
        return ordered_sum(totals.take(drawn, 0))

    sums = np.array([sum_resample(number) for number in range(RESAMPLES)])
    return sums[:, :-1] / sums[:, -1:]


def percentile_interval(resampled: np.ndarray) -> dict[str, float]:
    """Return the bounds of the middle 95%."""
    ordered, outside = np.sort(resampled), len(resampled) // 40
    return {"low": float(ordered[outside]), "high": float(ordered[-1 - outside])}
