"""What a kernel computes for one element: a few operations that every device rounds alike."""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch

TYPES = (torch.float32, torch.float64, torch.int32, torch.int64, torch.bool)


class Node(NamedTuple):
    """One value. Each renderer has a table with the operations other than these three:

    input      the operand at place `value`
    literal    the number whose bits are `value`
    constant   the same, but given at launch, at place `value`, so that no new number recompiles
    """

    op: str
    dtype: torch.dtype
    sources: tuple[int, ...] = ()
    value: int = 0


@dataclass(frozen=True, eq=False)
class Graph:
    """Made by `graph` alone, so that equal graphs are one object, which is quick to look up."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    @property
    def output_types(self) -> list[torch.dtype]:
        return [self.nodes[output].dtype for output in self.outputs]


graph = cache(Graph)


def bits_of(number: float, dtype: torch.dtype) -> int:
    if not dtype.is_floating_point:
        return int(number)
    packed = struct.pack("<f" if dtype == torch.float32 else "<d", number)
    return int.from_bytes(packed, "little", signed=True)


class Positions(NamedTuple):
    """An int64 operand that takes no memory: each element holds its own offset from `start`."""

    shape: torch.Size
    strides: tuple[int, ...]
    start: int = 0
    dtype: torch.dtype = torch.int64

    @classmethod
    def of(cls, shape: torch.Size) -> "Positions":
        """0, 1, 2 and so on, in row-major order."""
        return cls(shape, tuple(shape[axis + 1 :].numel() for axis in range(len(shape))))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def stride(self) -> tuple[int, ...]:
        return self.strides

    def data_ptr(self) -> int:
        return self.start

    def tensor(self, device: torch.device) -> torch.Tensor:
        found = torch.full((), self.start, device=device)
        for size, stride in zip(self.shape, self.strides, strict=True):
            found = found[..., None] + torch.arange(size, device=device) * stride
        return found


Operand = Any  # a Tensor, or Positions
