"""Read experiments from DVC, and group those that differ only in a seed."""

import hashlib
import json
import logging
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from samebits.base.errors import SamebitsError, choices
from samebits.data.tasks import task_named
from samebits.dvc_tools.calls import dvc
from samebits.dvc_tools.overrides import flatten, override_text
from samebits.evaluate.measures import MEASURES, headline

log = logging.getLogger(__name__)

_CODE, _DATA = "code", "data"
_ROW_FILTERS = ("filter.classes", "filter.factors", "filter.n_val", "filter.n_test")
_CHOOSE_ROWS = ("split.", *_ROW_FILTERS, _DATA)

Scores = dict[str, float]


@dataclass(frozen=True)
class Experiment:
    settings: dict[str, str]  # those used, and digests of its code and its source files
    metrics: dict[str, Any]
    revision: str
    train: dict[str, Any]  # the train settings used
    rows: str  # the same for runs whose baselines are


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # the sample standard deviation; None for a single run


@dataclass(frozen=True)
class Group:
    settings: dict[str, str]
    metric: str
    runs: list[Experiment]
    val: Spread | None
    test: Spread | None  # None where it is not to be shown
    others: dict[str, Spread]  # on the test rows: the constant's, and any baselines'

    @property
    def problem(self) -> tuple[str, ...]:
        """Scores are comparable, and ranked, only within one of these."""
        keys = "dataset", "target", "train.task"
        return *(self.settings.get(key, "") for key in keys), self.metric


def read_experiments(project: Path, all_commits: bool) -> list[Experiment]:
    shown = json.loads(dvc(project, "exp", "show", "--json", *["--all-commits"] * all_commits))
    found, unreadable = [], 0
    for experiment in (each for commit in shown for each in commit.get("experiments") or []):
        if (experiment.get("executor") or {}).get("state") in ("queued", "running", "failed"):
            continue
        try:
            data = experiment["revs"][0]["data"]
            used = data["params"]["results/settings.json"]["data"]["used"]
            metrics = data["metrics"]["results/metrics.json"]["data"]
        except (KeyError, TypeError):
            unreadable += 1
            continue
        code = {p: d["hash"] for p, d in data["deps"].items() if p.startswith(("src", "stages"))}
        digests = {
            _CODE: hashlib.sha256(json.dumps(code, sort_keys=True).encode()).hexdigest()[:7],
            _DATA: data["deps"]["data/raw"]["hash"][:7],
        }
        settings = {key: override_text(value) for key, value in flatten(used).items()} | digests
        hashes = [data["outs"][f"data/{name}"]["hash"] for name in ("decoded", "filtered")]
        sizes = task_named(used["train"]["task"]).rebuilds_input and used["train"].get("hidden")
        rows = repr((hashes, used["train"].get("members", 1) > 1, sizes))
        revision = experiment["revs"][0]["rev"]
        found.append(Experiment(settings, metrics, revision, used["train"], rows))
    if unreadable:
        log.warning("%d experiments have no results here; `dvc exp pull` gets them", unreadable)
    if not found:
        raise SamebitsError(
            "there are no experiments to compare. Make some with `samebits sweep`, "
            "or pass --all-commits for those of earlier commits."
        )
    return found


