"""Run a model over decoded rows, a block at a time, and score it."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from samebits.base.errors import SamebitsError
from samebits.base.portable import ordered_mean, ordered_sum
from samebits.data.decoded import Decoded
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.data.streaming import scratch_array
from samebits.nn import losses
from samebits.nn.saved import SavedModel
from samebits.pipeline.evaluate.bootstrap import FEWEST_UNITS, bootstrap_means, percentile_interval
from samebits.pipeline.evaluate.class_scores import compute_class_scores, roc_auc_terms
from samebits.pipeline.evaluate.regression_scores import compute_regression_scores

_BLOCK_VALUES = 1 << 22

Scores = dict[str, float]


@dataclass(frozen=True)
class Scored:
    """What one predictor gave for one split."""

    scores: Scores
    by_row: np.ndarray  # whether each row is right, or its mean squared error
    labels: np.ndarray | None = None  # a classifier's
    probabilities: np.ndarray | None = None

    def terms(self, measure: str) -> np.ndarray:
        """Return a value for each row, whose resampled mean follows `measure`, or its square."""
        if measure != "roc_auc":
            return self.by_row
        assert self.probabilities is not None and self.labels is not None
        return roc_auc_terms(self.probabilities, self.labels)


def split_into_blocks(fitted: Preprocessing, rows: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _BLOCK_VALUES // max(math.prod(fitted.shape), fitted.outputs))
    return (rows[start : start + step] for start in range(0, len(rows), step))


def true_values(fitted: Preprocessing, decoded: Decoded, rows: np.ndarray) -> np.ndarray:
    """Return class numbers, or a matrix in the target's own units. Pixels run from 0 to 1."""
    targets = fitted.targets(decoded, rows)
    if targets is not None:
        return targets
    x = fitted.inputs(decoded, rows)
    return x.reshape(len(x), -1) / fitted.pixels.maximum if fitted.pixels else fitted.own_units(x)


def compute_outputs(
    model: SavedModel, decoded: Decoded, rows: np.ndarray, members: np.ndarray | None = None
) -> np.ndarray:
    """Return the outputs for `rows`. `members` gives each row to one member of an ensemble."""
    fitted = model.preprocessing
    outputs = scratch_array((len(rows), fitted.outputs), np.float32)
    for member in [None] if members is None else np.unique(members).tolist():
        own = np.arange(len(rows)) if members is None else np.flatnonzero(members == member)
        for block in split_into_blocks(fitted, own):
            outputs[block] = found = model.outputs(fitted.inputs(decoded, rows[block]), member)
            if not found.isfinite().all():
                raise SamebitsError(
                    "the model's output overflows on some rows. Look for extreme values in the "
                    "data, or lower train.lr."
                )
    return outputs


def _fit_constant(fitted: Preprocessing, decoded: Decoded, train: np.ndarray) -> np.ndarray:
    """Return the classes' shares, or the mean target, of the training rows."""
    if fitted.kind.has_classes:
        return np.bincount(true_values(fitted, decoded, train), None, fitted.outputs) / len(train)
    blocks = split_into_blocks(fitted, train)
    sums = [ordered_sum(true_values(fitted, decoded, block)) for block in blocks]
    return ordered_sum(np.stack(sums)) / len(train)


def score_model(
    fitted: Preprocessing, decoded: Decoded, rows: np.ndarray, outputs: np.ndarray
) -> Scored:
    if not fitted.kind.has_classes:
        return score_values(fitted, decoded, rows, lambda block: fitted.own_units(outputs[block]))
    logits, labels = torch.from_numpy(outputs), true_values(fitted, decoded, rows)
    scored = score_classes(losses.probabilities(logits), outputs.argmax(1), labels)
    scored.scores["loss"] = float(ordered_mean(losses.exact_losses(logits, torch.tensor(labels))))
    return scored


def score_constant(
    fitted: Preprocessing, decoded: Decoded, rows: np.ndarray, train: np.ndarray
) -> Scored:
    constant = _fit_constant(fitted, decoded, train)
    if not fitted.kind.has_classes:
        return score_values(fitted, decoded, rows, lambda block: constant)
    shares = np.broadcast_to(constant, (len(rows), fitted.outputs))
    commonest = np.full(len(rows), constant.argmax())
    return score_classes(shares, commonest, true_values(fitted, decoded, rows))


def score_classes(probabilities: np.ndarray, predicted: np.ndarray, labels: np.ndarray) -> Scored:
    scores = compute_class_scores(probabilities, predicted, labels)
    return Scored(scores, predicted == labels, labels, probabilities)


def score_values(
    fitted: Preprocessing,
    decoded: Decoded,
    rows: np.ndarray,
    predict: Callable[[np.ndarray], np.ndarray],
) -> Scored:
    """`predict` takes places in `rows`, and gives values in the target's own units."""
    blocks = split_into_blocks(fitted, np.arange(len(rows)))
    pairs = ((predict(block), true_values(fitted, decoded, rows[block])) for block in blocks)
    return Scored(*compute_regression_scores(pairs))


def bootstrap_intervals(
    ours: Scored, theirs: Scored, measure: str, groups: np.ndarray | None
) -> tuple[Scores, Scores] | None:
    """Return 95% intervals for our `measure` and for our lead, or None with too few rows."""
    if len(ours.by_row if groups is None else np.unique(groups)) < FEWEST_UNITS:
        return None
    means = bootstrap_means(np.column_stack([x.terms(measure) for x in (ours, theirs)]), groups)
    if measure == "rmse":
        own, other = np.sqrt(means).T
        return percentile_interval(own), percentile_interval(other - own)
    own, other = means.T
    return percentile_interval(own), percentile_interval(own - other)


def baseline_train_rows(
    train_settings: dict[str, Any], rows: dict[str, np.ndarray], use: RowUse, split: str
) -> np.ndarray:
    """Return the rows that a baseline may learn from, to be scored on `split` beside the model."""
    is_pooled = split == "test" and train_settings.get("members", 1) > 1
    return use.fitted_on(rows) if is_pooled else rows["train"]


def count_duplicates(
    fitted: Preprocessing, decoded: Decoded, train: np.ndarray, test: np.ndarray
) -> int:
    """Return how many test rows have the very inputs of a training row."""

    def digest_rows(rows: np.ndarray) -> np.ndarray:  # to compare rows without holding them
        digests = []
        for block in split_into_blocks(fitted, np.sort(rows)):
            inputs = fitted.inputs(decoded, block).reshape(len(block), -1)
            digests.append(np.array([hashlib.sha256(x.data).digest()[:12] for x in inputs], "S12"))
        return np.concatenate(digests)

    return int(np.isin(digest_rows(test), digest_rows(train)).sum())
