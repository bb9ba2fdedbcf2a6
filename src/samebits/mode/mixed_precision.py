"""`autocast` and `GradScaler` are accepted and do nothing.

Each device has its own list of operations to compute in half precision, and its own kernels.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from samebits.base.patching import wrap
from samebits.mode.scope import open_block


@cache
def _warn_once() -> None:
    logging.getLogger(__name__).warning(
        "samebits.exact computes in float32, so autocast and GradScaler do nothing."
    )


def _is_overruled(is_enabled: bool) -> bool:
    if is_enabled and open_block():
        _warn_once()
        return True
    return False


@contextmanager
def without_autocast() -> Iterator[None]:
    """Switch off an `autocast` within which the block opens."""
    devices = [name for name in ("cpu", "cuda") if _is_overruled(torch.is_autocast_enabled(name))]
    for name in devices:
        torch.set_autocast_enabled(name, False)
    try:
        yield
    finally:
        for name in devices:
            torch.set_autocast_enabled(name, True)


def overrule_mixed_precision() -> None:
    def enter_disabled(enter: Any, context: Any) -> Any:
        result = enter(context)
        if _is_overruled(context._enabled):
            torch.set_autocast_enabled(context.device, False)
        return result

    def is_scaling(scaler: Any) -> bool:
        return vars(scaler)["_enabled"] and not _is_overruled(True)

    wrap(torch.autocast, "__enter__", enter_disabled)
    torch.amp.GradScaler._enabled = property(  # type: ignore[assignment]
        is_scaling, lambda scaler, value: vars(scaler).update(_enabled=value)
    )
