"""`interpolate`: nearest, linear and cubic, with or without antialiasing."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.mode.numerics.resampling import Recipe, Taps, resample
from samebits.mode.refusal import UnsupportedError
from samebits.mode.rules.registry import Sizes, rule

Kernel = Callable[[float], float]


def _triangle(distance: float) -> float:
    return max(0.0, 1 - distance)


def _cubic(a: float, distance: float) -> float:
    if distance < 1:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * a if distance < 2 else 0.0


def _step(size: int, outputs: int, corners: bool, scale: float | None) -> float:
    """Return the distance between two outputs, in inputs."""
    if corners:
        return (size - 1) / (outputs - 1) if outputs > 1 else 0.0
    return 1 / scale if scale else size / outputs


def _nearest_taps(offset: float, size: int, outputs: int, scale: float | None) -> Taps:
    # torch picks the source in float32, and a finer calculation would pick others.
    step = np.float32(_step(size, outputs, False, scale))
    sources = (np.arange(outputs, dtype=np.float32) + np.float32(offset)) * step
    return [[(min(int(source), size - 1), 1.0)] for source in sources]


def _interpolating_taps(
    kernel: Kernel, radius: int, size: int, outputs: int, corners: bool, scale: float | None
) -> Taps:
    step, taps = _step(size, outputs, corners, scale), []
    for output in range(outputs):
        centre = output * step if corners else (output + 0.5) * step - 0.5
        near = range(math.floor(centre) - radius + 1, math.floor(centre) + radius + 1)
        weighted = [(min(max(i, 0), size - 1), kernel(abs(i - centre))) for i in near]
        taps.append([tap for tap in weighted if tap[1]])
    return taps


def _smoothing_taps(
    kernel: Kernel, radius: int, size: int, outputs: int, corners: bool, scale: float | None
) -> Taps:
    step, taps = _step(size, outputs, corners, scale), []
    stretch = max(step, 1.0)
    for output in range(outputs):
        centre, reach = (output + 0.5) * step, radius * stretch
        near = range(max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), size))
        weights = [kernel(abs(i + 0.5 - centre) / stretch) for i in near]
        whole = math.fsum(weights)
        taps.append([(i, w / whole) for i, w in zip(near, weights, strict=True) if w])
    return taps


def _recipes(
    taps: Callable[..., Taps], has_corners: bool, shape: Sizes, space: Sizes, options: Sequence[Any]
) -> list[Recipe]:
    if min(*space, *shape[2:]) < 1:
        raise RuntimeError(f"Input and output sizes should be greater than 0: {shape}, {space}")
    corners, scales = (options[:1], options[1:]) if has_corners else ((), options)
    axes = zip(shape[2:], space, [*scales, *[None] * len(space)], strict=False)
    return [(taps, (size, outputs, *corners, scale)) for size, outputs, scale in axes]


def _register(name: str, taps: Callable[..., Taps], *, has_corners: bool) -> None:
    @rule(name)
    def forward(x: Tensor, space: Sizes, *options: Any) -> Tensor:
        if has_corners and x.dtype == torch.uint8:
            # What torchvision does itself on a processor without AVX2, and on a GPU.
            return forward(x.float(), space, *options).clamp_(0, 255).round_().byte()
        if has_corners and not x.is_floating_point():
            raise UnsupportedError(f"it uses {x.dtype}. Convert the image to float32 first")
        return resample(x, _recipes(taps, has_corners, x.shape, space, options))

    @rule(f"{name}_backward")
    def backward(grad: Tensor, space: Sizes, shape: Sizes, *options: Any) -> Tensor:
        return resample(grad, _recipes(taps, has_corners, shape, space, options), adjoint=True)


for _rank, _linear in enumerate(["linear", "bilinear", "trilinear"], 1):
    _register(f"upsample_nearest{_rank}d", partial(_nearest_taps, 0.0), has_corners=False)
    _register(f"_upsample_nearest_exact{_rank}d", partial(_nearest_taps, 0.5), has_corners=False)
    _register(
        f"upsample_{_linear}{_rank}d", partial(_interpolating_taps, _triangle, 1), has_corners=True
    )
for _name, _taps in {
    "upsample_bicubic2d": partial(_interpolating_taps, partial(_cubic, -0.75), 2),
    "_upsample_bilinear2d_aa": partial(_smoothing_taps, _triangle, 1),
    "_upsample_bicubic2d_aa": partial(_smoothing_taps, partial(_cubic, -0.5), 2),
}.items():
    _register(_name, _taps, has_corners=True)
