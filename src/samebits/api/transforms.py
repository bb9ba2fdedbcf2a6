"""Apply a user's transforms: to the kind of image they expect, and under their own seed."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image

Transform = Callable[[Any], Any]


@contextmanager
def seeded(stream: int) -> Iterator[None]:
    """Seed the global generators that transforms draw from, and put them back afterwards."""
    before = torch.get_rng_state(), np.random.get_state(), random.getstate()
    torch.default_generator.manual_seed(stream % 2**63)
    np.random.seed(stream % 2**32)
    random.seed(stream)
    try:
        yield
    finally:
        torch.set_rng_state(before[0])
        np.random.set_state(before[1])
        random.setstate(before[2])


def wants_pil(transform: Transform, image: torch.Tensor) -> bool:
    """Whether a transform refuses a tensor, as any does that has `ToTensor` in it."""
    try:
        with seeded(0):
            transform(image)
    except (TypeError, AttributeError):
        return True
    return False


def to_pil(pixels: np.ndarray, maximum: int) -> Image.Image:
    """uint8 (C, H, W) whose brightest possible value is `maximum`."""
    stretched = ((pixels.astype(np.int32) * 255 + maximum // 2) // maximum).astype(np.uint8)
    return Image.fromarray(stretched[0] if len(pixels) == 1 else stretched.transpose(1, 2, 0))
