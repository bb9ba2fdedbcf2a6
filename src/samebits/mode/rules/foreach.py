"""The operations on lists of tensors that optimizers use: each is its plain rule, in a loop."""

from functools import partial
from typing import Any

from torch import Tensor

from samebits.mode.rules import arithmetic, functions, ordering, reductions  # noqa: F401
from samebits.mode.rules.registry import Rule, Type, find_rule, rule

_LOOPED = """
    add addcdiv addcmul clamp_max clamp_min copy cos div erf exp expm1 lerp log log1p max maximum
    minimum pow rsqrt sigmoid sin sqrt sub tanh
""".split()  # noqa: SIM905


def map_lists(function: Rule, *args: Any, **kwargs: Any) -> list[Tensor]:
    # A tensor with an axis holds one number for each member of the lists.
    args = tuple(arg.tolist() if isinstance(arg, Tensor) and arg.ndim else arg for arg in args)
    length = next(len(arg) for arg in args if isinstance(arg, list))
    columns = (arg if isinstance(arg, list) else [arg] * length for arg in args)
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]


def map_lists_in_place(function: Rule, *args: Any, **kwargs: Any) -> None:
    map_lists(function, *args, **kwargs)


def _taking_numbers(function: Rule, x: Tensor, other: Any) -> Tensor:
    """Let `maximum` or `minimum` take a plain number, as only their forms for lists do."""
    return function(x, other if isinstance(other, Tensor) else x.new_full((), other))


for _name in _LOOPED:
    for _suffix, _loop in (("", map_lists), ("_", map_lists_in_place)):
        if _function := find_rule(_name + _suffix):
            if _name in ("maximum", "minimum"):
                _function = partial(_taking_numbers, _function)
            rule(f"_foreach_{_name}{_suffix}")(partial(_loop, _function))


@rule("_foreach_norm")
def norms(tensors: list[Tensor], order: float = 2, dtype: Type = None) -> list[Tensor]:
    return [reductions.norm(x, order, dtype=dtype) for x in tensors]
