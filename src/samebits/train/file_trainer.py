"""Train a model from `src/models`: ordinary PyTorch, run within `samebits.exact`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from samebits.arithmetic.portable import streams
from samebits.base.errors import SamebitsError
from samebits.data.model_inputs import Examples
from samebits.mlp import native
from samebits.mlp.optimizers import Optimizer, single
from samebits.mlp.recipe import Recipe
from samebits.mlp.trainer import TorchTrainer
from samebits.nn.architecture import Built, FromFile
from samebits.nn.batches import Batch
from samebits.nn.hooks import ARGUMENTS, parameters
from samebits.train.hidden_state import hidden_state
from samebits.train.own_optimizer import OPTIMIZER_KEYS, Gradients, OwnOptimizer


class FileTrainer(TorchTrainer):
    def __init__(
        self,
        architecture: FromFile,
        train: Examples,
        val: Examples,
        recipe: Recipe,
        device: torch.device,
        rows: int = 0,
    ) -> None:
        """`rows` are those of the real run, if this one is a trial on a few."""
        self.architecture, self.built, self.device = architecture, architecture.build_all(), device
        self._code, self._hooks = architecture.code, self.built.hooks
        network, self._own = self.built.network.to(device), None
        if make := self._hooks.get("optimizer"):  # first, since it may freeze parameters
            keys = set(OPTIMIZER_KEYS) & set(parameters("optimizer", make))
            given = {key: value for key, value in architecture.settings.items() if key in keys}
            with architecture.running("optimizer", device):
                self._own = make(network, **given)
            recipe = replace(recipe, lr=1.0)  # a factor, for the rates of its own groups
        _prepare(self.built, self._code.shown, device)
        super().__init__(network, train, val, recipe, device, architecture.prediction_batch)
        self._homes = [parameter.data for parameter in self.parameters]
        self._names = [name for name, p in self.model.named_parameters() if p.requires_grad]
        self.without_gradient = self._unreached = dict.fromkeys(self._names)
        self._stream, self._steps = 0, _steps_an_epoch(len(train), recipe.batch_size)
        self._total_steps = _steps_an_epoch(rows or len(train), recipe.batch_size) * recipe.epochs
        self.model.eval()
        self._hidden_at_start = self._hidden()

    def make_optimizer(self) -> Optimizer:
        if "optimizer" not in self._hooks:
            return super().make_optimizer()
        return OwnOptimizer(self._own, self.model, self.recipe, self._code.shown)

    def _hidden(self) -> str | None:
        if not isinstance(self.optimizer, OwnOptimizer):
            return hidden_state(self.built)
        return hidden_state(self.built, self.optimizer.unsaved) if self.optimizer.is_plain else None

    @property
    def resumable(self) -> bool:
        now = self._hidden()
        return now is not None and now == self._hidden_at_start

    def state(self) -> dict[str, Tensor]:
        own = self.optimizer.flattened() if isinstance(self.optimizer, OwnOptimizer) else {}
        return super().state() | own

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        if isinstance(self.optimizer, OwnOptimizer):
            self.optimizer.restore(saved)
        super().restore(saved)

    def learning_rate(self, number: int) -> float:
        rate = self._rate(number, 0)
        return rate * self.optimizer.rates[0] if isinstance(self.optimizer, OwnOptimizer) else rate

    def _rate(self, epoch: int, place: int) -> float:
        if "schedule" not in self._hooks:
            return self.recipe.learning_rate(epoch)
        step = epoch * self._steps + place
        with self.architecture.running("schedule"):
            factor = self._hooks["schedule"](step, self._total_steps)
            if not isinstance(factor, Real | Tensor) or not 0 <= float(factor) < math.inf:
                raise SamebitsError(
                    f"`schedule` in {self._code.shown} returned {factor!r} for step {step}. "
                    "Return the learning rate's factor: a number of 0 or more."
                )
        # Rounding hides the last bits of the C library's cos and pow.
        return self.recipe.lr * single(float(factor))

    def steps(self, number: int) -> Iterator[Batch]:
        for place, batch in zip(range(self._steps), self.batches.epoch(number), strict=False):
            self._stream = streams.key(self.recipe.seed, f"step {number}", place)
            if "schedule" in self._hooks:
                self.optimizer.set_lr(self._rate(number, place))
            yield batch

    def step(self, x: Tensor, y: Tensor) -> None:
        x, y = self.shift(x), y.clone()  # y may be x, which an in-place layer would change
        if isinstance(self.optimizer, OwnOptimizer):
            within = partial(self.architecture.running, streams.key(self._stream), self.device)
            loss = self.optimizer.follow(lambda: self.gradients(x.clone(), y), within)
            self._keep_in_vector()
        else:
            loss, gradients = self.gradients(x, y)
            pairs = zip(gradients, self.parameters, strict=True)
            self.optimizer.step([torch.zeros_like(p) if g is None else g for g, p in pairs])
        self._loss_sum.add_(loss * len(x))

    def gradients(self, x: Tensor, y: Tensor) -> Gradients:
        """A batch's mean loss, and the gradient of each parameter that it reaches."""
        with self.architecture.running(self._stream, self.device):
            loss = self._loss(self.model(self._augmented(x)), y, self.recipe.label_smoothing)
            loss.backward()
            return loss.detach(), self._take_gradients()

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

    def scores(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        y = y.clone()
        with self.architecture.running("predict", self.device):
            returned = self.model(x)
            outputs = self.architecture.prediction(returned, len(x)).reshape(len(x), -1).clone()
            return outputs, self._loss(returned, y).expand(len(x))

    def _loss(self, returned: Any, y: Tensor, smoothing: float = 0.0) -> Tensor:
        prediction, rows = self.architecture.prediction(returned, len(y)), len(y)
        if "loss" not in self._hooks:
            outputs = prediction.reshape(rows, -1)
            if self.classifies:
                return self.weighted(native.cross_entropy(outputs, y, smoothing), y).mean()
            return native.squared_error(outputs, y.flatten(1)).mean()
        # In the prediction's shape, targets cannot broadcast against it by mistake.
        loss = self._hooks["loss"](returned, y if self.classifies else y.reshape(prediction.shape))
        if not isinstance(loss, Tensor) or (self.model.training and not loss.requires_grad):
            raise SamebitsError(
                f"`loss` in {self._code.shown} returned a value with no gradient. "
                "Return a tensor computed from the outputs, without .item() or .detach()."
            )
        return loss.mean()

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
        for name, parameter in zip(self._names, now, strict=True):
            if parameter.grad is not None:
                self._unreached.pop(name, None)
            parameter.grad = None
        return gradients

    def _keep_in_vector(self) -> None:
        for parameter, home in zip(self.parameters, self._homes, strict=True):
            if parameter.data_ptr() != home.data_ptr():  # the user's code assigned to its `.data`
                parameter.data = home.copy_(parameter.data)


def _steps_an_epoch(rows: int, batch_size: int) -> int:
    """A last batch of one row is left out, since batch norm cannot train on it."""
    return max(1, rows // batch_size + (rows % batch_size > 1))


def _prepare(built: Built, file: Path, device: torch.device) -> None:
    """Refuse what the optimizer could not train, and lay the rest out for it."""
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
