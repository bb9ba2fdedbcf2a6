"""One network in training: a step, an epoch, and a validation pass. It serves every model.

A step takes a batch of shuffled rows through the model (`src/models`), its loss (`nn/losses.py`),
`backward`, and the update (`optimizers.py`). `_step` is all of that. Two things surround it:

- `_running(key)` opens `samebits.exact`, with every random draw seeded by `key`.
- `Replay` gets a stack of batches, and for each calls `_step` or runs a faster recording of it.
  The bits are the same either way. To stop in `_step` with a debugger, set SAMEBITS_ENGINE=torch.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.base import streams
from samebits.base.errors import SamebitsError
from samebits.base.portable import ordered_mean
from samebits.data.model_inputs import Examples
from samebits.mode import digest
from samebits.mode.replay import PYTHON_LOCK, Recordings, Replay
from samebits.nn.architecture import Architecture
from samebits.nn.batches import StackedBatches, shift_images
from samebits.nn.hooks import option_names
from samebits.nn.losses import BatchLoss
from samebits.nn.seeding import CPU
from samebits.pipeline.train.group import Group
from samebits.pipeline.train.hidden_state import digest_hidden_state
from samebits.pipeline.train.optimizers import BuiltInOptimizer, lr_and_flush_limits
from samebits.pipeline.train.parameters import prepare_parameters, require_no_aliases
from samebits.pipeline.train.recipe import Recipe
from samebits.pipeline.train.schedules import own_schedule_rate, scheduled_rate
from samebits.pipeline.train.shards import Shards
from samebits.pipeline.train.user_optimizer import OPTIMIZER_KEYS, Gradients, UserOptimizer


class Trainer:
    def __init__(
        self,
        architecture: Architecture,
        recipe: Recipe,
        train: Examples,
        val: Examples,
        device: torch.device = CPU,
        *,
        rows: int = 0,
        group: Group | None = None,
        recordings: Recordings | None = None,
    ) -> None:
        """`rows` are those of the real run, if this one is a trial on a few."""
        self.architecture, self.device, self._file = architecture, device, architecture.code.shown
        self._group, self._classifies = group or Group(), train.classifies
        self._epoch_steps = _count_steps(len(train), recipe.batch_size)
        self._total_steps = _count_steps(rows or len(train), recipe.batch_size) * recipe.epochs

        with PYTHON_LOCK:  # an ensemble's members train in threads
            self.built = architecture.build_all()
        require_no_aliases(self.built.network, self._file)
        # Hooks are the functions beside `build` in the model's file, such as its own `loss`.
        self.model, self._hooks = self.built.network.to(device), self.built.hooks
        self.recipe = replace(recipe, lr=1.0) if "optimizer" in self._hooks else recipe
        self.optimizer = self._build_optimizer()
        # The optimizer has made each trained parameter a view of one vector, `weights`.
        self.parameters, self.weights = self.optimizer.parameters, self.optimizer.weights
        self._views = [parameter.data for parameter in self.parameters]
        self._names = [name for name, p in self.model.named_parameters() if p.requires_grad]
        self.without_gradient = dict.fromkeys(self._names)  # those that no step has reached
        self._loss = BatchLoss(
            architecture,
            self._hooks.get("loss"),
            recipe.label_smoothing,
            torch.tensor(recipe.loss_weights, dtype=torch.float32, device=device),
            self._total_steps,
        )
        is_sharded = architecture.settings.get("shards", 1) > 1
        self._shards = (
            Shards(architecture, self.model, self.optimizer, self._group) if is_sharded else None
        )

        # Shards and a file's own optimizer run Python before the update, so a replay stops there.
        self._updates_apart = is_sharded or "optimizer" in self._hooks
        step = self._compute_gradients if self._updates_apart else self._step
        # All that a step can reach: a replay checks that none of it changes but tensors.
        used_hooks = [self._hooks.get(name) for name in ("loss", "augment")]
        roots = self.model, used_hooks, self.optimizer.tensors, self._loss.constants
        replay = partial(Replay, roots=roots, recordings=recordings or Recordings())
        is_exact = recipe.arithmetic == "exact"
        self.replay = replay("the step", step, is_on=is_exact and not self._loss.takes_step)
        self._replayed_scores = replay("validation", self._score_batch, is_on=is_exact)

        one_by_one = self._updates_apart or self._loss.takes_step or "schedule" in self._hooks
        self._batches = StackedBatches(train, recipe.batch_size, device, one_by_one, recipe.seed)
        self._val = StackedBatches(val, architecture.prediction_batch, device, is_sharded)
        self.model.eval()
        self._hidden_at_start = self._digest_hidden_state()

    def epoch(self, number: int) -> dict[str, float]:
        """Train one epoch, counted from 0. Return `train_loss`, and the loss's other terms."""
        self.model.train()
        seed, loss_sums, done, rows = self.recipe.seed, [], 0, 0
        # Each has the shape (steps, rows of a batch, ...). `others` are targets and row weights.
        for x, *others in self._batches.epoch(number):
            if done == self._epoch_steps:
                break
            self._loss.step = number * self._epoch_steps + done
            x = shift_images(x, self.recipe.shift, seed, self._loss.step)
            steps, batch_rows = x.shape[:2]
            keys = [streams.key(seed, f"step {number}", done + i) for i in range(steps)]
            rate = self._scheduled_rate(number, done)
            batches_done = number * len(self._batches) + done  # with any that were left out
            per_step = lr_and_flush_limits(rate, batches_done, steps, self.device)
            losses: Tensor | None
            if self._updates_apart:
                losses = self._step_with_update_apart(keys[0], rate, per_step[0], x, *others)[None]
            else:
                (losses,) = self.replay(keys, per_step, x, *others)  # `_step`, for each batch
            assert losses is not None
            loss_sums.append(losses * batch_rows)
            done, rows = done + steps, rows + steps * batch_rows
        with np.errstate(invalid="ignore"):  # cumsum adds in order, and sum does not
            means = torch.cat(loss_sums).cpu().double().numpy().cumsum(0)[-1] * (1 / rows)
        names = self._loss.names.get("train", [])
        if self._shards:  # a process that has had no part has seen no names
            names = max(self._group.gather(names), key=len)
        return {f"train_{name}": float(mean) for name, mean in zip(names, means, strict=False)}

    def _step(self, key: int, lr_and_flush_limit: Tensor, *batch: Tensor) -> list[Tensor]:
        """Train on one batch, and return its loss's terms."""
        terms, *gradients = self._compute_gradients(key, *batch)
        assert isinstance(self.optimizer, BuiltInOptimizer)
        self.optimizer.step(gradients, lr_and_flush_limit)
        return [terms]

    def _compute_gradients(
        self, key: int, x: Tensor, y: Tensor, row_weights: Tensor | None = None
    ) -> list[Any]:
        """Return the loss's terms, and then each parameter's gradient, or None if it has none."""
        with self._running(key):
            outputs = self.model(self._augment(x))
            loss, terms = self._loss("train", outputs, y, row_weights)
            loss.backward()
            return [terms, *self._take_gradients()]

    def _augment(self, x: Tensor) -> Tensor:
        if "augment" not in self._hooks:
            return x
        changed = self._hooks["augment"](x)
        if not isinstance(changed, Tensor) or changed.shape[:1] != x.shape[:1]:
            found = tuple(changed.shape) if isinstance(changed, Tensor) else type(changed).__name__
            raise SamebitsError(
                f"`augment` in {self._file} returned {found} for a batch of "
                f"{tuple(x.shape)}. Return one tensor, with the same rows in the same order."
            )
        return changed.as_subclass(Tensor)

    def _take_gradients(self) -> list[Tensor | None]:
        """Return each parameter's `grad`, and clear it. Refuse a model whose parameters changed."""
        now = [p for p in self.model.parameters() if p.requires_grad]
        if list(map(id, now)) != list(map(id, self.parameters)):
            raise SamebitsError(
                f"the model in {self._file} adds, replaces or freezes parameters while "
                "it trains, or unfreezes them. Settle them in `build`, "
                "or use a lazy layer such as nn.LazyLinear."
            )
        self._restore_views()
        gradients = [None if p.grad is None else p.grad.to_dense() for p in now]
        self._note_reached(gradients)
        for parameter in now:
            parameter.grad = None
        return gradients

    def _note_reached(self, gradients: Sequence[Tensor | None]) -> None:
        for name, gradient in zip(self._names, gradients, strict=True):
            if gradient is not None:
                self.without_gradient.pop(name, None)

    def _restore_views(self) -> None:
        """Put back into `weights` each parameter to whose `.data` the user's code has assigned."""
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.data)

    def _step_with_update_apart(
        self, key: int, rate: float, lr_and_flush_limit: Tensor, *stacks: Tensor
    ) -> Tensor:
        """Do as `_step` does for a stack of one batch, with shards or the file's own optimizer."""

        def replay_gradients(key: int, *batch: Tensor) -> Gradients:
            found = self.replay([key], *(tensor[None] for tensor in batch))
            terms, *gradients = (None if stack is None else stack[0] for stack in found)
            assert terms is not None
            return terms, gradients

        def compute_gradients() -> Gradients:
            batch = [stack[0] for stack in stacks]
            if not self._shards:
                return replay_gradients(key, *batch)
            terms, gradients = self._shards.average_gradients(replay_gradients, key, *batch)
            self._note_reached(gradients)  # in other processes too
            return terms, gradients

        if isinstance(self.optimizer, UserOptimizer):
            within = partial(self._running, streams.key(key))
            terms = self.optimizer.step(compute_gradients, rate, within)
            self._restore_views()
        else:
            terms, gradients = compute_gradients()
            self.optimizer.step(gradients, lr_and_flush_limit)
        return terms

    def learning_rate(self, epoch: int) -> float:
        """Return the rate at the start of an epoch, for the history."""
        return self._scheduled_rate(epoch, 0) * self.optimizer.base_rate

    def _scheduled_rate(self, epoch: int, step_in_epoch: int) -> float:
        if "schedule" not in self._hooks:
            return scheduled_rate(self.recipe, epoch)
        schedule, step = self._hooks["schedule"], epoch * self._epoch_steps + step_in_epoch
        with self._running("schedule", CPU):
            return own_schedule_rate(self.recipe, schedule, step, self._total_steps, self._file)

    def validate(self) -> dict[str, float]:
        """Return `val_loss`, its other terms, and a classifier's accuracy; with no rows, none."""
        self.model.eval()
        key, scored = streams.key(self.architecture.settings["seed"], "predict"), []
        own_stacks = islice(self._val.epoch(0), self._group.rank, None, self._group.size)
        for x, y, *row_weights in own_stacks:
            losses, outputs = self._replayed_scores([key] * len(x), x, y, *row_weights)
            assert losses is not None
            by_row = losses.cpu().repeat_interleave(x.shape[1], 0).T
            names = (f"val_{name}" for name in self._loss.names["val"])
            scored.append(dict(zip(names, by_row, strict=True)))
            if outputs is not None:
                scored[-1]["val_accuracy"] = (outputs.argmax(2) == y).flatten().cpu()
        if self._shards and self._group.size > 1:
            scored = self._shards.gather_scores(scored, self.resumable, digest(self.state()))
        with np.errstate(invalid="ignore"):
            return {
                name: float(ordered_mean(torch.cat([batch[name] for batch in scored]).numpy()))
                for name in (scored[0] if scored else ())
            }

    def _score_batch(
        self, key: int, x: Tensor, y: Tensor, row_weights: Tensor | None = None
    ) -> list[Tensor | None]:
        """Return the loss's terms, and a classifier's outputs."""
        with torch.no_grad(), self._running(key):
            returned = self.model(x)
            outputs = self.architecture.prediction(returned, len(x)).reshape(len(x), -1).clone()
            _, terms = self._loss("val", returned, y, row_weights)
            return [terms, outputs if self._classifies else None]

    def state(self) -> dict[str, Tensor]:
        """Return the live tensors that one epoch hands to the next."""
        return self.optimizer.state() | self._untrained_tensors()

    def layout(self, saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return tensors with the names, shapes and types that `restore` needs `saved` to have."""
        return self.optimizer.layout(saved) | self._untrained_tensors()

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        self.optimizer.restore(saved)
        for name, tensor in self._untrained_tensors().items():
            if not torch.equal(tensor.cpu(), saved[name]):  # an expanded constant is read-only
                tensor.copy_(saved[name])

    def _untrained_tensors(self) -> dict[str, Tensor]:
        """Return buffers and frozen parameters, found anew since a model may replace them."""
        frozen = [(n, p) for n, p in self.model.named_parameters("model") if not p.requires_grad]
        return {name: x.detach() for name, x in (*self.model.named_buffers("model"), *frozen)}

    @property
    def resumable(self) -> bool:
        """Whether `state` is all that training has changed so far."""
        now = self._digest_hidden_state()
        return now is not None and now == self._hidden_at_start

    def _digest_hidden_state(self) -> str | None:
        unsaved = self.optimizer.unsaved
        return None if unsaved is None else digest_hidden_state(self.built, unsaved)

    @contextmanager
    def _running(self, key: str | int, device: torch.device | None = None) -> Iterator[None]:
        with PYTHON_LOCK, self.architecture.running(key, device or self.device):
            yield

    def _build_optimizer(self) -> BuiltInOptimizer | UserOptimizer:
        if not (build := self._hooks.get("optimizer")):
            parameters = prepare_parameters(self.built, self._file, self.device)
            return BuiltInOptimizer(parameters, self.recipe)
        keys = set(OPTIMIZER_KEYS) & set(option_names("optimizer", build))
        given = {key: value for key, value in self.architecture.settings.items() if key in keys}
        with self._running("optimizer"):
            own = build(self.model, **given)  # first, since it may freeze parameters
        prepare_parameters(self.built, self._file, self.device)
        return UserOptimizer(own, self.model, self._file)


def _count_steps(rows: int, batch_size: int) -> int:
    """Return an epoch's steps. A last batch of one row is left out, for batch norm's sake."""
    full, rest = divmod(rows, batch_size)
    return max(1, full + 1 if rest > 1 else full)
