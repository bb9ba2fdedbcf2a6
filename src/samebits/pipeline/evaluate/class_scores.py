"""A classifier's scores, from counts and from sums in a fixed order.

Of two classes the second is the positive one, as in scikit-learn. With more, ROC-AUC and average
precision take each class against the rest, and are averaged over the classes that the rows have.
"""

from dataclasses import dataclass

import numpy as np

from samebits.base.portable import ordered_mean, ordered_sum


@dataclass(frozen=True)
class RocCurve:
    """The true and false positives at each threshold, from above all scores down to the least."""

    true: np.ndarray
    false: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_positive: np.ndarray) -> "RocCurve":
        order = np.argsort(-scores)
        ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))  # ties pass together
        true = np.cumsum(is_positive[order])[ends]
        return cls(np.append(0, true), np.append(0, ends + 1 - true))

    @property
    def roc_auc(self) -> float:
        twice = int((np.diff(self.false) * (self.true[1:] + self.true[:-1])).sum())
        return twice / (2 * int(self.true[-1]) * int(self.false[-1]))

    @property
    def average_precision(self) -> float:
        precision = self.true[1:] / (self.true[1:] + self.false[1:])
        return float(ordered_sum(np.diff(self.true) * precision)) / int(self.true[-1])


def list_roc_classes(labels: np.ndarray, classes: int) -> list[int]:
    """Return the classes that get a ROC curve: none if the rows all have one class."""
    present = np.unique(labels).tolist()
    if len(present) < 2:
        return []
    return [1] if classes == 2 else present


def compute_class_scores(
    probabilities: np.ndarray, predicted: np.ndarray, labels: np.ndarray
) -> dict[str, float]:
    classes = probabilities.shape[1]
    true, guessed, right = (
        np.bincount(values, minlength=classes)
        for values in (labels, predicted, labels[labels == predicted])
    )
    either = true + guessed
    scores = {
        "accuracy": int(right.sum()) / len(labels),
        "balanced_accuracy": float(ordered_mean(right[true > 0] / true[true > 0])),
        "macro_f1": float(ordered_mean(2 * right[either > 0] / either[either > 0])),
    }
    ranked = list_roc_classes(labels, classes)
    curves = (RocCurve.of(probabilities[:, k], labels == k) for k in ranked)
    if areas := [(curve.roc_auc, curve.average_precision) for curve in curves]:
        scores["roc_auc"], scores["average_precision"] = ordered_mean(np.array(areas)).tolist()
    return scores


def roc_auc_terms(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a term for each row, whose mean is ROC-AUC to first order (DeLong's placements)."""
    classes, terms = list_roc_classes(labels, probabilities.shape[1]), np.zeros(len(labels))
    for k in classes:
        scores, is_positive = probabilities[:, k], labels == k
        area = RocCurve.of(scores, is_positive).roc_auc
        for own, sign in ((is_positive, 1), (~is_positive, -1)):
            others, values = np.sort(sign * scores[~own]), sign * scores[own]
            beaten = sum(np.searchsorted(others, values, side) for side in ("left", "right")) / 2
            terms[own] += area + (beaten / len(others) - area) * (len(labels) / len(values))
    return terms / len(classes)
