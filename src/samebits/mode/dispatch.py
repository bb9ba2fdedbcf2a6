"""The mode below autograd: each operation is safe, has a rule, breaks down, or is refused."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from samebits.mode import aliasing, safe
from samebits.mode.refusal import UnsupportedError, refusal
from samebits.mode.rules import Rule, rule_for
from samebits.mode.scope import Scope

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class Plan(NamedTuple):
    """All that can be known of an operation without its arguments."""

    name: str
    computes: bool
    writes: bool
    is_safe: safe.Condition
    rule: Rule | None
    breaks_down: bool


@cache
def _plan(op: OpOverload) -> Plan:
    name = safe.plain_name(op)
    if (
        op.namespace != "prim"
        and name != "silu_backward"  # whose rule takes the very same steps, in one kernel
        and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE)
    ):
        # Autograd breaks these down before they get here. Under inference_mode it does not, and
        # the result must be the same.
        return Plan(name, False, False, safe.never, None, True)
    computes = name not in safe.MOVING
    return Plan(name, computes, aliasing.writes(op), safe.condition(op), rule_for(op), False)


@contextmanager
def pushed(mode: TorchDispatchMode) -> Iterator[None]:
    """`with mode`, less the flags that torch sets for the whole process."""
    _push_mode(mode)
    try:
        yield
    finally:
        _pop_mode()


class Checked(TorchDispatchMode):
    """Lets safe operations run, and hands the others to `unsafe`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first operation imports torch._dynamo, which takes seconds

    def is_on(self) -> bool:
        return True

    def unsafe(
        self, op: OpOverload, plan: Plan, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        plan, kwargs = _plan(op), kwargs or {}
        try:
            with torch._C.DisableTorchFunction():
                if not self.is_on():
                    return op._op(*args, **kwargs)
                if plan.computes and (found := safe.unsupported(plan.name, args, kwargs)):
                    raise UnsupportedError(
                        f"it uses {found}. Use ordinary float32 or float64 tensors on a CPU or a "
                        "CUDA device, and no autocast"
                    )
                if plan.writes:
                    args = aliasing.separated(args, kwargs)
                    if args and isinstance(args[0], list) and "out" not in kwargs:
                        # Under a mode torch forgets this for lists, and a backward pass would
                        # silently use weights that an optimizer has since changed.
                        torch.autograd.graph.increment_version(args[0])
                if plan.is_safe(args, kwargs) or _has_no_values(args, kwargs):
                    return op._op(*args, **kwargs)
                if plan.breaks_down:
                    with pushed(self):
                        return op._op_dk(_COMPOSITE, *args, **kwargs)
                return self.unsafe(op, plan, args, kwargs)
        except UnsupportedError as reason:
            raise refusal(str(op), reason) from None


# torch.compile leaves the user's code alone while a mode is on. But within this method the mode is
# off, and it would fuse the rules' own steps.
eval_frame.set_code_exec_strategy(
    Checked.__torch_dispatch__.__code__,
    eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP),
)


class ExactOperations(Checked):
    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self._scope = scope

    def is_on(self) -> bool:
        return self._scope.outermost is not None

    def unsafe(
        self, op: OpOverload, plan: Plan, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if plan.rule is None:
            raise UnsupportedError(
                "it has no exact form, so its result could differ between machines. "
                "docs/exact.md lists what is covered"
            )
        return plan.rule(*args, **kwargs)


def _has_no_values(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if device := kwargs.get("device"):  # as in `randn_like(meta_tensor, device="cpu")`
        return device.type == "meta"
    return bool(args) and isinstance(args[0], Tensor) and args[0].is_meta
