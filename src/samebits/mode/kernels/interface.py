"""What is asked of a device's backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from samebits.mode.definition import Axes, Axis, Contraction
from samebits.mode.kernels.graph import Graph

RANK = 4  # the most axes in one group of a contraction
SLACK = 64  # elements past the end of `a` that a contraction with `has_slack` may read

Launch = Callable[..., None]  # takes the tensors' addresses, and then the graph's constants


class Loop(NamedTuple):
    size: int
    steps: tuple[int, ...]  # of each input, and then each output, in elements


@dataclass(frozen=True, eq=False)
class LoopKernel:
    """A graph within nested loops. Sizes and steps are given at launch.

    A "map" stores each value. "sum inner" and "sum middle" store the totals of blocks of the last
    loop, or of the last but one, and an output's step in that loop is from block to block.
    """

    graph: Graph
    kind: str
    depth: int
    inner_steps: tuple[int, ...]  # 0, 1, or 2 for any other
    in_memory: tuple[bool, ...]  # False for an input that is `Positions`


_loop_kernel = cache(LoopKernel)


def loop_kernel(
    graph: Graph, kind: str, loops: Sequence[Loop], in_memory: Sequence[bool]
) -> LoopKernel:
    steps, inputs = [min(step, 2) for step in loops[-1].steps], len(in_memory)
    inner_steps = (*steps[:inputs], *(step or 1 for step in steps[inputs:]))
    return _loop_kernel(graph, kind, len(loops), inner_steps, tuple(in_memory))


class ProductRequest(NamedTuple):
    how: Contraction
    dtype: torch.dtype
    device: torch.device
    may_split: bool  # whether the `Product` may have several parts
    has_slack: bool
    kernel: object = None  # that of an earlier `Product`, to use in place of the best
    nonzero: tuple[float, float] = (1, 1)  # the likely shares in `a` and `b`, for speed alone


class Product(NamedTuple):
    """A contraction that is ready to launch."""

    launch: Launch  # takes the addresses of a, b and out
    kernel: object  # whatever tells this backend's kernels apart
    parts: int  # if above 1, each block's result is stored apart, in one more copy of `out`


class Backend(Protocol):
    def loops(self, kernel: LoopKernel, loops: Sequence[Loop], device: torch.device) -> Launch: ...

    def product(self, request: ProductRequest) -> Product: ...

    def scatter(self, values: Tensor, index: Tensor, out: Tensor) -> None:
        """`definition.scattered_total` into zeros. All are contiguous, and no index is outside."""

    def copy(self, source: Tensor, target: Tensor) -> None:
        """`target.copy_(source)`, for images whose channels lie differently."""


def merge_axes(axes: Sequence[Axis]) -> Axes:
    """Return the same index in as few axes as possible."""
    found: list[Axis] = []
    for axis in axes:
        if found and found[-1][1:] == tuple(step * axis.size for step in axis[1:]):
            found[-1] = axis._replace(size=found[-1].size * axis.size)
        elif axis.size != 1:
            found.append(axis)
    return tuple(found)


def encode_axes(*groups: Axes) -> list[int]:
    """Return a kernel's arguments for the groups: `RANK` axes each, innermost first."""
    assert all(len(group) <= RANK for group in groups)
    filled = [(*reversed(group), *[Axis(1)] * RANK)[:RANK] for group in groups]
    return [number for group in filled for axis in group for number in axis]
