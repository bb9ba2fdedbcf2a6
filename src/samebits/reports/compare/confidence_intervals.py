"""Whether one group's test score differs from another's by more than chance."""

import logging
import statistics

from samebits.reports.compare.groups import Group

log = logging.getLogger(__name__)


def paired_difference(group: Group, best: Group) -> tuple[float, float, float] | None:
    """Return the mean paired difference from the best's test score, and its 95% t interval."""
    from scipy import stats

    pairs = sorted(group.runs.keys() & best.runs.keys())
    if len(pairs) < max(len(group.runs), len(best.runs)):
        log.warning(
            "a difference is of %d pairs of runs. The other runs have no partner", len(pairs)
        )
    if len(pairs) < 2:
        return None
    ours, theirs = ([x.runs[k].scores["test"][x.metric] for k in pairs] for x in (group, best))
    differences = [a - b for a, b in zip(ours, theirs, strict=True)]
    mean, error = statistics.fmean(differences), statistics.stdev(differences) / len(pairs) ** 0.5
    margin = float(stats.t.ppf(0.975, len(pairs) - 1)) * error
    return mean, mean - margin, mean + margin
