"""Scattered sums and copies, in LLVM."""

from functools import cache, lru_cache

import torch
from torch import Tensor

from samebits.mode.definition import Axis, extent
from samebits.mode.kernels.cpu import runtime
from samebits.mode.kernels.cpu.ir import TYPES, Function, Register, vector
from samebits.mode.kernels.cpu.packing import Group, move
from samebits.mode.kernels.interface import RANK, Launch, encode_axes, merge_axes

_LANES = 16
_CHANNELS, _PIXELS = 32, 128  # of a copy's task


def scatter(values: Tensor, index: Tensor, out: Tensor) -> None:
    """Each task reads all the indices, and adds the rows that fall into its own part of `out`."""
    (count, width), size = values.shape, len(out)
    threads = runtime.thread_count(values.numel())
    across = min(threads, max(1, width // (4 * _LANES)))
    columns, rows = -(-width // (across * _LANES)) * _LANES, -(-size * across // threads)
    tasks = -(-width // columns) * -(-size // rows)
    fixed = [count, width, rows, columns]
    launch = runtime.make_launcher(_compile_scatter(out.dtype), tasks, threads, fixed)
    launch(values.data_ptr(), index.data_ptr(), out.data_ptr())


@cache
def _compile_scatter(dtype: torch.dtype) -> runtime.Kernel:
    code, element = Function(), TYPES[dtype]
    count, width, rows, columns = map(code.argument, range(2, 6))
    values, index, out = (code.pointer(n) for n in range(6, 9))
    across = (width + columns - 1) // columns
    with code.tasks() as task:
        top, left = task // across * rows, task % across * columns
        right = (left + columns).at_most(width)
        edge = right - (right - left) % _LANES
        with code.loop(0, count) as n:
            row = index.at("i64", n).load()
            with code.when((top <= row) & (row < top + rows)):
                for kind, *span in (
                    (vector(_LANES, element), left, edge, _LANES),
                    (element, edge, right),
                ):
                    with code.loop(*span) as column:
                        home = out.at(element, row * width + column)
                        term = values.at(element, n * width + column).load(kind)
                        home.store(home.load(kind).fadd(term))
    return runtime.compile_kernel(code)


def copy(source: Tensor, target: Tensor) -> None:
    layout = source.shape, source.stride(), target.stride()
    launch = _plan_copy(*layout, target.dtype, torch._C.get_num_threads())
    launch(source.data_ptr(), target.data_ptr())


@lru_cache(1024)
def _plan_copy(
    shape: torch.Size,
    source: tuple[int, ...],
    target: tuple[int, ...],
    dtype: torch.dtype,
    threads: int,
) -> Launch:
    """Return the launch that copies a tensor shaped (samples, groups, channels, *space)."""
    samples, groups, channels, *space = map(Axis, shape, source, target)
    is_across = groups.b == 1 and groups.size > 1  # the target's vectors run along the groups
    batch = merge_axes([samples, channels] if is_across else [samples])
    rows, columns = merge_axes([groups] if is_across else [groups, channels]), merge_axes(space)
    tasks = extent(batch) * -(-extent(rows) // _CHANNELS) * -(-extent(columns) // _PIXELS)
    fixed = [extent(rows), extent(columns), *encode_axes(batch, rows, columns)]
    threads = runtime.thread_count(shape.numel())
    return runtime.make_launcher(_compile_copy(dtype), tasks, threads, fixed)


@cache
def _compile_copy(dtype: torch.dtype) -> runtime.Kernel:
    code, element = Function(), TYPES[dtype]
    height, width = code.argument(2), code.argument(3)
    batch, rows, columns = (Group(code, 4 + 4 * RANK * n) for n in range(3))
    buffer = code.memory(element, _CHANNELS * _PIXELS)
    across, down = (width + (_PIXELS - 1)) // _PIXELS, (height + (_CHANNELS - 1)) // _CHANNELS

    def dense(row: Register, column: Register) -> Register:
        return buffer.at(element, row * _PIXELS + column)

    with code.tasks() as task:
        left, top = task % across * _PIXELS, task // across % down * _CHANNELS
        counts = (height - top).at_most(_CHANNELS), (width - left).at_most(_PIXELS)
        for side in (0, 1):
            memory = code.pointer(4 + 12 * RANK + side)
            memory = memory.at(element, batch.offset(task // across // down, side))
            tables = (
                rows.table(top, counts[0], side, _CHANNELS),
                columns.table(left, counts[1], side, _PIXELS),
            )
            move(element, memory, tables, counts, dense, is_store=bool(side))
    return runtime.compile_kernel(code)
