"""Turns an elementwise function, written in torch, into a graph, by running it on single values."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from samebits.mode.kernels.graph import TYPES, Graph, Node, Positions, bits_of, graph
from samebits.mode.kernels.lowering import LOWERED, OPERATORS, Builder, Value
from samebits.mode.safe import COMPOSITE, Args, Kwargs, plain_name
from samebits.mode.scope import DispatchMode

_VIEWS = ("view", "alias", "detach", "expand")
_FILLS = ("full", "full_like", "new_full", "ones_like", "scalar_tensor", "zeros_like")


class _Local(threading.local):
    is_plain = False
    tracer: "_Tracer | None" = None


STATE = _Local()


@contextmanager
def by_definition() -> Iterator[None]:
    """Within this, no kernel runs: torch computes what each must give."""
    before, STATE.is_plain = STATE.is_plain, True
    try:
        yield
    finally:
        STATE.is_plain = before


class Trace(NamedTuple):
    graph: Graph
    constants: tuple[int, ...]
    targets: tuple[int | None, ...]  # for each output, the operand that it overwrites, if any
    returned: int | tuple[int, ...]  # the outputs that the function returns


def primitive(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make a graph hold `function`, of tensors of one type, as the single operation `name`."""

    @wraps(function)
    def call(*operands: Tensor) -> Tensor:
        if (tracer := STATE.tracer) is None:
            return function(*operands)
        with _disable_current_modes():
            result = torch.ones_like(max(operands, key=Tensor.dim))
            return tracer.hold(result, tracer.builder.apply(name, *map(tracer.value, operands)))

    return call


def is_operand(arg: object) -> bool:
    return isinstance(arg, Tensor | Positions)


def trace(function: Callable[..., Any], args: Args) -> Trace | None:
    """Return the trace, or None if `function` raises or does more than elementwise arithmetic."""
    try:
        with _disable_current_modes(), by_definition():
            return _run_tracer(function, args)
    except Exception:  # run as it is, the function then gives its result, or its own error
        return None
    finally:
        STATE.tracer = None


def _run_tracer(function: Callable[..., Any], args: Args) -> Trace:
    tracer = STATE.tracer = _Tracer()
    stand_ins = [
        torch.ones([1] if x.ndim else [], dtype=x.dtype, device="cpu") if is_operand(x) else x
        for x in args
    ]
    operands = list(filter(is_operand, stand_ins))
    inputs = [tracer.builder.add(Node("input", x.dtype, (), i)) for i, x in enumerate(operands)]
    for x, value in zip(operands, inputs, strict=True):
        tracer.hold(x, value)
    with tracer:
        returned = function(*stand_ins)
    results = [returned] if isinstance(returned, Tensor) else list(returned)
    changed = [x for x, first in zip(operands, inputs, strict=True) if tracer.value(x) is not first]
    outputs = {id(x): x for x in (*results, *changed)}
    places = {id(x): place for place, x in enumerate(operands)}
    order = tuple(list(outputs).index(id(x)) for x in results)
    values = [tracer.value(x).place for x in outputs.values()]
    return Trace(
        *_extract_constants(tracer.builder.nodes, values),
        tuple(places.get(key) for key in outputs),
        order[0] if isinstance(returned, Tensor) else order,
    )


def _extract_constants(nodes: list[Node], outputs: list[int]) -> tuple[Graph, tuple[int, ...]]:
    """Take out all numbers but the few that let a compiler choose better instructions."""
    constants: list[int] = []
    for place, node in enumerate(nodes):
        if node.dtype not in TYPES:
            raise TypeError(node.dtype)
        is_float = node.dtype.is_floating_point
        kept = [bits_of(x, node.dtype) for x in (0, 1, -1, math.inf)] if is_float else range(128)
        if node.op == "literal" and node.value not in kept:
            nodes[place] = Node("constant", node.dtype, (), len(constants))
            constants.append(node.value)
    return graph(tuple(nodes), tuple(outputs)), tuple(constants)


class _Tracer(DispatchMode):
    """torch runs each operation too, and so settles its type and checks its arguments."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.builder = Builder()
        self._held: dict[int, tuple[Tensor, Value]] = {}  # by address, which views share

    def hold(self, x: Tensor, value: Value) -> Tensor:
        self._held[x.data_ptr()] = x, value.to(x.dtype)
        return x

    def value(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if x.data_ptr() in self._held:
            return self._held[x.data_ptr()][1].view(x.dtype)
        return self.builder.literal(x.item(), x.dtype)

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        name, kwargs = plain_name(op), kwargs or {}
        if name not in LOWERED and op.has_kernel_for_dispatch_key(COMPOSITE):
            with self:
                return op._op_dk(COMPOSITE, *args, **kwargs)
        if name in (*_VIEWS, *_FILLS, "lift_fresh", "unbind"):
            if name == "view" and not isinstance(args[1], torch.dtype):
                raise TypeError("a change of shape")
            return op(*args, **kwargs)
        given = [self.value(arg) for arg in args]
        result = op(*args, **kwargs)
        results = [result] if isinstance(result, Tensor) else result
        dtype = results[0].dtype
        if name in OPERATORS:  # which compute in their operands' common type, even in place
            common = torch.result_type(*args[:2])
            dtype = common if common.is_floating_point or dtype == torch.bool else dtype
        options = {key: option for key, option in kwargs.items() if key != "out"}
        found = LOWERED[name](self.builder.converter(dtype), *given, **options)
        for x, value in zip(results, [found] if isinstance(found, Value) else found, strict=True):
            self.hold(x, value)
        return result
