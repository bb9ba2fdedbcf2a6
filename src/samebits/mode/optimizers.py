"""Make torch.optim take one path on every device, with no help from the C library."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from samebits.mode.scope import open_block

Group = dict[str, Any]

_USERS_SETTINGS: WeakKeyDictionary[Optimizer, list[Group]] = WeakKeyDictionary()


class _Decay(float):
    """One of Adam's betas: `beta ** step` and `(1 - beta ** step) ** 0.5` avoid C's pow."""

    def __pow__(self, exponent: Any) -> Any:  # type: ignore[override]
        if not isinstance(exponent, int | float):
            return float(self) ** exponent
        if exponent == 0.5:
            return math.sqrt(self)
        if exponent < 0 or exponent % 1:
            return float(self) ** exponent
        result = 1.0
        for bit in bin(int(exponent))[2:]:
            result = result * result * (self if bit == "1" else 1.0)
        return _Decay(result)

    def __rsub__(self, other: Any) -> Any:
        return _Decay(other - float(self)) if isinstance(other, int) else other - float(self)


def _settings(group: Group) -> Group:
    """What `group` is to say for the length of one step."""
    found: Group = {}
    has_plain_lr = isinstance(group.get("lr"), int | float)
    if group.get("fused"):
        found["fused"] = False
    if group.get("foreach", False) is None:  # left to itself, torch chooses by device
        found["foreach"] = has_plain_lr and not group.get("differentiable")
    # A scheduler leaves these marks. It uses C's cos or pow, whose last bits rounding hides.
    is_scheduled, is_cycled = "initial_lr" in group, "max_momentum" in group
    if has_plain_lr and is_scheduled:
        found["lr"] = _rounded(group["lr"])
    if is_cycled and "momentum" in group:
        found["momentum"] = _rounded(group["momentum"])
    if all(isinstance(beta, float) for beta in group.get("betas", [None])):
        first, *others = group["betas"]
        found["betas"] = tuple(map(_Decay, [_rounded(first) if is_cycled else first, *others]))
    return found


def _rounded(value: float) -> float:
    return float(np.float32(value))


def _before_step(optimizer: Optimizer, *arguments: Any) -> None:
    _after_step(optimizer)  # in case the last step raised
    if open_block():
        saved = _USERS_SETTINGS[optimizer] = []
        for group in optimizer.param_groups:
            settings = _settings(group)
            saved.append({name: (group[name], value) for name, value in settings.items()})
            group.update(settings)


def _after_step(optimizer: Optimizer, *arguments: Any) -> None:
    for group, saved in zip(
        optimizer.param_groups, _USERS_SETTINGS.pop(optimizer, []), strict=False
    ):
        # An optimizer that changed a setting during its step keeps the change.
        group.update({name: old for name, (old, ours) in saved.items() if group[name] is ours})


def watch_optimizers() -> None:
    """Hook every optimizer's step. Outside a block the hooks do nothing."""
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
