"""Read each run's learning curves: the plots of dvc.yaml that have an epoch or a step."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dvc.repo import Repo

from samebits.base.errors import SamebitsError, choices
from samebits.reports.compare.runs import Run, merge_by_key

log = logging.getLogger(__name__)

_AXES = ("epoch", "step", "iteration")
_MOST_UNASKED = 4


class Curve(NamedTuple):
    axis: str
    values: dict[float, float]


def read_curves(project: Path, runs: Sequence[Run]) -> dict[str, dict[str, Curve]]:
    """Return the curves by revision, and then by name."""
    found: dict[str, dict[str, Curve]] = {run.revision: {} for run in runs}
    with Repo(str(project)) as repository:
        for revision in found:
            # A file must be read while DVC's generator is still at its revision.
            for collected in repository.plots.collect(
                revs=[revision], onerror=lambda *_, **__: None
            ):
                files = collected.get(revision, {}).get("sources", {}).get("data", {})
                curves = {file: dict(_parse_file(file, files[file])) for file in files}
                found[revision] |= merge_by_key(curves)
    if lacking := [revision[:7] for revision, curves in found.items() if not curves]:
        raise SamebitsError(
            f"--curves: {len(lacking)} experiments have none here, such as {lacking[0]}. Get them "
            "with `dvc exp pull`. A curve is a CSV, TSV or JSON file under `plots` in dvc.yaml, "
            "with a column named epoch, step or iteration that has each value once."
        )
    return found


def _parse_file(file: str, source: dict[str, Any]) -> Iterator[tuple[str, Curve]]:
    if not file.endswith((".csv", ".tsv", ".json", ".yaml")):
        return
    rows = source["data_source"]().get("data")
    if isinstance(rows, dict) and len(rows) == 1:
        (rows,) = rows.values()
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        return
    names = list(dict.fromkeys(name for row in rows for name in row))
    axes = [name for wanted in _AXES for name in names if str(name).lower() == wanted]
    for name in names:
        if name not in (*axes, "timestamp") and "_digest" not in str(name):
            # A log with both may have several steps of one epoch.
            curves = (_parse_curve(rows, axis, name) for axis in axes)
            if curve := next(filter(None, curves), None):
                # DVCLive keeps `loss` of `train/loss` as the column, and the rest as the folder.
                folder = file.partition("plots/metrics/")[2].rpartition("/")[0]
                yield f"{folder}/{name}".lstrip("/"), curve


def _parse_curve(rows: list[dict[str, Any]], axis: str, name: str) -> Curve | None:
    """Return None unless there are numbers, and at most one for each place on the axis."""
    points = []
    for row in rows:
        with suppress(KeyError, TypeError, ValueError):
            points.append((float(row[axis]), float(row[name])))
    points = [point for point in points if all(map(math.isfinite, point))]
    values = dict(points)
    return Curve(axis, values) if values and len(values) == len(points) else None


def choose_curves(curves: dict[str, dict[str, Curve]], asked: Sequence[str]) -> list[str]:
    known = list(dict.fromkeys(name for own in curves.values() for name in own))
    for name in asked:
        if name not in known:
            raise SamebitsError(f"--curve {name}: {choices(known, name)}")
    usual = [name for name in known if name != "lr"] or known
    if not asked and len(usual) > _MOST_UNASKED:
        log.warning("only some curves are drawn. For others, pass --curve. %s", choices(known))
    return list(asked) or usual[:_MOST_UNASKED]
