"""Group the runs that differ only in a seed, and rank the groups."""

import json
import logging
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from samebits.base.errors import SamebitsError, choices
from samebits.pipeline.evaluate.measures import MEASURES, choose_main_score
from samebits.reports.compare.runs import DATA, Run, Scores

log = logging.getLogger(__name__)

PROBLEM_KEYS = ("dataset", "target", "train.task", "filter.classes", "filter.factors", DATA)
_CHOOSE_ROWS = ("split.", "filter.classes", "filter.factors", "filter.n_val", "filter.n_test", DATA)
_SEED = re.compile(r"(.*[._:])?(seed|random_state)", re.IGNORECASE)
_LESS_IS_BETTER = {"loss", "error", "err", "rmse", "mse", "mae", "nll", "perplexity", "ppl", "time"}
_LESS_IS_BETTER |= {"wer", "cer", "fid"}
_MORE_IS_BETTER = {"accuracy", "acc", "auc", "f1", "r2", "precision", "recall", "linear"}


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # the sample standard deviation; None for a single run

    @classmethod
    def of(cls, scores: Iterable[Scores], metric: str) -> "Spread | None":
        """Return None unless every run has that score."""
        found = [own.get(metric) for own in scores]
        values = [value for value in found if value is not None]
        if len(values) < len(found):
            return None
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Group:
    """One metric of the runs that share their settings."""

    settings: dict[str, str]
    runs: dict[str, Run]  # by the settings that are averaged over, which pair two groups' runs
    metric: str
    sign: int  # 1 if more is better, and -1 if less is
    val: Spread | None
    test: Spread | None  # None where it is not to be shown
    others: dict[str, Spread] = field(default_factory=dict)  # the constant's, and any baselines'

    @property
    def problem(self) -> tuple[str, ...]:
        """Scores are comparable, and ranked, only within one of these."""
        return tuple(self.settings.get(key, "") for key in PROBLEM_KEYS)


def group_runs(
    runs: list[Run], over: Sequence[str], metrics: Sequence[str], minimize: bool
) -> list[Group]:
    """Return groups by dataset and metric, the best on validation first. A repeat counts once.

    A samebits run that has none of `metrics` keeps its accuracy or RMSE.
    """
    if "dataset" in over:
        raise SamebitsError("--over dataset: scores of different datasets have no mean. Omit it.")
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    for key in over:
        if key not in keys:
            raise SamebitsError(f"--over {key}: {choices(keys, key, 40)}")
    if not over:
        over = ["train.seed"] if runs[0].is_samebits else [k for k in keys if _SEED.fullmatch(k)]
    signs = _choose_signs(runs, metrics, minimize)
    members: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in runs:
        kept = {key: value for key, value in run.settings.items() if key not in over}
        own = members[json.dumps(kept, sort_keys=True)]
        pairing = repr([run.settings.get(key) for key in over])
        if (twin := own.get(pairing)) and twin.scores != run.scores:
            log.warning(
                "experiments %s and %s have the same settings but other scores, and only the "
                "second counts here. `samebits audit` tells whether each is true.",
                *(twin.revision[:7], run.revision[:7]),
            )
        own[pairing] = run
    groups = []
    for key, own in sorted(members.items()):
        groups += _group_by_metric(json.loads(key), own, signs)

    def rank(group: Group) -> tuple[Any, ...]:
        score = group.val or (None if runs[0].is_samebits else group.test)
        place = [*signs, group.metric].index(group.metric), group.metric
        return group.problem, place, score is None, -group.sign * score.mean if score else 0

    return sorted(groups, key=rank)


