"""A layer's three matrix products. Each multiplies lists of nonzero terms by a dense panel."""

from typing import Any

from samebits.mlp.compiled.kernels import intrinsics as simd
from samebits.mlp.compiled.kernels.declaring import helper, kernel
from samebits.mlp.compiled.kernels.descent import descend, prefetch_state
from samebits.mlp.compiled.kernels.grids import rounded, shared_constant, transpose
from samebits.mlp.compiled.records import Doubles, Job, Scratch, Singles, Terms
from samebits.mlp.compiled.target import DEPTH, LANES

_AHEAD = 4  # how many vectors early an update asks for its weights


@helper
def add_terms(total: Any, terms: Terms, number: int, panel: Doubles) -> Any:
    """`total`, plus each value of a list times its row of the panel. Most time is spent here."""
    values, places = terms.values, terms.places
    at, end = terms.spans[2 * number], terms.spans[2 * number + 1]
    while at < end:
        total = simd.add_product(total, values[at], simd.load(panel + places[at]))
        at += 1
    return total


@helper
def round_into(panel: Doubles, source: Singles, vectors: int, constant: float) -> None:
    for at in range(0, vectors * LANES, LANES):
        simd.store(panel + at, rounded(source + at, constant))


@helper
def add_block(job: Job, start: int, coming: Singles, stride: int, scratch: Scratch) -> None:
    """Add to each row's sums its DEPTH terms from `start` on, whose weights are in the panel.

    Meanwhile fetch the next block's weights, whose squares lie `stride` apart from `coming` on.
    """
    terms, sums, panel = job.layer.by_row, scratch.sums, scratch.panel
    first = start // DEPTH * job.rows
    for row in range(job.rows):
        if row < DEPTH:
            simd.prefetch(coming + (row // LANES * stride + row % LANES * LANES))
        total = simd.load(sums + row * LANES) if start else simd.doubles(0.0)
        simd.store(sums + row * LANES, add_terms(total, terms, first + row, panel))


@kernel
def forward(job: Job, step: int, part: int, scratch: Scratch) -> None:
    """LANES columns of `z = x @ weights.T + bias`."""
    layer, inputs = job.layer, job.layer.padded_inputs
    constant = shared_constant(layer.weight_tops, job.forward_grid)
    weights = layer.weights + part * (inputs + 1) * LANES
    for start in range(0, inputs, DEPTH):
        round_into(scratch.panel, weights + start * LANES, min(DEPTH, inputs - start), constant)
        add_block(job, start, weights + (start + DEPTH) * LANES, LANES * LANES, scratch)
    z, bias = layer.z + part * LANES, simd.load(weights + inputs * LANES)
    for row in range(job.rows):
        sums = simd.load(scratch.sums + row * LANES)
        simd.store(z + row * layer.padded_outputs, simd.singles(sums) + bias)


@kernel
def backward(job: Job, step: int, part: int, scratch: Scratch) -> None:
    """LANES columns of `grad @ weights`, taken back through dropout and ReLU to the layer below."""
    layer, below, outputs = job.layer, job.below, job.layer.padded_outputs
    constant = shared_constant(layer.weight_tops, job.forward_grid)
    weights, each = layer.weights + part * LANES * LANES, layer.padded_inputs + 1
    for start in range(0, outputs, DEPTH):
        for at in range(0, min(DEPTH, outputs - start), LANES):
            transpose(weights + (start + at) * each, LANES, scratch.tile)
            round_into(scratch.panel + at * LANES, scratch.tile, LANES, constant)
        add_block(job, start, weights + (start + DEPTH) * each, LANES * each, scratch)
    top = simd.singles(0.0)
    for row in range(job.rows):
        at = row * layer.padded_inputs + part * LANES
        grad = simd.singles(simd.load(scratch.sums + row * LANES))
        if job.dropped:
            grad = grad * simd.load(layer.kept + at)
        grad = simd.where_above(grad, simd.load(below.z + at), 0.0)
        simd.store(below.grad + at, grad)
        top = simd.larger(top, simd.magnitude(grad))
    below.grad_tops[part] = simd.largest(top)


@helper
def round_columns(
    job: Job, source: Singles, width: int, constant: float, lists: int, scratch: Scratch
) -> Any:
    """Pass LANES columns through the panel, DEPTH rows at a time, and return their sums.

    Each block but the last is multiplied by its `lists` lists, for `column_sum` to finish.
    """
    terms, panel, sums, total = job.layer.by_column, scratch.panel, scratch.sums, simd.doubles(0.0)
    for start in range(0, job.rows, DEPTH):
        depth = min(DEPTH, job.rows - start)
        for row in range(depth):
            simd.prefetch(source + (start + row) * width)
        for row in range(depth):
            values = rounded(source + (start + row) * width, constant)
            simd.store(panel + row * LANES, values)
            total = total + values
        for column in range(lists if start + depth < job.rows else 0):
            summed = column_sum(terms, start // DEPTH, lists, column, scratch)
            simd.store(sums + column * LANES, summed)
    return total


@helper
def column_sum(terms: Terms, block: int, lists: int, column: int, scratch: Scratch) -> Any:
    """A column's products up to the end of the block that is in the panel."""
    before = simd.load(scratch.sums + column * LANES) if block else simd.doubles(0.0)
    return add_terms(before, terms, block * lists + column, scratch.panel)


@kernel
def update(job: Job, step: int, part: int, scratch: Scratch) -> None:
    """LANES outputs' gradients, `x.T @ grad`, each spent on its weights while in registers."""
    layer, last = job.layer, (job.rows - 1) // DEPTH
    first, grads = part * (layer.padded_inputs + 1), layer.grad + part * LANES
    constant = shared_constant(layer.grad_tops, job.backward_grid)
    lists = 0 if job.lists_gradient else layer.padded_inputs
    bias_grad = round_columns(job, grads, layer.padded_outputs, constant, lists, scratch)
    descend(job, step, (first + layer.padded_inputs) * LANES, simd.singles(bias_grad))
    if job.lists_gradient:
        return  # `update_transposed` moves the weights
    top = simd.singles(0.0)
    for column in range(layer.inputs):
        prefetch_state(job, (first + column + _AHEAD) * LANES)
        grad = simd.singles(column_sum(layer.by_column, last, lists, column, scratch))
        top = simd.larger(top, simd.magnitude(descend(job, step, (first + column) * LANES, grad)))
    layer.weight_tops[part] = simd.largest(top)


@kernel
def update_transposed(job: Job, step: int, part: int, scratch: Scratch) -> None:
    """LANES inputs' gradients as `grad.T @ x`, for an `x` with few zeros to skip."""
    layer, last, lists = job.layer, (job.rows - 1) // DEPTH, job.layer.padded_outputs
    constant = shared_constant(layer.x_tops, job.backward_grid)
    round_columns(job, layer.x + part * LANES, layer.padded_inputs, constant, lists, scratch)
    by_output, by_input, top = scratch.tile, scratch.tile + LANES * LANES, simd.singles(0.0)
    for output in range(0, layer.padded_outputs, LANES):
        square = output * (layer.padded_inputs + 1) + part * LANES * LANES
        for lane in range(LANES):
            prefetch_state(job, square + lane * LANES)
            grad = simd.singles(column_sum(layer.by_column, last, lists, output + lane, scratch))
            simd.store(by_output + lane * LANES, grad)
        transpose(by_output, LANES, by_input)
        for at in range(0, LANES * LANES, LANES):
            moved = descend(job, step, square + at, simd.load(by_input + at))
            top = simd.larger(top, simd.magnitude(moved))
    layer.weight_tops[part] = simd.largest(top)
