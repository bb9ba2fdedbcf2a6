"""Make torch.optim take one path on every device, with no help from the C library."""

import math
import sys
from collections.abc import Callable
from decimal import Context, Decimal
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.autograd.profiler import record_function
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils._pytree import tree_map

from samebits.base.patching import wrap
from samebits.mode import boundary
from samebits.mode.scope import open_block

Group = dict[str, Any]

_USERS_SETTINGS: WeakKeyDictionary[Optimizer, list[Group]] = WeakKeyDictionary()


class _Beta(float):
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
        return _Beta(result)

    def __rsub__(self, other: Any) -> Any:
        return _Beta(other - float(self)) if isinstance(other, int) else other - float(self)


class _Portable(_Beta):
    """A number that keeps its type through arithmetic, so that no power of it reaches C's pow."""

    def __pow__(self, exponent: Any) -> Any:  # type: ignore[override]
        if isinstance(exponent, int | float) and exponent != 0.5 and (exponent < 0 or exponent % 1):
            return _power(self, exponent)
        return _to_portable(super().__pow__(exponent))

    def __rpow__(self, base: Any) -> Any:  # type: ignore[override]
        return _power(base, self)


def _power(base: float, exponent: float) -> float:
    return _Portable(Context(prec=30).power(Decimal(base), Decimal(exponent)))


def _to_portable(result: Any) -> Any:
    return _Portable(result) if isinstance(result, float) else result


def _return_portable(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: _to_portable(method(*args))


for _name in ("add", "sub", "mul", "truediv"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(_Portable, _method, _return_portable(getattr(float, _method)))

# These take powers of the settings, or of what they compute from them.
_WITH_POWERS = {
    torch.optim.NAdam: "momentum_decay",
    torch.optim.RAdam: "betas",
    torch.optim.ASGD: "alpha",
    torch.optim.Adafactor: "beta2_decay",
}


def _step_settings(group: Group) -> Group:
    """Return the settings that replace those of `group` during one step."""
    found: Group = {}
    has_plain_lr = isinstance(group.get("lr"), int | float)
    for name in ("fused", "capturable"):  # each has formulas of its own, for some devices
        if group.get(name):
            found[name] = False
    if group.get("foreach", False) is None:  # left to itself, torch chooses by device
        is_plain = not any(isinstance(beta, Tensor) for beta in group.get("betas", ()))
        found["foreach"] = has_plain_lr and is_plain and not group.get("differentiable")
    # A scheduler leaves these marks. It uses C's cos or pow, whose last bits rounding hides.
    is_scheduled, is_cycled = "initial_lr" in group, "max_momentum" in group
    if has_plain_lr and is_scheduled:
        found["lr"] = _round_to_float32(group["lr"])
    if is_cycled and "momentum" in group:
        found["momentum"] = _round_to_float32(group["momentum"])
    if all(isinstance(beta, float) for beta in group.get("betas", [None])):
        first, *others = group["betas"]
        first = _round_to_float32(first) if is_cycled else first
        found["betas"] = tuple(map(_Beta, [first, *others]))
    return found


def _round_to_float32(value: float) -> float:
    return float(np.float32(value))


def _before_step(optimizer: Optimizer, *arguments: Any) -> None:
    _after_step(optimizer)  # in case a subclass's step has called this one
    boundary.check_step(optimizer)
    if open_block():
        saved = _USERS_SETTINGS[optimizer] = []
        for group in optimizer.param_groups:
            settings = _step_settings(group)
            for kind, name in _WITH_POWERS.items():
                if isinstance(optimizer, kind) and name in group:
                    settings[name] = tree_map(_to_portable, settings.get(name, group[name]))
            saved.append({name: (group[name], value) for name, value in settings.items()})
            group.update(settings)


def _after_step(optimizer: Optimizer, *arguments: Any) -> None:
    users_settings = _USERS_SETTINGS.pop(optimizer, [])
    for group, saved in zip(optimizer.param_groups, users_settings, strict=False):
        # An optimizer that changed a setting during its step keeps the change.
        group.update({name: old for name, (old, ours) in saved.items() if group[name] is ours})


def _try_fused_adam(
    weights: list[Tensor], *lists: list[Tensor], beta1: Any, beta2: Any, lr: Any, **options: Any
) -> bool:
    """Take the step of `_multi_tensor_adam` and return True, if its options are the usual ones."""
    grads, means, squares, _, steps = lists
    decay, eps = options.pop("weight_decay"), options.pop("eps")
    is_decoupled = options.pop("decoupled_weight_decay")
    are_numbers = all(isinstance(x, int | float) for x in (beta1, beta2, lr, decay, eps))
    if not are_numbers or any(x is not None and x is not False for x in options.values()):
        return False
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        is_one_kind = len({(x.dtype, x.device) for x in weights}) == 1
        if not is_one_kind or weights[0].dtype.itemsize < 4 or not all(x.is_cpu for x in steps):
            return False
        if len(counts := set(torch.stack(steps).add_(1).tolist())) > 1:
            return False
        torch._foreach_add_(steps, 1)
    (count,) = counts
    kept = 1 - lr * decay if is_decoupled else 1
    changing = [kept, -lr / (1 - beta1**count), (1 - beta2**count) ** 0.5]
    fixed = [beta1, beta2, eps, 0 if is_decoupled else decay]
    torch.ops.samebits.adam_(weights, grads, means, squares, changing, fixed)
    return True


def watch_optimizers() -> None:
    """Hook every optimizer's step. Outside a block the hooks do nothing."""

    def step(on_lists: Any, /, *args: Any, **kwargs: Any) -> None:
        if not open_block() or not _try_fused_adam(*args, **kwargs):
            on_lists(*args, **kwargs)

    def leave_step(leave: Any, record: Any, error: Any, *args: Any) -> None:
        # No hook follows a step that raises, but torch has this context around it.
        is_step = error and record.name.startswith("Optimizer.step#")
        if is_step and isinstance(optimizer := sys._getframe(2).f_locals.get("self"), Optimizer):
            _after_step(optimizer)
        leave(record, error, *args)

    wrap(sys.modules[torch.optim.Adam.__module__], "_multi_tensor_adam", step)
    wrap(record_function, "__exit__", leave_step)
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