def group(
    experiments: list[Experiment],
    over: list[str],
    metric: str | None = None,
    minimize: bool = False,
) -> list[Group]:
    """Groups by dataset, best validation score first. A run made twice counts once.

    Where a group does not have `metric`, it keeps its accuracy or RMSE.
    """
    if "dataset" in over:
        raise SamebitsError("--over dataset: scores of different datasets have no mean. Omit it.")
    keys = dict.fromkeys(key for experiment in experiments for key in experiment.settings)
    for key in set(over) - keys.keys():
        raise SamebitsError(f"--over {key}: {choices(keys, key, 40)}")
    measures = sorted({name for run in experiments for name in run.metrics["test"]})
    if metric not in (None, *measures):
        raise SamebitsError(f"--metric {metric}: {choices(measures, metric)}")
    signs = {name: measure.sign for name, measure in MEASURES.items()}
    if minimize and (metric is None or metric in signs):
        raise SamebitsError("--minimize is for a model's own score. Name one with --metric.")
    if metric and metric not in signs:
        signs[metric] = -1 if minimize else signs.get(metric.removeprefix("own_"), 1)
        if signs[metric] > 0 and not metric.startswith("linear_"):
            log.warning("the highest %s ranks first. If less is better, pass --minimize", metric)
    members: dict[str, dict[str, Experiment]] = defaultdict(dict)
    for experiment in experiments:
        kept = {key: value for key, value in experiment.settings.items() if key not in over}
        runs = members[json.dumps(kept, sort_keys=True)]
        twin = runs.get(repr(experiment.settings))
        if twin and twin.metrics != experiment.metrics:
            log.warning(
                "experiments %s and %s have the same settings but other scores, and only the "
                "second counts here. `samebits audit` tells whether each is true.",
                *(twin.revision[:7], experiment.revision[:7]),
            )
        runs[repr(experiment.settings)] = experiment
    groups = [
        _summarise(json.loads(key), [*runs.values()], metric)
        for key, runs in sorted(members.items())
    ]

    def rank(found: Group) -> tuple[Any, ...]:
        sign = -signs[found.metric]
        return found.problem, found.val is None, sign * found.val.mean if found.val else 0

    return sorted(groups, key=rank)


def best_only(groups: list[Group]) -> list[Group]:
    """Of ranked groups that were scored on the same rows, only the first keeps its test score."""
    rivals: dict[object, list[Group]] = defaultdict(list)
    for found in groups:
        rows = sorted({repr(_choosing_rows(run.settings)) for run in found.runs})
        rivals[found.problem, *rows].append(found)
    for first, *others in rivals.values():
        if others and first.val is None:
            raise SamebitsError(
                f"--best chooses by validation, and the runs on {first.settings['dataset']} have "
                "no val rows. Run them with split.val=0.2."
            )
    winners = [id(found[0]) for found in rivals.values()]
    return [found if id(found) in winners else replace(found, test=None) for found in groups]


def _choosing_rows(settings: dict[str, str]) -> dict[str, str]:
    return {k: v for k, v in settings.items() if k.startswith(_CHOOSE_ROWS) and v != "null"}


def with_peers(groups: list[Group], scores: dict[str, dict[str, Scores]]) -> list[Group]:
    """`scores` has each baseline's, by `Experiment.rows`."""

    def spreads(found: Group) -> dict[str, Spread]:
        by_run = [scores[run.rows] for run in found.runs]
        each = {name: _spread([s.get(name) for s in by_run], found.metric) for name in by_run[0]}
        return {name: spread for name, spread in each.items() if spread}

    return [replace(found, others=found.others | spreads(found)) for found in groups]


def differing_keys(groups: list[Group]) -> list[str]:
    """The settings that tell apart two groups on one dataset."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for found in groups:
        for key, value in found.settings.items():
            values[found.settings["dataset"], key].add(value)
    return sorted({key for (_, key), seen in values.items() if len(seen) > 1})


def _summarise(settings: dict[str, str], runs: list[Experiment], wanted: str | None) -> Group:
    val, test = ([run.metrics.get(split) for run in runs] for split in ("val", "test"))
    metric = wanted if wanted and _spread(test, wanted) else headline(runs[0].metrics["test"])
    constant = _spread([run.metrics["constant"]["test"] for run in runs], metric)
    folds = settings.get("split.folds", "null")
    done = len({run.settings.get("split.fold") for run in runs})
    if folds != "null" and "split.fold" not in settings and done < int(folds):
        log.warning("%s has runs on only %d of its %s folds", settings["dataset"], done, folds)
    others = {"constant": constant} if constant else {}
    return Group(settings, metric, runs, _spread(val, metric), _spread(test, metric), others)


def _spread(scores: Sequence[Scores | None], metric: str) -> Spread | None:
    """None unless every run has that score."""
    values = [found[metric] for found in scores if found and metric in found]
    if len(values) < len(scores):
        return None
    return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)
