"""Run a table that is in memory through the stages, from decode to train."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from samebits.data.decoded import Decoded
from samebits.ingest.infer import Roles, infer_table_settings
from samebits.ingest.recipes import complete_defaults
from samebits.nn.saved import SavedModel
from samebits.pipeline.decode.stage import write_decoded
from samebits.pipeline.evaluate.pitfalls import find_pitfalls
from samebits.pipeline.filter.stage import filter_splits
from samebits.pipeline.split.stage import split_rows
from samebits.pipeline.train.resolve_settings import TrainingData
from samebits.pipeline.train.run import Run
from samebits.pipeline.train.stage import fit
from samebits.project.settings import Settings
from samebits.readers.schema.cells import Cells
from samebits.readers.schema.contents import cell_contents
from samebits.readers.settings import DecodeSettings, TableSettings

log = logging.getLogger(__name__)


def fit_cells(
    cells: Cells,
    roles: Roles,
    table: TableSettings,
    task: str,
    params: dict[str, Any],
    weights: np.ndarray | None,
) -> SavedModel:
    """Return a model trained with `params` over the defaults of `add`, and no test rows."""
    table = table.model_copy(update={"format_version": 2})
    roles, schema = infer_table_settings(cells, roles, table)
    for name, kind in schema["columns"].items():
        if kind in ("ignore", "label") and name not in (*table.columns, roles.group):
            log.warning("%s is taken for an id or free text, and left out. See `types`", name)
    contents = cell_contents(cells, TableSettings(**schema))
    with tempfile.TemporaryDirectory(prefix="samebits-") as scratch:
        folder = Path(scratch) / "decoded"
        write_decoded(contents, DecodeSettings.of(Settings({}, {})), {"dataset": "X"}, folder)
        decoded = Decoded(folder)
        split = {"group": roles.group} if roles.group else {}
        known = {"target": roles.target, "task": task, "split": split}
        settings = Settings(complete_defaults(known, decoded, to_test=False), params)
        splits, used = split_rows(decoded, settings, to_test=False)
        found = filter_splits(decoded, splits, settings, used)
        for message in find_pitfalls(decoded, found.preprocessing, found.rows, found.use):
            log.warning("%s", message)
        data = TrainingData(decoded, found.preprocessing, found.rows, found.use, weights)
        return fit(data, settings, Run())[0]
