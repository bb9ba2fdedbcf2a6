"""The training loop: epochs, early stopping, and checkpoints."""

import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from samebits.base.errors import SamebitsError
from samebits.data.history import DIGEST, DIGESTS, History
from samebits.train.checkpoint import Checkpoint
from samebits.train.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    history: History
    kept_epoch: int  # the epoch, counted from 1, whose weights the model now holds


def train(
    trainer: Trainer,
    checkpoint: Checkpoint | None = None,
    on_epoch: Callable[[dict[str, float]], None] = lambda row: None,
    *,
    save_at_end: bool = False,
) -> Outcome:
    """Train `trainer.model` to the end of its recipe.

    With `patience`, training stops after that many epochs without a lower validation loss, and
    keeps the best epoch's weights and buffers. Otherwise it keeps the last's.
    """
    recipe, weights = trainer.recipe, trainer.optimizer.weights
    patience = recipe.patience if trainer.val_batches.rows else 0
    best = _copied(trainer.model) if patience else {}

    def state() -> dict[str, Tensor]:
        return trainer.state() | {f"best.{name}": values for name, values in best.items()}

    history = checkpoint.restore(state()) if checkpoint else []

    kept = len(history)
    if patience and history:
        kept = int(min(history, key=lambda row: row["val_loss"])["epoch"])
    while len(history) < recipe.epochs and not (patience and len(history) - kept >= patience):
        epoch = len(history)
        row = {
            "epoch": epoch + 1,
            "lr": recipe.learning_rate(epoch),
            "train_loss": float(trainer.epoch(epoch)),
            **trainer.validate(),
        }
        if not all(map(math.isfinite, (*row.values(), *map(float, torch.aminmax(weights))))):
            raise SamebitsError(
                f"the loss turned NaN or infinite in epoch {epoch + 1}. "
                f"Lower train.lr (now {recipe.lr:g}), or set filter.normalize=standard."
            )
        if not history and trainer.without_gradient:
            log.warning(
                "no gradient reached %s in the first epoch. Unless that is meant, look for an "
                "unused layer, or for a detach() behind it.",
                ", ".join(list(trainer.without_gradient)[:6]),
            )
        row[DIGEST] = _digest(weights)
        history.append(row)
        if not patience:
            kept = epoch + 1
        elif not kept or row["val_loss"] < history[kept - 1]["val_loss"]:
            kept = epoch + 1
            best.update(_copied(trainer.model))
        if checkpoint and not trainer.resumable:
            log.warning(
                "this run cannot be resumed if it is stopped: the model keeps something that "
                "changes outside its parameters and buffers. Keep it with register_buffer."
            )
            checkpoint = None
        if checkpoint and checkpoint.is_due:
            checkpoint.save(state(), history)
        on_epoch(row)

    if checkpoint and save_at_end:
        checkpoint.save(state(), history)
    if patience:
        trainer.model.load_state_dict(best)
    trainer.model.eval()
    return Outcome(history, kept)


def _digest(weights: Tensor) -> int:
    values = weights.detach().cpu().numpy() + 0  # adding 0 makes every zero positive
    return int.from_bytes(hashlib.sha256(values).digest()) % DIGESTS


def _copied(model: nn.Module) -> dict[str, Tensor]:
    return {name: values.clone() for name, values in model.state_dict().items()}
