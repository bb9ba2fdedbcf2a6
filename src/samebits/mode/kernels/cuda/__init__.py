"""The backend for NVIDIA cards: kernels in CUDA C, compiled by the NVRTC that comes with torch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from samebits.mode.definition import BLOCK, LANES, extent
from samebits.mode.kernels.cuda import runtime, source
from samebits.mode.kernels.cuda.runtime import THREADS
from samebits.mode.kernels.interface import (
    Launch,
    Loop,
    LoopKernel,
    Product,
    ProductRequest,
    encode_axes,
)

_BUSY = 256  # blocks of threads that keep a large card busy


class Tile(NamedTuple):
    side: int  # of the square of results that a block of threads computes. With 1, each has one


def loops(kernel: LoopKernel, nest: Sequence[Loop], device: torch.device) -> Launch:
    if kernel.kind == "sum middle":
        nest = [*nest[:-2], nest[-1], nest[-2]]
    *others, last = (loop.size for loop in nest)
    # A sum has a thread for each lane of each block.
    threads = math.prod(others) * (last if kernel.kind == "map" else -(-last // BLOCK) * LANES)
    fixed = [number for loop in reversed(nest) for number in (loop.size, *loop.steps)]
    return runtime.make_launcher(source.loops(kernel), -(-threads // THREADS), fixed, device)


def product(request: ProductRequest) -> Product:
    how, dtype, device, may_split, _, kernel, _ = request
    batch, height, width, terms = map(extent, how[:4])

    def blocks(side: int) -> int:
        if side == 1:
            return -(-batch * height * width // THREADS)
        return batch * -(-height // side) * -(-width // side)

    is_large = min(height, width) > 64 and blocks(128) >= _BUSY and dtype == torch.float32
    side = 1 if min(height, width) < 4 else 128 if is_large else 64
    tile = kernel if isinstance(kernel, Tile) else Tile(side)
    is_narrow = blocks(tile.side) < _BUSY // 2 and batch * height * width * terms < BLOCK << 25
    parts = -(-terms // BLOCK) if may_split and is_narrow else 1
    sizes = batch, height, width, terms, BLOCK if parts > 1 else terms, parts
    fixed = [*sizes, *how.starts, *encode_axes(*how[:4])]
    text = source.product(tile.side, dtype)
    launch = runtime.make_launcher(text, blocks(tile.side) * parts, fixed, device)
    return Product(launch, tile, parts)


def scatter(values: Tensor, index: Tensor, out: Tensor) -> None:
    """A thread adds up one element of `out`, so the terms are first sorted by their rows."""
    rows, order = torch.sort(index, stable=True)
    bounds = torch.searchsorted(rows, torch.arange(len(out) + 1, device=out.device))
    blocks = -(-out.numel() // THREADS)
    launch = runtime.make_launcher(source.scatter(out.dtype), blocks, out.shape, out.device)
    launch(values.data_ptr(), order.data_ptr(), bounds.data_ptr(), out.data_ptr())


def copy(source: Tensor, target: Tensor) -> None:
    target.copy_(source)
