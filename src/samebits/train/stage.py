"""The train stage. It is given the train and val rows, and never opens the test rows."""

from collections.abc import Callable
from pathlib import Path

from samebits.data.decoded import Decoded, read_rows
from samebits.data.history import write_history
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.project.settings import Settings
from samebits.train.fitting import fit_model
from samebits.train.progress import epoch_reporter
from samebits.train.runner import Surroundings
from samebits.train.settings import TrainSettings


def train(
    decoded_folder: Path,
    filtered: Path,
    settings: Settings,
    results: Path,
    checkpoints: Path,
    before_saving: Callable[[], None] = lambda: None,
) -> None:
    """Write `results/model` and `results/history.csv`, resuming from `checkpoints` if it can.

    If `before_saving` raises, the checkpoints stay.
    """
    decoded, fitted = Decoded(decoded_folder), Preprocessing.read(filtered)
    rows = {name: read_rows(filtered, name) for name in ("train", "val")}
    surroundings = Surroundings(TrainSettings.of(settings).device, epoch_reporter, checkpoints)
    model, history = fit_model(decoded, fitted, rows, RowUse.read(filtered), settings, surroundings)
    before_saving()
    model.save(results / "model")
    write_history(results / "history.csv", history)
    surroundings.discard_checkpoints()
