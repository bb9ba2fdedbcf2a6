"""Each device's backend, imported on first use."""

from importlib import import_module
from typing import cast

import torch

from samebits.mode.kernels.interface import Backend


def backend_for(device: torch.device) -> Backend:
    return cast(Backend, import_module(f"samebits.mode.kernels.{device.type}"))
