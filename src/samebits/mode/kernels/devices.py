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


def check_buffers(dtype: torch.dtype, *reaches: tuple[torch.Tensor, int, int]) -> None:
    """A kernel trusts its addresses. Each tensor comes with the least and the greatest step that
    the kernel takes from its first element. Loops need no check: they take a tensor's own steps."""
    for x, least, most in reaches:
        if least >= 0 and most < x.numel() and x.dtype is dtype and x.is_contiguous():
            continue
        first, size = x.storage_offset(), x.untyped_storage().nbytes() // dtype.itemsize
        if x.dtype != dtype or first + least < 0 or first + most >= size:
            raise RuntimeError(
                f"a {x.dtype} tensor of shape {list(x.shape)} does not fit this operation's other "
                f"arguments, in {dtype}"
            )


def launch(run: Callable[..., None], reads: Sequence[Any], writes: list[torch.Tensor]) -> None:
    """Call and record `run(*reads, *writes)`. A tensor changed only in part must be in both."""
    if THREAD.recorder:
        THREAD.recorder.kernel(run, reads, writes)
    else:
        run(*reads, *writes)
