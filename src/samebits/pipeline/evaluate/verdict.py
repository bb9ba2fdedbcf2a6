"""Say in one line whether the model beats its baselines on the test rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from samebits.pipeline.evaluate.formatting import format_score
from samebits.pipeline.evaluate.measures import IMBALANCED_SHARE, MEASURES, choose_main_score
from samebits.pipeline.evaluate.scoring import Scored, bootstrap_intervals

CONSTANT = "constant"


class Verdict(NamedTuple):
    text: str
    is_warning: bool


def judge_model(
    ours: Scored, baselines: Mapping[str, Scored], groups: np.ndarray | None
) -> Verdict:
    """Compare `ours` with the best of `baselines`, which include the constant."""
    shares, measure = baselines[CONSTANT].probabilities, choose_main_score(ours.scores)
    if shares is not None and shares[0].max() > IMBALANCED_SHARE and "roc_auc" in ours.scores:
        measure = "roc_auc"
    title, sign = MEASURES[measure]
    name = max(
        baselines, key=lambda name: (sign * baselines[name].scores[measure], name == CONSTANT)
    )
    own, theirs = ours.scores[measure], baselines[name].scores[measure]
    rival = "a constant" if name == CONSTANT else f"the best baseline, {name}"
    if found := bootstrap_intervals(ours, baselines[name], measure, groups):
        _, lead = found
        low, high = lead["low"], lead["high"]
        spread = f"95% interval of the lead: {format_score(low)} to {format_score(high)}"
    else:
        low = high = sign * (own - theirs)
        spread = "too few test rows or groups for an interval"
    if low > 0:
        standing = f"beats {rival}"
    elif name == CONSTANT:
        standing = f"is no better than {rival}"
        if sign * (own - theirs) > 0:
            standing += ", within chance"
    else:
        standing = f"is behind {rival}" if high < 0 else f"is within chance of {rival}"
    scores = f"{format_score(own)} against {format_score(theirs)}"
    text = f"The model {standing}: test {title} {scores} ({spread})."
    if measure == "roc_auc" and ours.scores["accuracy"] <= baselines[CONSTANT].scores["accuracy"]:
        text += (
            " Its accuracy is no better than a constant's. To call the rarer classes more often, "
            "weight them more, as train.class_weight=balanced does in the usual loss."
        )
    return Verdict(text, high < 0 or (low <= 0 and name == CONSTANT))
