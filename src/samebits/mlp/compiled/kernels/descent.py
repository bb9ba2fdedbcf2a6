"""SGD and AdamW, operation for operation as `mlp.optimizers` defines them."""

from typing import Any

import numpy as np

from samebits.mlp.compiled.kernels import intrinsics as simd
from samebits.mlp.compiled.kernels.declaring import helper, kernel
from samebits.mlp.compiled.records import Job, OptimizerState, Scratch


@helper
def zeroes_tiny_values(descent: OptimizerState, step: int) -> bool:
    return (descent.steps_before + step + 1) % descent.zeroing_period == 0


@kernel
def correct_bias(job: Job, step: int, part: int, scratch: Scratch) -> None:
    """Advance AdamW's scalars by a step."""
    descent, powers, one = job.descent, job.descent.powers, np.float32(1)
    powers[0] *= np.float32(descent.momentum)
    powers[1] *= np.float32(descent.beta2)
    descent.corrections[0] = np.float32(descent.lr) / (one - powers[0])
    descent.corrections[1] = one - powers[1]
    for at in range(2):
        if zeroes_tiny_values(descent, step) and powers[at] <= descent.tiny:
            powers[at] = 0


@helper
def prefetch_state(job: Job, at: int) -> None:
    simd.prefetch(job.layer.weights + at)
    simd.prefetch(job.layer.velocity + at)
    if job.descent.is_adamw:
        simd.prefetch(job.layer.squares + at)


@helper
def descend(job: Job, step: int, at: int, grad: Any) -> Any:
    """Move one vector of weights, and return it."""
    layer, descent = job.layer, job.descent
    weights = simd.load(layer.weights + at)
    velocity = simd.load(layer.velocity + at) * descent.momentum
    zeroes = zeroes_tiny_values(descent, step)
    if descent.is_adamw:
        velocity = velocity + grad * np.float32(1 - descent.momentum)
        squares = simd.load(layer.squares + at) * descent.beta2
        squares = squares + grad * grad * np.float32(1 - descent.beta2)
        direction = velocity / (simd.root(squares / descent.corrections[1]) + descent.epsilon)
        left = np.float32(1) - np.float32(descent.lr) * np.float32(descent.weight_decay)
        weights = weights * left - direction * descent.corrections[0]
        if zeroes:
            squares = simd.where_above(squares, squares, descent.tiny)
        simd.store(layer.squares + at, squares)
    else:
        if descent.weight_decay:
            grad = weights * descent.weight_decay + grad
        velocity = velocity + grad
        weights = weights - velocity * descent.lr
    if zeroes:
        weights = simd.where_above(weights, simd.magnitude(weights), descent.tiny)
        velocity = simd.where_above(velocity, simd.magnitude(velocity), descent.tiny)
    simd.store(layer.weights + at, weights)
    simd.store(layer.velocity + at, velocity)
    return weights
