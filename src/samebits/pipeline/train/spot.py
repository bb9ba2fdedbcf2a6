"""The train stage's part in `samebits audit --spot`: a few stretches, each from its snapshot."""

from collections.abc import Callable
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import read_json
from samebits.data.history import DIGEST, FALSE_SNAPSHOTS, SNAPSHOT_DIGEST, History
from samebits.pipeline.train import loop
from samebits.pipeline.train.checkpoint import LayoutError, Saved, read_state
from samebits.pipeline.train.progress import Report
from samebits.pipeline.train.snapshots import Snapshots, state_digest
from samebits.pipeline.train.trainer import Trainer


def spot_check(
    claimed: Path, new_trainer: Callable[[], Trainer], snapshots: Snapshots, report: Report
) -> tuple[Trainer, loop.Outcome]:
    """Write the snapshot that ends each stretch. Return the run as the last one has it.

    The audit then compares those snapshots, the model and the history with the claimed ones.
    """
    try:
        return _spot_check(claimed, new_trainer, snapshots, report)
    except LayoutError as error:
        raise _false_snapshots(str(error)) from None


def _spot_check(
    claimed: Path, new_trainer: Callable[[], Trainer], snapshots: Snapshots, report: Report
) -> tuple[Trainer, loop.Outcome]:
    if not (path := claimed / snapshots.name("job.json")).exists():
        raise _false_snapshots(f"{snapshots.member or 'the network'} has none")
    job = read_json(path)
    last = _read_snapshot(claimed, snapshots, job["epochs"][-1])
    history = last[1]
    if len(history) > snapshots.most_epochs or job["epochs"] != snapshots.epochs(len(history)):
        raise _false_snapshots(
            f"they are of epochs {job['epochs']}, which the settings do not give"
        )
    trainer = new_trainer()
    outcome = loop.train(trainer, snapshots=snapshots, start=last, until=len(history))
    if not outcome.is_finished:
        raise _false_snapshots(
            f"they end with epoch {len(history)}, after which training would go on"
        )
    if loop.weights_digest(trainer.weights) != history[outcome.kept_epoch - 1][DIGEST]:
        raise _false_snapshots(f"the last does not hold the weights of epoch {outcome.kept_epoch}")
    for begin, end in job["stretches"]:
        start = _read_snapshot(claimed, snapshots, begin, history) if begin else None
        loop.train(new_trainer(), None, report, snapshots=snapshots, start=start, until=end)
    return trainer, outcome


def _read_snapshot(
    claimed: Path, snapshots: Snapshots, epoch: int, whole: History | None = None
) -> Saved:
    try:
        state, history = read_state(claimed / snapshots.name(f"{epoch}.npz"))
        is_true = len(history) == epoch and history[-1][SNAPSHOT_DIGEST] == state_digest(state)
    except Exception:  # a stranger's file can be anything
        raise _false_snapshots(f"that of epoch {epoch} cannot be read") from None
    if not is_true or (whole and history != whole[:epoch]):
        raise _false_snapshots(f"that of epoch {epoch} is not the one that the history records")
    return state, history


def _false_snapshots(why: str) -> SamebitsError:
    return SamebitsError(f"{FALSE_SNAPSHOTS}{why}.")
