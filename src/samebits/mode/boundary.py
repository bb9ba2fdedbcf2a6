"""Where values cross the block's edge. Training that is partly outside it gets a warning."""

import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer

from samebits.base.patching import wrap_result
from samebits.mode.refusal import users_frames, walk_frames
from samebits.mode.safe import Args, Kwargs
from samebits.mode.scope import THREAD, open_block

# By address, which keeps nothing alive. One that is used again can only hide a warning.
_SET_INSIDE: set[int] = set()  # parameters that were made, and memory that was filled
ON_ENTRY: list[Callable[[Tensor], None]] = []


def note_entry(args: Args, kwargs: Kwargs) -> bool:
    """Report a tensor that is made from an array or from numbers. That is always safe."""
    for observer in ON_ENTRY:
        observer(args[0])
    return True


def _warn(message: str) -> None:
    here = sys._getframe()
    level = list(walk_frames(here)).index(next(users_frames(here), here)) + 1
    warnings.warn(message, stacklevel=level)


def note_filled(x: Tensor) -> None:
    """Note that an initialiser or `load_state_dict` has set all of `x`."""
    _SET_INSIDE.add(x.data_ptr())


def _note_made(parameter: Parameter) -> Parameter:
    if open_block():
        _SET_INSIDE.add(id(parameter))
    return parameter


def watch_parameters() -> None:
    wrap_result(Parameter, "__new__", _note_made)


def check_backward_inside(leaves: list[Tensor]) -> None:
    THREAD.unstepped = frozenset(map(id, leaves))
    unknown = [x for x in leaves if id(x) not in _SET_INSIDE and isinstance(x, Parameter)]
    if not unknown:
        return
    _SET_INSIDE.update(map(id, unknown))
    outer = torch.default_generator
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        unused = torch.Generator().manual_seed(outer.initial_seed())
        if torch.equal(outer.get_state(), unused.get_state()):
            return
        found = [x.detach() for x in unknown if x.data_ptr() not in _SET_INSIDE and x.numel()]
        is_drawn = any((x != x.flatten()[0]).any() for x in found if not x.is_meta)
    if is_drawn:
        _warn(
            "these weights were made outside samebits.exact. If they were drawn there, and not "
            "loaded, they differ between machines. Build or load the model inside the block."
        )


def check_backward_outside(roots: Iterable[Any]) -> None:
    THREAD.unstepped = frozenset()
    if any(root and root._sequence_nr() in made for root in roots for made in THREAD.nodes):
        _warn(
            "this backward pass starts from a result of samebits.exact, but runs outside the "
            "block, so its gradients may differ between machines. Move it inside."
        )


def check_step(optimizer: Optimizer) -> None:
    unstepped, THREAD.unstepped = THREAD.unstepped, frozenset()
    weights = (x for group in optimizer.param_groups for x in group["params"])
    if not open_block() and unstepped and any(id(x) in unstepped for x in weights):
        _warn(
            "this optimizer's step uses gradients from samebits.exact, but runs outside the "
            "block, so its weights may differ between machines. Move it inside."
        )
