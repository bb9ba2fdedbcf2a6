"""What Python hands to the kernels: C structures of eight-byte numbers and pointers.

A kernel sees an array as a bare pointer, and checks no index. `network` gives each its size.
"""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache, cached_property, partial
from operator import attrgetter
from typing import Annotated, Any, cast

import numpy as np

Bytes = Annotated[Any, "uint8"]
Shorts = Annotated[Any, "int16"]
Ints = Annotated[Any, "int32"]
Longs = Annotated[Any, "int64"]
Singles = Annotated[Any, "float32"]
Doubles = Annotated[Any, "float64"]


@dataclass(frozen=True)
class Record:
    def __post_init__(self) -> None:
        values, record = vars(self), cast(Any, type(self))
        values["packed"] = b"".join([pack(values[name]) for name, pack in _packers(record)])

    @cached_property
    def address(self) -> int:
        """Where the structure lies. It, and all that it points to, lives as long as `self`."""
        return int(ctypes.cast(vars(self)["packed"], ctypes.c_void_p).value or 0)


@cache
def _packers(record: Any) -> list[tuple[str, Callable[[Any], bytes]]]:
    def packer(kind: Any) -> Callable[[Any], bytes]:
        if kind in (int, float):
            return struct.Struct("q" if kind is int else "d").pack
        if isinstance(kind, type):
            return attrgetter("packed")
        return partial(_pointer, np.dtype(kind.__metadata__[0]))

    return [(field.name, packer(field.type)) for field in fields(record)]


def _pointer(dtype: np.dtype, array: np.ndarray) -> bytes:
    if array.dtype != dtype or not array.flags.c_contiguous:
        raise TypeError(f"a kernel needs contiguous {dtype}, not {array.dtype}")
    return struct.pack("Q", array.ctypes.data)


@dataclass(frozen=True)
class Terms(Record):
    """Lists of nonzero values. List i runs from `spans[2 * i]` up to `spans[2 * i + 1]`."""

    values: Doubles
    places: Ints  # where the row that each value multiplies starts, in a panel
    spans: Longs


@dataclass(frozen=True)
class Layer(Record):
    """Matrices have a row for each row of the batch, padded with zeros to whole vectors."""

    inputs: int
    outputs: int
    padded_inputs: int
    padded_outputs: int
    # A panel for each LANES outputs: a vector for each padded input, and then the bias.
    weights: Singles
    velocity: Singles
    squares: Singles
    x: Singles  # the inputs, after ReLU and dropout
    kept: Singles  # what dropout multiplied them by
    z: Singles  # the outputs
    grad: Singles  # the loss's gradient by them
    # The largest magnitude that each task wrote. A negative number ends each list.
    weight_tops: Singles
    x_tops: Singles
    grad_tops: Singles
    by_row: Terms  # of `x` on the way forward, and of `grad` on the way back
    by_column: Terms  # of `x` or `grad`


@dataclass(frozen=True)
class Data(Record):
    """The rows to pass through the network, and what becomes of each."""

    order: Longs
    numbers: Singles
    has_pixels: int  # in place of `numbers`
    pixels: Bytes
    shades: Singles  # each channel's 256 pixel values, scaled
    channels: int  # a table's row is one line of one channel
    height: int
    width: int
    shift: int
    shift_stream: int
    classifies: int
    labels: Longs
    targets: Singles
    rebuilds_input: int
    label_share: float  # the probability wanted for a row's class, and for each other one
    other_share: float
    loss_weights: Singles  # by row
    losses: Doubles  # by place in `order`
    hits: Bytes


@dataclass(frozen=True)
class OptimizerState(Record):
    """The optimizer's settings, each already rounded to float32."""

    is_adamw: int
    lr: float
    momentum: float
    beta2: float
    epsilon: float
    weight_decay: float
    powers: Singles  # of the two betas
    corrections: Singles  # this step's size, and the divisor of its squares
    tiny: float
    zeroing_period: int
    steps_before: int


@dataclass(frozen=True)
class Job(Record):
    """One layer's part in a run of batches of one size."""

    place: int
    layer: Layer
    below: Layer  # the layer before it, or itself if it is the first
    data: Data
    descent: OptimizerState
    rows: int
    group: int  # the rows in one task
    stride: int  # step s starts at place s * stride of the order
    lists_gradient: int  # the weights' gradient skips the zeros of `grad`, not those of `x`
    dropped: int  # of every 2**16 inputs
    dropout_scale: float
    dropout_stream: int
    # What turns the largest power of two in an operand into the constant that rounds it.
    forward_grid: float
    backward_grid: float
    loss_grid: float


@dataclass(frozen=True)
class Scratch(Record):
    """One thread's scratch memory."""

    panel: Doubles
    sums: Doubles
    tile: Singles
    draws: Longs
    levels: Shorts  # the same memory as `draws`


@dataclass(frozen=True)
class Queue(Record):
    """Tasks for the threads to share: those of one step, repeated for each."""

    tasks: Longs  # four numbers each: kernel, job, part, and how many tasks must be done first
    length: int
    first_step: int
    steps: int
    taken: Longs
    done: Longs
