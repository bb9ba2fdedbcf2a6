"""The evaluate stage. It runs on the CPU, from the model as it was saved."""

import logging
from pathlib import Path
from typing import Any

from samebits.base.storage import atomic_folder, read_versioned, write_files, write_json
from samebits.data.decoded import Decoded, read_splits
from samebits.data.history import read_history
from samebits.data.row_use import RowUse
from samebits.nn.saved import SavedModel
from samebits.pipeline.evaluate import plots, scoring
from samebits.pipeline.evaluate.codes import Codes
from samebits.pipeline.evaluate.learning_curves import learning_curves
from samebits.pipeline.evaluate.measures import headline
from samebits.pipeline.evaluate.own_scores import own_scores
from samebits.pipeline.evaluate.pitfalls import pitfalls
from samebits.pipeline.evaluate.predictions import write_predictions
from samebits.pipeline.evaluate.svg import figures
from samebits.pipeline.evaluate.verdict import CONSTANT, verdict

log = logging.getLogger(__name__)


def evaluate(decoded_folder: Path, filtered: Path, results: Path) -> None:
    """Write the scores, predictions, plots and settings beside `results/model`."""
    decoded = Decoded(decoded_folder)
    model = SavedModel.load(results / "model", trust_code=True)  # the stage before wrote it
    fitted, rows = model.preprocessing, read_splits(filtered)
    use, trained = RowUse.read(filtered), model.architecture.settings
    metrics: dict[str, Any] = {"constant": {}}
    codes = Codes(model, decoded, rows) if "encode" in model.hooks else None
    for name, members in (("val", model.held_out), ("test", None)):
        if len(rows[name]):
            seen = scoring.trained_rows(trained, rows, use, name)
            usual = scoring.constant_prediction(fitted, decoded, seen)
            constant = scoring.score_constant(fitted, decoded, rows[name], usual)
            outputs = scoring.model_outputs(model, decoded, rows[name], members)
            scored = scoring.score_model(fitted, decoded, rows[name], outputs)
            metrics["constant"][name] = constant.scores
            metrics[name] = scored.scores | (codes.scores(name) if codes else {})
            if "metrics" in model.hooks:
                metrics[name] |= own_scores(model, decoded, rows[name], outputs, metrics[name])
            log.info("%s: %s", name, figures(metrics[name]))
    groups = use.groups(decoded, rows["test"])
    if bounds := scoring.intervals(scored, constant, headline(scored.scores), groups):
        metrics["test_interval"], metrics["test_gain"] = bounds
    found = verdict(scored, {CONSTANT: constant}, groups)
    log.log(logging.WARNING if found.is_warning else logging.INFO, "%s", found.text)
    write_predictions(results / "predictions.csv", fitted, decoded, rows["test"], outputs, scored)

    metrics["test_duplicates"] = scoring.duplicated(fitted, decoded, seen, rows["test"])
    if metrics["test_duplicates"]:
        log.warning(
            "%d of %d test rows duplicate a training row, which may flatter the test score. "
            "Remove duplicates, or keep related rows together with split.group.",
            *(metrics["test_duplicates"], len(rows["test"])),
        )
    for message in pitfalls(decoded, fitted, rows, use):
        log.warning("%s", message)

    with atomic_folder(results / "plots") as folder:
        write_files(
            folder, plots.draw(fitted, decoded, rows["test"], outputs, scored.probabilities)
        )
        write_files(folder, codes.plots() if codes else {})
        curves = learning_curves(read_history(results / "history.csv"), model.about)
        (folder / "learning.svg").write_bytes(curves.encode())
    used = {
        "dataset": decoded.meta["dataset"],
        "target": fitted.target,
        "decode": decoded.meta["settings"],
        **read_versioned(filtered / "settings.json"),
        "train": trained,
    }
    write_json(results / "settings.json", {"used": used})
    write_json(results / "metrics.json", metrics)
