"""A recorded step: instructions on views of buffers, which get their memory when it is to run."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from samebits.mode.definition import flat_storage
from samebits.mode.kernels.graph import Graph, Node, graph


@dataclass(eq=False)
class Buffer:
    """One storage. With neither `place` nor `memory`, it lasts for a step at most."""

    size: int  # in bytes
    place: int | None = None  # of a tensor of the `PythonState` that lies in it
    memory: Tensor | None = None  # any other that outlasts a step, and is only read

    @property
    def lasts(self) -> bool:
        return self.place is not None or self.memory is not None


class View(NamedTuple):
    buffer: Buffer
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, x: Tensor, buffer: Buffer) -> "View":
        return cls(buffer, x.dtype, x.shape, x.stride(), int(x.storage_offset()))

    @property
    def is_whole(self) -> bool:
        """Whether it covers its buffer. It must not overlap itself, as no written view does."""
        return math.prod(self.shape) * self.dtype.itemsize == self.buffer.size


@dataclass
class Instruction:
    """It sets all of `writes`. An operand that takes no memory stands among `reads` as it is."""

    reads: list[Any]
    writes: list[View]

    def buffers(self, *, written: bool = False) -> set[Buffer]:
        operands = self.writes if written else self.reads + self.writes
        return {view.buffer for view in operands if isinstance(view, View)}


@dataclass
class Map(Instruction):
    """An elementwise graph, whose inputs are `reads`."""

    graph: Graph
    constants: Sequence[int] = ()


@dataclass
class Call(Instruction):
    """`function(*reads, *writes)`. A kernel cannot fail, a checked one can, and so can torch."""

    function: Callable[..., object]
    kind: Literal["kernel", "checked", "torch"]


@dataclass
class Program:
    instructions: list[Instruction] = field(default_factory=list)
    inputs: list[View] = field(default_factory=list)  # the last holds the keys of draws
    outputs: list[View | None] = field(default_factory=list)
    # If an instruction fails, these put back what the step had changed until then.
    undo: list[Instruction] = field(default_factory=list)


def copy(source: View, target: View) -> Instruction:
    if source.dtype.itemsize < 4 and source.dtype != torch.bool:
        return Call([source], [target], lambda x, out: out.copy_(x), "torch")
    return Map([source], [target], graph((Node("input", source.dtype),), (0,)))


def add_undo(program: Program) -> None:
    """Save what lasts and is written before a possible failure, as batch norm's statistics are."""
    steps = program.instructions
    fallible = [n for n, step in enumerate(steps) if getattr(step, "kind", "kernel") != "kernel"]
    written = (view for step in steps[: max(fallible, default=-1) + 1] for view in step.writes)
    for view in dict.fromkeys(view for view in written if view.buffer.lasts):
        dense = torch.empty(view.shape, dtype=view.dtype, device="meta")
        saved = View.of(dense, Buffer(dense.nbytes))
        steps.insert(0, copy(view, saved))
        program.undo.append(copy(saved, view))


def storage_of(x: Tensor) -> Tensor:
    """Return all the bytes under `x`."""
    return flat_storage(x.detach()).view(torch.uint8)


class Memory:
    """Gives a program's buffers their memory. One takes over that of another that is done with."""

    def __init__(self, program: Program, state: Sequence[Tensor], like: Tensor) -> None:
        self._state, self._blocks = state, dict[Buffer, Tensor]()
        ends = Instruction(program.outputs, []), *program.undo
        steps = [Instruction([], program.inputs), *program.instructions]
        last = {buffer: n for n, step in enumerate([*steps, *ends]) for buffer in step.buffers()}
        free = defaultdict[int, list[Tensor]](list)
        for n, step in enumerate(steps):
            views = [x for x in step.reads + step.writes if isinstance(x, View)]
            own = dict.fromkeys(x.buffer for x in views if not x.buffer.lasts)
            for buffer in own:
                if buffer not in self._blocks:
                    spare = free[buffer.size]
                    new = spare.pop() if spare else like.new_empty(buffer.size, dtype=torch.uint8)
                    self._blocks[buffer] = new
            for buffer in own:
                if last[buffer] == n:
                    free[buffer.size].append(self._blocks[buffer])

    def __getitem__(self, view: Any) -> Any:
        """Return a view's tensor. Anything else stays as it is."""
        if not isinstance(view, View):
            return view
        buffer = view.buffer
        if buffer.lasts and buffer not in self._blocks:
            held = buffer.memory if buffer.place is None else self._state[buffer.place]
            assert held is not None
            self._blocks[buffer] = storage_of(held)
        whole = self._blocks[buffer][: buffer.size - buffer.size % view.dtype.itemsize]
        return whole.view(view.dtype).as_strided(view.shape, view.strides, view.offset)
