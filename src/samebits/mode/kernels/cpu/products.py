"""Contractions in LLVM.

A task is a rectangle of the result. For each block of terms it packs `b` into panels, and then
fills tile after tile in registers: a few rows of `a`, read where they lie, against one panel.
"""

from array import array
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from samebits.mode.definition import BLOCK
from samebits.mode.kernels.cpu import runtime
from samebits.mode.kernels.cpu.ir import TYPES, Function, Register, vector
from samebits.mode.kernels.cpu.moving import SIDE, Group, move
from samebits.mode.kernels.interface import RANK

ROWS, COLUMNS = 384, 256  # of a task at most. Its buffers then fit the second-level cache
_PITCH = 16  # added to a buffer's rows, so that they fall into different sets of the cache
_PANELS = (BLOCK + SIDE) * COLUMNS
_LINES = (ROWS + 2 * SIDE) * (BLOCK + _PITCH)
SCRATCH = _PANELS + 3 * _LINES  # a thread's elements: panels, results, `a` if packed, its lists
# For each byte, the places of its set bits.
_SET_BITS = array(
    "B", [n for byte in range(256) for n in sorted(range(8), key=lambda n: ~byte >> n & 1)]
)


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int
    # Whether `a` too moves with the column, as each channel of a depthwise convolution has its own.
    is_lanewise: bool = False
    skips_zeros: bool = False  # of `a`, which must be packed

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


class Layout(NamedTuple):
    """The kernel's arguments after the count of tasks. Four groups and four addresses follow."""

    threads_started: int
    height: int
    width: int
    terms: int
    task_height: int
    task_width: int
    task_terms: int
    parts: int
    part_size: int
    packs_a: int
    a_start: int
    b_start: int
    out_start: int
    set_bits: int = _SET_BITS.buffer_info()[0]


@cache
def compiled(tile: Tile, dtype: torch.dtype) -> runtime.Kernel:
    code, element = Function(), TYPES[dtype]
    given = {name: code.argument(place) for place, name in enumerate(Layout._fields, 2)}
    first = 2 + len(given)
    batch, rows, columns, terms = (Group(code, first + 4 * RANK * n) for n in range(4))
    a, b, out, scratch = (
        code.argument(first + 16 * RANK + n).converted("inttoptr", "ptr") for n in range(4)
    )
    panels = scratch.at(element, code.take(2) * SCRATCH)
    results, packed = panels.at(element, _PANELS), panels.at(element, _PANELS + _LINES)

    def in_panels(term: Register, column: Register) -> Register:
        panel = column // tile.columns * ((BLOCK + SIDE) * tile.columns)
        return panels.at(element, panel + term * tile.columns + column % tile.columns)

    def in_results(row: Register, column: Register) -> Register:
        return results.at(element, row * pitch + column)

    def in_packed(row: Register, term: Register) -> Register:
        return packed.at(element, row * (BLOCK + _PITCH) + term)

    packed_rows, packed_terms = code.memory("i64", ROWS + 2 * SIDE), code.memory("i64", BLOCK)
    packs_a = code.integer(0) < given["packs_a"]
    with code.when(packs_a):
        with code.loop(0, ROWS + 2 * SIDE) as n:
            packed_rows.at("i64", n).store(n * (BLOCK + _PITCH))
        with code.loop(0, BLOCK) as n:
            packed_terms.at("i64", n).store(n)

    def dense_tiles() -> None:
        source = packs_a.choose(packed, own_a)
        row_table = packs_a.choose(packed_rows, a_rows)
        term_table = packs_a.choose(packed_terms, a_terms)
        with code.loop(0, height, tile.rows) as row, code.loop(0, width, tile.columns) as column:
            start = source.at(element, left + column) if tile.is_lanewise else source
            lines = [
                start.at(element, row_table.at("i64", row + n).load()) for n in range(tile.rows)
            ]
            panel = in_panels(code.integer(0), column)
            chains = _chains(
                tile, element, lines, panel, count, lambda n: (n, term_table.at("i64", n).load())
            )
            _add(chains, [in_results(row + n, column) for n in range(tile.rows)], done.equals(0))

    def sparse_tiles() -> None:
        """With a finite factor, a zero can change only the sign of a zero chain, which `_add` does too."""
        is_finite = _is_finite(in_panels, element, count, width)
        lengths, zero = code.memory("i64", ROWS), code.integer(0)
        lists = panels.at(element, _PANELS + 2 * _LINES)
        set_bits = given["set_bits"].converted("inttoptr", "ptr")
        with code.loop(0, height) as row:
            own, length = lists.at("i8", row * (BLOCK + _PITCH)), code.variable(zero)
            with code.loop(0, count, SIDE) as term:
                values = in_packed(row, term).load(vector(SIDE, element))
                is_kept = code.let(values.with_element("i1"), f"fcmp une {values}, zeroinitializer")
                is_kept |= is_finite.equals(0).splat(SIDE)
                byte = _bits(is_kept & (code.numbers("i64", range(SIDE)) < count - term))
                places = set_bits.at("i64", byte).load() + term * 0x0101010101010101
                own.at("i8", length.load()).store(places)
                length.store(length.load() + code.call("i64", "ctpop", byte))
            lengths.at("i64", row).store(length.load())
        with code.loop(0, width, tile.columns) as column, code.loop(0, height) as row:

            def listed(n: Register) -> tuple[Register, Register]:
                term = (
                    lists.at("i8", row * (BLOCK + _PITCH) + n).load("i8").converted("zext", "i64")
                )
                return term, term

            panel, taken = in_panels(zero, column), lengths.at("i64", row).load()
            chains = _chains(tile, element, [in_packed(row, zero)], panel, taken, listed)
            _add(chains, [in_results(row, column)], done.equals(0))

    pitch = given["task_width"] + _PITCH
    with code.tasks() as task:
        spans = []
        for name in ("width", "height", "terms"):
            whole, each = given[name], given[f"task_{name}"]
            pieces = (whole + each - 1) // each
            start, task = task % pieces * each, task // pieces
            spans.append((start, (whole - start).at_most(each)))
        (left, width), (top, height), (first_term, length) = spans
        part = first_term // given["task_terms"] * given["part_size"]
        own_a = a.at(element, batch.offset(task, 0) + given["a_start"])
        own_b = b.at(element, batch.offset(task, 1) + given["b_start"])
        own_out = out.at(element, batch.offset(task, 2) + given["out_start"] + part)
        a_rows, b_columns = rows.table(top, height, 0, ROWS), columns.table(left, width, 1, COLUMNS)
        with code.loop(0, length, BLOCK) as done:
            count = (length - done).at_most(BLOCK)
            a_terms, b_terms = (terms.table(first_term + done, count, n, BLOCK) for n in (0, 1))
            move(element, own_b, (b_terms, b_columns), (count, width), in_panels)
            if not tile.is_lanewise:
                with code.when(packs_a):
                    move(element, own_a, (a_rows, a_terms), (height, count), in_packed)
            (sparse_tiles if tile.skips_zeros else dense_tiles)()
        tables = rows.table(top, height, 2, ROWS), columns.table(left, width, 2, COLUMNS)
        move(element, own_out, tables, (height, width), in_results, is_store=True)
    return runtime.compiled(code)


