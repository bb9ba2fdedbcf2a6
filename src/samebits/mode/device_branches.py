"""Where a library's Python picks its arithmetic by a device's type, a block takes the CPU's path.

tests/mode/device_branches.txt lists every such branch, and why the others need nothing.
"""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import torch

from samebits.base.patching import when_imported, wrap
from samebits.mode.refusal import refusal
from samebits.mode.scope import open_block


class _AnyDevice(str):
    """The text "cpu", which within a block equals "cuda" too."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other == "cpu" or (other == "cuda" and open_block() is not None)


def _take_cpu_branch(function: FunctionType) -> None:
    """Make its `device.type == "cpu"` hold. Its code changes, since registries hold `function`."""
    code = function.__code__
    constants = (_AnyDevice(x) if type(x) is str and x == "cpu" else x for x in code.co_consts)
    function.__code__ = code.replace(co_consts=tuple(constants))


def _wrap_in_block(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Like `wrap`, but only within a block. A library's version may lack `name`."""

    def choose(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return (partial(replacement, original) if open_block() else original)(*args, **kwargs)

    if hasattr(owner, name):
        wrap(owner, name, choose)


def _override(owner: Any, name: str, value: object) -> None:
    """Make a function return `value` within a block."""
    _wrap_in_block(owner, name, lambda *args, **kwargs: value)


def _scatter_to_one_card(
    scatter: Any, inputs: Any, kwargs: Any, cards: Any, *rest: Any, **named: Any
) -> Any:
    if len(cards) > 1:
        raise refusal(
            f"nn.DataParallel on {len(cards)} cards",
            "its bits depend on their number. Set CUDA_VISIBLE_DEVICES to one card, or start a "
            "process for each with torchrun",
        )
    return scatter(inputs, kwargs, cards, *rest, **named)


def _refuse_users_capture(begin: Any, *args: Any, **kwargs: Any) -> None:
    if torch._C._is_torch_function_mode_enabled():  # as it is not for the mode's own replay
        raise refusal("a CUDA graph", "its replays would repeat one step's draws. Run without it")
    begin(*args, **kwargs)


def _patch_lora(layers: Any) -> None:
    for kind in vars(layers).values():
        if isinstance(kind, type) and "get_delta_weight" in vars(kind):
            _take_cpu_branch(vars(kind)["get_delta_weight"])


_FOREACH_DEVICES = "_get_foreach_kernels_supported_devices"
_PATCHES: dict[str, Callable[[Any], None]] = {
    "torch.optim.optimizer": lambda module: _override(module, _FOREACH_DEVICES, []),
    "torch.optim.swa_utils": lambda module: _override(module, _FOREACH_DEVICES, []),
    "torch.nn.parallel.data_parallel": lambda module: _wrap_in_block(
        module, "scatter_kwargs", _scatter_to_one_card
    ),
    "torch.cuda.graphs": lambda module: _wrap_in_block(
        module.CUDAGraph, "capture_begin", _refuse_users_capture
    ),
    "torch._prims_common": lambda module: _override(module, "alert_not_deterministic", None),
    "torchvision.ops.roi_align": lambda module: _override(module, "is_compile_supported", False),
    "torchvision.transforms._functional_tensor": lambda module: _wrap_in_block(
        module, "_scale_channel", lambda scale, channel: scale(channel.cpu()).to(channel.device)
    ),
    "torchvision.transforms.v2.functional._geometry": lambda module: _take_cpu_branch(
        module.elastic_image
    ),
    "peft.tuners.lora.layer": _patch_lora,
    # On a card it would sample one token too many, and so move every later draw.
    "transformers.generation.utils": lambda module: _override(
        getattr(module, "DeferredStopCheck", None), "is_supported", False
    ),
}


def patch_device_branches() -> None:
    for name, patch in _PATCHES.items():
        when_imported(name, patch)
