"""Losses: the usual ones row by row, and a batch's, which may be the model's own."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from samebits.base.errors import SamebitsError
from samebits.mode import exact
from samebits.nn.architecture import Architecture
from samebits.nn.hooks import option_names

MOST_TERMS = 32  # of a loss, the total among them
TINY = 2.0**-80  # values below it would soon be denormal, and slow down every pass over them


def row_losses(outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return each row's cross-entropy for class indices, and otherwise the mean squared error."""
    if targets.is_floating_point():
        return functional.mse_loss(outputs, targets.flatten(1), reduction="none").mean(-1)
    if outputs.requires_grad:  # a confident model's gradients are tiny
        outputs.register_hook(_without_tiny_values)
    return functional.cross_entropy(outputs, targets, reduction="none", label_smoothing=smoothing)


def _without_tiny_values(gradient: Tensor) -> Tensor:
    return functional.hardshrink(gradient, TINY)


def exact_losses(outputs: Tensor, targets: Tensor) -> np.ndarray:
    """Return `row_losses` in float64, the same on every machine."""
    with exact():
        wide = targets.double() if targets.is_floating_point() else targets
        return row_losses(outputs.double(), wide).numpy()


def probabilities(logits: Tensor) -> np.ndarray:
    """Return each row's softmax in float64, the same on every machine."""
    with exact():
        return logits.double().softmax(1).numpy()


class BatchLoss:
    """The weighted mean of `row_losses`, or of the `loss` in the model's file and its terms."""

    def __init__(
        self,
        architecture: Architecture,
        own_loss: Callable[..., Any] | None,
        smoothing: float,
        class_weights: Tensor,
        steps: int,
    ) -> None:
        self._architecture, self._file = architecture, architecture.code.shown
        self._own, self._smoothing, self._steps = own_loss, smoothing, steps
        self.class_weights = class_weights  # empty if all are alike
        self._count_names = (
            self._find_count_names(own_loss) if isinstance(own_loss, partial) else []
        )
        self.step = 0  # the trainer sets it
        self.names: dict[str, list[str]] = {}  # of the terms, for "train" and "val"

    @property
    def takes_step(self) -> bool:
        """Whether the model's own loss has a parameter `step`, and so differs at each."""
        return "step" in self._count_names

    @property
    def constants(self) -> tuple[Tensor, int | None]:
        """What a recording of the loss holds fixed. An ensemble's members differ in steps."""
        return self.class_weights, self._steps if self._count_names else None

    def _find_count_names(self, loss: partial[Any]) -> list[str]:
        """Return which of `step` and `steps` the model's own loss takes."""
        named: list[str] = [
            name for name in ("step", "steps") if name in option_names("loss", loss.func)
        ]
        declared = inspect.signature(getattr(loss.func, "forward", loss.func)).parameters
        for name in named:
            if name in loss.keywords or declared[name].default is not inspect.Parameter.empty:
                raise SamebitsError(
                    f"`loss` in {self._file} gets `{name}` from training, so it can have no "
                    "default, and cannot be an option. Remove that, or rename the parameter."
                )
        return named

    def __call__(
        self, split: str, returned: Any, y: Tensor, row_weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the mean loss, and a vector of that and of each other term's mean.

        `returned` is what the model returned: its prediction, or a tuple that starts with that.
        """
        prediction = self._architecture.prediction(returned, len(y))
        if self._own is None:
            smoothing = self._smoothing if split == "train" else 0.0
            terms = {"loss": row_losses(prediction.reshape(len(y), -1), y, smoothing)}
        else:  # in the prediction's shape, targets cannot broadcast against it by mistake
            targets = y.reshape(prediction.shape) if y.is_floating_point() else y
            # Validation is always at the last step, so that its losses can be compared.
            counts = {
                "step": self.step if split == "train" else self._steps - 1,
                "steps": self._steps,
            }
            found = self._own(
                returned, targets, **{name: counts[name] for name in self._count_names}
            )
            terms = self._check_terms(found, split)
        self.names[split] = list(terms)
        if len(self.class_weights):
            by_class = self.class_weights.gather(0, y)
            row_weights = by_class if row_weights is None else by_class * row_weights
        losses = terms.pop("loss")
        if row_weights is not None and losses.shape[:1] != (len(y),):
            raise SamebitsError(
                f"`loss` in {self._file} returned shape {tuple(losses.shape)} for {len(y)} "
                "rows, so they cannot be weighted. Return each row's loss, with reduction='none'."
            )
        loss = _mean(losses, row_weights)
        if not terms:
            return loss, loss.detach()[None]
        others = (_mean(term.detach().to(loss), row_weights) for term in terms.values())
        return loss, torch.stack([loss.detach(), *others])

    def _check_terms(self, found: Any, split: str) -> dict[str, Tensor]:
        """Return the terms as tensors, with the total first."""
        terms = dict(found) if isinstance(found, Mapping) else {"loss": found}
        if "loss" not in terms or len(terms) > MOST_TERMS:
            raise SamebitsError(
                f"`loss` in {self._file} returned {len(terms)} terms: {str([*terms])[:200]}. "
                f'Put the total under "loss", beside at most {MOST_TERMS - 1} others.'
            )
        total = terms.pop("loss")
        if not isinstance(total, Tensor) or (split == "train" and not total.requires_grad):
            raise SamebitsError(
                f"`loss` in {self._file} returned a value with no gradient. "
                "Return a tensor computed from the outputs, without .item() or .detach()."
            )
        checked = {"loss": total}
        for name, term in terms.items():
            is_name = isinstance(name, str) and re.fullmatch(r"\w[\w./-]{0,39}", name)
            if not is_name or not isinstance(term, Tensor | Real):
                raise SamebitsError(
                    f"`loss` in {self._file} returned a {type(term).__name__} under {name!r}. "
                    "Give each term a short name with no spaces, and a tensor or a number."
                )
            value = term if isinstance(term, Tensor) else total.new_full((), float(term))
            checked["own_accuracy" if name == "accuracy" else name] = value
        known = self.names.get(split, list(checked))
        if set(known) != set(checked):
            raise SamebitsError(
                f"`loss` in {self._file} returned the terms {known}, and later {list(checked)}. "
                "Return the same ones at every step, with 0 for one that does not apply yet."
            )
        return {name: checked[name] for name in known}


def _mean(values: Tensor, row_weights: Tensor | None) -> Tensor:
    """Return the mean, weighted if there is a value or more for each row."""
    if row_weights is None or values.shape[:1] != row_weights.shape:
        return values.mean()
    return (values * row_weights.view(len(row_weights), *[1] * (values.ndim - 1))).mean()
