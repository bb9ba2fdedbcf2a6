"""Contractions in LLVM.

A task is a rectangle of the result. For each block of terms it packs `b` into panels, and then
fills tile after tile in registers: a few rows of `a`, read where they lie, against one panel.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch

from samebits.mode.definition import BLOCK
from samebits.mode.kernels.cpu import runtime, sparse
from samebits.mode.kernels.cpu.ir import TYPES, Function, Register, vector
from samebits.mode.kernels.cpu.packing import SIDE, Group, move
from samebits.mode.kernels.interface import RANK

ROWS, COLUMNS = 384, 256  # of a task at most. Its buffers then fit the second-level cache
_PITCH = 16  # added to a buffer's rows, so that they fall into different sets of the cache
_PANEL = BLOCK + SIDE  # rows
_PANELS = _PANEL * COLUMNS
_LINES = (ROWS + 2 * SIDE) * (BLOCK + _PITCH)
# A thread's elements: the panels, the results, `a` if packed, and what skipping its zeros needs.
SCRATCH = _PANELS + 2 * _LINES + ROWS * sparse.ROOM


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int
    # Whether `a` too moves with the column, as each channel of a depthwise convolution has its own.
    is_lanewise: bool = False
    sparse_columns: int = 0  # those of a row at a time, if it may skip the zeros of a packed `a`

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
    places: int = sparse.PLACES


@cache
def compile_tile(tile: Tile, dtype: torch.dtype) -> runtime.Kernel:
    code, element = Function(), TYPES[dtype]
    given = {name: code.argument(place) for place, name in enumerate(Layout._fields, 2)}
    first = 2 + len(given)
    batch, rows, columns, terms = (Group(code, first + 4 * RANK * n) for n in range(4))
    a, b, out, scratch = (code.pointer(first + 16 * RANK + n) for n in range(4))
    panels = scratch.at(element, code.fetch_add(2) * SCRATCH)
    results, packed = panels.at(element, _PANELS), panels.at(element, _PANELS + _LINES)

    def in_panels(term: Register, column: Register) -> Register:
        panel = column // tile.columns * (_PANEL * tile.columns)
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

    def finish(row: Register, column: Register, *chains: list[Register]) -> None:
        targets = [in_results(row + n, column) for n in range(len(chains))]
        _add_chains(chains, targets, done.equals(0))

    def dense_tiles() -> None:
        source = packs_a.choose(packed, own_a)
        row_table = packs_a.choose(packed_rows, a_rows)
        term_table = packs_a.choose(packed_terms, a_terms)
        with code.loop(0, height, tile.rows) as row, code.loop(0, width, tile.columns) as column:
            start = source.at(element, left + column) if tile.is_lanewise else source
            offsets = [row_table.at("i64", row + n).load() for n in range(tile.rows)]
            lines = [start.at(element, n) for n in offsets]
            panel = in_panels(code.integer(0), column)
            finish(row, column, *_emit_chains(tile, element, lines, term_table, panel, count))

    def sparse_tiles() -> None:
        columns = range(0, tile.sparse_columns, tile.lanes)
        offsets = [n // tile.columns * _PANEL * tile.columns + n % tile.columns for n in columns]
        line, lists = vector(tile.lanes, element), panels.at(element, _PANELS + 2 * _LINES)
        room = lists, given["places"].convert("inttoptr", "ptr")
        factors, sizes = (in_packed, in_panels), (height, count, width)
        sparse.emit_block(line, offsets, factors, sizes, room, finish, dense_tiles)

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
            if tile.sparse_columns:
                sparse_tiles()
            else:
                dense_tiles()
        tables = rows.table(top, height, 2, ROWS), columns.table(left, width, 2, COLUMNS)
        move(element, own_out, tables, (height, width), in_results, is_store=True)
    return runtime.compile_kernel(code)


def _emit_chains(
    tile: Tile,
    element: str,
    lines: list[Register],
    terms: Register,
    panel: Register,
    count: Register,
) -> list[list[Register]]:
    code, kind = panel.code, vector(tile.lanes, element)
    homes = [[code.variable(code.zero(kind)) for _ in range(tile.vectors)] for _ in lines]
    with code.loop(0, count) as term:
        offset = terms.at("i64", term).load()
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


def _add_chains(
    chains: Sequence[list[Register]], targets: list[Register], is_first: Register
) -> None:
    code = is_first.code

    def add(is_to_zero: bool) -> None:
        for row, target in zip(chains, targets, strict=True):
            for n, chain in enumerate(row):
                home = target.at(chain.type, n)
                so_far = code.zero(chain.type) if is_to_zero else home.load(chain.type)
                home.store(chain.fadd(so_far))

    code.branch(is_first, lambda: add(True), lambda: add(False))
