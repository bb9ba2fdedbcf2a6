"""Scores and intervals against scikit-learn and scipy."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics

from samebits.pipeline.evaluate.bootstrap import bootstrap_means, percentile_interval
from samebits.pipeline.evaluate.class_scores import compute_class_scores
from samebits.pipeline.evaluate.formatting import format_exact, format_score
from samebits.pipeline.evaluate.scoring import bootstrap_intervals, score_classes
from samebits.pipeline.evaluate.verdict import judge_model


@pytest.mark.filterwarnings("ignore::UserWarning")  # scikit-learn's, about absent classes
@given(st.integers(2, 5), st.integers(1, 60), st.sampled_from([2, 10**6]), st.integers(0, 999))
def test_a_classifiers_scores(classes, rows, steps, seed):
    random = np.random.default_rng(seed)
    labels, said = (
        random.integers(classes, size=rows),
        random.integers(1, steps + 1, (rows, classes)),
    )
    said = said / said.sum(1, keepdims=True)  # with few steps, full of ties
    predicted, present = said.argmax(1), np.unique(labels)
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
    }
    if len(present) > 1:
        ranked = [1] if classes == 2 else present
        for name in ("roc_auc", "average_precision"):
            score = getattr(metrics, f"{name}_score")
            expected[name] = np.mean([score(labels == k, said[:, k]) for k in ranked])
    assert compute_class_scores(said, predicted, labels) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("rows", [300, 50_000])
def test_the_interval_of_a_mean(rows):
    values = np.random.default_rng(0).exponential(size=rows)
    ours = percentile_interval(bootstrap_means(values[:, None], None)[:, 0])
    options = {"method": "percentile", "n_resamples": 2000, "batch": 50, "random_state": 0}
    low, high = stats.bootstrap([values], np.mean, **options).confidence_interval
    assert list(ours.values()) == pytest.approx([low, high], abs=0.07 * (high - low))


def test_copies_of_a_row_within_a_group_do_not_narrow_the_interval():
    values = np.random.default_rng(0).integers(2, size=(100, 1))
    groups = np.repeat(np.arange(100), 9)
    alone = bootstrap_means(values, None)
    assert bootstrap_means(values[groups], groups) == pytest.approx(alone)
    assert bootstrap_means(values[groups], None).std() < alone.std() / 2


def classifier(labels, skill, seed=0):
    """One whose log odds move by `skill` with the label."""
    share, random = labels.mean(), np.random.default_rng(seed)
    odds = np.log(share / (1 - share)) + (skill * (labels - 0.5) + random.normal(size=len(labels)))
    said = special.expit(odds)
    return score_classes(np.column_stack([1 - said, said]), (said > 0.5).astype(int), labels)


@pytest.mark.parametrize(
    ("share", "skill", "forests", "words", "is_warning"),
    [
        (0.5, 3, None, "beats a constant: test accuracy", False),
        (0.5, 0.02, None, "no better than a constant", True),
        (0.03, 1.5, None, "beats a constant: test ROC-AUC.*class_weight", False),
        (0.1, 1.5, 4, "is behind the best baseline, forest: test ROC-AUC", True),
        (0.5, 2, 2, "within chance of the best baseline, forest: test accuracy", False),
        (0.5, 3, 1, "beats the best baseline, forest", False),
    ],
)
def test_the_verdict(share, skill, forests, words, is_warning):
    labels = (np.random.default_rng(9).random(600) < share).astype(int)
    shares = np.tile([1 - share, share], (600, 1))
    baselines = {"constant": score_classes(shares, 0 * labels, labels)}
    if forests:
        baselines["forest"] = classifier(labels, forests, 1)
    found = judge_model(classifier(labels, skill), baselines, None)
    assert re.search(words, found.text) and found.is_warning == is_warning


def test_the_interval_of_a_lead_in_roc_auc_is_scipys():
    labels = (np.random.default_rng(9).random(900) < 0.12).astype(int)
    ours, theirs = classifier(labels, 2), classifier(labels, 1, 1)

    def lead(y, a, b):
        return metrics.roc_auc_score(y, a) - metrics.roc_auc_score(y, b)

    given = labels, ours.probabilities[:, 1], theirs.probabilities[:, 1]
    options = {"paired": True, "method": "percentile", "n_resamples": 600, "random_state": 0}
    low, high = stats.bootstrap(given, lead, **options).confidence_interval
    found = bootstrap_intervals(ours, theirs, "roc_auc", None)[1]
    assert list(found.values()) == pytest.approx([low, high], abs=0.1 * (high - low))


def test_values_are_shown_as_they_were_typed():
    typed = ["80331", "0.000125", "21.9", "-1234567.89", "0"]
    assert [format_exact(float(text)) for text in typed] == typed
    assert (format_exact(np.float32(0.1)), format_score(80331.4), format_score(0.123456)) == (
        "0.1",
        "80331",
        "0.1235",
    )
