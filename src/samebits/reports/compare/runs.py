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
    rows: str = ""  # equal for samebits runs that can share their baselines
    unsplit: frozenset[str] = frozenset()  # scores of no known split, which are kept under "test"

    @property
    def is_samebits(self) -> bool:
        return bool(self.train)


def read_runs(project: Path, all_commits: bool) -> list[Run]:
    """Return the finished experiments of the current commit, or of all."""
    options = ["--all-commits"] if all_commits else []
    shown = json.loads(dvc(project, "exp", "show", "--json", *options))
    finished = [
        (experiment.get("revs") or [{}])[0]
        for commit in shown
        for experiment in commit.get("experiments") or []
        if (experiment.get("executor") or {}).get("state") not in ("queued", "running", "failed")
    ]
    readable = [revision for revision in finished if _has_results(revision)]
    if lacking := len(finished) - len(readable):
        log.warning("%d experiments have no results here; `dvc exp pull` gets them", lacking)
    if not readable:
        raise SamebitsError(
            "there are no experiments with metrics to compare. Make some with `samebits sweep` or "
            "`dvc exp run`, or pass --all-commits for those of earlier commits."
        )
    if all("used" in _read_files(revision, "params").get(_SETTINGS, {}) for revision in readable):
        return [_parse_samebits_run(revision) for revision in readable]
    return list(_parse_other_runs(readable))


def _has_results(revision: dict[str, Any]) -> bool:
    data = revision.get("data")
    if not data or not data["metrics"]:
        return False
    files = [*data["params"].values(), *data["metrics"].values()]
    return not any("error" in file for file in files)


def _read_files(revision: dict[str, Any], kind: str) -> dict[str, dict[str, Any]]:
    contents = {name: file.get("data") for name, file in revision["data"][kind].items()}
    return {name: content for name, content in contents.items() if isinstance(content, dict)}


def _format_values(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: format_override(value) for key, value in values.items()}


def _digest(hashes: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()[:7]


def _parse_samebits_run(revision: dict[str, Any]) -> Run:
    data, params = revision["data"], _read_files(revision, "params")
    used, metrics = params[_SETTINGS]["used"], _read_files(revision, "metrics")[_METRICS]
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
        _format_values(flatten(used)) | digests,
        _format_values(flatten(params["params.yaml"])) | digests,
        scores | {"constant": metrics["constant"]["test"]},
        train,
        repr((hashes, train.get("members", 1) > 1, sizes)),
    )


def _parse_other_runs(revisions: list[dict[str, Any]]) -> Iterator[Run]:
    """Yield another project's runs. Their `code` is a digest of the sources that differ."""
    sources = [_source_hashes(revision["data"]) for revision in revisions]
    distinct = {pair for own in sources for pair in own.items()}
    versions = Counter(name for name, _ in distinct)
    metrics = [_merge_files(revision, "metrics") for revision in revisions]
    keys = {key for values in metrics for key in values}
    places = {key: _parse_score_key(key, keys) for key in keys}
    unsplit = frozenset(key for key, (_, name) in places.items() if name == key)
    for revision, own, values in zip(revisions, sources, metrics, strict=True):
        edited = {name: digest for name, digest in own.items() if versions[name] > 1}
        settings = _format_values(_merge_files(revision, "params"))
        settings[CODE if CODE not in settings else "deps"] = _digest(edited)
        scores = defaultdict[str, Scores](dict, val={}, test={}, constant={})
        for key, value in values.items():
            if type(value) in (int, float) and math.isfinite(value):
                split, name = places[key]
                scores[split][name] = value
        yield Run(revision["rev"], settings, settings, scores, unsplit=unsplit)


def _parse_score_key(key: str, keys: set[str]) -> tuple[str, str]:
    """Return the split and the name. `val_acc` and `test_acc` are one score, on two splits."""
    if found := _OF_A_SPLIT.fullmatch(key):
        splits = [x[1] for x in map(_OF_A_SPLIT.fullmatch, keys) if x and x[2] == found[2]]
        if len(splits) == 2 and splits.count("test") == 1 and found[2] not in keys:
            return "test" if found[1] == "test" else "val", found[2]
    return "test", key


def _source_hashes(data: dict[str, Any]) -> dict[str, str]:
    """Return the hash of each dependency that no stage makes."""
    made = [Path(name) for name in (*data["outs"], *data["metrics"], *data["params"])]
    return {
        name: dependency["hash"]
        for name, dependency in data["deps"].items()
        if not any(Path(name).is_relative_to(x) or x.is_relative_to(name) for x in made)
    }


def _merge_files(revision: dict[str, Any], kind: str) -> dict[str, Any]:
    return merge_by_key({name: flatten(x) for name, x in _read_files(revision, kind).items()})


def merge_by_key(files: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return all files' values. A key that several files have becomes `FILE:KEY`, as in DVC."""
    counts = Counter(key for values in files.values() for key in values)
    return {
        key if counts[key] == 1 else f"{name}:{key}": value
        for name, values in files.items()
        for key, value in values.items()
    }
