"""A batch's loss: the usual one or the model's own, weighted, with the terms that it names."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from samebits.base.errors import SamebitsError
from samebits.nn.architecture import Architecture
from samebits.nn.hooks import parameters
from samebits.nn.losses import row_losses
from samebits.pipeline.train.recipe import Recipe

MOST_TERMS = 32  # the total among them


class Objective:
    def __init__(
        self,
        architecture: Architecture,
        recipe: Recipe,
        own_loss: Callable[..., Any] | None,
        steps: int,
        device: torch.device,
    ) -> None:
        self._architecture, self._file = architecture, architecture.code.shown
        self._own, self._smoothing, self._steps = own_loss, recipe.label_smoothing, steps
        self.class_weights = torch.tensor(recipe.loss_weights, dtype=torch.float32, device=device)
        self._counts = self._named_counts(own_loss) if isinstance(own_loss, partial) else []
        self.step = 0  # the trainer sets it
        self.names: dict[str, list[str]] = {}  # of the terms, for "train" and "val"

    @property
    def follows_step(self) -> bool:
        return "step" in self._counts

    @property
    def constants(self) -> tuple[Tensor, int | None]:
        """What a recording of the loss holds fixed. An ensemble's members differ in steps."""
        return self.class_weights, self._steps if self._counts else None

    def _named_counts(self, loss: partial[Any]) -> list[str]:
        named: list[str] = [
            name for name in ("step", "steps") if name in parameters("loss", loss.func)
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
        self, split: str, returned: Any, y: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The batch's mean loss, and a vector of that and of each other term's mean."""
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
            found = self._own(returned, targets, **{name: counts[name] for name in self._counts})
            terms = self._checked(found, split)
        self.names[split] = list(terms)
        if len(self.class_weights):
            by_class = self.class_weights.gather(0, y)
            weights = by_class if weights is None else by_class * weights
        losses = terms.pop("loss")
        if weights is not None and losses.shape[:1] != (len(y),):
            raise SamebitsError(
                f"`loss` in {self._file} returned shape {tuple(losses.shape)} for {len(y)} "
                "rows, so they cannot be weighted. Return each row's loss, with reduction='none'."
            )
        loss = _mean(losses, weights)
        if not terms:
            return loss, loss.detach()[None]
        others = (_mean(term.detach().to(loss), weights) for term in terms.values())
        return loss, torch.stack([loss.detach(), *others])

    def _checked(self, found: Any, split: str) -> dict[str, Tensor]:
        """The terms as tensors, with the total first."""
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


def _mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """Weighted, if there is a value or more for each row."""
    if weights is None or values.shape[:1] != weights.shape:
        return values.mean()
    return (values * weights.view(len(weights), *[1] * (values.ndim - 1))).mean()
