"""Each device's backend, imported on first use, and the launches that a replay must see."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, cast

import torch

from samebits.mode.kernels.interface import Backend
from samebits.mode.refusal import UnsupportedError
from samebits.mode.scope import THREAD


def backend_for(device: torch.device) -> Backend:
    try:
        return cast(Backend, import_module(f"samebits.mode.kernels.{device.type}"))
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"its kernels need {error.name}. Install it with pip") from None


def launch(run: Callable[..., None], reads: Sequence[Any], writes: list[torch.Tensor]) -> None:
    """`run(*reads, *writes)`. A tensor that it changes only in part must be among both."""
    if THREAD.recorder:
        THREAD.recorder.kernel(run, reads, writes)
    else:
        run(*reads, *writes)
