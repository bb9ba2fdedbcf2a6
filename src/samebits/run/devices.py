"""What a script learns of its devices. One that the mode cannot use is absent, and what a card
says of itself is recorded, so that a check can play it back on any machine."""

import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from samebits.base.errors import SamebitsError
from samebits.base.patching import wrap
from samebits.mode.block import INNER_MODES
from samebits.run import cpu_as_cuda, tape

_MEMORY_QUESTIONS = """
    memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_stats
"""
_QUESTIONS: dict[Any, str] = {
    torch: "get_default_device",
    torch.cuda: f"""
        is_available is_initialized device_count current_device get_device_name get_arch_list
        get_device_capability get_device_properties is_bf16_supported is_tf32_supported
        get_rng_state get_rng_state_all initial_seed mem_get_info memory_summary memory_usage
        utilization temperature power_draw {_MEMORY_QUESTIONS}
    """,
    torch.cuda.random: "get_rng_state get_rng_state_all",
    torch.accelerator: f"""
        is_available device_count current_accelerator current_device_index {_MEMORY_QUESTIONS}
    """,
    vars(torch.backends.cudnn)["m"]: "is_available version",  # the module behind a proxy
    torch.backends.cuda: "is_built",
    torch.distributed: "get_backend is_nccl_available",
}
_TENSOR_QUESTIONS: dict[Any, str] = {
    **{getattr(Tensor, name).__get__: name for name in ("device", "is_cuda", "is_cpu")},
    **{getattr(Tensor, name): name for name in ("get_device", "is_pinned", "type")},
}
_TRANSFERS = {
    *(Tensor.to, Tensor.cpu, Tensor.cuda, Tensor.type, Tensor.type_as),
    *(torch.as_tensor, torch.asarray, Tensor.pin_memory),
}
# What an answer's JSON may be, so that an edited receipt cannot put a result in a script's log.
_NUMBERS = r'([-+\d.e\[\], ]|true|false|null|"(list|tuple|bytes|device|cpu|meta|cuda(:\d+)?)")*'
_NAME = r'"[\w .()/-]{0,64}"'
_ANSWERS = {
    **dict.fromkeys(["get_device_name", "get_backend", "type"], r'"[\w .()/:,-]{0,64}"'),
    **dict.fromkeys(["get_arch_list", "memory_stats"], rf"([-\d{{}}\[\]:, ]|{_NAME})*"),
    "get_device_properties": rf'([-\d{{}}\[\]:, ]|{_NAME}|"_CudaDeviceProperties\([^"\\]*\)")*',
    "memory_summary": r'"(\|[^"\\]{70,80}\|\\n)*"',
}
_PASSING_ON = (__name__, wrap.__module__, "torch.overrides")


def hide_unusable_devices() -> None:
    """Make the devices that the mode cannot use absent, so that a script picks the CPU."""
    for module in (torch.backends.mps, torch.mps, torch.xpu, torch.mtia):
        _hide(module)
    if torch.version.hip:
        _hide(torch.cuda)
    wrap(torch.cuda, "is_available", lambda is_there: is_there() and _has_kernels_for_card())


def _hide(module: Any) -> None:
    for name, nothing in {"is_available": False, "device_count": 0}.items():
        if hasattr(module, name):
            wrap(module, name, partial(lambda nothing, original: nothing, nothing))


@cache
def _has_kernels_for_card() -> bool:
    from samebits.mode.kernels.cuda.runtime import compute_capability

    built_for = re.findall(r"\d+", torch._C._cuda_getArchFlags() or "")
    if compute_capability(0) < min(map(int, built_for), default=0):
        _hide(torch.cuda)
        return False
    return True


def record_or_play_cards() -> None:
    """Call it before the block opens. A check uses this machine's cards if it has enough."""
    if not (count := tape.current.fact("cards", torch.cuda.device_count)):
        _hide(torch.cuda)
        return
    is_lacking = tape.current.is_playing and not (
        torch.cuda.is_available() and torch.cuda.device_count() >= count
    )
    if is_lacking:
        _hide(torch.cuda)
        cpu_as_cuda.patch_cuda(count)
    for owner, names in {**_QUESTIONS, torch.cuda.Event: "elapsed_time"}.items():
        for name in names.split():
            if hasattr(owner, name):
                wrap(owner, name, partial(_answer, name))
    wrap(torch._tensor_str, "_add_suffixes", _with_recorded_device)
    INNER_MODES.append(partial(_TensorDevices, is_lacking))


