"""A graph within loops, in LLVM."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch

from samebits.mode.definition import BLOCK, LANES
from samebits.mode.kernels.cpu import runtime
from samebits.mode.kernels.cpu.ir import TYPES, Function, Register, vector
from samebits.mode.kernels.graph import Node
from samebits.mode.kernels.interface import Launch, Loop, LoopKernel

_TASK = 1 << 14  # elements
_STRIP = 256  # the columns that a "sum middle" adds up side by side, within the first-level cache

# For floats, and for integers. No flag lets LLVM reorder or fuse any of them.
_INSTRUCTIONS = {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "div": ("fdiv", None),
    "and": (None, "and"),
    "or": (None, "or"),
    "xor": (None, "xor"),
    "shl": (None, "shl"),
    "shr": (None, "ashr"),
    "lt": ("fcmp olt", "icmp slt"),
    "le": ("fcmp ole", "icmp sle"),
    "eq": ("fcmp oeq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne"),
}
_INTRINSICS = {
    "fma": "fma",
    "sqrt": "sqrt",
    "abs": "fabs",
    "round": "rint",
    "floor": "floor",
    "trunc": "trunc",
}


def loops(kernel: LoopKernel, nest: Sequence[Loop], device: torch.device) -> Launch:
    *outer, middle, inner = (loop.size for loop in nest)
    if kernel.kind == "sum middle":
        rows, columns = BLOCK, _STRIP
    else:
        rows, columns = max(1, _TASK // inner), _TASK
    tasks = math.prod(outer) * -(-middle // rows) * -(-inner // columns)
    cycles = math.prod(outer) * middle * inner * (len(kernel.graph.nodes) + 4) / LANES
    fixed = [rows, columns, *(number for loop in nest for number in (loop.size, *loop.steps))]
    return runtime.make_launcher(_compile(kernel), tasks, runtime.thread_count(cycles), fixed)


@cache
def _compile(kernel: LoopKernel) -> runtime.Kernel:
    return runtime.compile_kernel(_Writer(kernel).code)


class Span(NamedTuple):
    """The columns that one vector holds."""

    first: Register
    lanes: Register  # 0, 1, 2 and so on
    mask: Register  # of those in use


class _Writer:
    """Writes a `LoopKernel`. A task is some turns of the last two loops, in one of the others."""

    def __init__(self, kernel: LoopKernel) -> None:
        code = self.code = Function()
        self._kernel, nodes = kernel, kernel.graph.nodes
        self._inputs = len(kernel.in_memory)
        count = len(kernel.inner_steps)
        self._types = [node.dtype for node in nodes[: self._inputs]] + kernel.graph.output_types
        given = (code.argument(place) for place in range(2, 1 << 30))
        rows, columns = next(given), next(given)
        nest = [(next(given), [next(given) for _ in range(count)]) for _ in range(kernel.depth)]
        *outer, (height, self._middle_steps), (width, self._inner_steps) = nest
        self._addresses = [next(given) for _ in range(count)]
        self._constants = [next(given) for node in nodes if node.op == "constant"]
        # In a long chain of steps each waits for the last, unless four registers go side by side.
        abreast = runtime.VECTOR_BYTES // 4 * 4
        self._widths = (abreast, LANES) if abreast > LANES and 24 < len(nodes) < 160 else (LANES,)
        across, down = (width + columns - 1) // columns, (height + rows - 1) // rows
        with code.tasks() as task:
            left, top, rest = task % across * columns, task // across % down * rows, task // across
            rest = rest // down
            self._starts = [code.integer(0)] * count
            for size, steps in reversed(outer):
                turn, rest = rest % size, rest // size
                self._starts = [a + turn * b for a, b in zip(self._starts, steps, strict=True)]
            write = {"map": self._map, "sum inner": self._sum_inner, "sum middle": self._sum_middle}
            bottom, right = (top + rows).at_most(height), (left + columns).at_most(width)
            write[kernel.kind](top, bottom, left, right)

    def _map(self, top: Register, bottom: Register, left: Register, right: Register) -> None:
        def store(span: Span) -> None:
            for output, value in enumerate(self._values(row, span), self._inputs):
                self._store(output, row, span, value)

        with self.code.loop(top, bottom) as row:
            self._vectors(left, right, store, self._widths)

    def _sum_inner(self, top: Register, bottom: Register, left: Register, right: Register) -> None:
        def add(span: Span) -> None:
            for home, value in zip(homes, self._values(row, span), strict=True):
                terms = span.mask.choose(value, code.zero(value.type))
                for first in range(0, terms.width, LANES):
                    term = terms.shuffle(range(first, first + LANES))
                    home.store(home.load(term.type).fadd(term))

        code, kinds = self.code, self._output_vectors()
        with code.loop(top, bottom) as row, code.loop(left, right, BLOCK) as start:
            homes = [code.variable(code.zero(kind)) for kind in kinds]
            self._vectors(start, (start + BLOCK).at_most(right), add, self._widths)
            for output, (home, kind) in enumerate(zip(homes, kinds, strict=True), self._inputs):
                lanes = home.load(kind)
                while half := lanes.width // 2:
                    lanes = lanes.shuffle(range(half)).fadd(lanes.shuffle(range(half, 2 * half)))
                self._pointer(output, self._offset(output, row, start // BLOCK)).store(lanes)

    def _sum_middle(self, top: Register, bottom: Register, left: Register, right: Register) -> None:
        code, kinds = self.code, self._output_vectors()
        strips = [(code.memory(kind, _STRIP), kind) for kind in kinds]
        used = (bottom - top).at_most(LANES)  # the other lanes hold zeros, which change nothing

        def homes(lane: Register, column: Register) -> list[tuple[Register, str]]:
            place = (lane * _STRIP + column - left) // LANES
            return [(strip.at(kind, place), kind) for strip, kind in strips]

        def add(lane: Register, column: Register, values: Sequence[Register]) -> None:
            for (home, kind), value in zip(homes(lane, column), values, strict=True):
                home.store(home.load(kind).fadd(value))

        def store(span: Span) -> None:
            for output, (home, kind) in enumerate(homes(code.integer(0), span.first), self._inputs):
                self._store(output, top // BLOCK, span, home.load(kind))

        with code.loop(0, used) as lane, code.loop(left, right, LANES) as column:
            for home, kind in homes(lane, column):
                home.store(code.zero(kind))
        with code.loop(top, bottom) as row:
            self._vectors(left, right, lambda at: add(row % LANES, at.first, self._values(row, at)))
        for half in (LANES >> shift for shift in range(1, LANES.bit_length())):
            with (
                code.loop(half, used.at_most(2 * half)) as lane,
                code.loop(left, right, LANES) as at,
            ):
                add(lane - half, at, [home.load(kind) for home, kind in homes(lane, at)])
        self._vectors(left, right, store)

    def _output_vectors(self) -> list[str]:
        return [vector(LANES, TYPES[dtype]) for dtype in self._types[self._inputs :]]

    def _vectors(
        self,
        start: Register,
        stop: Register,
        write: Callable[[Span], None],
        widths: Sequence[int] = (LANES,),
    ) -> None:
        """Call `write` for full vectors of each width in turn, and then for one partly masked."""
        for width in widths:
            lanes, end = self.code.numbers("i64", range(width)), stop - (stop - start) % width
            with self.code.loop(start, end, width) as column:
                write(Span(column, lanes, lanes < width))
            start = end
        with self.code.when(start < stop):
            write(Span(start, lanes, lanes < stop - start))

    def _offset(self, operand: int, row: Register, column: Register) -> Register:
        step = self._kernel.inner_steps[operand]
        along = column * (self._inner_steps[operand] if step > 1 else step)
        return self._starts[operand] + row * self._middle_steps[operand] + along

    def _stored_type(self, operand: int) -> str:
        return "i8" if self._types[operand] == torch.bool else TYPES[self._types[operand]]

    def _pointer(self, operand: int, offset: Register) -> Register:
        start = self._addresses[operand].convert("inttoptr", "ptr")
        return start.at(self._stored_type(operand), offset)

    def _access(self, operand: int, row: Register, span: Span) -> list[Register]:
        """Return the place, alignment and mask for one of LLVM's masked loads or stores."""
        offset = self._offset(operand, row, span.first)
        if self._kernel.inner_steps[operand] > 1:
            offset = span.lanes * self._inner_steps[operand] + offset
        alignment = Register(self.code, "i32", self._types[operand].itemsize)
        return [self._pointer(operand, offset), alignment, span.mask]

    def _load(self, operand: int, row: Register, span: Span) -> Register:
        offset, step = self._offset(operand, row, span.first), self._kernel.inner_steps[operand]
        if not self._kernel.in_memory[operand]:
            return span.lanes * self._inner_steps[operand] + (self._addresses[operand] + offset)
        element, width = self._stored_type(operand), span.lanes.width
        if step == 0:
            found = self._pointer(operand, offset).load(element).splat(width)
        else:
            kind, name = vector(width, element), "masked.load" if step == 1 else "masked.gather"
            access = self._access(operand, row, span)
            found = self.code.call(kind, name, *access, self.code.zero(kind))
        return found.convert("trunc", "i1") if element == "i8" else found

    def _store(self, operand: int, row: Register, span: Span, x: Register) -> None:
        name = "masked.scatter" if self._kernel.inner_steps[operand] > 1 else "masked.store"
        value = x.convert("zext", "i8") if x.element == "i1" else x
        self.code.call("void", name, value, *self._access(operand, row, span))

    def _values(self, row: Register, span: Span) -> list[Register]:
        found: list[Register] = []
        for node in self._kernel.graph.nodes:
            if node.op == "input":
                found.append(self._load(node.value, row, span))
            elif node.op in ("constant", "literal"):
                bits = self._constants[node.value] if node.op == "constant" else node.value
                number = _from_bits(self.code.integer(bits), node.dtype)
                found.append(number.splat(span.lanes.width))
            else:
                found.append(_emit_node(node, *(found[source] for source in node.sources)))
        return [found[output] for output in self._kernel.graph.outputs]


