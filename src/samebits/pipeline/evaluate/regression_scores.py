"""The scores of predicted values, each summed in a fixed order."""

import math

import numpy as np

from samebits.base.portable import ordered_sum


class Errors:
    """RMSE, MAE and R² over all outputs, gathered a block of rows at a time.

    R² compares with each output's own mean: scikit-learn's `variance_weighted`.
    """

    def __init__(self) -> None:
        self._rows = 0
        self._origin: np.ndarray | None = None
        self._sums: list[np.ndarray] = []

    def add(self, predicted: np.ndarray, true: np.ndarray) -> None:
        if self._origin is None:
            self._origin = true[0].copy()  # near the mean, so that the variance does not cancel
        error, shifted = predicted - true, true - self._origin
        terms = (error * error, np.abs(error), shifted, shifted * shifted)
        self._sums.append(np.stack([ordered_sum(term) for term in terms]))
        self._rows += len(true)

    def scores(self) -> dict[str, float]:
        squared, absolute, first, second = ordered_sum(np.stack(self._sums))
        residual, count = float(ordered_sum(squared)), self._rows * len(squared)
        spread = float(ordered_sum(second - first * first / self._rows))
        return {
            "rmse": math.sqrt(residual / count),
            "mae": float(ordered_sum(absolute)) / count,
            "r2": 1 - residual / spread if spread > 0 else float(residual == 0),
        }
