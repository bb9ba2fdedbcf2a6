"""An estimator's `sample_weight`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_array

from samebits.base.errors import SamebitsError
from samebits.base.portable import ordered_mean

Fit = TypeVar("Fit", bound=Callable[..., Any])

_FEW_VALUES = 10


def check_sample_weight(given: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of rows that weigh more than 0, and their weights scaled to a mean of 1."""
    given = np.full(rows, given) if np.isscalar(given) else given
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,) or weights.min() < 0:
        raise SamebitsError(
            f"sample_weight has shape {weights.shape}, and its least is {weights.min():g}. "
            f"Give each of the {rows} rows one number of 0 or more."
        )
    if (kept := weights > 0).sum() < 2:
        raise SamebitsError(
            "sample_weight is zero for all rows, or all but one. Give more a weight."
        )
    return kept, (weights[kept] / ordered_mean(weights[kept])).astype(np.float32)


def refuse_weights_as_groups(fit: Fit) -> Fit:
    """Make `fit` refuse weights as its third argument, where scikit-learn's own take them."""

    @wraps(fit)
    def checked(self: object, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 2 and _look_like_weights(np.asarray(args[2]).ravel(), np.ravel(args[1])):
            raise SamebitsError(
                "fit's third argument is `groups`, and these values look like weights. "
                "Pass them as sample_weight=..., or as groups=... if they are groups."
            )
        return fit(self, *args, **kwargs)

    return cast(Fit, checked)


def _look_like_weights(values: np.ndarray, y: np.ndarray) -> bool:
    if values.dtype.kind not in "iuf" or len(values) != len(y) or (values < 0).any():
        return False
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if (distinct % 1).any() or len(distinct) <= 2:
        return True
    # Counts start at 1, and so may the numbers of a few groups. Those would have to be named.
    are_counts = distinct[0] == 1 and len(distinct) <= _FEW_VALUES and not _in_runs(values)
    labels = [str(label) for label in y]
    classes = len(set(labels))
    one_value_a_class = len(set(zip(values.tolist(), labels, strict=False))) == classes
    return bool(are_counts or (one_value_a_class and classes <= _FEW_VALUES))


def _in_runs(values: np.ndarray) -> bool:
    """Return whether equal values lie together, as a group's rows often do."""
    return bool(np.count_nonzero(np.diff(values)) < len(np.unique(values)))
