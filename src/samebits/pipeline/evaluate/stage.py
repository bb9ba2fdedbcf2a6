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
from samebits.pipeline.evaluate.formatting import format_scores
from samebits.pipeline.evaluate.latent_codes import Codes
from samebits.pipeline.evaluate.learning_curves import draw_learning_curves
from samebits.pipeline.evaluate.measures import choose_main_score
from samebits.pipeline.evaluate.own_scores import compute_own_scores
from samebits.pipeline.evaluate.pitfalls import find_pitfalls
from samebits.pipeline.evaluate.predictions import write_predictions
from samebits.pipeline.evaluate.verdict import CONSTANT, judge_model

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
            seen = scoring.baseline_train_rows(trained, rows, use, name)
            constant = scoring.score_constant(fitted, decoded, rows[name], seen)
            outputs = scoring.compute_outputs(model, decoded, rows[name], members)
            scored = scoring.score_model(fitted, decoded, rows[name], outputs)
            metrics["constant"][name] = constant.scores
            metrics[name] = scored.scores | (codes.scores(name) if codes else {})
            if "metrics" in model.hooks:
                own = compute_own_scores(model, decoded, rows[name], outputs, metrics[name])
                metrics[name] |= own
            log.info("%s: %s", name, format_scores(metrics[name]))
    # From here on, `scored`, `constant`, `outputs` and `seen` are those of the test split.
    groups = use.groups(decoded, rows["test"])
    measure = choose_main_score(scored.scores)
    if bounds := scoring.bootstrap_intervals(scored, constant, measure, groups):
        metrics["test_interval"], metrics["test_gain"] = bounds
    found = judge_model(scored, {CONSTANT: constant}, groups)
    log.log(logging.WARNING if found.is_warning else logging.INFO, "%s", found.text)
    write_predictions(results / "predictions.csv", fitted, decoded, rows["test"], outputs, scored)

    metrics["test_duplicates"] = scoring.count_duplicates(fitted, decoded, seen, rows["test"])
    if metrics["test_duplicates"]:
        log.warning(
            "%d of %d test rows duplicate a training row, which may flatter the test score. "
            "Remove duplicates, or keep related rows together with split.group.",
            *(metrics["test_duplicates"], len(rows["test"])),
        )
    for message in find_pitfalls(decoded, fitted, rows, use):
        log.warning("%s", message)

    with atomic_folder(results / "plots") as folder:
        drawn = plots.draw_plots(fitted, decoded, rows["test"], outputs, scored.probabilities)
        if codes:
            drawn |= codes.plots()
        history = read_history(results / "history.csv")
        drawn["learning.svg"] = draw_learning_curves(history, model.about).encode()
        write_files(folder, drawn)
    used = {
        "dataset": decoded.meta["dataset"],
        "target": fitted.target,
        "decode": decoded.meta["settings"],
        **read_versioned(filtered / "settings.json"),
        "train": trained,
    }
    write_json(results / "settings.json", {"used": used})
    write_json(results / "metrics.json", metrics)
