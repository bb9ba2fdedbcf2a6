"""`exact`, which puts the parts of the mode in place."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any

import torch
from torch.overrides import _get_current_function_mode
from torch.utils._python_dispatch import _get_current_dispatch_mode

from samebits.base.edition import EDITION, require_edition
from samebits.base.errors import SamebitsError
from samebits.base.patching import wrap
from samebits.mode.backward import order_backward_passes
from samebits.mode.boundary import watch_parameters
from samebits.mode.calls import ExactCalls
from samebits.mode.dataloader import seed_loaders
from samebits.mode.device_branches import patch_device_branches
from samebits.mode.dispatch import ExactOperations, pushed
from samebits.mode.generator import redirect_seeding
from samebits.mode.initialisers import replace_initialisers
from samebits.mode.mixed_precision import overrule_mixed_precision, without_autocast
from samebits.mode.optimizers import watch_optimizers
from samebits.mode.refusal import refusal
from samebits.mode.scope import THREAD, Block, Scope, open_block
from samebits.mode.self_check import find_failed_probe
from samebits.mode.versions import incompatible, is_tested
from samebits.mode.workers import watch_workers

# Each makes a function mode that sees, in every thread, the calls that `ExactCalls` passes on.
INNER_MODES: list[Callable[[], Any]] = []


@contextmanager
def exact(seed: int = 0, edition: int = EDITION) -> Iterator[None]:
    """Within this block, torch code gives the same bits on every machine.

    An operation for which that cannot be promised raises `SamebitsError`. An inner block has its
    own draws, after which those of the outer block carry on.

    Args:
        seed: Random draws follow from it, as if after `torch.manual_seed(seed)`. They leave torch's
            own generator untouched.
        edition: The definition of the bits. Name it, and a release with another refuses to run.
    """
    require_edition(edition)
    if not isinstance(seed, Integral) or not -(2**63) <= int(seed) < 2**64:
        raise SamebitsError(f"`seed` is {seed!r}. Give a whole number that fits in 64 bits.")
    _check_denormals("to start")
    if not is_tested() and (failed := _check_in_a_new_process()):
        raise incompatible(failed)
    with _enter_block(int(seed)):
        yield
    _check_denormals("the results of this block")


def check_hooks() -> str:
    """Return the name of the first hook that fails on this torch, or "" if all work."""
    return find_failed_probe(_enter_block)


@cache
def _check_in_a_new_process() -> str:
    """Run `check_hooks` in a new process, away from the caller's own hooks and settings."""
    code = f"import sys, {__name__} as block; sys.exit(block.check_hooks() or 0)"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    done = subprocess.run([sys.executable, "-Pc", code], env=env, input=b"", capture_output=True)
    said = f"a process that ended with {done.returncode}\n{done.stderr.decode(errors='replace')}"
    return said.strip().splitlines()[-1] if done.returncode else ""


@contextmanager
def _enter_block(seed: int) -> Iterator[None]:
    block, thread = Block(torch.Generator().manual_seed(seed)), THREAD.shared
    _install_hooks()
    scope = thread.scope or _push_modes(Scope())
    scope.own.append(block)
    first = torch._C._autograd._get_sequence_nr()
    try:
        with without_autocast():
            yield
    finally:
        block.is_open = False
        scope.own.remove(block)
        THREAD.nodes = (*THREAD.nodes[-15:], range(first, torch._C._autograd._get_sequence_nr()))
        # Blocks that Python's generators hold can end in any order, and in any thread. Modes that
        # cannot be taken off do nothing until the next block.
        if not scope.own and not scope.starter and thread is THREAD.shared and _is_on_top(scope):
            scope.modes.close()


def _check_denormals(what: str) -> None:
    if sys.float_info.min / 2 == 0:
        raise refusal(what, "denormals are flushed. Call torch.set_flush_denormal(False)")


def _push_modes(scope: Scope) -> Scope:
    """Put the modes on this thread, until `scope.modes` is closed."""
    operations = ExactOperations(scope)
    modes: list[Any] = [
        # A GPU's own backward thread would add gradients up in an order that the timing decides.
        torch.autograd.set_multithreading_enabled(False),
        # TorchScript's fused kernels bypass the dispatcher.
        torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
        *(make() for make in INNER_MODES),
        ExactCalls(scope),
        pushed(operations) if scope.starter else operations,
    ]
    for mode in modes:
        scope.modes.enter_context(mode)
    THREAD.shared.scope = scope
    scope.modes.callback(setattr, THREAD.shared, "scope", None)
    return scope


def _is_on_top(scope: Scope) -> bool:
    tops = _get_current_function_mode(), _get_current_dispatch_mode()
    return all(getattr(mode, "_scope", None) is scope for mode in tops)


@cache
def _install_hooks() -> None:
    """Patch torch, once for the process. No patch does anything outside a block."""
    order_backward_passes()
    redirect_seeding()
    replace_initialisers()
    watch_optimizers()
    watch_workers()
    seed_loaders()
    overrule_mixed_precision()
    watch_parameters()
    patch_device_branches()
    wrap(threading.Thread, "start", _start_within_block)


def _start_within_block(start: Callable[..., None], thread: threading.Thread) -> None:
    # torch's modes belong to one thread, and a new one would compute unchecked.
    if block := open_block():
        scope, run = Scope([], THREAD.shared, block), thread.run

        def run_within_block() -> None:
            with _push_modes(scope).modes:
                run()

        thread.run = run_within_block  # type: ignore[method-assign]
    start(thread)
