"""What the test score is worth, in one line."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from samebits.pipeline.evaluate.measures import LOPSIDED, MEASURES, headline
from samebits.pipeline.evaluate.scoring import Scored, intervals
from samebits.pipeline.evaluate.svg import figure

CONSTANT = "constant"


@dataclass(frozen=True)
class Verdict:
    text: str
    is_warning: bool


def verdict(ours: Scored, baselines: Mapping[str, Scored], groups: np.ndarray | None) -> Verdict:
    """Against the best of `baselines`, the constant among them, by the score that fits the data."""
    shares, measure = baselines[CONSTANT].probabilities, headline(ours.scores)
    if shares is not None and shares[0].max() > LOPSIDED and "roc_auc" in ours.scores:
        measure = "roc_auc"
    title, sign = MEASURES[measure]
    name = max(
        baselines, key=lambda name: (sign * baselines[name].scores[measure], name == CONSTANT)
    )
    own, theirs = ours.scores[measure], baselines[name].scores[measure]
    rival = "a constant" if name == CONSTANT else f"the best baseline, {name}"
    if found := intervals(ours, baselines[name], measure, groups):
        low, high = found[1]["low"], found[1]["high"]
        spread = f"95% interval of the lead: {figure(low)} to {figure(high)}"
    else:
        low = high = sign * (own - theirs)
        spread = "too few test rows or groups for an interval"
    if low > 0:
        standing = f"beats {rival}"
    elif name == CONSTANT:
        standing = f"is no better than {rival}" + (
            ", within chance" if sign * (own - theirs) > 0 else ""
        )
    else:
        standing = f"is behind {rival}" if high < 0 else f"is within chance of {rival}"
    text = f"The model {standing}: test {title} {figure(own)} against {figure(theirs)} ({spread})."
    if measure == "roc_auc" and ours.scores["accuracy"] <= baselines[CONSTANT].scores["accuracy"]:
        text += (
            " Its accuracy is no better than a constant's. To call the rarer classes more often, "
            "weight them more, as train.class_weight=balanced does in the usual loss."
        )
    return Verdict(text, high < 0 or (low <= 0 and name == CONSTANT))
