"""The mode below autograd: each operation is safe, has a rule, breaks down, or is refused."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode
from torch.utils._pytree import tree_leaves

from samebits.mode import aliasing, boundary, complex_numbers, half, safe, sparse
from samebits.mode.refusal import UnsupportedError, refusal
from samebits.mode.rules import Rule, rule_for
from samebits.mode.safe import COMPOSITE, Args, Kwargs
from samebits.mode.scope import DispatchMode, Scope, is_tracing

_EXPLICIT = (
    torch._C.DispatchKey.CompositeExplicitAutograd,
    torch._C.DispatchKey.CompositeExplicitAutogradNonFunctional,
)
_COPIES = frozenset(["copy", "_to_copy", "_foreach_copy"])
_FILLING = ("copy", "normal", "uniform")
# torch writes these in other operations, the same on every device, though autograd sees them whole.
_MADE_OF_OTHERS = frozenset(
    """
    bartlett_window blackman_window hamming_window hann_window fft_fftfreq fft_rfftfreq linalg_pinv
    log_softmax softmax mvlgamma _chunk_cat _unsafe_masked_index _unsafe_masked_index_put_accumulate
    """.split()  # noqa: SIM905
)
_NO_FORM = (
    "it has no exact form, so its result could differ between machines. "
    "docs/exact.md lists what is covered"
)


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
        op.namespace not in ("prim", "profiler")
        and name != "silu_backward"  # whose rule takes the very same steps, in one kernel
        and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE)
    ):
        # Autograd breaks these down before they get here. Under inference_mode it does not, and
        # the result must be the same.
        return Plan(name, False, False, safe.never, None, True)
    if op.namespace == "c10d":  # its rules take every type
        return Plan(name, False, False, safe.safety_condition(op), rule_for(op), False)
    if name == "lift_fresh":
        return Plan(name, False, False, boundary.note_entry, None, False)
    computes, writes = name not in safe.MOVING, aliasing.is_writing(op)
    return Plan(name, computes, writes, safe.safety_condition(op), rule_for(op), False)


@contextmanager
def pushed(mode: TorchDispatchMode) -> Iterator[None]:
    """Like `with mode`, but without the flags that torch sets for the whole process."""
    _push_mode(mode)
    try:
        yield
    finally:
        _pop_mode()


@contextmanager
def beneath_the_mode(mode: TorchDispatchMode | None = None) -> Iterator[None]:
    """Put `mode` beneath the exact mode, open or yet to open. With none, lift the exact mode."""
    stack = [_pop_mode() for _ in range(torch._C._len_torch_dispatch_stack())][::-1]
    exact = [own for own in stack if isinstance(own, ExactOperations)]
    others = [own for own in stack if own not in exact]
    try:
        with ExitStack() as entered:
            for own in [*others, mode, *exact] if mode else others:
                entered.enter_context(pushed(own))
            yield
    finally:
        for own in stack:
            _push_mode(own)


@contextmanager
def in_plain_torch() -> Iterator[None]:
    """Switch the mode off, for code that is exact by itself and may be called within a block."""
    with beneath_the_mode(), torch._C.DisableTorchFunction():
        yield


class ExactOperations(DispatchMode):
    def __init__(self, scope: Scope) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._scope = scope

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        plan, kwargs = _plan(op), kwargs or {}
        try:
            with torch._C.DisableTorchFunction():
                if self._scope.outermost is None or is_tracing():
                    return op._op(*args, **kwargs)
                if plan.name in _COPIES:
                    args, kwargs = _drop_non_blocking(plan.name, args, kwargs)
                if plan.writes:
                    args = aliasing.copy_aliased_inputs(args, kwargs)
                    _note_written(plan, args, kwargs)
                if plan.computes and safe.find_unsupported(plan.name, args, kwargs):
                    return self._in_other_types(op, plan, args, kwargs)
                if plan.is_safe(args, kwargs) or _has_no_values(args, kwargs):
                    return op._op(*args, **kwargs)
                if plan.breaks_down:
                    with pushed(self):
                        return op._op_dk(COMPOSITE, *args, **kwargs)
                return self._apply_rule(op, plan, args, kwargs)
        except UnsupportedError as reason:
            raise refusal(str(op), reason) from None

    def _apply_rule(self, op: OpOverload, plan: Plan, args: Args, kwargs: Kwargs) -> Any:
        if plan.name in _MADE_OF_OTHERS:
            for key in _EXPLICIT:
                if op.has_kernel_for_dispatch_key(key):
                    return self._in_mode(op._op_dk, key, *args, **kwargs)
        if plan.rule is None:
            raise UnsupportedError(_NO_FORM)
        return plan.rule(*args, **kwargs)

    def _in_other_types(self, op: OpOverload, plan: Plan, args: Args, kwargs: Kwargs) -> Any:
        if any(map(sparse.is_sparse, args)):
            return sparse.compute(self._in_mode, op, plan.name, args, kwargs)
        if args and isinstance(args[0], list) and any(map(sparse.is_sparse, tree_leaves(args))):
            key = torch._C.DispatchKey.CompositeExplicitAutograd  # one tensor after another
            return self._in_mode(op._op_dk, key, *args, **kwargs)
        if other := safe.find_unsupported(plan.name, args, kwargs, safe.ALL_TYPES):
            raise UnsupportedError(
                f"it uses {other}. Use ordinary tensors on a CPU or a CUDA device"
            )
        if _has_no_values(args, kwargs):
            return op._op(*args, **kwargs)
        is_for_any_type = plan.name.startswith(("resize", "_fft_", "_efficient"))
        if plan.rule and (is_for_any_type or "empty" in plan.name):
            return plan.rule(*args, **kwargs)
        given = tree_leaves((args, kwargs))
        types = [x if isinstance(x, torch.dtype) else getattr(x, "dtype", None) for x in given]
        if safe.COMPLEX.isdisjoint(types) and complex not in map(type, given):
            if plan.name in safe.EXACT_IN_HALVES:
                return op._op(*args, **kwargs)
            return half.call_in_float32(partial(self._in_mode, op), op, plan.name, args, kwargs)
        if plan.name in safe.EXACT_IN_COMPLEX:
            return op._op(*args, **kwargs)
        if (rule := rule_for(op, complex_numbers.PREFIX)) is None:
            raise UnsupportedError(_NO_FORM)
        return self._in_mode(rule, *args, **kwargs)

    def _in_mode(self, function: Rule, *args: Any, **kwargs: Any) -> Any:
        with pushed(self):
            return function(*args, **kwargs)


# torch.compile leaves the user's code alone while a mode is on. But within __torch_dispatch__ the
# mode is off, and it would fuse the rules' own steps.
eval_frame.set_code_exec_strategy(
    ExactOperations.__torch_dispatch__.__code__,
    eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP),
)


def _drop_non_blocking(name: str, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Return a copy's arguments, less any `non_blocking` that lets the host read it too early."""
    if len(args) > 2 and args[2] and any(x.is_cpu for x in tree_leaves(args[0])):
        return args[:2], kwargs
    if name == "_to_copy" and kwargs.get("non_blocking") and args[0].is_cuda:
        return args, {**kwargs, "non_blocking": False, "pin_memory": None}
    return args, kwargs


def _note_written(plan: Plan, args: Args, kwargs: Kwargs) -> None:
    if "out" in kwargs or not args:
        return
    if isinstance(x := args[0], list):
        # Under a mode torch forgets this for lists, and a backward pass would silently use weights
        # that an optimizer has since changed.
        torch.autograd.graph.increment_version(x)
    elif plan.name in _FILLING and type(x) in safe.PLAIN_CLASSES and x.layout is torch.strided:
        boundary.note_filled(x)


def _has_no_values(args: Args, kwargs: Kwargs) -> bool:
    if device := kwargs.get("device"):  # as in `randn_like(meta_tensor, device="cpu")`
        return device.type == "meta"
    return bool(args) and isinstance(args[0], Tensor) and args[0].is_meta
