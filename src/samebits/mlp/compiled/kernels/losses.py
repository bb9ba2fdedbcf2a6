"""Each row's loss and its gradient, as `on_grid.py` and `elementary.py` define them."""

import math

import numpy as np

from samebits.mlp.compiled.kernels import intrinsics as simd
from samebits.mlp.compiled.kernels.declaring import helper, kernel
from samebits.mlp.compiled.kernels.grids import exact_total
from samebits.mlp.compiled.kernels.inputs import read_example
from samebits.mlp.compiled.records import Job, Scratch, Singles
from samebits.mlp.compiled.target import LANES

_LN2 = float.fromhex("0x1.62e42fefa39efp-1")
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_LEAST_EXPONENT = -700.0
_EXP = np.array([1 / math.factorial(k) for k in range(9)])
_LOG = np.array([2 / (2 * k + 1) for k in range(6)])
_TO_WHOLE = 1.5 * 2.0**52  # adding it rounds to a whole number, which the low bits then hold


@helper
def exp(x: float) -> float:
    x = _LEAST_EXPONENT if x < _LEAST_EXPONENT else x
    doublings = x * (1 / _LN2) + _TO_WHOLE
    x -= (doublings - _TO_WHOLE) * _LN2
    result = x * _EXP[8]
    for k in range(7, 0, -1):
        result = (result + _EXP[k]) * x
    return (result + _EXP[0]) * simd.from_bits((simd.bits_of(doublings) + 1023) << 52)


@helper
def log(x: float) -> float:
    doublings = (simd.bits_of(x) - _ROOT_HALF_BITS) >> 52
    near_one = simd.from_bits(simd.bits_of(x) - (doublings << 52))
    z = (near_one - 1.0) / (near_one + 1.0)
    result = z * z * _LOG[5]
    for k in range(4, 0, -1):
        result = (result + _LOG[k]) * (z * z)
    return (result + _LOG[0]) * z + doublings * _LN2


@helper
def cross_entropy(job: Job, place: int, z: Singles, grad: Singles, scratch: Scratch) -> float:
    data, classes, powers, weighted = job.data, job.layer.outputs, scratch.sums, scratch.panel
    label, best = data.labels[data.order[place]], 0
    for at in range(classes):
        if z[at] > z[best]:
            best = at
    data.hits[place], weight = best == label, data.loss_weights[data.order[place]] * 1.0
    for at in range(classes):
        shifted = z[at] * 1.0 - z[best]
        powers[at] = exp(shifted)
        weighted[at] = shifted * (data.label_share if at == label else data.other_share)
    normaliser = exact_total(powers, classes, job.loss_grid)
    for at in range(classes):
        wanted = data.label_share if at == label else data.other_share
        grad[at] = (powers[at] / normaliser - wanted) * ((1 / job.rows) * weight)
    return (log(normaliser) - exact_total(weighted, classes, job.loss_grid)) * weight


@helper
def squared_error(job: Job, place: int, z: Singles, grad: Singles, scratch: Scratch) -> float:
    data, outputs, squares = job.data, job.layer.outputs, scratch.sums
    targets = scratch.tile if data.rebuilds_input else data.targets + data.order[place] * outputs
    if data.rebuilds_input:
        read_example(data, data.order[place], 0, 0, targets)
    weight = data.loss_weights[data.order[place]] * 1.0
    share = ((1 / job.rows) * weight) * (1 / outputs)
    for at in range(outputs):
        error = z[at] * 1.0 - targets[at]
        squares[at] = error * error
        grad[at] = share * error + share * error
    return exact_total(squares, outputs, job.loss_grid) * (1 / outputs) * weight


@kernel
def score(job: Job, step: int, group: int, scratch: Scratch) -> None:
    """A group of rows' losses, and the gradient of the batch's mean loss."""
    layer, width, top = job.layer, job.layer.padded_outputs, simd.singles(0.0)
    for row in range(group * job.group, min(job.rows, (group + 1) * job.group)):
        place, z, grad = step * job.stride + row, layer.z + row * width, layer.grad + row * width
        if job.data.classifies:
            job.data.losses[place] = cross_entropy(job, place, z, grad, scratch)
        else:
            job.data.losses[place] = squared_error(job, place, z, grad, scratch)
        for at in range(0, width, LANES):
            top = simd.larger(top, simd.magnitude(simd.load(grad + at)))
    layer.grad_tops[group] = simd.largest(top)
