"""Train one network to its end, with its checkpoint, snapshots and reports."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from samebits.data.history import SPOT
from samebits.data.model_inputs import Examples
from samebits.nn.architecture import Architecture
from samebits.pipeline.train import loop
from samebits.pipeline.train.checkpoint import Checkpoints
from samebits.pipeline.train.group import Group
from samebits.pipeline.train.preflight import Plan
from samebits.pipeline.train.progress import Reporter, silent_reporter
from samebits.pipeline.train.recipe import Recipe
from samebits.pipeline.train.snapshots import Snapshots
from samebits.pipeline.train.spot import spot_check
from samebits.pipeline.train.trainer import Trainer


@dataclass
class Run:
    """What the networks of one model share. The estimators have no checkpoints."""

    checkpoints: Checkpoints | None = None
    reporter: Reporter = silent_reporter
    group: Group = field(default_factory=Group)
    snapshots: list[tuple[Snapshots, int]] = field(default_factory=list)  # with the last epoch

    def train(
        self,
        plan: Plan,
        architecture: Architecture,
        recipe: Recipe,
        data: tuple[Examples, Examples],
        member: str = "",
        after_epoch: Callable[[], None] = lambda: None,
    ) -> tuple[nn.Module, loop.Outcome]:
        """Train and validate on the two parts of `data`. An ensemble names its `member`."""
        shared: dict[str, Any] = {"group": self.group, "recordings": plan.recordings}
        new_trainer = partial(Trainer, architecture, recipe, *data, plan.device, **shared)
        checkpoint = snapshots = None
        if self.checkpoints:
            checkpoint = self.checkpoints.open(architecture, plan.device, recipe, *data)
            if count := architecture.settings.get("snapshots"):
                folder = None if self.group.rank else Path(f"{checkpoint.path}.snapshots")
                snapshots = Snapshots(folder, count, recipe.epochs, member)
        with self.reporter(recipe.epochs, member) as report:

            def on_epoch(row: dict[str, float]) -> None:
                report(row)
                after_epoch()

            if snapshots and SPOT in os.environ:
                claimed = Path(os.environ[SPOT])
                trainer, outcome = spot_check(claimed, new_trainer, snapshots, on_epoch)
            else:
                trainer = new_trainer()
                outcome = loop.train(
                    trainer, checkpoint, on_epoch, save_at_end=bool(member), snapshots=snapshots
                )
        if snapshots:
            self.snapshots.append((snapshots, len(outcome.history)))
        return trainer.model, outcome
