"""The rows of one split, as compact as they can be kept for a model."""

from dataclasses import dataclass

import numpy as np

from samebits.data.streaming import Rows, select_rows


@dataclass(frozen=True)
class PixelScale:
    """Turns uint8 pixels into `(pixel / maximum - mean) / std`, by channel."""

    maximum: int = 255
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


@dataclass(frozen=True)
class Examples:
    """`x` is float32, or uint8 images with their `pixels` scale.

    `y` is int64 classes, a float32 matrix, or None when the input is its own target.
    """

    x: Rows
    y: np.ndarray | None
    pixels: PixelScale | None = None
    weights: np.ndarray | None = None  # float32: what each row's loss counts for

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray | slice) -> "Examples":
        y, weights = (None if array is None else array[rows] for array in (self.y, self.weights))
        return Examples(select_rows(self.x, rows), y, self.pixels, weights)

    @property
    def classifies(self) -> bool:
        return self.y is not None and self.y.dtype.kind == "i"
