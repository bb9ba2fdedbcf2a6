"""Choose the device and its threads, and check its memory."""

import logging
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch

from samebits.base.errors import SamebitsError
from samebits.base.memory import require_memory
from samebits.base.spelling import setting
from samebits.nn.architecture import Architecture
from samebits.nn.seeding import CPU

log = logging.getLogger(__name__)

_SMALL_STEP = 4_000_000  # weights times batch rows


def choose_device(asked: str, arithmetic: str) -> torch.device:
    """Return the device for `train.device`. If a GPU fails, `auto` takes the CPU; `cuda` raises."""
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
    """Return the number of NVIDIA cards, usable or not."""
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count()


def card_problem(card: torch.device) -> str | None:
    """Try a card. Return why torch cannot compute on it, and the fix, or None if it can."""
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
    """Use one thread for a small step, unless the user set a number.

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


def require_room_for_mlp(widths: tuple[int, ...], batch: int, networks: int) -> None:
    """Refuse an MLP that would not fit in memory. No other model's size is known unbuilt."""
    count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
    # A weight has a gradient, the optimizer's state, and copies to check, keep and save.
    size = 40 * count + 24 * batch * sum(widths)
    lower = f"Lower {setting('train.hidden')} or"
    require_memory(size, f"a model of {count:,} weights", f"{lower} {setting('train.batch_size')}.")
    fix = f"{lower} {setting('train.members')}."
    require_memory(12 * networks * count, f"an ensemble of {networks}", fix)
