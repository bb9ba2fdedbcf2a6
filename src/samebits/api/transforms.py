"""Give a user's transform the kind of image that it expects: a tensor, or a PIL image."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from samebits.nn.seeding import seeded

Transform = Callable[[Any], Any]


def wants_pil(transform: Transform, image: torch.Tensor) -> bool:
    """Whether a transform refuses a tensor, as any does that has `ToTensor` in it."""
    try:
        with seeded(0):
            transform(image)
    except (TypeError, AttributeError):
        return True
    return False


def to_pil(pixels: np.ndarray, maximum: int) -> Image.Image:
    """Return a PIL image of uint8 (C, H, W), stretched so that `maximum` is white."""
    stretched = ((pixels.astype(np.int32) * 255 + maximum // 2) // maximum).astype(np.uint8)
    return Image.fromarray(stretched[0] if len(pixels) == 1 else stretched.transpose(1, 2, 0))
