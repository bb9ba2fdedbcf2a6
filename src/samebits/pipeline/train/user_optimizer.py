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
from samebits.base.spelling import setting
from samebits.pipeline.train.optimizers import Optimizer, round_to_float32

Gradients = tuple[Tensor, Sequence[Tensor | None]]  # after the loss's terms

OPTIMIZER_KEYS = ("lr", "momentum", "weight_decay")  # of `train`, for a function that names them
_LAYOUT = "optimizer.layout"
_FACTOR = "schedule_factor"  # kept in each group, and so saved with it


class UserOptimizer(Optimizer):
    def __init__(self, own: object, model: nn.Module, file: Path) -> None:
        if not isinstance(own, torch.optim.Optimizer):
            raise SamebitsError(
                f"`optimizer` in {file} returned {type(own).__name__}. Return one optimizer of "
                "torch.optim. For a scheduler, write `def schedule(step, steps)`."
            )
        self._file = file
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
        super().__init__([p for p in model.parameters() if p.requires_grad])
        self._rates = [float(group.get("lr") or 0) for group in own.param_groups]
        self.base_rate = self._rates[0]
        held = set(map(id, self._held))
        self.left_out = [
            name for name, p in model.named_parameters() if p.requires_grad and id(p) not in held
        ]
        closure = inspect.signature(own.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty

    def step(
        self,
        compute: Callable[[], Gradients],
        factor: float,
        within: Callable[[], AbstractContextManager[None]],
    ) -> Tensor:
        """Step inside `within`, at `factor` times each group's first rate. Return the loss."""
        self._scale_rates(round_to_float32(factor))
        losses = []

        def closure() -> Any:
            self._set_gradients([None] * len(self.parameters))
            loss, gradients = compute()
            self._set_gradients(gradients)
            losses.append(loss)
            return loss[0]

        if not self._needs_closure:
            closure()
        with within():
            self._own.step(*([closure] if self._needs_closure else []))
            if type(self._own).zero_grad is not torch.optim.Optimizer.zero_grad:
                self._require_cleared()
        self._set_gradients([None] * len(self.parameters))
        return losses[0]

    def _scale_rates(self, factor: float) -> None:
        """Apply a new factor. While it stays, the optimizer may change a rate by itself."""
        for group, rate in zip(self._own.param_groups, self._rates, strict=True):
            if rate and factor != (last := group.get(_FACTOR, 1.0)):
                if group["lr"] != rate * last:
                    raise SamebitsError(
                        f"the optimizer in {self._file} changes its own learning rate, which the "
                        f"schedule would undo. Set {setting('train.schedule', 'constant')}, with "
                        "no `schedule`."
                    )
                group["lr"], group[_FACTOR] = rate * factor, factor

    def _require_cleared(self) -> None:
        self._own.zero_grad()
        if any(p.grad is not None and p.grad.any() for p in self._held):
            raise SamebitsError(
                f"`zero_grad` of the optimizer in {self._file} keeps gradients, but each step "
                "starts from none. For a larger batch in the same memory, set train.shards."
            )

    def _set_gradients(self, gradients: Sequence[Tensor | None]) -> None:
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient

    @property
    def unsaved(self) -> object:  # type: ignore[override]
        _flatten(self._saved_state(), [], unknown := list[object]())
        saved = ("state", "param_groups", *self._saved_state()[2])
        return None if unknown else {k: v for k, v in vars(self._own).items() if k not in saved}

    def _saved_state(self) -> list[Any]:
        groups = [{k: v for k, v in g.items() if k != "params"} for g in self._own.param_groups]
        counts = {k: v for k, v in vars(self._own).items() if isinstance(v, int | float | None)}
        return [groups, [self._own.state.get(parameter, {}) for parameter in self._held], counts]

    def state(self) -> dict[str, Tensor]:
        """Return the weights, the optimizer's tensors, and JSON that says where each belongs."""
        tree = _flatten(self._saved_state(), tensors := list[Tensor](), [])
        text = json.dumps([tree, [(str(x.dtype).removeprefix("torch."), x.shape) for x in tensors]])
        named = {f"optimizer.{place}": tensor for place, tensor in enumerate(tensors)}
        named[_LAYOUT] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
        return super().state() | named

    def layout(self, saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """An optimizer makes its state as it goes, so the saved JSON says what that is."""
        text = saved.get(_LAYOUT, torch.frombuffer(bytearray(b"[[], []]"), dtype=torch.uint8))
        named = {
            f"optimizer.{place}": torch.empty(shape, dtype=getattr(torch, kind), device="meta")
            for place, (kind, shape) in enumerate(json.loads(text.numpy().tobytes())[1])
        }
        return super().layout(saved) | named | {_LAYOUT: text}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        def unflatten(layout: Any) -> Any:
            if not isinstance(layout, dict):
                return layout
            ((kind, content),) = layout.items()
            if kind == "tensor":  # torch keeps its counts on the CPU
                tensor = saved[f"optimizer.{content}"].clone()
                return tensor.to(self.weights.device) if tensor.ndim else tensor
            return {"list": list, "tuple": tuple, "dict": dict}[kind](map(unflatten, content))

        super().restore(saved)
        groups, states, counts = unflatten(json.loads(saved[_LAYOUT].numpy().tobytes())[0])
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
