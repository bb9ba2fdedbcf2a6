"""Writes to memory that the same operation reads, or writes twice.

torch notices only the contiguous cases. In `x[:, 1:] += x[:, :-1]`, which of the new values are
read depends on the vector width and the threads. Here, as in numpy, none are.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from samebits.mode.refusal import UnsupportedError
from samebits.mode.safe import Args, Kwargs

_LEAVE_VALUES = ("aten::set_", "aten::record_stream", "aten::resize_", "aten::resize_as_")
_WRITE_ONE_VALUE = ("aten::fill_", "aten::zero_")


def is_writing(op: OpOverload) -> bool:
    """Return whether `op` stores values in an argument, in an order that could matter."""
    return (
        op._schema.is_mutable
        and torch.Tag.inplace_view not in op.tags
        and op._schema.name not in _LEAVE_VALUES + _WRITE_ONE_VALUE
    )


def copy_aliased_inputs(args: Args, kwargs: Kwargs) -> Sequence[Any]:
    """Return `args`, with a copy of each input that shares the target's memory."""
    target = kwargs["out"] if "out" in kwargs else args[0]
    if _is_dense(target) and not target.is_contiguous() and _overlaps_itself(target):
        raise UnsupportedError("elements of its target share memory. Write to a clone")
    return [_unalias(arg, target) for arg in args]


def _unalias(source: Any, target: Any) -> Any:
    if source is target:
        return source
    if isinstance(source, list):
        targets = target if isinstance(target, list) else [target] * len(source)
        return list(map(_unalias, source, targets)) if len(targets) == len(source) else source
    is_pair = _is_dense(source) and _is_dense(target)
    is_alias = is_pair and torch._C._is_alias_of(source, target)  # type: ignore[attr-defined]
    return source.clone() if is_alias else source


def _is_dense(x: object) -> bool:
    return isinstance(x, Tensor) and x.layout is torch.strided


def _overlaps_itself(x: Tensor) -> bool:
    extent = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and 0 < stride < extent:  # torch itself objects to a stride of zero
            return True
        extent += stride * (size - 1)
    return False
