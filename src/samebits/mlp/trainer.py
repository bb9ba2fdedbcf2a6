"""One network in training: a step, an epoch, and a validation pass."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from samebits.arithmetic.portable import ordered_mean
from samebits.base.errors import SamebitsError
from samebits.data.model_inputs import Examples
from samebits.mlp.arithmetics import ARITHMETICS
from samebits.mlp.graph import GraphedStep
from samebits.mlp.layers import Shift
from samebits.mlp.network import MLP
from samebits.mlp.optimizers import OPTIMIZERS, Optimizer
from samebits.mlp.recipe import Recipe
from samebits.nn.batches import Batch, example_loader

STEPS_BETWEEN_ZEROING = 32
VALIDATION_BATCH = 1024


def mlp_parameters(widths: tuple[int, ...]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))


class TorchTrainer(ABC):
    """Epochs and validation, around a subclass's step."""

    without_gradient: Collection[str] = ()  # the parameters that no step has reached

    def __init__(
        self,
        model: nn.Module,
        train: Examples,
        val: Examples,
        recipe: Recipe,
        device: torch.device,
        validation_batch: int = VALIDATION_BATCH,
    ) -> None:
        self.model, self.recipe, self.classifies = model.to(device), recipe, train.classifies
        self.shift = Shift(recipe.shift, recipe.seed).to(device)
        self.parameters = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizer = self.make_optimizer()
        self.weights = self.optimizer.weights
        self.batches = example_loader(
            train, recipe.batch_size, shuffle=True, seed=recipe.seed, device=device
        )
        self.val_batches = example_loader(val, validation_batch, device=device)
        # Apple's GPUs have no float64, and only `native` runs on them.
        wide = torch.float32 if device.type == "mps" else torch.float64
        self._loss_sum = torch.zeros((), dtype=wide, device=device)
        self._loss_weights = torch.tensor(recipe.loss_weights, dtype=torch.float32, device=device)
        self._graphed: GraphedStep | None = None

    @abstractmethod
    def step(self, x: Tensor, y: Tensor) -> None:
        """Train on a batch, and add its rows' losses to `_loss_sum`."""

    @abstractmethod
    def scores(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """A batch's outputs, and each row's loss."""

    def make_optimizer(self) -> Optimizer:
        return OPTIMIZERS[self.recipe.optimizer](self.parameters, self.recipe)

    def learning_rate(self, number: int) -> float:
        """At the start of an epoch."""
        return self.recipe.learning_rate(number)

    def state(self) -> dict[str, Tensor]:
        """The live tensors that one epoch hands to the next. A model may replace its buffers."""
        frozen = {n: p for n, p in self.model.named_parameters("model") if not p.requires_grad}
        others = dict(self.model.named_buffers("model")) | dict(self.shift.named_buffers("shift"))
        return self.optimizer.state | {n: t.detach() for n, t in (others | frozen).items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        """Take up an earlier `state`."""
        for name, tensor in self.state().items():
            if not torch.equal(tensor.cpu(), saved[name]):  # an expanded constant is read-only
                tensor.copy_(saved[name])

    @property
    def resumable(self) -> bool:
        return True

    def weighted(self, losses: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
        """By the weights of the rows' classes, times the rows' own."""
        if self.recipe.loss_weights:
            weights = self._loss_weights[y] if weights is None else self._loss_weights[y] * weights
        return losses if weights is None else losses * weights

    def steps(self, number: int) -> Iterator[Batch]:
        """The batches that an epoch trains on."""
        return self.batches.epoch(number)

    def epoch(self, number: int) -> Tensor:
        """Train one epoch and return its mean loss. Nothing here waits for the device."""
        self.model.train()
        self.optimizer.set_lr(self.recipe.learning_rate(number))
        self._loss_sum.zero_()
        rows = 0
        for step, batch in enumerate(self.steps(number), number * len(self.batches) + 1):
            (self._graphed or self.step)(*batch)
            rows += len(batch[0])
            if step % STEPS_BETWEEN_ZEROING == 0:
                self.optimizer.zero_tiny_values()
        return self._loss_sum * (1 / rows)

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """The validation loss, and accuracy for a classifier. Empty without validation rows."""
        self.model.eval()
        scored = self.validate_batches(self.val_batches.epoch(0))
        with np.errstate(invalid="ignore"):
            return {
                name: float(ordered_mean(torch.cat([s[name] for s in scored]).cpu().numpy()))
                for name in (scored[0] if scored else ())
            }

    def validate_batches(self, batches: Iterable[Batch]) -> list[dict[str, Tensor]]:
        """For each batch, its rows' scores."""
        scored = []
        for x, y, *weights in batches:
            outputs, losses = self.scores(x, y, *weights)
            hits = {"val_accuracy": outputs.argmax(1) == y} if self.classifies else {}
            scored.append({"val_loss": losses} | hits)
        return scored


class MLPTrainer(TorchTrainer):
    def __init__(
        self, train: Examples, val: Examples, outputs: int, recipe: Recipe, device: torch.device
    ) -> None:
        self.widths = (math.prod(train.x.shape[1:]), *recipe.hidden, outputs)
        model = MLP(self.widths, recipe.dropout, recipe.arithmetic, recipe.seed)
        super().__init__(model, train, val, recipe, device)
        self.arithmetic = ARITHMETICS[recipe.arithmetic]
        if device.type == "cuda":
            self._graphed = GraphedStep(self.step)

    def losses(
        self, outputs: Tensor, y: Tensor, smoothing: float = 0.0, weights: Tensor | None = None
    ) -> Tensor:
        if self.classifies:
            return self.weighted(self.arithmetic.cross_entropy(outputs, y, smoothing), y, weights)
        return self.weighted(self.arithmetic.squared_error(outputs, y.flatten(1)), y, weights)

    def gradients(
        self, x: Tensor, y: Tensor, weights: Tensor | None = None
    ) -> tuple[Tensor, Sequence[Tensor | None]]:
        """A batch's loss, and each parameter's gradient."""
        outputs = self.model(self.shift(x))
        loss = self.arithmetic.mean(self.losses(outputs, y, self.recipe.label_smoothing, weights))
        if not loss.requires_grad:
            return loss, [None] * len(self.parameters)
        return loss, torch.autograd.grad(loss, self.parameters, allow_unused=True)

    def step(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> None:
        loss, gradients = self.gradients(x, y, weights)
        found = [gradient for gradient in gradients if gradient is not None]
        if len(found) < len(gradients):
            names = [name for name, p in self.model.named_parameters() if p.requires_grad]
            lost = [name for name, g in zip(names, gradients, strict=True) if g is None]
            raise SamebitsError(
                f"no gradient reaches {', '.join(lost)} in the built-in MLP. Look in "
                "src/samebits/mlp/network.py for an unused layer, or for a detach() behind it."
            )
        self.optimizer.step(found)
        self._loss_sum.add_(loss.detach() * len(x))

    def scores(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs = self.model(x)
        return outputs, self.losses(outputs, y, 0.0, weights)