def _choose_signs(runs: list[Run], metrics: Sequence[str], minimize: bool) -> dict[str, int]:
    """Return 1 for each metric where more is better, else -1. `NAME:min` and `NAME:max` say so."""
    known = list(dict.fromkeys(name for run in runs for name in run.scores["test"]))
    if minimize and all(name in MEASURES for name in metrics):
        raise SamebitsError("--minimize is for a model's own score. Name one with --metric.")
    signs = {}
    for asked in metrics or ([] if runs[0].is_samebits else known):
        name, way = asked.rsplit(":", 1) if asked.endswith((":min", ":max")) else (asked, "")
        if name not in known:
            raise SamebitsError(f"--metric {name}: {choices(sorted(known), name)}")
        if way:
            signs[name] = 1 if way == "max" else -1
        elif name in MEASURES or (name.removeprefix("own_") in MEASURES and not minimize):
            signs[name] = MEASURES[name.removeprefix("own_")].sign
        else:
            signs[name] = _sign_by_name(name, minimize)
    return signs


def _sign_by_name(name: str, minimize: bool) -> int:
    """Judge by the last word. If that is unknown, go by `minimize`, or guess with a notice."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", name)]
    is_negated = "neg" in words  # as in scikit-learn's neg_log_loss
    last = set(words[-1:])
    if last & (_LESS_IS_BETTER if is_negated else _MORE_IS_BETTER):
        return 1
    if minimize or last & _LESS_IS_BETTER:
        return -1
    sign = -1 if _LESS_IS_BETTER & set(words) else 1
    first, other = ("highest", "min") if sign > 0 else ("lowest", "max")
    log.warning("the %s %s ranks first. To reverse that, write %s:%s", first, name, name, other)
    return sign


def _group_by_metric(
    settings: dict[str, str], runs: dict[str, Run], signs: dict[str, int]
) -> list[Group]:
    def spread(split: str, metric: str) -> Spread | None:
        return Spread.of((run.scores[split] for run in runs.values()), metric)

    first, folds = next(iter(runs.values())), settings.get("split.folds", "null")
    done = len({run.settings.get("split.fold") for run in runs.values()})
    if first.is_samebits and folds != "null" and "split.fold" not in settings and done < int(folds):
        log.warning("%s has runs on only %d of its %s folds", settings["dataset"], done, folds)
    if first.is_samebits:
        usual = choose_main_score(first.scores["test"])
        present = {metric: sign for metric, sign in signs.items() if spread("test", metric)}
        signs = present or {usual: MEASURES[usual].sign}
    groups = []
    for metric, sign in signs.items():
        val, test, constant = (spread(split, metric) for split in ("val", "test", "constant"))
        if not test:
            log.warning("%s is missing or not finite in some runs, whose group shows none", metric)
        others = {"constant": Spread(constant.mean, None)} if constant else {}
        groups.append(Group(settings, runs, metric, sign, val, test, others))
    return groups


def hide_all_but_best(groups: list[Group]) -> list[Group]:
    """Among groups scored on the same rows, keep the test scores of the first alone."""
    rivals: dict[object, list[Group]] = defaultdict(list)
    for group in groups:
        rows = sorted({repr(_row_settings(run.settings)) for run in group.runs.values()})
        rivals[group.problem, *rows].append(group)
    for first, *others in rivals.values():
        if first.val is None and any(other.settings != first.settings for other in others):
            raise SamebitsError(
                f"--best chooses by validation, and some runs have no val {first.metric}. "
                "In a samebits project, run them with split.val=0.2."
            )
    winners = [found[0].settings for found in rivals.values()]
    return [group if group.settings in winners else replace(group, test=None) for group in groups]


def _row_settings(settings: dict[str, str]) -> dict[str, str]:
    return {k: v for k, v in settings.items() if k.startswith(_CHOOSE_ROWS) and v != "null"}


def add_baselines(groups: list[Group], scores: dict[str, dict[str, Scores]]) -> list[Group]:
    """Return the groups with each baseline's scores, which `scores` has by `Run.rows`."""

    def spreads(group: Group) -> dict[str, Spread]:
        by_run = [scores[run.rows] for run in group.runs.values()]
        each = {x: Spread.of((own.get(x, {}) for own in by_run), group.metric) for x in by_run[0]}
        return {name: spread for name, spread in each.items() if spread}

    return [replace(group, others=group.others | spreads(group)) for group in groups]
