"""Score scikit-learn's models on each experiment's own rows."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from dvc.api import DVCFileSystem
from dvc.exceptions import DvcException
from tqdm import tqdm

from samebits.base.errors import SamebitsError
from samebits.data.decoded import Decoded
from samebits.reports.baselines import score_baselines
from samebits.reports.compare.runs import Run, Scores

_COLUMNS = {
    "logistic regression": "linear",
    "linear regression": "linear",
    "random forest": "forest",
}


def score_baselines_by_rows(
    project: Path, experiments: Sequence[Run]
) -> dict[str, dict[str, Scores]]:
    """Return each model's test scores, by `Run.rows`. Runs on the same rows share one fit."""
    if not all(experiment.is_samebits for experiment in experiments):
        raise SamebitsError("--baselines needs the rows of a samebits project. Leave it out.")
    distinct = {experiment.rows: experiment for experiment in experiments}
    found = {}
    for rows, experiment in tqdm(distinct.items(), "baselines", disable=None, leave=False):
        with tempfile.TemporaryDirectory(prefix="samebits-") as scratch:
            decoded = Decoded(_fetch_output(project, experiment, "decoded", Path(scratch)))
            filtered = _fetch_output(project, experiment, "filtered", Path(scratch))
            scores, _ = score_baselines(decoded, filtered, experiment.train, ["test"])
        found[rows] = {_COLUMNS.get(name, name): scores[name]["test"].scores for name in scores}
    return found


def _fetch_output(project: Path, experiment: Run, name: str, scratch: Path) -> Path:
    files = DVCFileSystem(str(project), rev=experiment.revision)
    try:
        files.get(f"data/{name}", str(scratch / name), recursive=True)
    except (DvcException, FileNotFoundError):
        raise SamebitsError(
            f"--baselines needs data/{name} of experiment {experiment.revision[:7]}, which is not "
            "in DVC's cache. Get it with `dvc exp pull`, or run the experiment again."
        ) from None
    finally:
        files.close()
    return scratch / name
