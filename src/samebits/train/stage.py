"""The train stage. It is given the train and val rows, and never opens the test rows."""

import logging
import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import atomic_folder
from samebits.data.decoded import Decoded, read_rows
from samebits.data.history import SPOT, History, write_history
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
from samebits.train.group import Group, joined
from samebits.train.launch import is_writer
from samebits.train.preflight import preflight
from samebits.train.progress import Reporter, epoch_reporter, silent_reporter
from samebits.train.settings import TrainSettings
from samebits.train.snapshots import INITIAL, Snapshots
from samebits.train.spot import spot_check

log = logging.getLogger(__name__)


def train(
    decoded: Path,
    filtered: Path,
    settings: Settings,
    results: Path,
    checkpoint_folder: Path,
    before_saving: Callable[[], None] = lambda: None,
) -> None:
    """Write the model, its history and snapshots, resuming from a checkpoint if there is one.

    If `before_saving` raises, the checkpoints stay.
    """
    rows = {name: read_rows(filtered, name) for name in ("train", "val")}
    data = TrainingData(Decoded(decoded), Preprocessing.read(filtered), rows, RowUse.read(filtered))
    chosen = TrainSettings.of(settings)
    if chosen.shards == 1 and not is_writer():
        return  # torchrun has started more processes than can be used
    with joined(chosen.device) if chosen.shards > 1 else nullcontext(Group()) as group:
        checkpoints = Checkpoints(checkpoint_folder, group)
        is_shown = os.environ.get("LOCAL_RANK", "0") == "0"
        model, history = fit(
            data, settings, checkpoints, epoch_reporter if is_shown else silent_reporter
        )
        before_saving()
        _publish_snapshots(model, len(history), checkpoints, results / "snapshots")
    if is_writer():
        model.save(results / "model")
        write_history(results / "history.csv", history)
    if not group.rank:
        checkpoints.discard()


def fit(
    data: TrainingData,
    settings: Settings,
    checkpoints: Checkpoints | None = None,
    reporter: Reporter = silent_reporter,
) -> tuple[SavedModel, History]:
    """Train a model in memory. The estimators call this too."""
    config, group = resolve(settings, data), checkpoints.group if checkpoints else Group()
    architecture, recipe = config.architecture, config.recipe
    if group.size > 1 and "shards" not in architecture.settings:
        raise SamebitsError("the dataset's train.shards cannot apply here. Use one process.")
    with memory_explained(architecture):
        if isinstance(architecture, Ensembled):
            return fit_ensemble(architecture, config, data, checkpoints, reporter)
        train, val = data.examples(data.rows["train"]), data.examples(data.rows["val"])
        engine = preflight(config, train, val)
        group.use_cards(engine.device)
        new_trainer = partial(engine.trainer, recipe, train, val, group=group)
        with threads_for(engine.step_size), reporter(recipe.epochs, "") as report:
            checkpoint = checkpoints.open(engine, recipe, train, val) if checkpoints else None
            snapshots = None
            if checkpoints and (count := architecture.settings.get("snapshots")):
                folder = None if group.rank else checkpoints.snapshots
                snapshots = Snapshots(folder, count, recipe.epochs)
            trainer: loop.Trainer
            if snapshots and SPOT in os.environ:
                trainer, outcome = spot_check(
                    Path(os.environ[SPOT]), new_trainer, snapshots, report
                )
            else:
                trainer = new_trainer()
                outcome = loop.train(trainer, checkpoint, report, snapshots=snapshots)
    log.info("kept the weights of epoch %d of %d", outcome.kept_epoch, len(outcome.history))
    about = {"kept_epoch": outcome.kept_epoch}
    return SavedModel(trainer.model, data.preprocessing, about, architecture), outcome.history


def _publish_snapshots(model: SavedModel, last: int, kept: Checkpoints, folder: Path) -> None:
    """They lay beside the first process's checkpoint, where a killed run finds them again."""
    group, settings, names = kept.group, model.architecture.settings, []
    if count := settings.get("snapshots"):
        names = group.broadcast(sorted(path.name for path in kept.snapshots.glob("*")))
        wanted = {f"{n}.npz" for n in Snapshots(None, count, settings["epochs"]).epochs(last)}
        if SPOT not in os.environ and not wanted <= set(names):
            kept.discard()
            raise SamebitsError(
                "a snapshot from before the run was resumed has gone. Run it again."
            )
        names = [name for name in names if name in (INITIAL, *wanted)]
    is_shared = any(group.gather(is_writer())[1:])
    with atomic_folder(folder) if is_writer() else nullcontext() as written:
        if written and not names:  # DVC would warn of an empty folder
            (written / "none.txt").write_bytes(b"train.snapshots is not set.\n")
        for name in names:
            content = b"" if group.rank else (kept.snapshots / name).read_bytes()
            content = group.broadcast(content) if is_shared else content
            if written:
                (written / name).write_bytes(content)
