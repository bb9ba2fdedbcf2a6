"""Elementwise work and sums: from the operands' shapes and strides to a kernel's loops."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, wraps
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from samebits.mode import definition
from samebits.mode.definition import BLOCK
from samebits.mode.kernels import checks
from samebits.mode.kernels.devices import backend_for, launch
from samebits.mode.kernels.graph import Graph, Node, Operand, Positions, graph
from samebits.mode.kernels.interface import Launch, Loop, LoopKernel, loop_kernel
from samebits.mode.kernels.tracing import STATE, Trace, trace
from samebits.mode.safe import Args, Kwargs
from samebits.mode.scope import THREAD

Function = TypeVar("Function", bound=Callable[..., Any])
Layout = tuple[torch.Size, tuple[int, ...], bool]  # shape, strides, and whether it is in memory
Span = tuple[int, int]  # adjacent axes, from the first to one past the last

_TRACES: dict[tuple[Any, ...], Trace | None] = {}
_CACHED = 8192
_CPU = torch.device("cpu")


def fused(function: Function) -> Function:
    """Make an elementwise `function` run as one kernel, with the same bits.

    Its results have the shape to which all its tensors broadcast. It may overwrite one of that
    shape. A call that no kernel can make, such as one on int8, is left to torch.
    """

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not STATE.is_plain:
            found = _try_launch(function, args, kwargs, None)
            if found is not None:
                return found
        return function(*_materialise(args), **kwargs)

    return cast(Function, call)


def block_totals(function: Callable[..., Any], args: Args, span: Span) -> Any:
    """`definition.block_totals` of what `function` returns, which is never stored.

    The axes of `span` count as one. In a result the first counts the blocks, and the others are 1.
    """
    found = None if STATE.is_plain else _try_launch(function, args, {}, span)
    if found is None:
        found = function(*_materialise(args))
        shape = torch.broadcast_tensors(*(x for x in args if isinstance(x, Tensor)))[0].shape
        totals = partial(_block_totals, shape=shape, span=span)
        return totals(found) if isinstance(found, Tensor) else tuple(map(totals, found))
    return found


def identity(x: Tensor) -> Tensor:
    return x.clone()


def _block_totals(x: Tensor, shape: torch.Size, span: Span) -> Tensor:
    x, (first, end) = x.expand(shape), span
    found = None if STATE.is_plain else _try_launch(identity, [x.contiguous()], {}, span)
    if found is not None:
        return found
    totals = definition.block_totals(x.flatten(first, end - 1).movedim(first, -1))
    return totals.movedim(-1, first).unflatten(first, (-1, *[1] * (end - first - 1))).contiguous()


def _materialise(args: Args) -> Sequence[Any]:
    if not any(type(arg) is Positions for arg in args):
        return args
    device = next(arg.device for arg in args if isinstance(arg, Tensor))
    return [arg.tensor(device) if type(arg) is Positions else arg for arg in args]


def stream_key(stream: int, like: Tensor) -> Tensor:
    """Return a draw's key as a tensor, which traces nothing anew, and a replay can change."""
    if THREAD.recorder:
        return THREAD.recorder.key(stream)
    return like.new_full((), stream, dtype=torch.int64)


