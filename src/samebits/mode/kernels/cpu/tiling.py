"""Chooses a contraction's tile and tasks, from rough costs in cycles. No choice changes a bit."""

import math
from functools import cache

import torch

from samebits.mode.definition import BLOCK, Axes, Axis, Contraction, extent
from samebits.mode.kernels.cpu import one_row, products, runtime, sparse
from samebits.mode.kernels.cpu.packing import SIDE
from samebits.mode.kernels.cpu.products import COLUMNS, ROWS, Layout, Tile
from samebits.mode.kernels.interface import Launch, Product, ProductRequest, encode_axes, merge_axes

_A, _B, _OUT = 1, 2, 3  # places in an Axis
# By a vector's bytes (AVX-512, AVX2, NEON): rows by vectors, which the registers can hold.
_SHAPES = {
    64: [(6, 4), (8, 3), (8, 2), (8, 1), (1, 4)],
    32: [(6, 2), (4, 3), (8, 1), (1, 8)],
    16: [(6, 4), (8, 2), (1, 8)],
}


@cache
def tiles(dtype: torch.dtype) -> list[Tile]:
    size = runtime.VECTOR_BYTES
    found = [Tile(rows, vectors, size // dtype.itemsize) for rows, vectors in _SHAPES[size]]
    return [tile for tile in found if tile.columns % SIDE == 0]


def product(request: ProductRequest) -> Product:
    how, dtype, _, may_split, has_slack, kernel, nonzero = request
    for form, is_swapped in ((how, False), (_transpose(how), True)):
        if not isinstance(kernel, Tile) and (thin := one_row.kernel_for(form, dtype)):
            thin = kernel if isinstance(kernel, one_row.OneRow) else thin
            return Product(_in_order(one_row.make_launcher(form, thin, dtype), is_swapped), thin, 1)
    if isinstance(kernel, Tile):
        tile, is_swapped = kernel, False
    else:
        forms = [(how, False, False), (_transpose(how), True, False)]
        if has_slack and (lanewise := _lanewise(how)):
            forms.append((lanewise, False, True))
        choices = [
            (form, tile._replace(is_lanewise=is_lanewise), is_swapped)
            for form, is_swapped, is_lanewise in forms
            for tile in tiles(dtype)
        ]
        skipping = tiles(dtype)[0]._replace(sparse_columns=tiles(dtype)[-1].columns)
        choices += [(form, skipping, side) for form, side, _ in forms[:2] if nonzero[side] < 0.7]
        how, tile, is_swapped = min(choices, key=lambda c: _cycles(c[0], c[1], nonzero[c[2]]))
    threads = runtime.thread_count(_cycles(how, tile))
    layout, tasks = _plan_tasks(how, tile, threads, may_split)
    fixed = [*layout, *encode_axes(*how[:4])]
    run = runtime.make_launcher(products.compile_tile(tile, dtype), tasks, threads, fixed)
    room = threads * products.SCRATCH * dtype.itemsize
    launch = _in_order(lambda *addresses: run(*addresses, runtime.scratch(room)), is_swapped)
    return Product(launch, tile, layout.parts)


def _in_order(launch: Launch, is_swapped: bool) -> Launch:
    return (lambda a, b, out: launch(b, a, out)) if is_swapped else launch


def _transpose(how: Contraction) -> Contraction:
    """Return the transposed product, with `a` and `b` in each other's place."""
    batch, columns, rows, terms = (
        tuple(Axis(size, b, a, out) for size, a, b, out in group) for group in how[:4]
    )
    return Contraction(batch, rows, columns, terms, (how.starts[1], how.starts[0], how.starts[2]))


def _lanewise(how: Contraction) -> Contraction | None:
    """Return the product with its batch as the columns, if that is contiguous in `a`."""
    if len(how.batch) != 1 or how.batch[0].a != 1:
        return None
    return how._replace(batch=merge_axes(how.columns), columns=how.batch)


def _packs_a(how: Contraction, tile: Tile) -> bool:
    """Return whether to pack `a`: reading terms in place is slow if each has its own cache line."""
    is_spread = bool(how.terms) and abs(how.terms[-1].a) > 16 and extent(how.terms) > 32
    return bool(tile.sparse_columns) or (is_spread and not tile.is_lanewise)


def _move_cycles(outer: Axes, inner: Axes, operand: int) -> float:
    """Estimate the cycles for `move` to copy one value."""

    def share_in_runs(axes: Axes) -> float:
        run = 1
        for axis in reversed(axes):
            if axis[operand] != run:
                break
            run *= axis.size
        return 1.0 if run % SIDE == 0 else max(0, run - SIDE + 1) / run

    along, across = share_in_runs(inner), share_in_runs(outer)
    return 0.2 * along + (1 - along) * (0.5 * across + 1.5 * (1 - across))


def _cycles(how: Contraction, tile: Tile, nonzero: float = 1) -> float:
    height, width, terms = map(extent, how[1:4])
    results = tile.rows * tile.vectors
    loads = 1 + tile.vectors + (results if tile.is_lanewise else tile.rows)
    turn = max(results, 8) + 0.35 * loads  # a multiply-add waits for the last of its chain
    if tile.sparse_columns:  # after a ReLU, the share tends to fall as training goes on
        turn *= min(1, 0.6 * nonzero / sparse.MOST_NONZERO) + 0.1
        width += -width % tile.sparse_columns
    cycles = -(-height // tile.rows) * -(-width // tile.columns) * (terms * turn + 2 * results + 20)
    cycles += _move_cycles(how.terms, how.columns, _B) * terms * width * -(-height // ROWS)
    cycles += _move_cycles(how.rows, how.columns, _OUT) * height * width
    if _packs_a(how, tile):
        cycles += _move_cycles(how.rows, how.terms, _A) * height * terms * -(-width // COLUMNS)
    return (cycles + 500) * extent(how.batch)


def _plan_tasks(how: Contraction, tile: Tile, threads: int, may_split: bool) -> tuple[Layout, int]:
    batch, height, width, terms = map(extent, how[:4])
    units = (math.lcm(tile.rows, SIDE), tile.sparse_columns or tile.columns)
    wholes = (height, width)
    counts = [-(-whole // unit) for whole, unit in zip(wholes, units, strict=True)]
    pieces = [-(-counts[0] // (ROWS // units[0])), -(-counts[1] // (COLUMNS // units[1]))]
    blocks = -(-terms // BLOCK)
    is_narrow = batch * height * width < 4096 * threads and blocks >= 2 * threads > 2
    parts = blocks if may_split and is_narrow else 1
    # Few tasks must come out even among the threads.
    while (tasks := batch * parts * math.prod(pieces)) % threads and tasks < 8 * threads:
        free = [axis for axis in (0, 1) if pieces[axis] < counts[axis]]
        if not free:
            break
        pieces[max(free, key=lambda axis: wholes[axis] / pieces[axis])] += 1
    is_uneven = tile.sparse_columns and counts[1] % pieces[1]  # its wide units leave a narrow task
    if is_uneven and threads > 1 and tasks <= 2 * threads:
        pieces[1] = min(counts[1], pieces[1] + threads)
    sizes = [-(-count // n) * unit for count, n, unit in zip(counts, pieces, units, strict=True)]
    tasks = batch * parts * -(-height // sizes[0]) * -(-width // sizes[1])
    task = sizes[0], sizes[1], BLOCK if parts > 1 else terms
    splitting = parts, batch * height * width
    layout = Layout(0, height, width, terms, *task, *splitting, _packs_a(how, tile), *how.starts)
    return layout, tasks