def _bits(flags: Register) -> Register:
    return flags.code.let(f"i{SIDE}", f"bitcast {flags} to i{SIDE}").converted("zext", "i64")


def _is_finite(
    at: Callable[[Register, Register], Register], element: str, height: Register, width: Register
) -> Register:
    code, line = height.code, vector(SIDE, element)
    found = code.variable(code.zero(vector(SIDE, "i1")))
    with code.loop(0, width, SIDE) as column, code.loop(0, height) as row:
        size = code.call(line, "fabs", at(row, column).load(line))
        infinity = Register(code, element, "0x7FF0000000000000").splat(SIDE)
        is_wild = code.let(vector(SIDE, "i1"), f"fcmp ueq {size}, {infinity.name}")
        found.store(found.load(is_wild.type) | is_wild)
    return _bits(found.load(vector(SIDE, "i1"))).equals(0)


def _chains(
    tile: Tile,
    element: str,
    lines: list[Register],
    panel: Register,
    count: Register,
    terms: Callable[[Register], tuple[Register, Register]],
) -> list[list[Register]]:
    """`terms` gives each term's place in the panel, and in a line."""
    code, kind = panel.code, vector(tile.lanes, element)
    homes = [[code.variable(code.zero(kind)) for _ in range(tile.vectors)] for _ in lines]
    with code.loop(0, count) as turn:
        term, offset = terms(turn)
        rights = [panel.at(kind, term * tile.vectors + n).load(kind) for n in range(tile.vectors)]
        for line, row in zip(lines, homes, strict=True):
            place = line.at(element, offset)
            if tile.is_lanewise:
                lefts = [place.at(kind, n).load(kind) for n in range(tile.vectors)]
            else:
                lefts = [place.load(element).splat(tile.lanes)] * tile.vectors
            for left, right, home in zip(lefts, rights, row, strict=True):
                home.store(code.call(kind, "fma", left, right, home.load(kind)))
    return [[home.load(kind) for home in row] for row in homes]


def _add(chains: list[list[Register]], targets: list[Register], is_first: Register) -> None:
    code = is_first.code

    def add(is_to_zero: bool) -> None:
        for row, target in zip(chains, targets, strict=True):
            for n, chain in enumerate(row):
                home = target.at(chain.type, n)
                home.store(
                    chain.plus(code.zero(chain.type) if is_to_zero else home.load(chain.type))
                )

    code.branch(is_first, lambda: add(True), lambda: add(False))
