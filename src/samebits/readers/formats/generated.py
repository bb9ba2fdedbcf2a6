"""Generated sets. Option: `shape`, one of square, spiral, circle, complex6, multivariatenormal."""

from collections.abc import Callable, Iterator

import numpy as np

from samebits.base.errors import SamebitsError, choices
from samebits.base.memory import require_memory
from samebits.base.portable import ordered_product, sin_cos
from samebits.base.spelling import setting
from samebits.data.decoded import Factor
from samebits.readers.contents import Contents, Request

SETTINGS = {"seed", "n", "std"}

_NORMAL_WIDTH = 140
_COMPLEX6 = ("square", "wide_spiral", "outer_circle", "inner_circle", "tight_spiral")


def _circle(n: int, centre: tuple[float, float] = (0, 0), radius: float = 1) -> np.ndarray:
    sine, cosine = sin_cos(_sweep(n))
    return np.column_stack([cosine, sine]) * radius + centre


def _spiral(n: int, centre: tuple[float, float] = (0, 0), growth: float = 0.2) -> np.ndarray:
    turns = 4 * _sweep(n)
    sine, cosine = sin_cos(turns)
    return np.column_stack([cosine, sine]) * (growth * 2 * np.pi * turns)[:, None] + centre


def _square(n: int, corner: tuple[float, float] = (-1, -1), side: float = 2) -> np.ndarray:
    half, rest = n // 2, n - n // 2
    bottom_and_top = np.column_stack([_sweep(half), np.arange(half) % 2])
    right_and_left = np.column_stack([1 - np.arange(rest) % 2, _sweep(rest)])
    return np.vstack([bottom_and_top, right_and_left]) * side + corner


def _sweep(n: int) -> np.ndarray:
    return np.arange(n) / (n - 1)


_CURVES: dict[str, Callable[[int], np.ndarray]] = {
    "square": _square,
    "spiral": _spiral,
    "circle": _circle,
}


def read(request: Request) -> Contents:
    shape, settings = request.options.get("shape"), request.settings
    n, std = settings.n or 10_000, 0.05 if settings.std is None else settings.std
    random = np.random.RandomState(settings.seed)
    no_labels: np.ndarray = np.empty((n, 0), np.int32)

    def normal(deviation: float, *size: int) -> np.ndarray:
        # The last bit of a float64 draw moves with the C library's log; float32 drops that bit.
        return random.normal(0, deviation, size).astype(np.float32)

    def noisy(clean: np.ndarray) -> np.ndarray:
        return np.asarray(clean + normal(std, 2, len(clean)).T)

    if shape == "multivariatenormal":
        mixing = normal(std, _NORMAL_WIDTH, _NORMAL_WIDTH)

        def blocks() -> Iterator[np.ndarray]:
            for start in range(0, n, 256):
                yield ordered_product(normal(1, min(256, n - start), _NORMAL_WIDTH), mixing.T)

        columns = [f"x{place}" for place in range(_NORMAL_WIDTH)]
        return Contents((n, _NORMAL_WIDTH), np.float32, blocks(), [], no_labels, columns)

    require_memory(160 * n, setting("decode.n", n), "Lower it.")
    if shape in _CURVES:
        clean = _CURVES[shape](n)
        points, factors, labels = noisy(clean), [], no_labels
    elif shape == "complex6":
        each = (n // 5 + 2) // 2 * 2
        curves = [
            _square(each, (-5, 0.5), 4),
            _spiral(each, (5, 0), 0.2),
            _circle(each, (14, 0), 2.8),
            _circle(each, (14, 0), 1.2),
            _spiral(each, (-4, -2), 0.15),
        ]
        drawn = {label: noisy(curves[label]) for label in (0, 4, 1, 2, 3)}  # the published order
        clean, points = np.vstack(curves)[:n], np.vstack([drawn[k] for k in range(5)])[:n]
        factors, labels = [Factor("shape", _COMPLEX6)], np.arange(n)[:, None] // each
    else:
        known = choices([*_CURVES, "complex6", "multivariatenormal"], shape)
        raise SamebitsError(f"source.yaml: options.shape is {shape!r}. {known}")
    clean = clean.astype(np.float32)
    return Contents((n, 2), np.float32, [points], factors, labels, ["x", "y"], clean)
