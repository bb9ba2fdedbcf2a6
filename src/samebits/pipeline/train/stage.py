"""The train stage. It is given the train and val rows, and never opens the test rows."""

import logging
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import atomic_folder
from samebits.data.decoded import Decoded, read_rows
from samebits.data.history import SPOT, History, write_history
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.nn.saved import SavedModel
from samebits.pipeline.train.checkpoint import Checkpoints
from samebits.pipeline.train.devices import report_out_of_memory, threads_for
from samebits.pipeline.train.ensemble import fit_ensemble
from samebits.pipeline.train.group import Group, join_group
from samebits.pipeline.train.preflight import preflight
from samebits.pipeline.train.processes import is_writer
from samebits.pipeline.train.progress import epoch_reporter, silent_reporter
from samebits.pipeline.train.resolve_settings import TrainingData, resolve
from samebits.pipeline.train.run import Run
from samebits.pipeline.train.settings import TrainSettings
from samebits.project.settings import Settings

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
    with join_group(chosen.device) if chosen.shards > 1 else nullcontext(Group()) as group:
        checkpoints = Checkpoints(checkpoint_folder, group)
        is_shown = os.environ.get("LOCAL_RANK", "0") == "0"
        run = Run(checkpoints, epoch_reporter if is_shown else silent_reporter, group)
        model, history = fit(data, settings, run)
        before_saving()
        _publish_snapshots(run, checkpoints, results / "snapshots")
    if is_writer():
        model.save(results / "model")
        write_history(results / "history.csv", history)
    if not group.rank:
        checkpoints.discard()


def fit(data: TrainingData, settings: Settings, run: Run) -> tuple[SavedModel, History]:
    """Train a model in memory. The estimators call this too."""
    config = resolve(settings, data)
    architecture = config.architecture
    if run.group.size > 1 and architecture.settings["shards"] == 1:
        raise SamebitsError("the dataset's train.shards cannot apply here. Use one process.")
    with report_out_of_memory(architecture):
        if architecture.is_ensemble:
            return fit_ensemble(config, data, run)
        rows = data.examples(data.rows["train"]), data.examples(data.rows["val"])
        plan = preflight(config, *rows, run.group)
        with threads_for(plan.step_size):
            network, outcome = run.train(plan, architecture, config.recipe, rows)
    log.info("kept the weights of epoch %d of %d", outcome.kept_epoch, len(outcome.history))
    about = {"kept_epoch": outcome.kept_epoch}
    return SavedModel(network, data.preprocessing, about, architecture), outcome.history


def _publish_snapshots(run: Run, checkpoints: Checkpoints, folder: Path) -> None:
    """Copy the snapshots to `folder`, from where they lay beside the first process's checkpoint."""
    group, wanted = run.group, dict[str, Path]()
    for snapshots, last in run.snapshots if not run.group.rank else ():
        endings = "initial.json", *(f"{epoch}.npz" for epoch in snapshots.epochs(last))
        wanted |= {name: Path(str(snapshots.folder), name) for name in map(snapshots.name, endings)}
    found = group.broadcast({name: path.exists() for name, path in sorted(wanted.items())})
    if SPOT not in os.environ and not all(found.values()):
        checkpoints.discard()
        raise SamebitsError("a snapshot from before the run was resumed has gone. Run it again.")
    is_shared = any(group.gather(is_writer())[1:])
    with atomic_folder(folder) if is_writer() else nullcontext() as written:
        if written and not found:  # DVC would warn of an empty folder
            (written / "none.txt").write_bytes(b"train.snapshots is not set.\n")
        for name in filter(found.get, found):
            content = b"" if group.rank else wanted[name].read_bytes()
            content = group.broadcast(content) if is_shared else content
            if written:
                (written / name).write_bytes(content)
