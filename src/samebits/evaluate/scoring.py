"""Run a model over decoded rows, a block at a time, and score it."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from samebits.base.errors import SamebitsError
from samebits.base.portable import ordered_mean, ordered_sum
from samebits.data.decoded import Decoded
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.evaluate import metrics
from samebits.evaluate.bootstrap import interval, resampled_means
from samebits.evaluate.class_scores import class_scores
from samebits.nn import losses
from samebits.nn.saved import SavedModel

_BLOCK_VALUES = 1 << 22

Scores = dict[str, float]


@dataclass(frozen=True)
class Scored:
    ours: Scores
    constant: Scores
    # For each row, ours and the constant's: whether it is right, or its mean squared error.
    by_row: np.ndarray
    probabilities: np.ndarray | None = None


def blocks(fitted: Preprocessing, rows: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _BLOCK_VALUES // max(math.prod(fitted.shape), fitted.outputs))
    return (rows[start : start + step] for start in range(0, len(rows), step))


def true_values(fitted: Preprocessing, decoded: Decoded, rows: np.ndarray) -> np.ndarray:
    """Class numbers, or a matrix in the target's own units. Pixels run from 0 to 1."""
    targets = fitted.targets(decoded, rows)
    if targets is not None:
        return targets
    x = fitted.inputs(decoded, rows)
    return x.reshape(len(x), -1) / fitted.pixels.maximum if fitted.pixels else fitted.own_units(x)


def predictions(model: SavedModel, decoded: Decoded, rows: np.ndarray) -> np.ndarray:
    """The model's predictions, in the form of `true_values`."""
    return model.preprocessing.interpret(model_outputs(model, decoded, rows).numpy())


def model_outputs(
    model: SavedModel, decoded: Decoded, rows: np.ndarray, members: np.ndarray | None = None
) -> torch.Tensor:
    fitted = model.preprocessing
    outputs = torch.empty(len(rows), fitted.outputs)
    for member in [None] if members is None else np.unique(members).tolist():
        own = np.arange(len(rows)) if members is None else np.flatnonzero(members == member)
        for block in blocks(fitted, own):
            outputs[block] = model.outputs(fitted.inputs(decoded, rows[block]), member)
    if not torch.isfinite(outputs).all():
        raise SamebitsError(
            "the model's output overflows on some rows. Look for extreme values in the data, "
            "or lower train.lr."
        )
    return outputs


def constant_prediction(fitted: Preprocessing, decoded: Decoded, train: np.ndarray) -> np.ndarray:
    """The classes' shares, or the mean target, of the training rows."""
    if fitted.kind.has_classes:
        return np.bincount(true_values(fitted, decoded, train), None, fitted.outputs) / len(train)
    sums = [ordered_sum(true_values(fitted, decoded, block)) for block in blocks(fitted, train)]
    return ordered_sum(np.stack(sums)) / len(train)


def score(
    model: SavedModel,
    decoded: Decoded,
    rows: np.ndarray,
    constant: np.ndarray,
    members: np.ndarray | None = None,
) -> Scored:
    """`members` gives each row to one member of an ensemble, and not to the whole."""
    fitted = model.preprocessing
    if fitted.kind.has_classes:
        logits = model_outputs(model, decoded, rows, members)
        return _score_classes(logits, true_values(fitted, decoded, rows), constant)
    ours, theirs, by_row = metrics.Errors(), metrics.Errors(), []
    for block in blocks(fitted, np.arange(len(rows))):
        true = true_values(fitted, decoded, rows[block])
        outputs = model_outputs(
            model, decoded, rows[block], None if members is None else members[block]
        )
        predicted = fitted.own_units(outputs.numpy())
        ours.add(predicted, true)
        theirs.add(constant, true)
        by_row.append([ordered_mean(np.square(p - true).T) for p in (predicted, constant)])
    return Scored(ours.scores(), theirs.scores(), np.hstack(by_row).T)


def _score_classes(logits: torch.Tensor, labels: np.ndarray, shares: np.ndarray) -> Scored:
    probabilities, predicted = losses.probabilities(logits), logits.argmax(1).numpy()
    loss = float(ordered_mean(losses.exact_losses(logits, torch.from_numpy(labels))))
    commonest = np.full(len(labels), shares.argmax())
    return Scored(
        class_scores(probabilities, predicted, labels) | {"loss": loss},
        class_scores(np.broadcast_to(shares, probabilities.shape), commonest, labels),
        np.column_stack([predicted == labels, commonest == labels]),
        probabilities,
    )


def intervals(scored: Scored, groups: np.ndarray | None) -> tuple[Scores, Scores]:
    """95% intervals for the accuracy or the RMSE, and for its gain over the constant's."""
    means = resampled_means(scored.by_row, groups)
    ours, theirs = (np.sqrt(means) if scored.probabilities is None else means).T
    gain = theirs - ours if scored.probabilities is None else ours - theirs
    return interval(ours), interval(gain)


def trained_rows(
    train_settings: dict[str, Any], rows: dict[str, np.ndarray], use: RowUse, split: str
) -> np.ndarray:
    """What a baseline may learn from, to be scored on `split` beside a model of these settings."""
    is_pooled = split == "test" and train_settings.get("members", 1) > 1
    return use.fitted_on(rows) if is_pooled else rows["train"]


def duplicated(fitted: Preprocessing, decoded: Decoded, train: np.ndarray, test: np.ndarray) -> int:
    """How many test rows have the very inputs of a training row."""

    def fingerprints(rows: np.ndarray) -> Iterator[bytes]:
        """A digest of each row, to find equal rows without holding them."""
        for block in blocks(fitted, np.sort(rows)):
            for row in fitted.inputs(decoded, block).reshape(len(block), -1):
                yield hashlib.sha256(row.data).digest()[:12]

    tested = list(fingerprints(test))
    shared = set(tested).intersection(fingerprints(train))
    return sum(fingerprint in shared for fingerprint in tested)
