"""The mode above autograd, which gives every device the same sequence of operations.

For one call torch picks cuDNN, oneDNN or a fused kernel by device, before the dispatcher shows
anything. Such calls are replaced here by plain operations, which the mode below then checks.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from samebits.mode.calls import (  # noqa: F401 (importing them fills the table)
    formulas,
    layers,
    losses,
    pairwise,
    recurrent,
    sampling,
)
from samebits.mode.calls.registry import REPLACEMENTS
from samebits.mode.safe import Args, Kwargs
from samebits.mode.scope import Scope, is_tracing

_OFFERS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
_LOOKED_INTO = ("torch.nn.functional", "torch.functional", "torch.autograd")


class ExactCalls(TorchFunctionMode):
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        function = REPLACEMENTS.get(func)
        if function is None and type(func) is FunctionType:
            function = _copy_without_overrides(func)
        if function is None or self._scope.outermost is None or is_tracing():
            return func(*args, **kwargs or {})
        with self:
            return function(*args, **kwargs or {})


class _TorchWithOneAlgorithm:
    """Asked to be deterministic, `pad` and `interpolate` would take another path on a GPU."""

    def are_deterministic_algorithms_enabled(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


@cache
def _copy_without_overrides(function: FunctionType) -> FunctionType | None:
    """Copy one of torch's Python functions, so that it does not offer itself to the mode again.

    torch switches a mode off while it handles a call. That would hide the attention inside
    `multi_head_attention_forward`, and the layers that `backward` runs anew for a checkpoint.
    """
    is_wanted = function.__module__ in _LOOKED_INTO or function is Tensor.backward
    if not is_wanted or not set(_OFFERS) & set(function.__code__.co_names):
        return None
    names = function.__globals__ | dict.fromkeys(_OFFERS, lambda *tensors: False)
    if "are_deterministic_algorithms_enabled" in function.__code__.co_names:
        names["torch"] = _TorchWithOneAlgorithm()
    copy = FunctionType(
        function.__code__, names, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
