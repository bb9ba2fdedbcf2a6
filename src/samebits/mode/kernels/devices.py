"""Each device's backend, imported on first use."""

from importlib import import_module
from typing import cast

import torch

from samebits.mode.kernels.interface import Backend
from samebits.mode.refusal import UnsupportedError


def backend_for(device: torch.device) -> Backend:
    try:
        return cast(Backend, import_module(f"samebits.mode.kernels.{device.type}"))
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"edition 2 needs {error.name}. Install it with pip") from None
