"""Expand `-S` values into runs, each with a name that says whether it has been done."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.utils.hydra import get_hydra_sweeps
from hydra.errors import HydraException

from samebits.base.errors import SamebitsError, choices
from samebits.base.storage import tree_digest
from samebits.base.yaml12 import read_yaml
from samebits.dvc_tools.overrides import flatten
from samebits.project.catalog import CATALOG

MOST_RUNS = 10_000


@dataclass(frozen=True)
class Run:
    name: str
    dataset: str
    overrides: tuple[str, ...]

    @property
    def data_settings(self) -> tuple[str, ...]:
        """The overrides that reach the stages before train. Runs with the same share those."""
        return tuple(o for o in self.overrides if not re.match(r"\+*train\.(?!task=)", o))

    def __str__(self) -> str:
        return f"{self.name} ({' '.join(self.overrides)})"


def plan_runs(project: Path, overrides: list[str], edits: bytes) -> list[Run]:
    """Return the runs. `edits` are the uncommitted ones, but for settings and the catalog."""
    params = flatten(read_yaml(project / "params.yaml"))
    # A model's options are not listed in params.yaml, and `++` lets DVC add them.
    overrides = [re.sub(r"^\+*(?=train\.options\.)", "++", override) for override in overrides]
    keys = [override.partition("=")[0] for override in overrides]
    for key in keys:
        if key not in params and not key.startswith("++train.options."):
            raise SamebitsError(
                f"-S {key}: params.yaml has no such key. {choices(params, key, 40)}"
            )
        if keys.count(key) > 1:
            raise SamebitsError(f"-S {key} is given twice. List its values once: -S {key}=A,B.")
    try:
        grid = [found["params.yaml"] for found in get_hydra_sweeps({"params.yaml": overrides})]
    except (HydraException, DvcException) as error:
        raise SamebitsError(
            f"cannot read the -S values ({str(error).splitlines()[0]}). "
            "Write them as for `dvc exp run`: -S train.lr=0.1,0.01 -S 'train.seed=range(5)'."
        ) from None
    if len(grid) > MOST_RUNS:
        raise SamebitsError(
            f"that is {len(grid):,} runs, and the limit is {MOST_RUNS:,}. Split it."
        )

    # The name covers all that a run depends on, so an edit makes new runs, not stale ones.
    known = sorted(folder.name for folder in (project / CATALOG).iterdir())
    data: dict[str, str] = {}
    runs = {}
    for point in grid:
        given = dict(override.split("=", 1) for override in point)
        dataset = given.get("dataset", str(params["dataset"])).strip("'\"")
        if dataset not in known:
            raise SamebitsError(f"dataset is {dataset!r}. {choices(known, dataset)}")
        if dataset not in data:
            data[dataset] = tree_digest(project / CATALOG / dataset)
        values = sorted(({key: str(value) for key, value in params.items()} | given).items())
        digest = hashlib.sha256(edits + repr((data[dataset], values)).encode()).hexdigest()
        runs[digest] = Run(f"{dataset}-{digest[:8]}", dataset, tuple(point))
    return list(runs.values())
