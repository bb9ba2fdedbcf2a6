"""A layer's inputs: the batch or the outputs below, then dropout, as `mlp.layers` defines them."""

import numpy as np

from samebits.arithmetic.portable.streams import GAMMA, signed
from samebits.mlp.compiled.kernels import intrinsics as simd
from samebits.mlp.compiled.kernels.declaring import helper, kernel
from samebits.mlp.compiled.kernels.grids import grid_constant, list_row
from samebits.mlp.compiled.records import Data, Job, Scratch, Singles
from samebits.mlp.compiled.target import LANES

_CALL_STRIDE = signed(GAMMA << 32)
_FIRST_MIXER, _SECOND_MIXER = signed(0xBF58476D1CE4E5B9), signed(0x94D049BB133111EB)
_HALF_LEVELS = 2**15


@helper
def draw_levels(stream: int, step: int, first: int, count: int, scratch: Scratch) -> int:
    """Put `count` 16-bit values in `scratch.levels`, and return where the `first` one lies."""
    draws, state = scratch.draws, stream + step * _CALL_STRIDE + (first >> 2) * GAMMA
    for at in range((count >> 2) + 2):
        mixed = (state ^ simd.shift_right(state, 30)) * _FIRST_MIXER
        mixed = (mixed ^ simd.shift_right(mixed, 27)) * _SECOND_MIXER
        draws[at] = mixed ^ simd.shift_right(mixed, 31)
        state += GAMMA
    return first & 3


@helper
def draw_shift(data: Data, step: int, position: int, scratch: Scratch) -> int:
    at = draw_levels(data.shift_stream, step, position, 1, scratch)
    level = scratch.levels[at] + _HALF_LEVELS
    return (level * (2 * data.shift + 1) >> 16) - data.shift


@helper
def read_example(data: Data, example: int, down: int, across: int, x: Singles) -> None:
    """One row of the data, scaled, and moved by whole pixels with its edge repeated."""
    height, width = data.height, data.width
    for channel in range(data.channels):
        shades = data.shades + channel * 256
        for line in range(height):
            seen = min(max(line - down, 0), height - 1)
            start = ((example * data.channels + channel) * height + seen) * width
            pixels, numbers = data.pixels + start, data.numbers + start
            target = x + (channel * height + line) * width
            for at in range(width):
                seen = min(max(at - across, 0), width - 1) if across else at
                target[at] = shades[np.int64(pixels[seen])] if data.has_pixels else numbers[seen]


@helper
def drop_out(job: Job, step: int, row: int, scratch: Scratch) -> None:
    layer = job.layer
    x, kept = layer.x + row * layer.padded_inputs, layer.kept + row * layer.padded_inputs
    first = draw_levels(job.dropout_stream, step, row * layer.inputs, layer.inputs, scratch)
    levels, scale = scratch.levels + first, simd.singles(job.dropout_scale)
    highest_dropped = job.dropped - _HALF_LEVELS - 1.0
    for at in range(0, layer.padded_inputs, LANES):
        factors = simd.where_above(scale, simd.singles(simd.load(levels + at)), highest_dropped)
        simd.store(x + at, simd.load(x + at) * factors)
        if job.place:
            simd.store(kept + at, factors)


@kernel
def prepare_inputs(job: Job, step: int, group: int, scratch: Scratch) -> None:
    """Fill a group of rows of `x`, and list each on a grid of its own."""
    layer, data, width = job.layer, job.data, job.layer.padded_inputs
    group_top = simd.singles(0.0)
    for row in range(group * job.group, min(job.rows, (group + 1) * job.group)):
        x = layer.x + row * width
        if job.place:
            for at in range(0, width, LANES):
                z = simd.load(job.below.z + (row * width + at))
                simd.store(x + at, simd.where_above(z, z, 0.0))
        else:
            down = draw_shift(data, step, row, scratch)
            across = draw_shift(data, step, job.rows + row, scratch)
            read_example(data, data.order[step * job.stride + row], down, across, x)
        if job.dropped:
            drop_out(job, step, row, scratch)
        top = simd.singles(0.0)
        for at in range(0, width, LANES):
            top = simd.larger(top, simd.magnitude(simd.load(x + at)))
        list_row(job, row, x, width, grid_constant(simd.largest(top), job.forward_grid), scratch)
        group_top = simd.larger(group_top, top)
    layer.x_tops[group] = simd.largest(group_top)
