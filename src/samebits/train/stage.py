"""The train stage. It is given the train and val rows, and never opens the test rows."""

import logging
from collections.abc import Callable
from pathlib import Path

from samebits.data.decoded import Decoded, read_rows
from samebits.data.history import History, write_history
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.nn.architecture import Ensembled
from samebits.nn.saved import SavedModel
from samebits.project.settings import Settings
from samebits.train import loop
from samebits.train.checkpoint import Checkpoints
from samebits.train.config import TrainingData, resolve
from samebits.train.devices import memory_explained, threads_for
from samebits.train.ensemble import fit_ensemble
from samebits.train.preflight import preflight
from samebits.train.progress import Reporter, epoch_reporter, silent_reporter

log = logging.getLogger(__name__)


def train(
    decoded: Path,
    filtered: Path,
    settings: Settings,
    results: Path,
    checkpoint_folder: Path,
    before_saving: Callable[[], None] = lambda: None,
) -> None:
    """Write `results/model` and `results/history.csv`, resuming from a checkpoint if there is one.

    If `before_saving` raises, the checkpoints stay.
    """
    rows = {name: read_rows(filtered, name) for name in ("train", "val")}
    data = TrainingData(Decoded(decoded), Preprocessing.read(filtered), rows, RowUse.read(filtered))
    checkpoints = Checkpoints(checkpoint_folder)
    model, history = fit(data, settings, checkpoints, epoch_reporter)
    before_saving()
    model.save(results / "model")
    write_history(results / "history.csv", history)
    checkpoints.discard()


def fit(
    data: TrainingData,
    settings: Settings,
    checkpoints: Checkpoints | None = None,
    reporter: Reporter = silent_reporter,
) -> tuple[SavedModel, History]:
    """Train a model in memory. The estimators call this too."""
    config = resolve(settings, data)
    architecture, recipe = config.architecture, config.recipe
    with memory_explained(architecture):
        if isinstance(architecture, Ensembled):
            return fit_ensemble(architecture, config, data, checkpoints, reporter)
        train, val = data.examples(data.rows["train"]), data.examples(data.rows["val"])
        engine = preflight(config, train, val)
        with threads_for(engine.step_size), reporter(recipe.epochs, "") as report:
            checkpoint = checkpoints.open(engine, recipe, train, val) if checkpoints else None
            trainer = engine.trainer(recipe, train, val)
            outcome = loop.train(trainer, checkpoint, report)
    log.info("kept the weights of epoch %d of %d", outcome.kept_epoch, len(outcome.history))
    about = {"kept_epoch": outcome.kept_epoch}
    return SavedModel(trainer.model, data.preprocessing, about, architecture), outcome.history
