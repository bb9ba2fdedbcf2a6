"""Choose the device, and describe it."""

import logging
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from samebits.base.errors import SamebitsError
from samebits.base.spelling import setting
from samebits.nn.architecture import Architecture
from samebits.nn.seeding import CPU

log = logging.getLogger(__name__)

_SMALL_STEP = 4_000_000  # weights times batch rows


def choose_device(asked: str, arithmetic: str) -> torch.device:
    """`asked` is auto, cpu, cuda or mps. `auto` gives up a GPU that fails; `cuda` is an error."""
    if asked == "cpu":
        return CPU
    present = {"cuda": card_count() > 0, "mps": torch.backends.mps.is_available()}
    kind = next((k for k in present if present[k]), "cpu") if asked == "auto" else asked
    if not present.get(kind, True):
        raise SamebitsError(
            f"{setting('train.device')} is {asked}, but PyTorch {torch.__version__} finds no such "
            f"GPU here. Set {setting('train.device', 'auto')}, or check the driver."
        )
    if kind == "mps" and arithmetic == "exact":
        log.warning("`exact` has no kernels for Apple's GPU, so it trains on the CPU")
        return CPU
    device = torch.device(kind)
    if kind == "cuda" and (problem := card_problem(device)):
        fall_back_to_cpu(asked, problem)
        return CPU
    return device


def fall_back_to_cpu(asked: str, problem: str) -> None:
    if asked == "cuda":
        raise SamebitsError(
            f"{setting('train.device')} is cuda, but {problem} Or set "
            f"{setting('train.device', 'cpu')}."
        )
    log.warning("%s Training on the CPU.", problem)


def card_count() -> int:
    """The NVIDIA cards, usable or not."""
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count()


def card_problem(card: torch.device) -> str | None:
    """Why torch cannot compute on a card, and the fix. Trying is the only sure way to know."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they say the same, at length
            _try_kernels(card)
    except RuntimeError as error:
        return (
            f"PyTorch {torch.__version__} cannot use the GPU: {first_sentence(error)}. Update the "
            "driver, or install a build of PyTorch for this card: see docs/arithmetic.md."
        )
    return None


def _try_kernels(card: torch.device) -> None:
    ones = torch.ones(2, 2, device=card)
    (ones @ ones).sum().item()


def first_sentence(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")


@contextmanager
def threads_for(step_size: int, *, force_one: bool = False) -> Iterator[None]:
    """One thread for a small step, unless the user set a number.

    More would gain little, and on a busy machine their waiting for each other costs tenfold.
    """
    before = torch.get_num_threads()
    if not force_one and (step_size >= _SMALL_STEP or "OMP_NUM_THREADS" in os.environ):
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def report_out_of_memory(architecture: Architecture) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        keys = setting("train.batch_size")
        if architecture.widths:
            keys = f"{setting('train.hidden')} or {keys}"
        raise SamebitsError(f"the GPU ran out of memory. Lower {keys}.") from None


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    kernels = torch.backends.cpu.get_cpu_capability()
    cpu = f"{platform.machine()} CPU ({kernels}, threads: {torch.get_num_threads()})"
    return cpu if device.type == "cpu" else str(device)
