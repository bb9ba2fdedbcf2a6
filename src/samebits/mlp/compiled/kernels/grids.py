"""Rounding to a grid, as `mlp.grid` defines it, and listing the values that stay nonzero."""

from typing import Any

from samebits.mlp.compiled.kernels import intrinsics as simd
from samebits.mlp.compiled.kernels.declaring import helper, kernel
from samebits.mlp.compiled.records import Doubles, Job, Scratch, Singles, Terms
from samebits.mlp.compiled.target import DEPTH, LANES

_EXPONENT_FIELD = 0x7FF << 52


@helper
def grid_constant(top: float, grid: float) -> float:
    """Adding and subtracting it rounds values up to the magnitude `top`."""
    return simd.from_bits(simd.bits_of(top * 1.0) & _EXPONENT_FIELD) * grid


@helper
def shared_constant(tops: Singles, grid: float) -> float:
    """The constant of a whole matrix. Its tasks' `tops` end at a negative number."""
    bits, at = 0, 0
    while not tops[at] < 0:
        bits = max(bits, simd.bits_of(tops[at] * 1.0) & _EXPONENT_FIELD)
        at += 1
    return simd.from_bits(bits) * grid


@helper
def rounded(values: Singles, constant: float) -> Any:
    return simd.doubles(simd.load(values)) + constant - constant


@helper
def exact_total(values: Doubles, count: int, grid: float) -> float:
    bits = 0
    for at in range(count):
        bits = max(bits, simd.bits_of(values[at]) & _EXPONENT_FIELD)
    constant, total = simd.from_bits(bits) * grid, 0.0
    for at in range(count):
        total += values[at] + constant - constant
    return total


@helper
def transpose(source: Singles, stride: int, target: Singles) -> None:
    """Copy a square of LANES rows, which lie `stride` apart, transposed."""
    for row in range(0, LANES, 4):
        for column in range(0, LANES, 4):
            square = source + (row * stride + column)
            simd.transpose_four(square, stride, target + (column * LANES + row), LANES)


@helper
def append_nonzero(
    terms: Terms,
    end: int,
    source: Singles,
    first: int,
    wanted: int,
    constant: float,
    scratch: Scratch,
) -> int:
    """Append one vector's nonzero values among the lanes `wanted`, and return the list's new end.

    Its first lane multiplies row `first` of a panel.
    """
    values, places, lanes = terms.values, terms.places, scratch.sums
    vector = rounded(source, constant)
    simd.store(lanes, vector)
    left = simd.nonzero_lanes(vector) & wanted
    while left:
        lane = simd.lowest_bit(left)
        values[end], places[end] = lanes[lane], (first + lane) * LANES
        left &= left - 1
        end += 1
    return end


@helper
def first_lanes(count: int) -> int:
    return -1 if count >= LANES else (1 << count) - 1


@helper
def list_row(
    job: Job, row: int, source: Singles, width: int, constant: float, scratch: Scratch
) -> None:
    """A list for each DEPTH values of a row. Those of a group of rows lie end to end."""
    terms, spans = job.layer.by_row, job.layer.by_row.spans
    for start in range(0, width, DEPTH):
        number, depth = start // DEPTH * job.rows + row, min(DEPTH, width - start)
        end = spans[2 * number - 1] if row % job.group else start * job.rows + row * depth
        spans[2 * number] = end
        for at in range(0, depth, LANES):
            end = append_nonzero(terms, end, source + (start + at), at, -1, constant, scratch)
        spans[2 * number + 1] = end


@kernel
def list_gradient_rows(job: Job, step: int, group: int, scratch: Scratch) -> None:
    layer = job.layer
    constant, width = shared_constant(layer.grad_tops, job.backward_grid), layer.padded_outputs
    for row in range(group * job.group, min(job.rows, (group + 1) * job.group)):
        list_row(job, row, layer.grad + row * width, width, constant, scratch)


@kernel
def list_columns(job: Job, step: int, part: int, scratch: Scratch) -> None:
    """A list for each DEPTH values of LANES columns of `x`, or of `grad` if that is the sparser."""
    layer, terms, tiles = job.layer, job.layer.by_column, scratch.tile
    matrix, tops, width = layer.x, layer.x_tops, layer.padded_inputs
    if job.lists_gradient:
        matrix, tops, width = layer.grad, layer.grad_tops, layer.padded_outputs
    constant = shared_constant(tops, job.backward_grid)
    for start in range(0, job.rows, DEPTH):
        block, depth = matrix + (start * width + part * LANES), min(DEPTH, job.rows - start)
        for row in range(depth):
            simd.prefetch(block + row * width)
        for row in range(0, depth, LANES):
            transpose(block + row * width, width, tiles + row * LANES)
        end = start * width + part * LANES * depth
        for lane in range(LANES):
            number = start // DEPTH * width + part * LANES + lane
            terms.spans[2 * number] = end
            for row in range(0, depth, LANES):
                source, wanted = tiles + (row + lane) * LANES, first_lanes(depth - row)
                end = append_nonzero(terms, end, source, row, wanted, constant, scratch)
            terms.spans[2 * number + 1] = end
