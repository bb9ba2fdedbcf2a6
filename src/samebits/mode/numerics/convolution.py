"""Convolutions and their gradients. Each is a product of windows, read in place."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from torch import Tensor

from samebits.mode import kernels
from samebits.mode.definition import Axis, Contraction
from samebits.mode.numerics.windows import Window

Sizes = Sequence[int]


def correlate(x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
    """Convolve `x`. A result's terms run over the input channels, and in each over the taps."""
    shape = x.shape[0], weight.shape[0], *window.positions(window.padded(x.shape[2:]))
    if x.numel() == 0 or weight.numel() == 0:
        return x.new_zeros(shape)
    images = _Images.of(x, groups, weight.shape[0], window.padding, window.padding)
    result = x.new_empty(shape)
    if any(y.movedim(1, -1).is_contiguous() and not y.is_contiguous() for y in (x, weight)):
        result = x.new_empty(shape[0], *shape[2:], shape[1]).movedim(-1, 1)  # as in torch
    images.contract(_windows(images, weight, result, window), weight, result)
    return result


def weight_gradient(x: Tensor, grad: Tensor, window: Window, groups: int) -> Tensor:
    """Return the gradient of `correlate`'s weight, summed by sample and then by position."""
    shape = grad.shape[1], x.shape[1] // groups, *window.kernel
    if x.numel() == 0 or grad.numel() == 0:
        return x.new_zeros(shape)
    images = _Images.of(x, groups, shape[0], window.padding, window.padding)
    result = x.new_empty(shape)
    batch, terms, columns, rows = (
        tuple(Axis(size, a, out, b) for size, a, b, out in axes)
        for axes in _windows(images, result, grad, window)[:4]
    )
    images.contract(Contraction(batch, rows, columns, terms), grad, result)
    return result


def correlate_transposed(
    x: Tensor, weight: Tensor, window: Window, groups: int, space: Sizes
) -> Tensor:
    """Return the adjoint of `correlate` on images of size `space`: a transposed convolution.

    A pixel's terms run over the channels of `x`, and in each over the taps that the stride lets
    reach that pixel. Pixels with the same taps make one product.
    """
    depth, shape = weight.shape[1], (x.shape[0], weight.shape[1] * groups, *space)
    if x.numel() == 0 or weight.numel() == 0:
        return x.new_zeros(shape)
    axes = window.kernel, window.stride, window.padding, window.dilation
    phases = list(map(_phases, space, *axes))
    is_covered = all(sum(p.pixels for p in own) == n for own, n in zip(phases, space, strict=True))
    result = x.new_empty(shape) if is_covered else x.new_zeros(shape)
    before = [max([0, *(p.back * (p.taps - 1) - p.source for p in own)]) for own in phases]
    after = [
        max([0, *(p.source + p.pixels - size for p in own)])
        for own, size in zip(phases, x.shape[2:], strict=True)
    ]
    images, inputs = _Images.of(x, groups, shape[1], before, after), weight.shape[0] // groups
    a, b, out = images.view.stride(), weight.stride(), result.stride()
    for chosen in itertools.product(*phases):
        rows = [Axis(x.shape[0], a[0], 0, out[0])]
        terms = [Axis(inputs, a[2], b[0])]
        starts = [0, 0, 0]
        for n, phase in enumerate(chosen):
            steps = a[3 + n], b[2 + n], out[2 + n]
            rows.append(Axis(phase.pixels, steps[0], 0, steps[2] * window.stride[n]))
            terms.append(Axis(phase.taps, -phase.back * steps[0], phase.tap_step * steps[1]))
            for operand, first in enumerate((before[n] + phase.source, phase.tap, phase.pixel)):
                starts[operand] += first * steps[operand]
        batch = Axis(groups, a[1], b[0] * inputs, out[1] * depth)
        columns = Axis(depth, 0, b[1], out[1])
        how = Contraction((batch,), tuple(rows), (columns,), tuple(terms), tuple(starts))  # type: ignore[arg-type]
        images.contract(how, weight, result)
    return result


class _Phase(NamedTuple):
    """Along one axis: pixels a stride apart, and the taps that reach them."""

    pixel: int  # the first
    pixels: int
    tap: int  # the first
    taps: int
    tap_step: int
    source: int  # the position from which the first tap reaches the first pixel
    back: int  # how many positions earlier each further tap does


@lru_cache(1024)
def _phases(size: int, kernel: int, stride: int, padding: int, dilation: int) -> list[_Phase]:
    found = []
    for pixel in range(min(stride, size)):
        taps = [tap for tap in range(kernel) if (pixel + padding - tap * dilation) % stride == 0]
        if taps:
            step = taps[1] - taps[0] if len(taps) > 1 else 0
            source = (pixel + padding - taps[0] * dilation) // stride
            back = step * dilation // stride
            pixels = len(range(pixel, size, stride))
            found.append(_Phase(pixel, pixels, taps[0], len(taps), step, source, back))
    return found


class _Images(NamedTuple):
    view: Tensor  # shaped (samples, groups, channels, *space), with the padding
    has_slack: bool

    @classmethod
    def of(cls, x: Tensor, groups: int, outputs: int, before: Sizes, after: Sizes) -> "_Images":
        grouped = x.unflatten(1, (groups, -1))
        # With few outputs in a group, a CPU's vectors run along the groups instead.
        groups_last = x.is_cpu and outputs // groups < min(groups, 16)
        if not (groups_last or any(before) or any(after)):
            return cls(grouped, False)
        space = map(sum, zip(before, x.shape[2:], after, strict=True))
        shape = grouped.shape[:3] + tuple(space)
        memory = x.new_zeros(shape.numel() + kernels.SLACK)[: shape.numel()]
        if groups_last:
            padded = memory.view(shape[0], *shape[3:], shape[2], groups).movedim((-1, -2), (1, 2))
        else:
            padded = memory.view(shape)
        start = sum(map(int.__mul__, before, padded.stride()[3:]))
        kernels.copy(grouped, padded.as_strided(grouped.shape, padded.stride(), start))
        return cls(padded, True)

    def contract(self, how: Contraction, other: Tensor, result: Tensor) -> None:
        kernels.contract(how, self.view, other, result, self.has_slack)


def _windows(images: _Images, weight: Tensor, result: Tensor, window: Window) -> Contraction:
    a, b, out = images.view.stride(), weight.stride(), result.stride()
    samples, groups, depth = images.view.shape[:3]
    outputs = weight.shape[0] // groups
    positions = zip(result.shape[2:], a[3:], window.stride, out[2:], strict=True)
    taps = zip(window.kernel, a[3:], window.dilation, b[2:], strict=True)
    return Contraction(
        batch=(Axis(groups, a[1], b[0] * outputs, out[1] * outputs),),
        rows=(Axis(samples, a[0], 0, out[0]), *(Axis(n, x * s, 0, y) for n, x, s, y in positions)),
        columns=(Axis(outputs, 0, b[0], out[1]),),
        terms=(Axis(depth, a[2], b[1]), *(Axis(n, x * d, w) for n, x, d, w in taps)),
    )