def _calling_function() -> str:
    frame: Any = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_name == "__torch_function__"
        or frame.f_globals.get("__name__") in _PASSING_ON
    ):
        frame = frame.f_back
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"


def _answer(question: str, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Record or play back an answer. torch and the mode get the truth, to compute with."""
    if (asker := _calling_function()).startswith(("torch.", "samebits.")):
        return real(*args, **kwargs)
    recorded = tape.current.answer(f"{question} {asker}", lambda: _to_json(real(*args, **kwargs)))
    if not re.fullmatch(_ANSWERS.get(question, _NUMBERS), json.dumps(recorded)):
        raise SamebitsError(
            f"the receipt's answer to {question} is not one that a card would give."
        )
    return _from_json(recorded)


class _TensorDevices(TorchFunctionMode):
    def __init__(self, is_lacking: bool) -> None:
        self._is_lacking = is_lacking

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _TENSOR_QUESTIONS and len(args) == 1 and not kwargs:
            return _answer(_TENSOR_QUESTIONS[func], func, *args)
        needs_host = func in (Tensor.numpy, Tensor.__array__) and not kwargs.get("force")
        if needs_host and _answer("is_cuda", lambda: args[0].is_cuda) and self._is_lacking:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        result = (
            cpu_as_cuda.call_on_cpu(func, args, kwargs)
            if self._is_lacking
            else func(*args, **kwargs)
        )
        if (
            func in _TRANSFERS
            and args
            and not (asker := _calling_function()).startswith("samebits.")
        ):
            # A move to another device makes a copy, which a later change of the source spares.
            source = args[0].device if isinstance(args[0], Tensor) else torch.device("cpu")
            is_pinned = func is Tensor.pin_memory and result is not args[0]
            has_moved = tape.current.answer(
                f"moves {asker}", lambda: result.device != source or is_pinned
            )
            is_shared = result is args[0] or not torch.is_tensor(args[0])
            if has_moved and self._is_lacking and is_shared:
                return result.to(copy=True)
        return result


def _with_recorded_device(
    add: Any, text: str, suffixes: list[str], *rest: Any, **named: Any
) -> Any:
    """Put the recorded device in the text of a printed tensor."""
    own = [suffix.split("'")[1] for suffix in suffixes if suffix.startswith("device=")]
    others = [suffix for suffix in suffixes if not suffix.startswith("device=")]
    devices = (_FROM_JSON["device"](name) for name in tape.current.answer("repr", lambda: own))
    return add(text, [*(f"device='{device}'" for device in devices), *others], *rest, **named)


class _Properties(SimpleNamespace):
    def __repr__(self) -> str:
        return self.text


def _to_json(value: Any) -> Any:
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, torch.device):
        return ["device", str(value)]
    if isinstance(value, Tensor):  # a generator's state
        return ["bytes", value.tolist()]
    if isinstance(value, list | tuple):
        return [type(value).__name__, [*map(_to_json, value)]]
    if isinstance(value, dict):
        return ["dict", dict(value)]
    found = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    plain = {name: x if isinstance(x, int | float) else str(x) for name, x in found.items()}
    return ["properties", plain | {"text": repr(value)}]


_FROM_JSON: dict[str, Callable[[Any], Any]] = {
    "device": lambda text: _on_host(torch.device, text),
    "bytes": lambda values: _on_host(torch.tensor, values, dtype=torch.uint8),
    "list": lambda values: [*map(_from_json, values)],
    "tuple": lambda values: tuple(map(_from_json, values)),
    "dict": dict,
    "properties": lambda values: _Properties(**values),
}


def _on_host(make: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        return make(*args, **kwargs)


def _from_json(value: Any) -> Any:
    return _FROM_JSON[value[0]](value[1]) if isinstance(value, list) else value
