"""Fewer passes over memory, with every value computed as before."""

from collections.abc import Sequence
from typing import Any

from samebits.mode.kernels.graph import Node, graph
from samebits.mode.replay.program import Instruction, Map, Program, View

_MOST_NODES = 150  # beyond it, registers run out, and compiling takes long


def fuse(program: Program) -> None:
    """Join each elementwise instruction to the last one that it depends on, if that is one too."""
    _drop_unused(program)
    steps: list[Instruction] = []
    for step in program.instructions:
        place = len(steps)
        while isinstance(step, Map):
            used, written = step.buffers(), step.buffers(written=True)
            for before in reversed(range(place)):
                first = steps[before]
                if used & first.buffers(written=True) or written & first.buffers():
                    break
            else:  # it depends on none
                break
            if not isinstance(first, Map) or not _can_join(first, step):
                break
            step, place = _join([steps.pop(before), step], []), before  # type: ignore[list-item]
        steps.insert(place, step)
    program.instructions = steps
    _drop_unused(program)


def _can_join(first: Map, second: Map) -> bool:
    """Whether an element's results depend on that element alone, among all that the two write."""
    shared = first.buffers(written=True) | second.buffers(written=True)
    operands = (x for step in (first, second) for x in step.reads + step.writes)
    views = {_canonical(x) for x in operands if isinstance(x, View) and x.buffer in shared}
    return (
        first.writes[0].shape == second.writes[0].shape
        and len(views) == len(shared)
        and len(first.graph.nodes) + len(second.graph.nodes) <= _MOST_NODES
    )


def _canonical(view: Any) -> Any:
    """Return the view with a stride of zero on axes of size 1, where it means nothing."""
    if not isinstance(view, View):
        return view
    steps = (step if size > 1 else 0 for size, step in zip(view.shape, view.strides, strict=True))
    return view._replace(strides=tuple(steps))


def _drop_unused(program: Program) -> None:
    live, kept = Instruction(program.outputs, []).buffers(), list[Instruction]()
    for step in reversed(program.instructions):
        unused = [x for x in step.writes if not x.buffer.lasts and x.buffer not in live]
        if len(unused) == len(step.writes) and getattr(step, "kind", "kernel") == "kernel":
            continue
        step = _join([step], unused) if isinstance(step, Map) else step
        live -= {view.buffer for view in step.writes if view.is_whole}
        live |= Instruction(step.reads, []).buffers()
        kept.append(step)
    program.instructions = kept[::-1]


def _join(steps: Sequence[Map], unused: list[View]) -> Map:
    """Return one instruction for `steps`, without what only the `unused` results need."""
    nodes: list[Node] = []
    held: dict[Any, int] = {}  # the node that has an operand's value
    operands: dict[int, Any] = {}  # of inputs, and the values of constants
    results: dict[View, int] = {}
    for step in steps:
        places: list[int] = []
        for node in step.graph.nodes:
            operand = _canonical(step.reads[node.value]) if node.op == "input" else None
            if operand in held:
                places.append(held[operand])
                continue
            if node.op == "input":
                held[operand], operands[len(nodes)] = len(nodes), operand
            elif node.op == "constant":
                operands[len(nodes)] = step.constants[node.value]
            nodes.append(node._replace(sources=tuple(places[n] for n in node.sources)))
            places.append(len(nodes) - 1)
        for view, output in zip(step.writes, step.graph.outputs, strict=True):
            if view not in unused:
                results[_canonical(view)] = held[_canonical(view)] = places[output]

    needed = set(results.values())
    for place in reversed(range(len(nodes))):
        needed.update(nodes[place].sources if place in needed else ())
    order = sorted(needed, key=lambda n: (nodes[n].op != "input", n))  # a graph's inputs come first
    inputs, constants = ([n for n in order if nodes[n].op == op] for op in ("input", "constant"))
    numbered = {n: k for group in (inputs, constants) for k, n in enumerate(group)}
    kept = (
        Node(op, dtype, tuple(map(order.index, sources)), numbered.get(n, value))
        for n in order
        for op, dtype, sources, value in [nodes[n]]
    )
    whole = graph(tuple(kept), tuple(map(order.index, results.values())))
    return Map([operands[n] for n in inputs], [*results], whole, [operands[n] for n in constants])
