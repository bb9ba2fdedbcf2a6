"""In the check of a run on a card, on a machine with none: "cuda" means the CPU."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.utils._device
from torch import Tensor

from samebits.base.patching import wrap

_IDLE = """
    init synchronize set_device set_device_index set_stream empty_cache ipc_collect set_rng_state
    set_rng_state_all reset_peak_memory_stats reset_max_memory_allocated set_sync_debug_mode
    reset_accumulated_memory_stats set_per_process_memory_fraction get_rng_state
"""
_CONTEXTS = "device device_of device_index stream"
_TYPES = "Float Double Half BFloat16 Byte Char Short Int Long Bool"


class _Idle(nullcontext[None]):
    """A stream or an event, with nothing to wait for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def _do_nothing(self, *args: Any, **kwargs: Any) -> "_Idle":
        return self

    record = record_event = wait = wait_event = wait_stream = synchronize = query = _do_nothing

    def elapsed_time(self, end: object) -> float:
        return 0.0


def _on_cpu(device: Any) -> Any:
    return "cpu" if type(device) is int or str(device).startswith("cuda") else device


def call_on_cpu(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call `func`, with the CPU wherever its arguments name a card or pinned memory."""
    if func is Tensor.pin_memory:
        return args[0]
    if func is Tensor.cuda:
        return args[0].to(memory_format=kwargs.get("memory_format", torch.preserve_format))
    if func is torch.device or func is torch._C._nn._parse_to:  # these only name one
        return func(*args, **kwargs)
    if func is Tensor.to and len(args) > 1 and not isinstance(args[1], Tensor):
        args = [args[0], _on_cpu(args[1]), *args[2:]]
    if func is Tensor.type and len(args) > 1 and isinstance(args[1], str):
        args = [args[0], args[1].replace(".cuda", ""), *args[2:]]
    options = {name: value for name, value in kwargs.items() if name != "pin_memory"}
    if "device" in options:
        options["device"] = _on_cpu(options["device"])
    return func(*args, **options)


def patch_cuda(cards: int) -> None:
    """Patch all of CUDA that no function mode sees."""
    for module in (torch.cuda, torch.cuda.random, torch.accelerator):
        for name in filter(vars(module).__contains__, _IDLE.split()):
            setattr(module, name, lambda *args, **kwargs: None)
        for name in f"{_CONTEXTS} Stream Event current_stream default_stream".split():
            if name in vars(module):
                setattr(module, name, _Idle)
    torch.cuda.default_generators = (torch.Generator(),) * cards  # type: ignore[assignment]
    wrap(Tensor, "record_stream", lambda *args: None)
    for storage in (torch.UntypedStorage, torch.TypedStorage):
        wrap(storage, "cuda", lambda original, own, *args, **kwargs: own)
    warnings.filterwarnings("ignore", ".*(CUDA is not available|no accelerator is found)")
    for name in _TYPES.split():
        setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
    torch.serialization.register_package(0, lambda storage: None, _load_on_cpu)
    default = torch.utils._device.DeviceContext
    wrap(default, "__init__", lambda start, context, device: start(context, _on_cpu(device)))
    wrap(torch.distributed, "init_process_group", _with_gloo)
    wrap(torch.distributed, "barrier", _without_cards)
    wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _without_cards)


def _load_on_cpu(storage: Any, location: str) -> Any:
    return storage if location.startswith("cuda") else None


def _with_gloo(start: Any, backend: object = None, *args: Any, **kwargs: Any) -> None:
    _without_cards(start, "gloo", *args, **kwargs)


def _without_cards(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], torch.nn.parallel.DistributedDataParallel):
        args = args[:2]  # its cards may follow the module
    cards = "device_id", "device_ids", "output_device"
    return original(*args, **{name: x for name, x in kwargs.items() if name not in cards})
