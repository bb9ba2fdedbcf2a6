"""The learning rate's schedules: those of `train.schedule`, and a model's own."""

import math
from collections.abc import Callable
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any, assert_never

import numpy as np
from torch import Tensor

from samebits.base.errors import SamebitsError
from samebits.base.portable import sin_cos
from samebits.pipeline.train.optimizers import round_to_float32
from samebits.pipeline.train.recipe import Recipe


def scheduled_rate(recipe: Recipe, epoch: int) -> float:
    """Return the rate of an epoch counted from 0. It would reach zero one epoch after the last."""
    done = epoch / recipe.epochs
    if recipe.schedule == "cosine":
        return recipe.lr * (1 + _cosine(done / 2)) / 2
    if recipe.schedule == "linear":
        return recipe.lr * (1 - done)
    if recipe.schedule == "constant":
        return recipe.lr
    assert_never(recipe.schedule)


def own_schedule_rate(
    recipe: Recipe, schedule: Callable[[int, int], Any], step: int, steps: int, file: Path
) -> float:
    """Return a step's rate under the function `schedule` of a model's `file`."""
    factor = schedule(step, steps)
    if not isinstance(factor, Real | Tensor) or not 0 <= float(factor) < math.inf:
        raise SamebitsError(
            f"`schedule` in {file} returned {factor!r} for step {step}. "
            "Return the learning rate's factor: a number of 0 or more."
        )
    # Rounding hides the last bits of the C library's cos and pow.
    return recipe.lr * round_to_float32(float(factor))


@lru_cache(maxsize=1024)
def _cosine(turns: float) -> float:
    return float(sin_cos(np.array([turns]))[1][0])
