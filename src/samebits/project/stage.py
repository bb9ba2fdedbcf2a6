"""What every stage's script starts from: the project's paths, and params.yaml."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from samebits.base.errors import SamebitsError, choices, report_errors
from samebits.base.yaml12 import read_yaml
from samebits.dvc_tools import harness
from samebits.project.catalog import CATALOG

CHECKED, MODEL_TASK = Path("data/checked"), Path("data/model_task")
RAW, DECODED = Path("data/raw"), Path("data/decoded")
SPLIT, FILTERED = Path("data/split"), Path("data/filtered")
RESULTS = Path("results")
LOCAL, log = harness.LOCAL, harness.log


@contextmanager
def stage(name: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the dataset's catalog folder and params.yaml, and report any failure."""
    with report_errors():
        params = read_yaml(Path("params.yaml"))
        dataset = str(params.get("dataset"))
        known = sorted(folder.name for folder in CATALOG.iterdir() if folder.is_dir())
        if dataset not in known:
            raise SamebitsError(f"dataset is {dataset!r}. {choices(known, dataset)}")
        with harness.supervise_stage(name, dataset):
            yield CATALOG / dataset, params
