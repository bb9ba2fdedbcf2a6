"""The table of rules. One rule serves an operation's plain, in-place and `out=` forms."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from samebits.mode.kernels import fused
from samebits.mode.safe import plain_name

Maybe = Tensor | None
Pair = tuple[Tensor, Tensor]
Sizes = Sequence[int]
Type = torch.dtype | None
Rule = Callable[..., Any]
Registered = TypeVar("Registered", bound=Rule)

RULES: dict[str, Rule] = {}
_LIBRARY = torch.library.Library("samebits", "FRAGMENT")
_ELEMENTWISE: set[str] = set()
# Their results are never cast to the type of `out`.
_NEVER_CAST = ("aminmax", "multinomial", "mm", "bmm", "mv", "dot", "addmm", "sort", "topk")


def rule(*names: str, prefix: str = "") -> Callable[[Registered], Registered]:
    """Register a function that takes the arguments of ATen's schema, and returns new tensors.

    A name such as `add` covers `add_` too, unless that has a rule of its own. `normal.Tensor_float`
    names one overload.
    """

    def register(function: Registered) -> Registered:
        for name in names:
            assert prefix + name not in RULES, f"{name} has two rules"
            RULES[prefix + name] = function
        return function

    return register


def elementwise(*names: str) -> Callable[[Registered], Registered]:
    """Register a rule that treats each element alone, and so becomes a kernel."""

    def register(function: Registered) -> Registered:
        _ELEMENTWISE.update(names)
        return rule(*names)(fused(function))

    return register


def own_operation(schema: str) -> Callable[[Registered], Registered]:
    """Register a rule for an operation that torch lacks, as one of torch.ops.samebits."""

    def register(function: Registered) -> Registered:
        name = _LIBRARY.define(schema)
        _LIBRARY.impl(name, function, "CompositeExplicitAutograd")  # for a pass outside the block
        return rule(f"samebits::{name}")(function)

    return register


def find_rule(name: str) -> Rule | None:
    """Return the rule for a name such as `add`, or `add_`, which may be derived from it."""
    if name in RULES or not name.endswith("_"):
        return RULES.get(name)
    function = RULES.get(name[:-1])
    if function is None:
        return None
    return fused(_in_place(function)) if name[:-1] in _ELEMENTWISE else _in_place(function)


def rule_for(op: OpOverload, prefix: str = "") -> Rule | None:
    """Return the function to call in place of `op`, if there is one."""
    name = prefix + op._schema.name.removeprefix("aten::")
    overload = op._schema.overload_name.removesuffix("_out")
    function = RULES.get(f"{prefix}{plain_name(op)}.{overload}") or find_rule(name)
    outs = [argument.name for argument in op._schema.arguments if argument.is_out]
    if function and outs:
        return _with_out(function, outs, plain_name(op) not in _NEVER_CAST)
    return function


def check_same_type(*tensors: Tensor | None) -> None:
    """Raise as torch does for operands that it will not promote."""
    found = {tensor.dtype for tensor in tensors if tensor is not None}
    if len(found) > 1:
        raise RuntimeError(f"expected one dtype, but got {' and '.join(sorted(map(str, found)))}")


def run_on_cpu(function: Rule, x: Tensor, *args: Any) -> Any:
    """Run an integer operation that torch has on the CPU alone, and move its results back."""
    found = function(*(arg.cpu() if isinstance(arg, Tensor) else arg for arg in (x, *args)))
    return tree_map_only(Tensor, lambda result: result.to(x.device), found)


def store(target: Tensor, result: Tensor) -> Tensor:
    """Copy `result` into `target`, after the checks that torch makes of an operation in place."""
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
        )
    if result.shape != target.shape:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match the shape {list(result.shape)}"
        )
    return target.copy_(result)


def _in_place(function: Rule) -> Rule:
    return lambda x, *args, **kwargs: store(x, function(x, *args, **kwargs))


def _with_out(function: Rule, outs: list[str], may_cast: bool) -> Rule:
    takes_dtype = "dtype" in getattr(getattr(function, "__code__", None), "co_varnames", ())

    def write(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in outs]
        if takes_dtype and kwargs.get("dtype") is None:
            kwargs["dtype"] = targets[0].dtype
        results = function(*args, **kwargs)
        for target, result in zip(targets, results if len(outs) > 1 else [results], strict=True):
            if not may_cast:
                check_same_type(target, result)
            store(target if target.shape == result.shape else target.resize_(result.shape), result)
        return tuple(targets) if len(outs) > 1 else targets[0]

    return write
