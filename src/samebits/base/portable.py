"""Sums, products and trigonometry in numpy that round one way on every processor.

With the random `streams`, this is all the arithmetic that the stages before training use.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Floats = TypeVar("Floats", np.ndarray, "Tensor")

_STREAMED_VALUES = 1 << 17
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(9)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(9)]


def polynomial(x: Floats, coefficients: Sequence[float]) -> Floats:
    """Horner's rule, lowest power first, with each multiply and add rounded on its own."""
    result = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result += coefficient
        result *= x
    result += coefficients[0]
    return result


def sin_cos(turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sine and cosine of angles given in whole turns, where range reduction is exact."""
    quarters = np.rint(turns * 4)
    angle = (turns - quarters / 4) * math.tau
    sine = angle * polynomial(angle * angle, _SINE)
    cosine = polynomial(angle * angle, _COSINE)
    quadrant = quarters.astype(np.int64) % 4
    return (
        np.choose(quadrant, [sine, cosine, -sine, -cosine]) + 0.0,
        np.choose(quadrant, [cosine, -sine, -cosine, sine]) + 0.0,
    )


def ordered_sum(values: np.ndarray) -> np.ndarray:
    """Return the float64 sum over the first axis, added pairwise in one fixed order."""
    level = np.array(values, dtype=np.float64)
    n = len(level)
    if n == 0:
        return np.zeros(level.shape[1:])
    while n > 1:
        half = n // 2
        level[:half] += level[n - half : n]
        n -= half
    return np.asarray(level[0] + 0.0)


def streamed_sum(read: Callable[[int, int], np.ndarray], count: int) -> float:
    """Return `ordered_sum` of `count` values, in bounded memory.

    `read(start, end)` gives those from `start` to before `end`, as a new float64 vector.
    """
    if count <= _STREAMED_VALUES:
        return float(ordered_sum(read(0, count)))
    half = count // 2
    rest = count - half

    def folded(start: int, end: int) -> np.ndarray:
        level, paired = read(start, end), min(end, half)
        if start < paired:
            level[: paired - start] += read(start + rest, paired + rest)
        return level

    return streamed_sum(folded, rest)


def ordered_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean over the first axis, from `ordered_sum`."""
    return ordered_sum(values) / len(values)


def ordered_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `a @ b` for float32 matrices, in float64: exact terms, added first to last."""
    result = np.zeros((len(a), b.shape[1]))
    for column, row in zip(a.T.astype(np.float64), b.astype(np.float64), strict=True):
        result += column[:, None] * row
    return result


def canonical(values: np.ndarray) -> np.ndarray:
    """Return a copy with every zero positive and every NaN the same. Devices differ in both."""
    values = np.array(values, order="C")
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            values += 0
            if np.isnan(values.min(initial=0)):
                values[np.isnan(values)] = np.nan
    return values
