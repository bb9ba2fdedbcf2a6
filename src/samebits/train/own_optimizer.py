"""The `torch.optim` optimizer that a model's file makes, in the place of ours."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from samebits.base.errors import SamebitsError
from samebits.mlp.optimizers import Optimizer, single
from samebits.mlp.recipe import Recipe

Gradients = tuple[Tensor, Sequence[Tensor | None]]  # with the loss

OPTIMIZER_KEYS = ("lr", "momentum", "weight_decay")  # of `train`, for a function that names them
_LAYOUT = "optimizer.layout"


class OwnOptimizer(Optimizer):
    """`set_lr` takes a factor, for the rate that each group was made with."""

    def __init__(self, own: object, model: nn.Module, recipe: Recipe, file: Path) -> None:
        if not isinstance(own, torch.optim.Optimizer):
            raise SamebitsError(
                f"`optimizer` in {file} returned {type(own).__name__}. Return one optimizer of "
                "torch.optim. For a scheduler, write `def schedule(step, steps)`."
            )
        self._own, self._held = own, [p for group in own.param_groups for p in group["params"]]
        if not set(map(id, self._held)) <= set(map(id, model.parameters())):
            raise SamebitsError(
                f"`optimizer` in {file} holds a tensor that is not a parameter of the model, and "
                "would not be saved. Make it an nn.Parameter in `build`."
            )
        if any("initial_lr" in group for group in own.param_groups):
            raise SamebitsError(
                f"`optimizer` in {file} makes a scheduler, which nothing would step. "
                "Write `def schedule(step, steps)` in its place."
            )
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        self.weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self._parameters)
        self.recipe, self.state = recipe, {"weights": self.weights}
        self.rates = [float(group.get("lr") or 0) for group in own.param_groups]
        held = set(map(id, self._held))
        self.left_out = [
            name for name, p in model.named_parameters() if p.requires_grad and id(p) not in held
        ]
        closure = inspect.signature(own.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty

    def set_lr(self, lr: float) -> None:
        for group, rate in zip(self._own.param_groups, self.rates, strict=True):
            if rate:
                group["lr"] = rate * single(lr)

    def zero_tiny_values(self) -> None:
        """The state is the user's."""

    def step(self, gradients: Sequence[Tensor | None]) -> None:
        self._hand_over(gradients)
        self._own.step()

    def follow(
        self, compute: Callable[[], Gradients], within: Callable[[], AbstractContextManager[None]]
    ) -> Tensor:
        """Take a step inside `within`, and return the loss before it."""
        losses = []

        def closure() -> Any:
            self._hand_over([None] * len(self._parameters))
            loss, gradients = compute()
            self._hand_over(gradients)
            losses.append(loss)
            return loss

        if self._needs_closure:
            with within():
                self._own.step(closure)
        else:
            loss, gradients = compute()
            losses.append(loss)
            with within():
                self.step(gradients)
        self._hand_over([None] * len(self._parameters))
        return losses[0]

    def _hand_over(self, gradients: Sequence[Tensor | None]) -> None:
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient

    @property
    def unsaved(self) -> object:
        """What `flattened` does not hold, and so must not change."""
        saved = ("state", "param_groups", *self._saved()[2])
        return {name: value for name, value in vars(self._own).items() if name not in saved}

    @property
    def is_plain(self) -> bool:
        """Whether `flattened` holds all of the groups and the state."""
        _flatten(self._saved(), [], unknown := list[object]())
        return not unknown

    def _saved(self) -> list[Any]:
        groups = [{k: v for k, v in g.items() if k != "params"} for g in self._own.param_groups]
        counts = {k: v for k, v in vars(self._own).items() if isinstance(v, int | float | None)}
        return [groups, [self._own.state.get(parameter, {}) for parameter in self._held], counts]

    def flattened(self) -> dict[str, Tensor]:
        """Its tensors, and as one more the JSON that says where each belongs."""
        layout = json.dumps(_flatten(self._saved(), tensors := list[Tensor](), []))
        named = {f"optimizer.{place}": tensor for place, tensor in enumerate(tensors)}
        return named | {_LAYOUT: torch.frombuffer(bytearray(layout.encode()), dtype=torch.uint8)}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        def rebuilt(layout: Any) -> Any:
            if not isinstance(layout, dict):
                return layout
            ((kind, content),) = layout.items()
            if kind == "tensor":  # torch keeps its counts on the CPU
                tensor = saved[f"optimizer.{content}"].clone()
                return tensor.to(self.weights.device) if tensor.ndim else tensor
            return {"list": list, "tuple": tuple, "dict": dict}[kind](map(rebuilt, content))

        groups, states, counts = rebuilt(json.loads(saved[_LAYOUT].numpy().tobytes()))
        for group, settings in zip(self._own.param_groups, groups, strict=True):
            group.update(settings)
        vars(self._own).update(counts)
        self._own.state.update(zip(self._held, states, strict=True))


def _flatten(value: Any, tensors: list[Tensor], unknown: list[object]) -> Any:
    if isinstance(value, Tensor) and value.dtype != torch.bfloat16 and not value.is_sparse:
        tensors.append(value.detach())
        return {"tensor": len(tensors) - 1}
    if type(value) in (list, tuple, dict):
        items = value.items() if isinstance(value, dict) else value
        return {type(value).__name__: [_flatten(item, tensors, unknown) for item in items]}
    if isinstance(value, int | float | str | None):
        return value
    unknown.append(value)
    return None
