"""The training loop: epochs, early stopping, and checkpoints."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from samebits.base.errors import SamebitsError
from samebits.base.portable import canonical
from samebits.base.spelling import setting
from samebits.data.history import DIGEST, DIGESTS, History
from samebits.pipeline.train.checkpoint import Checkpoint, Saved, require_layout
from samebits.pipeline.train.snapshots import Snapshots
from samebits.pipeline.train.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    history: History
    kept_epoch: int  # the epoch, counted from 1, whose weights the model now holds
    is_finished: bool = True


def train(
    trainer: Trainer,
    checkpoint: Checkpoint | None = None,
    on_epoch: Callable[[dict[str, float]], None] = lambda row: None,
    *,
    save_at_end: bool = False,
    snapshots: Snapshots | None = None,
    start: Saved | None = None,
    until: float = math.inf,
) -> Outcome:
    """Train `trainer.model` to the end of its recipe, or from `start` until an epoch.

    With `patience`, training stops after that many epochs without a lower validation loss, and
    keeps the best epoch's weights and buffers. Otherwise it keeps the last's.
    """
    recipe, weights, patience = trainer.recipe, trainer.weights, trainer.recipe.patience
    best, kept = _copy_state(trainer.model) if patience else {}, 0

    def state() -> dict[str, Tensor]:
        return trainer.state() | {f"best.{name}": values for name, values in best.items()}

    def is_best(row: dict[str, float]) -> bool:
        can_compare = patience and kept and "val_loss" in row
        return not can_compare or row["val_loss"] < history[kept - 1]["val_loss"]

    def is_finished() -> bool:
        return len(history) >= recipe.epochs or 0 < patience <= len(history) - kept

    def check(tensors: Mapping[str, Tensor]) -> None:
        require_layout(tensors, trainer.layout(tensors) | {f"best.{n}": x for n, x in best.items()})

    history: History = []
    if snapshots:
        snapshots.begin(state())
    if saved := checkpoint.load(check) if checkpoint else start:
        tensors, history = saved
        check(tensors)
        trainer.restore(tensors)
        best = {name: tensors[f"best.{name}"] for name in best}
        log.info("resuming after epoch %d", len(history))
    for row in history:
        kept = int(row["epoch"]) if is_best(row) else kept
    while not is_finished() and len(history) < until:
        epoch = len(history)
        row = {"epoch": epoch + 1, "lr": trainer.learning_rate(epoch)}
        row |= trainer.epoch(epoch) | trainer.validate()
        losses = row["train_loss"], row.get("val_loss", 0)
        if not all(map(math.isfinite, (*losses, *map(float, torch.aminmax(weights))))):
            raise SamebitsError(
                f"the loss turned NaN or infinite in epoch {epoch + 1}. Lower "
                f"{setting('train.lr')} (now {recipe.lr * trainer.optimizer.base_rate:g}), or set "
                f"{setting('filter.normalize', 'standard')}."
            )
        if not history and trainer.without_gradient:
            log.warning(
                "no gradient reached %s in the first epoch. Unless that is meant, look for an "
                "unused layer, or for a detach() behind it.",
                ", ".join(list(trainer.without_gradient)[:6]),
            )
        row = {name: value for name, value in row.items() if math.isfinite(value)}
        row[DIGEST] = weights_digest(weights)
        history.append(row)
        if is_best(row):
            kept, best = epoch + 1, _copy_state(trainer.model) if patience else {}
        is_due = checkpoint and (checkpoint.is_due or (save_at_end and is_finished()))
        # `resumable` digests the model, which takes as long as a small epoch.
        must_ask = snapshots or is_due or (checkpoint and not epoch)
        cannot_resume = must_ask and not trainer.resumable
        if snapshots and cannot_resume:
            raise SamebitsError(
                "train.snapshots cannot hold this model, which keeps a counter or a cache outside "
                "its parameters and buffers. Keep that with register_buffer, or unset it."
            )
        if snapshots:
            snapshots.after_epoch(state(), history, is_last=is_finished())
        if checkpoint and cannot_resume:
            log.warning(
                "this run cannot be resumed if it is stopped: the model keeps something that "
                "changes outside its parameters and buffers, such as a counter or a cache. Keep it "
                "with register_buffer."
            )
            checkpoint = None
        if checkpoint and is_due:
            checkpoint.save(state(), history)
        on_epoch(row)

    if patience:
        trainer.model.load_state_dict(best)
    trainer.model.eval()
    return Outcome(history, kept, is_finished())


def weights_digest(weights: Tensor) -> int:
    """Return the short digest that the history holds for an epoch."""
    values = canonical(weights.detach().cpu().numpy())
    return int.from_bytes(hashlib.sha256(values.data).digest()) % DIGESTS


def _copy_state(model: nn.Module) -> dict[str, Tensor]:
    return {name: values.clone() for name, values in model.state_dict().items()}
