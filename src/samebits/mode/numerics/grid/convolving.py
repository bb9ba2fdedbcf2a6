"""Convolution as a direct sum: windows are laid out as a matrix, for an exact product.

No vendor's convolution is called, since it may choose Winograd's algorithm or an FFT.

Rounding an image before its windows are copied out saves most of the work, but gives the whole
image one grid. So that is done only for images whose scale is even, and `product` takes the rest.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from samebits.mode.numerics.basic import binade, peak
from samebits.mode.numerics.grid.products import product, product_bits, snap_, units, watched_snap_
from samebits.mode.numerics.windows import Window

_EVEN_WITHIN = 1024.0
_FEW_POSITIONS = 16


def correlate(x: Tensor, weight: Tensor, window: Window, groups: int) -> Tensor:
    """The forward pass. A sample's result does not depend on the other samples."""
    positions = window.positions(window.padded(x.shape[2:]))
    filters = weight.movedim(1, -1).reshape(groups, len(weight) // groups, -1)
    if not _saves_work(x, window):
        return _on_many_grids(x, filters, window, positions)
    channel_peaks, is_even = _survey(x, window)
    is_even &= _even(channel_peaks) & peak(filters).isfinite()
    unit = binade(channel_peaks.amax(1)).view(-1, *[1] * (x.ndim - 1))
    if is_even.all():
        return _on_one_grid(x, unit, filters, window, positions)
    result = x.new_empty(len(x), len(weight), *positions)
    result[is_even] = _on_one_grid(x[is_even], unit[is_even], filters, window, positions)
    result[~is_even] = _on_many_grids(x[~is_even], filters, window, positions)
    return result


def _on_one_grid(
    x: Tensor, unit: Tensor, filters: Tensor, window: Window, positions: Sequence[int]
) -> Tensor:
    groups, outputs, terms = filters.shape
    result, bits = x.new_empty(len(x), groups * outputs, *positions), product_bits(terms)
    filters = snap_(filters.double(), units(filters, 2), bits)
    unroll = _Unroller(window, groups, positions)
    for chunk in _chunks(len(x), positions, groups * terms):
        windows = unroll(snap_(x[chunk].double(), unit[chunk], bits))
        if windows.is_contiguous():
            wide = torch.bmm(filters, windows)
        else:  # BLAS is up to three times as fast if the large operand is not transposed
            wide = torch.bmm(windows.mT, filters.mT).mT
        result[chunk] = _as_images(wide, positions)
    return result.add_(0.0)


def _on_many_grids(x: Tensor, filters: Tensor, window: Window, positions: Sequence[int]) -> Tensor:
    groups, outputs, terms = filters.shape
    result = x.new_empty(len(x), groups * outputs, *positions)
    unroll = _Unroller(window, groups, positions)
    for chunk in _chunks(len(x), positions, groups * terms):
        result[chunk] = _as_images(product(filters, unroll(x[chunk])), positions)
    return result


def spread(x: Tensor, weight: Tensor, window: Window, groups: int, space: Sequence[int]) -> Tensor:
    """The adjoint of `correlate` on images of size `space`: a transposed convolution."""
    channels, positions = weight.shape[1] * groups, x.shape[2:]
    grouped = weight.unflatten(0, (groups, -1))
    border = tuple(reach - p for reach, p in zip(window.reach, window.padding, strict=True))
    if (
        max(window.stride) == 1
        and min(border) >= 0
        and math.prod(positions) > _FEW_POSITIONS
        and window.positions(window.padded(space)) == list(positions)
    ):
        mirrored = grouped.transpose(1, 2).flatten(0, 1).flip(list(range(2, x.ndim)))
        reverse = Window(window.kernel, window.stride, border, window.dilation)
        return correlate(x, mirrored, reverse, groups)
    result = x.new_empty(len(x), channels, *space)
    for chunk in _chunks(len(x), positions, channels * window.taps):
        windows = product(grouped.flatten(2).mT, _as_matrices(x[chunk], groups, x.dtype))
        windows = windows.view(channels, *window.kernel, -1, *positions).movedim(x.ndim - 1, 0)
        result[chunk] = window.overlay(windows, space)
    return result


def weight_gradient(x: Tensor, grad: Tensor, window: Window, groups: int) -> Tensor:
    """The gradient of `correlate`'s weight: exact sums over chunks of samples, added in order."""
    outputs, depth, positions = grad.shape[1], x.shape[1] // groups, grad.shape[2:]
    is_even = [False] * len(x)
    if _saves_work(x, window):
        x_peaks, suits = _survey(x, window)
        grad_peaks = peak(grad.flatten(2), 2).squeeze(2)
        is_even = (suits & _even(x_peaks.amax(1)[None]) & grad_peaks.amax().isfinite()).tolist()
    result = x.new_zeros(groups, outputs // groups, window.taps * depth, dtype=torch.float64)
    unroll = _Unroller(window, groups, positions)
    for chunk in _chunks(len(x), positions, x.shape[1] * window.taps):
        if all(is_even[chunk]):  # one grid for each channel
            rows = _as_matrices(grad[chunk], groups, torch.float64)
            bits = product_bits(rows.shape[2])
            watched_snap_(rows, binade(grad_peaks[chunk].amax(0)).view(groups, -1, 1), bits, 2)
            unit = binade(x_peaks[chunk].amax(0)).view(-1, *[1] * len(positions))
            result += torch.bmm(rows, unroll(snap_(x[chunk].double(), unit, bits)).mT)
        else:
            result += product(_as_matrices(grad[chunk], groups, x.dtype), unroll(x[chunk]).mT)
    gradient = result.view(outputs, *window.kernel, depth).movedim(-1, 1)
    return x.new_empty(gradient.shape).copy_(gradient)


def _saves_work(x: Tensor, window: Window) -> bool:
    """Whether each value is in so many windows that it pays to round it before copying."""
    positions = math.prod(window.positions(window.padded(x.shape[2:])))
    return x.dtype == torch.float32 and window.overlaps and positions > _FEW_POSITIONS


def _survey(x: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """The peak of each channel of each sample, and whether a sample's windows are even."""
    magnitudes = x.abs()
    channel_peaks = magnitudes.flatten(2).amax(2)
    window_peaks = window.largest(magnitudes.amax(1, keepdim=True)).flatten(1)
    # A stride can skip pixels, which set the grid all the same.
    return channel_peaks, _even(torch.cat([window_peaks, channel_peaks.amax(1, keepdim=True)], 1))


def _even(peaks: Tensor) -> Tensor:
    """For each row: is every value finite, and either zero or not far below the largest?"""
    largest = peaks.amax(1)
    smallest = torch.threshold(peaks, 0.0, math.inf).amin(1)
    return (smallest * _EVEN_WITHIN >= largest) & (largest < math.inf)


def _chunks(samples: int, positions: Sequence[int], terms: int) -> Iterator[slice]:
    """Enough samples to keep a matrix product busy, and else few enough to stay in cache.

    These sizes decide the bits of `weight_gradient`.
    """
    step = max(1, max(1024, (1 << 18) // terms) // math.prod(positions))
    return (slice(start, start + step) for start in range(0, samples, step))


class _Unroller:
    """Lays images' windows out as (groups, taps * channels, samples * positions).

    Each result overwrites the last, which keeps the memory in cache.
    """

    def __init__(self, window: Window, groups: int, positions: Sequence[int]) -> None:
        self._window, self._groups, self._positions = window, groups, positions
        self._fits: tuple[int, torch.dtype] | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if self._fits != (len(images), images.dtype):
            self._allocate(images)
        self._interior.copy_(images)
        self._copies.copy_(self._windows)
        return self._matrices

    def _allocate(self, images: Tensor) -> None:
        rank, depth = len(self._positions), images.shape[1] // self._groups
        # Windows are copied out fastest in long runs: of channels, or else of pixels.
        by_channel = depth >= 8
        padded = self._window.blank(images, channels_last=by_channel)
        windows = self._window.view(padded, self._positions).unflatten(1, (self._groups, depth))
        terms, places = [*range(3, 3 + rank), 2], [0, *range(3 + rank, 3 + 2 * rank)]
        self._windows = windows.permute(1, *(places + terms if by_channel else terms + places))
        self._copies = images.new_empty(self._windows.shape)
        size = self._window.taps * depth
        if by_channel:
            self._matrices = self._copies.view(self._groups, -1, size).mT
        else:
            self._matrices = self._copies.view(self._groups, size, -1)
        self._interior, self._fits = self._window.interior(padded), (len(images), images.dtype)


def _as_matrices(images: Tensor, groups: int, dtype: torch.dtype) -> Tensor:
    """A copy shaped (groups, channels, samples * positions)."""
    copy = images.transpose(0, 1).to(dtype, copy=True, memory_format=torch.contiguous_format)
    return copy.view(groups, images.shape[1] // groups, -1)


def _as_images(matrices: Tensor, positions: Sequence[int]) -> Tensor:
    return matrices.flatten(0, 1).unflatten(1, (-1, *positions)).transpose(0, 1)
