"""One network in training: a step, an epoch, and a validation pass. It serves every model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from samebits.base import streams
from samebits.base.errors import SamebitsError
from samebits.base.portable import ordered_mean
from samebits.data.model_inputs import Examples
from samebits.mode import digest
from samebits.mode.replay import PYTHON_LOCK, Recordings, Replay
from samebits.nn.architecture import Architecture, Built
from samebits.nn.batches import StackedBatches, shifted
from samebits.nn.hooks import ARGUMENTS, parameters
from samebits.nn.losses import TINY
from samebits.nn.seeding import CPU
from samebits.pipeline.train.aliases import require_no_aliases
from samebits.pipeline.train.group import Group
from samebits.pipeline.train.hidden_state import hidden_state
from samebits.pipeline.train.objective import Objective
from samebits.pipeline.train.optimizers import RecipeOptimizer, round_to_float32
from samebits.pipeline.train.own_optimizer import OPTIMIZER_KEYS, Gradients, OwnOptimizer
from samebits.pipeline.train.recipe import Recipe
from samebits.pipeline.train.shards import Shards

_STEPS_BETWEEN_FLUSHES = 32  # of tiny values, from the weights and the optimizer's state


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
        self.architecture, self.device, self._code = architecture, device, architecture.code
        self._group = group or Group()
        with PYTHON_LOCK:
            self.built = architecture.build_all()
        require_no_aliases(self.built.network, self._code.shown)
        self.model, self._hooks = self.built.network.to(device), self.built.hooks
        self.recipe = replace(recipe, lr=1.0) if "optimizer" in self._hooks else recipe
        self.optimizer = self._new_optimizer()
        self.parameters, self.weights = self.optimizer.parameters, self.optimizer.weights
        self._homes = [parameter.data for parameter in self.parameters]
        self._names = [name for name, p in self.model.named_parameters() if p.requires_grad]
        self.without_gradient = dict.fromkeys(self._names)  # those that no step has reached
        self._classifies, self._steps = train.classifies, _steps(len(train), recipe.batch_size)
        self._total_steps = _steps(rows or len(train), recipe.batch_size) * recipe.epochs
        own_loss = self._hooks.get("loss")
        self._objective = Objective(architecture, recipe, own_loss, self._total_steps, device)
        follows_step = self._objective.follows_step

        # Where Python must run between the gradients and the weights, those alone are replayed.
        shards = architecture.settings.get("shards", 1)
        is_whole = shards == 1 and "optimizer" not in self._hooks
        used = [self._hooks.get(name) for name in ("loss", "augment")]
        roots = self.model, used, self.optimizer.tensors, self._objective.constants
        replay = partial(Replay, roots=roots, recordings=recordings or Recordings())
        is_exact = recipe.arithmetic == "exact"
        step = self._step if is_whole else self._gradients
        self.replay = replay("the step", step, is_on=is_exact and not follows_step)
        self._replayed_scores = replay("validation", self._scores, is_on=is_exact)
        self._shards = (
            Shards(architecture, self.model, self.optimizer, self._group) if shards > 1 else None
        )
        self._is_whole = is_whole
        is_single = not is_whole or follows_step or "schedule" in self._hooks
        self._batches = StackedBatches(train, recipe.batch_size, device, is_single, recipe.seed)
        self._val = StackedBatches(val, architecture.prediction_batch, device, shards > 1)
        self.model.eval()
        self._hidden_at_start = self._hidden()

    def epoch(self, number: int) -> dict[str, float]:
        """Train one epoch, counted from 0. Returns `train_loss`, and the loss's other terms."""
        self.model.train()
        sums, done, rows = [], 0, 0
        for x, *others in self._batches.epoch(number):
            if done == self._steps:
                break
            places, done = range(done, done + len(x)), done + len(x)
            x = shifted(x, self.recipe.shift, self.recipe.seed, number * self._steps + places[0])
            keys = [streams.key(self.recipe.seed, f"step {number}", place) for place in places]
            rate = self._rate(number, places[0])
            self._objective.step = number * self._steps + places[0]
            counts = (number * len(self._batches) + place + 1 for place in places)
            floors = (-1 if count % _STEPS_BETWEEN_FLUSHES else TINY for count in counts)
            factors = torch.tensor([(rate, floor) for floor in floors], dtype=torch.float32)
            factors = factors.to(self.device, non_blocking=True)
            if self._is_whole:
                (losses,) = self.replay(keys, factors, x, *others)
            else:
                losses = self._step_in_parts(keys[0], rate, factors[0], [x, *others])[None]
            assert losses is not None
            sums.append(losses * x.shape[1])
            rows += x.shape[:2].numel()
        with np.errstate(invalid="ignore"):
            means = torch.cat(sums).cpu().double().numpy().cumsum(0)[-1] * (1 / rows)
        names = self._objective.names.get("train", [])
        if self._shards:  # a process that has had no part has seen no names
            names = max(self._group.gather(names), key=len)
        return {f"train_{name}": float(mean) for name, mean in zip(names, means, strict=False)}

    def _step(self, key: int, factors: Tensor, *batch: Tensor) -> list[Tensor]:
        """Train on a batch, and return its loss's terms. Every random draw follows from `key`."""
        loss, *gradients = self._gradients(key, *batch)
        assert isinstance(self.optimizer, RecipeOptimizer)
        self.optimizer.step(gradients, factors)
        return [loss]

    def _gradients(
        self, key: int, x: Tensor, y: Tensor, weights: Tensor | None = None
    ) -> list[Any]:
        """The loss's terms, and then each parameter's gradient, or None if it has none."""
        with self._running(key):
            outputs = self.model(self._augmented(x))
            loss, terms = self._objective("train", outputs, y, weights)
            loss.backward()
            return [terms, *self._take_gradients()]

    def _step_in_parts(
        self, key: int, rate: float, factors: Tensor, stacked: list[Tensor]
    ) -> Tensor:
        def of_part(key: int, *batch: Tensor) -> Gradients:
            found = self.replay([key], *(tensor[None] for tensor in batch))
            loss, *gradients = (None if rows is None else rows[0] for rows in found)
            assert loss is not None
            return loss, gradients

        batch = [tensor[0] for tensor in stacked]

        def compute() -> Gradients:
            if not self._shards:
                return of_part(key, *batch)
            loss, gradients = self._shards.gradients(of_part, key, *batch)
            self._note_reached(gradients)  # in other processes too
            return loss, gradients

        if isinstance(self.optimizer, OwnOptimizer):
            within = partial(self._running, streams.key(key))
            loss = self.optimizer.step(compute, rate, within)
            self._keep_in_vector()
        else:
            loss, gradients = compute()
            self.optimizer.step(gradients, factors)
        return loss

    def _augmented(self, x: Tensor) -> Tensor:
        if "augment" not in self._hooks:
            return x
        changed = self._hooks["augment"](x)
        if not isinstance(changed, Tensor) or changed.shape[:1] != x.shape[:1]:
            found = tuple(changed.shape) if isinstance(changed, Tensor) else type(changed).__name__
            raise SamebitsError(
                f"`augment` in {self._code.shown} returned {found} for a batch of "
                f"{tuple(x.shape)}. Return one tensor, with the same rows in the same order."
            )
        return changed.as_subclass(Tensor)

    def _take_gradients(self) -> list[Tensor | None]:
        now = [p for p in self.model.parameters() if p.requires_grad]
        if list(map(id, now)) != list(map(id, self.parameters)):
            raise SamebitsError(
                f"the model in {self._code.shown} adds, replaces or freezes parameters while "
                "it trains, or unfreezes them. Settle them in `build`, "
                "or use a lazy layer such as nn.LazyLinear."
            )
        self._keep_in_vector()
        gradients = [None if p.grad is None else p.grad.to_dense() for p in now]
        self._note_reached(gradients)
        for parameter in now:
            parameter.grad = None
        return gradients

    def _note_reached(self, gradients: Sequence[Tensor | None]) -> None:
        for name, gradient in zip(self._names, gradients, strict=True):
            if gradient is not None:
                self.without_gradient.pop(name, None)

    def _keep_in_vector(self) -> None:
        for parameter, home in zip(self.parameters, self._homes, strict=True):
            if parameter.data_ptr() != home.data_ptr():  # the user's code assigned to its `.data`
                parameter.data = home.copy_(parameter.data)

    def learning_rate(self, number: int) -> float:
        """At the start of an epoch."""
        return self._rate(number, 0) * self.optimizer.first_rate

    def _rate(self, epoch: int, place: int) -> float:
        if "schedule" not in self._hooks:
            return self.recipe.learning_rate(epoch)
        step = epoch * self._steps + place
        with self._running("schedule", CPU):
            factor = self._hooks["schedule"](step, self._total_steps)
            if not isinstance(factor, Real | Tensor) or not 0 <= float(factor) < math.inf:
                raise SamebitsError(
                    f"`schedule` in {self._code.shown} returned {factor!r} for step {step}. "
                    "Return the learning rate's factor: a number of 0 or more."
                )
        # Rounding hides the last bits of the C library's cos and pow.
        return self.recipe.lr * round_to_float32(float(factor))

    def validate(self) -> dict[str, float]:
        """`val_loss`, its other terms, and a classifier's accuracy. Empty with no val rows."""
        self.model.eval()
        key, scored = streams.key(self.architecture.settings["seed"], "predict"), []
        for x, y, *weights in islice(self._val.epoch(0), self._group.rank, None, self._group.size):
            losses, outputs = self._replayed_scores([key] * len(x), x, y, *weights)
            assert losses is not None
            by_row = losses.cpu().repeat_interleave(x.shape[1], 0).T
            names = (f"val_{name}" for name in self._objective.names["val"])
            scored.append(dict(zip(names, by_row, strict=True)))
            if outputs is not None:
                scored[-1]["val_accuracy"] = (outputs.argmax(2) == y).flatten().cpu()
        if self._shards and self._group.size > 1:
            scored = self._shards.gathered(scored, self.resumable, digest(self.state()))
        with np.errstate(invalid="ignore"):
            return {
                name: float(ordered_mean(torch.cat([batch[name] for batch in scored]).numpy()))
                for name in (scored[0] if scored else ())
            }

    def _scores(
        self, key: int, x: Tensor, y: Tensor, weights: Tensor | None = None
    ) -> list[Tensor | None]:
        """The loss's terms, and a classifier's outputs."""
        with torch.no_grad(), self._running(key):
            returned = self.model(x)
            outputs = self.architecture.prediction(returned, len(x)).reshape(len(x), -1).clone()
            terms = self._objective("val", returned, y, weights)[1]
            return [terms, outputs if self._classifies else None]

    def state(self) -> dict[str, Tensor]:
        """The live tensors that one epoch hands to the next."""
        return self.optimizer.state() | self._untrained()

    def layout(self, saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Tensors with the names, shapes and types that `saved` must have, to be restored."""
        return self.optimizer.layout(saved) | self._untrained()

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        self.optimizer.restore(saved)
        for name, tensor in self._untrained().items():
            if not torch.equal(tensor.cpu(), saved[name]):  # an expanded constant is read-only
                tensor.copy_(saved[name])

    def _untrained(self) -> dict[str, Tensor]:
        """Looked up each time, since a model may replace its buffers."""
        frozen = [(n, p) for n, p in self.model.named_parameters("model") if not p.requires_grad]
        return {name: x.detach() for name, x in (*self.model.named_buffers("model"), *frozen)}

    @property
    def resumable(self) -> bool:
        """Whether `state` is all that training has changed so far."""
        now = self._hidden()
        return now is not None and now == self._hidden_at_start

    def _hidden(self) -> str | None:
        unsaved = self.optimizer.unsaved
        return None if unsaved is None else hidden_state(self.built, unsaved)

    @contextmanager
    def _running(self, purpose: str | int, device: torch.device | None = None) -> Iterator[None]:
        with PYTHON_LOCK, self.architecture.running(purpose, device or self.device):
            yield

    def _new_optimizer(self) -> RecipeOptimizer | OwnOptimizer:
        if not (make := self._hooks.get("optimizer")):
            return RecipeOptimizer(
                _prepared(self.built, self._code.shown, self.device), self.recipe
            )
        keys = set(OPTIMIZER_KEYS) & set(parameters("optimizer", make))
        given = {key: value for key, value in self.architecture.settings.items() if key in keys}
        with self._running("optimizer"):
            own = make(self.model, **given)  # first, since it may freeze parameters
        _prepared(self.built, self._code.shown, self.device)
        return OwnOptimizer(own, self.model, self._code.shown)


def _steps(rows: int, batch_size: int) -> int:
    """In an epoch. A last batch of one row is left out, since batch norm cannot train on it."""
    return max(1, rows // batch_size + (rows % batch_size > 1))


def _prepared(built: Built, file: Path, device: torch.device) -> list[nn.Parameter]:
    """The parameters to train, laid out for the optimizer. Refuses what it could not train."""
    learned = {name: p for name, p in built.network.named_parameters() if p.requires_grad}
    if not learned:
        raise SamebitsError(
            f"the model in {file} has no parameters to train. "
            "Keep layers in attributes or an nn.ModuleList, not in a plain list."
        )
    for name, parameter in learned.items():
        if parameter.dtype != torch.float32:
            raise SamebitsError(f"{name} in {file} is {parameter.dtype}. Use float32.")
        parameter.data = parameter.data.contiguous()
    for name in ("loss", "augment"):
        if name in built.hooks and isinstance(part := getattr(built.modules[0], name), nn.Module):
            if any(parameter.requires_grad for parameter in part.parameters()):
                raise SamebitsError(
                    f"`{name}` in {file} has parameters, which would not be trained. Move them "
                    f"into the model, and write `def {name}({', '.join(ARGUMENTS[name])}, model)`."
                )
            part.to(device)
    return list(learned.values())
