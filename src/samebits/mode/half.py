"""bfloat16 and float16: an operation computes in float32, and rounds once."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from samebits.mode.safe import HALVES, Args, Kwargs

_NORMS = ("native_batch_norm", "_native_batch_norm_legit", "native_layer_norm", "native_group_norm")
_UNIFORM = ("rand", "rand_like", "uniform")


def _to_float32(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x.float() if x.dtype in HALVES else x
    return torch.float32 if isinstance(x, torch.dtype) and x in HALVES else x


def _round_to(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype) if x.dtype == torch.float32 and dtype in HALVES else x


def _result_type(given: list[Any]) -> torch.dtype:
    """Return the type asked for, or else the operands', among which a single number gives way."""
    if asked := [x for x in given if isinstance(x, torch.dtype)]:
        return asked[-1]
    floats = [x for x in given if isinstance(x, Tensor) and x.is_floating_point()]
    found = {x.dtype for x in floats if x.ndim} or {x.dtype for x in floats}
    return found.pop() if len(found) == 1 else torch.float32


def call_in_float32(
    call: Callable[..., Any], op: OpOverload, name: str, args: Args, kwargs: Kwargs
) -> Any:
    """Run `op` on float32 copies, and round its results. `call` is `op` within the mode."""
    wide_args, wide_kwargs = tree_map(_to_float32, (args, kwargs))
    result = call(*wide_args, **wide_kwargs)
    names = [argument.name for argument in op._schema.arguments]
    given = dict(zip(names, args, strict=False), **kwargs)
    wide = dict(zip(names, wide_args, strict=False), **wide_kwargs)
    written = [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]
    if name == "native_batch_norm":  # whose schema does not say so
        written += ["running_mean", "running_var"]
    originals = {}
    targets, values = (tree_leaves([own.get(n) for n in written]) for own in (given, wide))
    for target, value in zip(targets, values, strict=True):
        if target is not value:
            originals[id(value)] = target
            (target if target.shape == value.shape else target.resize_(value.shape)).copy_(value)
    if name in _NORMS:  # the statistics that the gradient needs stay as they are
        return _round_to(result[0], args[0].dtype), *result[1:]
    if op._schema.is_mutable:
        result = tree_map_only(Tensor, lambda x: originals.get(id(x), x), result)
    elif name.startswith("_foreach_") and not given.get("dtype"):
        result = [_round_to(y, x.dtype) for y, x in zip(result, tree_leaves(args[0]), strict=True)]
    elif not given.get("half_to_float"):
        dtype = _result_type(tree_leaves((args, kwargs)))
        result = tree_map_only(Tensor, lambda x: _round_to(x, dtype), result)
    if name in _UNIFORM:  # rounding can reach the excluded end
        result.masked_fill_(result >= given.get("to", 1), given.get("from", 0))
    return result


def rounding_once(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make `function` compute in float32, and round once to the type of its first tensor."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        types = [x.dtype for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        if HALVES.isdisjoint(types):
            return function(*args, **kwargs)
        options = {name: _to_float32(x) for name, x in kwargs.items()}
        return _round_to(function(*map(_to_float32, args), **options), types[0])

    return call
