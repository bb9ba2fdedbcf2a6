"""Choose the device, and describe it."""

import logging
import platform

import torch

from samebits.errors import SamebitsError

log = logging.getLogger(__name__)


def choose_device(asked: str, arithmetic: str) -> torch.device:
    """`asked` is auto, cpu, cuda or mps."""
    present = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}
    if asked == "auto":
        asked = next((name for name, is_there in present.items() if is_there()), "cpu")
    elif asked in present and not present[asked]():
        raise SamebitsError(
            f"train.device is {asked}, but PyTorch {torch.__version__} finds no such GPU here. "
            "Set train.device=auto, or check the driver."
        )
    if asked == "mps" and arithmetic == "exact":
        log.warning("Apple's GPU has no float64, so `exact` trains on the CPU")
        asked = "cpu"
    return torch.device(asked)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    kernels = torch.backends.cpu.get_cpu_capability()
    cpu = f"{platform.machine()} CPU ({kernels}, threads: {torch.get_num_threads()})"
    return cpu if device.type == "cpu" else str(device)
