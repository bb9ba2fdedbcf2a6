"""Train a model from `src/models`: ordinary PyTorch, run within `samebits.exact`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from samebits.arithmetic.portable import streams
from samebits.base.errors import SamebitsError
from samebits.data.model_inputs import Examples
from samebits.mlp import native
from samebits.mlp.recipe import Recipe
from samebits.mlp.trainer import TorchTrainer
from samebits.nn.architecture import Built, FromFile
from samebits.nn.batches import Batch
from samebits.nn.seeding import computing
from samebits.train.hidden_state import hidden_state


class FileTrainer(TorchTrainer):
    def __init__(
        self,
        architecture: FromFile,
        train: Examples,
        val: Examples,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self.architecture, self.built, self.device = architecture, architecture.build_all(), device
        self._code = architecture.code
        _prepare(self.built, self._code.shown, device)
        network, batch = self.built.network, architecture.prediction_batch
        super().__init__(network, train, val, recipe, device, batch)
        self._homes = [parameter.data for parameter in self.parameters]
        self._names = [name for name, p in self.model.named_parameters() if p.requires_grad]
        self.without_gradient = self._unreached = dict.fromkeys(self._names)
        self._stream = 0
        self.model.eval()
        self._hidden_at_start = hidden_state(self.built)

    @property
    def resumable(self) -> bool:
        now = hidden_state(self.built)
        return now is not None and now == self._hidden_at_start

    def steps(self, number: int) -> Iterator[Batch]:
        """A last batch of one row is left out, since batch norm cannot train on it."""
        for place, (x, y) in enumerate(self.batches.epoch(number)):
            if len(x) > 1 or not place or self.recipe.batch_size == 1:
                self._stream = streams.key(self.recipe.seed, f"step {number}", place)
                yield x, y

    def step(self, x: Tensor, y: Tensor) -> None:
        x, y = self.shift(x), y.clone()  # y may be x, which an in-place layer would change
        explained = self._code.explained()
        with computing(self.architecture.settings, self._stream, self.device), explained:
            loss = self._loss(self.model(x), y, self.recipe.label_smoothing)
            loss.backward()
            gradients = self._take_gradients()
        self.optimizer.step(gradients)
        self._loss_sum.add_(loss.detach() * len(x))

    def scores(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        stream, y = streams.key(self.recipe.seed, "predict"), y.clone()
        with (
            computing(self.architecture.settings, stream, self.device),
            self._code.explained(),
        ):
            returned = self.model(x)
            outputs = self.architecture.prediction(returned, len(x)).reshape(len(x), -1).clone()
            return outputs, self._loss(returned, y).expand(len(x))

    def _loss(self, returned: Any, y: Tensor, smoothing: float = 0.0) -> Tensor:
        prediction, rows = self.architecture.prediction(returned, len(y)), len(y)
        if self.built.loss is None:
            outputs = prediction.reshape(rows, -1)
            if self.classifies:
                return self.weighted(native.cross_entropy(outputs, y, smoothing), y).mean()
            return native.squared_error(outputs, y.flatten(1)).mean()
        # In the prediction's shape, targets cannot broadcast against it by mistake.
        loss = self.built.loss(returned, y if self.classifies else y.reshape(prediction.shape))
        if not isinstance(loss, Tensor) or (self.model.training and not loss.requires_grad):
            raise SamebitsError(
                f"`loss` in {self._code.shown} returned a value with no gradient. "
                "Return a tensor computed from the outputs, without .item() or .detach()."
            )
        return loss.mean()

    def _take_gradients(self) -> list[Tensor]:
        now = [p for p in self.model.parameters() if p.requires_grad]
        if list(map(id, now)) != list(map(id, self.parameters)):
            raise SamebitsError(
                f"the model in {self._code.shown} adds, replaces or freezes parameters while "
                "it trains. Settle them in `build`, or use a lazy layer such as nn.LazyLinear."
            )
        gradients = []
        for name, parameter, home in zip(self._names, now, self._homes, strict=True):
            if parameter.data_ptr() != home.data_ptr():  # the model assigned to its `.data`
                parameter.data = home.copy_(parameter.data)
            if parameter.grad is None:
                gradients.append(torch.zeros_like(parameter))
            else:
                self._unreached.pop(name, None)
                gradients.append(parameter.grad.to_dense())
                parameter.grad = None
        return gradients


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
    if isinstance(loss := getattr(built.module, "loss", None), nn.Module):
        if any(parameter.requires_grad for parameter in loss.parameters()):
            raise SamebitsError(
                f"`loss` in {file} has parameters, which would not be trained. Move them into "
                "the model, and write `def loss(outputs, targets, model)`."
            )
        loss.to(device)