def cached_trace(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Trace | None:
    """Return the call's trace, or None if no kernel can make the call."""
    key: list[Any] = [function, torch.get_default_dtype(), repr(kwargs) if kwargs else None]
    for arg in args:
        is_operand = isinstance(arg, Tensor) or type(arg) is Positions
        # `repr` tells 0.0 from -0.0, and 1 from 1.0.
        key.append((arg.dtype, not arg.shape) if is_operand else repr(arg))
    try:
        return _TRACES[tuple(key)]
    except KeyError:
        if len(_TRACES) > _CACHED:
            _TRACES.clear()
        return _TRACES.setdefault(tuple(key), trace(partial(function, **kwargs), args))


def _try_launch(function: Callable[..., Any], args: Args, kwargs: Kwargs, span: Span | None) -> Any:
    """Run the call as a kernel, or return None. Nearly every operation comes here, so it caches."""
    if kwargs and any(isinstance(option, Tensor) for option in kwargs.values()):
        return None
    operands: list[Operand] = []
    layouts, device = [], _CPU
    for arg in args:
        if (is_tensor := isinstance(arg, Tensor)) or type(arg) is Positions:
            if is_tensor and not arg.is_cpu:  # type: ignore[union-attr]
                device = arg.device  # type: ignore[union-attr]
            operands.append(arg)
            layouts.append((arg.shape, arg.stride(), is_tensor))
    found = cached_trace(function, args, kwargs)
    if found is None or (device is not _CPU and not _move_scalars(operands, found, device)):
        return None
    plan = _plan(
        found.graph, found.targets, tuple(layouts), span, device, torch._C.get_num_threads()
    )
    if plan is None:
        return None
    if (plan.kernel, device) not in checks.PASSED:
        checks.check_loops(plan.kernel, device, found, partial(function, **kwargs), args)
    outputs = [
        torch.empty_strided(plan.shape, plan.strides, dtype=dtype, device=device)
        if target is None
        else operands[target]
        for target, dtype in plan.outputs
    ]
    if span:
        launch(partial(_run, plan.launch, found.constants), operands, outputs)
    else:
        if THREAD.recorder:
            THREAD.recorder.map(found, operands, outputs)
        _run(plan.launch, found.constants, *operands, *outputs)
    returned = found.returned
    return outputs[returned] if isinstance(returned, int) else tuple(outputs[i] for i in returned)


def _run(kernel: Launch, constants: Sequence[int], *operands: Operand) -> None:
    kernel(*[x.data_ptr() for x in operands], *constants)


def bind_graph(
    whole: Graph, constants: Sequence[int], reads: list[Operand], writes: list[Tensor]
) -> Callable[[], None]:
    """Return a function that stores the graph's values for `reads` in `writes`, of one shape."""
    operands = [*reads, *writes]  # to the kernel, it overwrites inputs that it never reads
    inputs = tuple(Node("input", x.dtype, (), place) for place, x in enumerate(operands))

    def moved(places: Sequence[int]) -> tuple[int, ...]:
        return tuple(place if place < len(reads) else place + len(writes) for place in places)

    others = tuple(node._replace(sources=moved(node.sources)) for node in whole.nodes[len(reads) :])
    layouts = tuple((x.shape, x.stride(), isinstance(x, Tensor)) for x in operands)
    extended = graph(inputs + others, moved(whole.outputs))
    targets = tuple(range(len(reads), len(operands)))
    plan = _plan(extended, targets, layouts, None, writes[0].device, torch._C.get_num_threads())
    if plan is None:
        raise RuntimeError("it writes to a tensor whose elements share memory")
    return partial(_run, plan.launch, constants, *operands, *writes)


def _move_scalars(operands: list[Operand], traced: Trace, device: torch.device) -> bool:
    """Move single numbers from the host to the card, as torch does. False for any other mix."""
    if device.type != "cuda":
        return False
    for place, x in enumerate(operands):
        if isinstance(x, Tensor) and x.device != device:
            if x.ndim or not x.is_cpu or place in traced.targets:
                return False
            operands[place] = torch.full((), x.item(), dtype=x.dtype, device=device)
    return True


class _Plan(NamedTuple):
    kernel: LoopKernel
    launch: Launch
    outputs: tuple[tuple[int | None, torch.dtype], ...]
    shape: Sequence[int]  # of a new output
    strides: Sequence[int]


@lru_cache(_CACHED)
def _plan(
    graph: Graph,
    targets: tuple[int | None, ...],
    layouts: tuple[Layout, ...],
    span: Span | None,
    device: torch.device,
    threads: int,
) -> _Plan | None:
    shape = _broadcast([layout[0] for layout in layouts])
    if shape is None or 0 in shape:
        return None
    steps = [_broadcast_steps(*layout[:2], shape) for layout in layouts]
    # Memory is walked, and a result laid out, in the order of the first operand that is whole.
    whole = [all(step or size == 1 for step, size in zip(own, shape, strict=True)) for own in steps]
    lead = steps[whole.index(True)] if any(whole) else range(len(shape), 0, -1)
    places = [axis for axis, size in enumerate(shape) if size > 1]
    moved = dict(zip(places, sorted(places, key=lambda axis: -lead[axis]), strict=True))
    order = [moved.get(axis, axis) for axis in range(len(shape))]
    written = [target for target in targets if target is not None]
    if any(span or layouts[target][0] != shape or not whole[target] for target in written):
        return None
    result, summed = list(shape), range(*span or (0, 0))
    if span:
        result[slice(*span)] = -(-shape[slice(*span)].numel() // BLOCK), *[1] * (len(summed) - 1)
    strides = _dense_strides(result, range(len(shape)) if span else order)
    new = [0 if axis in summed else stride for axis, stride in enumerate(strides)]
    steps += [new if target is None else steps[target] for target in targets]
    every = [Loop(size, tuple(own[axis] for own in steps)) for axis, size in enumerate(shape)]
    loops = _merge_loops([every[axis] for axis in order if axis not in summed])
    one = Loop(1, (0,) * len(steps))
    kind = "map"
    if span:
        terms, *apart = _merge_loops(every[slice(*span)]) or [one]
        if apart:
            return None
        terms = Loop(terms.size, terms.steps[: len(layouts)] + (strides[span[0]],) * len(targets))
        is_innermost = not loops or (terms.size > 1 and max(places, key=order.index) in summed)
        kind = "sum inner" if is_innermost else "sum middle"
        loops.insert(len(loops) if is_innermost else -1, terms)
    loops = [one] * (4 - len(loops)) + loops
    kernel = loop_kernel(graph, kind, loops, [layout[2] for layout in layouts])
    outputs = tuple(zip(targets, graph.output_types, strict=True))
    return _Plan(kernel, backend_for(device).loops(kernel, loops, device), outputs, result, strides)


def _broadcast(shapes: list[torch.Size]) -> torch.Size | None:
    """`torch.broadcast_shapes` takes a second to import its helpers."""
    found = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(sizes) > 1:
            return None
        found.append(sizes.pop() if sizes else 1)
    return torch.Size(found) if shapes else None


def _broadcast_steps(own: torch.Size, strides: Sequence[int], shape: torch.Size) -> list[int]:
    kept = [stride if size > 1 else 0 for size, stride in zip(own, strides, strict=True)]
    return [0] * (len(shape) - len(own)) + kept


def _dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return strides


def _merge_loops(loops: list[Loop]) -> list[Loop]:
    """Drop loops of one turn, and join neighbours where every operand allows it."""
    found: list[Loop] = []
    for loop in loops:
        if found and found[-1].steps == tuple(step * loop.size for step in loop.steps):
            found[-1] = Loop(found[-1].size * loop.size, loop.steps)
        elif loop.size > 1:
            found.append(loop)
    return found
