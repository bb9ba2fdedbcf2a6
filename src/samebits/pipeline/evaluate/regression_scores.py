"""The scores of predicted values, each summed in a fixed order."""

import math
from collections.abc import Iterable

import numpy as np

from samebits.base.portable import ordered_mean, ordered_sum


def compute_regression_scores(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
) -> tuple[dict[str, float], np.ndarray]:
    """Return RMSE, MAE and R² of (predicted, true) blocks, and each row's mean squared error.

    R² compares with each output's own mean: scikit-learn's `variance_weighted`.
    """
    sums, by_row, origin = [], [], None
    for predicted, true in blocks:
        if origin is None:
            origin = true[0].copy()  # near the mean, so that the variance does not cancel
        error, shifted = predicted - true, true - origin
        terms = (error * error, np.abs(error), shifted, shifted * shifted)
        sums.append(np.stack([ordered_sum(term) for term in terms]))
        by_row.append(ordered_mean(terms[0].T))
    squared, absolute, first, second = ordered_sum(np.stack(sums))
    rows = sum(map(len, by_row))
    residual, count = float(ordered_sum(squared)), rows * len(squared)
    spread = float(ordered_sum(second - first * first / rows))
    scores = {
        "rmse": math.sqrt(residual / count),
        "mae": float(ordered_sum(absolute)) / count,
        "r2": 1 - residual / spread if spread > 0 else float(residual == 0),
    }
    return scores, np.concatenate(by_row)
