"""`grid_sample` and `affine_grid`, on which spatial transformers and image rotations rest."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.mode.calls.registry import replaces
from samebits.mode.refusal import require
from samebits.mode.rules.registry import check_same_type

_LINEAR, _NEAREST, _CUBIC = 0, 1, 2  # ATen's codes
_ZEROS, _REFLECTION = 0, 2


@replaces(torch.affine_grid_generator)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    lines = []
    for n in size[2:]:
        end = 0.0 if n == 1 else 1.0 if align_corners else (n - 1) / n
        lines.append(torch.linspace(-end, end, n, dtype=theta.dtype, device=theta.device))
    axes = torch.meshgrid(*lines, indexing="ij")
    points = torch.stack([*reversed(axes), torch.ones_like(axes[0])], -1).flatten(0, -2)
    return (points.expand(len(theta), -1, -1) @ theta.mT).unflatten(1, size[2:])


def _apply_padding(where: Tensor, size: int, low: float, span: int, padding: int) -> Tensor:
    """Return the padded position in pixels, for one measured from the picture's edge, `low`."""
    if padding == _REFLECTION and span:
        where = span - (where.abs().remainder(2 * span) - span).abs()
    return where + low if padding == _ZEROS else (where + low).clamp(0, size - 1)


def _cubic(gap: Tensor, is_near: bool) -> Tensor:
    """Keys' kernel, with torch's -0.75."""
    if is_near:
        return (gap * 1.25 - 2.25) * gap * gap + 1
    return ((gap * -0.75 + 3.75) * gap - 6) * gap + 3


def _find_neighbours(
    where: Tensor, size: int, mode: int, padding: int, corners: bool
) -> list[tuple[Tensor, Tensor]]:
    low, span = (0.0, size - 1) if corners else (-0.5, size)
    where = (where + 1) * (span / 2)
    if mode == _CUBIC:  # which pads each pixel, and not the place
        below = (where.detach() + low).floor()
        gap = where + low - below
        return [
            (
                _apply_padding(below + (n - low), size, low, span, padding).long(),
                _cubic(gap - n if n < 1 else n - gap, n in (0, 1)),
            )
            for n in (-1, 0, 1, 2)
        ]
    where = _apply_padding(where, size, low, span, padding)
    if mode == _NEAREST:
        return [(where.round().long(), where * 0 + 1)]
    below = where.detach().floor()
    return [(below.long(), below + 1 - where), (below.long() + 1, where - below)]


@replaces(torch.grid_sampler, torch.grid_sampler_2d, torch.grid_sampler_3d)
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    check_same_type(x, grid)
    fits = x.ndim == grid.ndim == grid.shape[-1] + 2 and len(x) == len(grid)
    require(fits and x.ndim in (4, 5), f"a grid of {grid.shape} cannot sample {x.shape}")
    require(mode != _CUBIC or x.ndim == 4, "bicubic interpolation only supports 4D input")
    space, pixels = x.shape[2:], x.flatten(2)
    axes = [
        _find_neighbours(where, size, mode, padding, corners)
        for where, size in zip(grid.flatten(1, -2).unbind(-1)[::-1], space, strict=True)
    ]
    result = x.new_zeros(())
    for corner in itertools.product(*axes):
        place, share = torch.zeros_like(corner[0][0]), x.new_ones(())
        for (index, weight), size in zip(corner, space, strict=True):
            place = place * size + index.clamp(0, size - 1)
            share = share * weight.masked_fill((index < 0) | (index >= size), 0.0)
        values = pixels.gather(2, place.unsqueeze(1).expand(-1, x.size(1), -1))
        result = result + values * share.unsqueeze(1)
    return result.unflatten(2, grid.shape[1:-1])
