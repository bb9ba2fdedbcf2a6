"""Read the experiments of a DVC project: a samebits one, or any other."""

import hashlib
import json
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from samebits.base.errors import SamebitsError
from samebits.data.tasks import task_named
from samebits.dvc_tools.git_and_dvc import dvc
from samebits.dvc_tools.overrides import flatten, format_override

log = logging.getLogger(__name__)

CODE, DATA = "code", "data"  # among a run's settings, digests of those
# As `val_loss`, `val.loss`, or `loss` in the file `eval/val.json`
_OF_A_SPLIT = re.compile(r"(?:.*/(?=\w+\.\w+:))?(val|valid|validation|test)(?:\.\w+:|[./_])(.+)")
_SETTINGS, _METRICS = "results/settings.json", "results/metrics.json"

Scores = dict[str, float]


@dataclass(frozen=True)
class Run:
    revision: str
    settings: dict[str, str]  # those used
    given: dict[str, str]  # those of the params files, where "null" leaves one to the dataset
    scores: dict[str, Scores]  # by "val", "test" and "constant"
    train: dict[str, Any] = field(default_factory=dict)  # a samebits run's train settings
    rows: str = ""  # the same for samebits runs whose baselines are
    unsplit: frozenset[str] = frozenset()  # scores of no known split, which are kept under "test"


def read_runs(project: Path, all_commits: bool) -> list[Run]:
    """The finished experiments of the current commit, or of all."""
    shown = json.loads(dvc(project, "exp", "show", "--json", *["--all-commits"] * all_commits))
    finished = [
        (experiment.get("revs") or [{}])[0]
        for commit in shown
        for experiment in commit.get("experiments") or []
        if (experiment.get("executor") or {}).get("state") not in ("queued", "running", "failed")
    ]
    readable = [
        revision
        for revision in finished
        if (data := revision.get("data"))
        and data["metrics"]
        and not any(
            "error" in file for kind in ("params", "metrics") for file in data[kind].values()
        )
    ]
    if lacking := len(finished) - len(readable):
        log.warning("%d experiments have no results here; `dvc exp pull` gets them", lacking)
    if not readable:
        raise SamebitsError(
            "there are no experiments with metrics to compare. Make some with `samebits sweep` or "
            "`dvc exp run`, or pass --all-commits for those of earlier commits."
        )
    if all("used" in _files(revision, "params").get(_SETTINGS, {}) for revision in readable):
        return [_samebits_run(revision) for revision in readable]
    return list(_other_runs(readable))


def _files(revision: dict[str, Any], kind: str) -> dict[str, dict[str, Any]]:
    contents = {name: file.get("data") for name, file in revision["data"][kind].items()}
    return {name: content for name, content in contents.items() if isinstance(content, dict)}


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: format_override(value) for key, value in values.items()}


def _digest(hashes: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()[:7]


def _samebits_run(revision: dict[str, Any]) -> Run:
    data, params = revision["data"], _files(revision, "params")
    used, metrics = params[_SETTINGS]["used"], _files(revision, "metrics")[_METRICS]
    code = {
        name: x["hash"] for name, x in data["deps"].items() if name.startswith(("src", "stages"))
    }
    digests = {CODE: _digest(code), DATA: data["deps"]["data/raw"]["hash"][:7]}
    hashes = [data["outs"][f"data/{name}"]["hash"] for name in ("decoded", "filtered")]
    train = used["train"]
    sizes = task_named(train["task"]).rebuilds_input and train.get("hidden")
    scores = {name: metrics.get(name, {}) for name in ("val", "test")}
    return Run(
        revision["rev"],
        _as_text(flatten(used)) | digests,
        _as_text(flatten(params["params.yaml"])) | digests,
        scores | {"constant": metrics["constant"]["test"]},
        train,
        repr((hashes, train.get("members", 1) > 1, sizes)),
    )


def _other_runs(revisions: list[dict[str, Any]]) -> Iterator[Run]:
    """Their `code` stands for the dependencies that no stage makes, and that were edited."""
    sources = [_sources(revision["data"]) for revision in revisions]
    versions = Counter(name for name, _ in {pair for own in sources for pair in own.items()})
    metrics = [_merged(_files(revision, "metrics")) for revision in revisions]
    keys = {key for values in metrics for key in values}
    places = {key: _split_and_name(key, keys) for key in keys}
    unsplit = frozenset(key for key, (_, name) in places.items() if name == key)
    for revision, own, values in zip(revisions, sources, metrics, strict=True):
        edited = {name: digest for name, digest in own.items() if versions[name] > 1}
        settings = _as_text(_merged(_files(revision, "params")))
        settings[CODE if CODE not in settings else "deps"] = _digest(edited)
        scores = defaultdict[str, Scores](dict, val={}, test={}, constant={})
        for key, value in values.items():
            if type(value) in (int, float) and math.isfinite(value):
                split, name = places[key]
                scores[split][name] = value
        yield Run(revision["rev"], settings, settings, scores, unsplit=unsplit)


def _split_and_name(key: str, keys: set[str]) -> tuple[str, str]:
    """`val_acc` and `test_acc` are one score, on two splits. Any other key is a score's name."""
    if found := _OF_A_SPLIT.fullmatch(key):
        splits = [x[1] for x in map(_OF_A_SPLIT.fullmatch, keys) if x and x[2] == found[2]]
        if len(splits) == 2 and splits.count("test") == 1 and found[2] not in keys:
            return "test" if found[1] == "test" else "val", found[2]
    return "test", key


def _sources(data: dict[str, Any]) -> dict[str, str]:
    made = [Path(name) for name in (*data["outs"], *data["metrics"], *data["params"])]
    return {
        name: dependency["hash"]
        for name, dependency in data["deps"].items()
        if not any(Path(name).is_relative_to(x) or x.is_relative_to(name) for x in made)
    }


def _merged(files: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """By dotted key. One that several files have is named `FILE:KEY`, as DVC names it."""
    flat = {name: flatten(content) for name, content in files.items()}
    counts = Counter(key for values in flat.values() for key in values)
    return {
        key if counts[key] == 1 else f"{name}:{key}": value
        for name, values in flat.items()
        for key, value in values.items()
    }