def _from_bits(bits: Register, dtype: torch.dtype) -> Register:
    if dtype.itemsize < 8:
        bits = bits.convert("trunc", "i1" if dtype == torch.bool else "i32")
    return bits.convert("bitcast", TYPES[dtype])


def _emit_node(node: Node, x: Register, *others: Register) -> Register:
    code, element = x.code, TYPES[node.dtype]
    kind, is_integer = vector(x.width, element), x.element.startswith("i")
    if node.op in _INSTRUCTIONS:
        for_floats, for_integers = _INSTRUCTIONS[node.op]
        return code.let(kind, f"{for_integers if is_integer else for_floats} {x}, {others[0].name}")
    if node.op in _INTRINSICS:
        return code.call(kind, _INTRINSICS[node.op], x, *others)
    if node.op == "where":
        return x.choose(*others)
    if node.op == "neg":
        return code.let(kind, f"fneg {x}")
    if node.op == "view":
        return x.convert("bitcast", element)
    is_wider = node.dtype.itemsize == 8
    if node.dtype.is_floating_point:
        from_integer = "uitofp" if x.element == "i1" else "sitofp"
        how = from_integer if is_integer else "fpext" if is_wider else "fptrunc"
    else:
        from_integer = "zext" if x.element == "i1" else "sext" if is_wider else "trunc"
        how = from_integer if is_integer else "fptosi"
    return code.let(kind, f"freeze {x.convert(how, element)}")
