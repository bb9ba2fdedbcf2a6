"""torchvision's `nms` and `roi_align`, on which its detectors rest."""

import sys
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from samebits.mode.numerics.basic import divide
from samebits.mode.numerics.products import sparse_product
from samebits.mode.refusal import require, walk_frames
from samebits.mode.rules.ordering import sort
from samebits.mode.rules.registry import check_same_type, rule


@rule("torchvision::nms")
def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    require(
        scores.ndim == 1 and boxes.shape == (len(scores), 4), "nms takes (N, 4) boxes, N scores"
    )
    check_same_type(boxes, scores)
    classes = torch.zeros_like(scores)
    # By device and size, `batched_nms` takes each class alone, or moves them apart, which rounds.
    for frame in walk_frames(sys._getframe()):
        if frame.f_code.co_name == "_batched_nms_coordinate_trick":
            boxes, classes = frame.f_locals["boxes"], frame.f_locals["idxs"]
    left, kept = sort(scores, 0, True)[1].cpu().numpy(), []
    x1, y1, x2, y2 = boxes.numpy(force=True).T
    areas, groups = (x2 - x1) * (y2 - y1), classes.numpy(force=True)
    with np.errstate(all="ignore"):
        while len(left):
            best, left = left[0], left[1:]
            width = np.minimum(x2[best], x2[left]) - np.maximum(x1[best], x1[left])
            height = np.minimum(y2[best], y2[left]) - np.maximum(y1[best], y1[left])
            shared = width.clip(0) * height.clip(0)
            overlap = (shared / (areas[best] + areas[left] - shared)).astype(np.float64)
            left = left[~(overlap > threshold) | (groups[left] != groups[best])]
            kept.append(int(best))
    return torch.tensor(kept, dtype=torch.int64, device=scores.device)


def _taps(start: Tensor, step: Tensor, bins: int, samples: int, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis: for each box and bin, the pixels that its samples read, and their weights."""
    offsets = divide(torch.arange(bins * samples, device=start.device).double() + 0.5, samples)
    where = (start[:, None] + offsets * step[:, None]).unflatten(1, (bins, samples))
    is_inside, where = (where >= -1) & (where <= size), where.clamp(0, size - 1)
    share = where - (low := where.floor())
    pixels = torch.cat([low, (low + 1).clamp(max=size - 1)], 2).long()
    return pixels, divide(torch.cat([(1 - share) * is_inside, share * is_inside], 2), samples)


def _matrix(
    boxes: Tensor,
    shape: tuple[int, ...],
    scale: float,
    bins: tuple[int, int],
    ratio: int,
    aligned: bool,
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the entries that take pixels to bins, for each group of boxes with as many samples."""
    require(boxes.ndim == 2 and boxes.shape[1] == 5, "roi_align takes boxes of shape (K, 5)")
    require(boxes.isfinite(), "roi_align takes finite boxes")
    require((boxes[:, 0] >= 0) & (boxes[:, 0] < shape[0]), "a box names no picture of the batch")
    corners = boxes[:, [2, 1, 4, 3]].double() * scale - (0.5 if aligned else 0.0)
    starts, sizes = corners[:, :2], corners[:, 2:] - corners[:, :2]
    steps = (sizes if aligned else sizes.clamp(min=1)) / sizes.new_tensor(bins)
    counts = (steps.ceil() if ratio <= 0 else torch.full_like(steps, ratio)).long()
    places = torch.arange(len(boxes) * bins[0] * bins[1], device=boxes.device).view(-1, *bins, 1, 1)
    for samples in sorted({*map(tuple, counts.tolist())}):
        if min(samples) > 0:
            own = (counts == counts.new_tensor(samples)).all(1)
            (ys, down), (xs, across) = (
                _taps(starts[own, n], steps[own, n], bins[n], samples[n], shape[2 + n])
                for n in (0, 1)
            )
            lines = boxes[own, 0].long().view(-1, 1, 1) * shape[2] + ys
            pixels = lines[:, :, None, :, None] * shape[3] + xs[:, None, :, None, :]
            weights = (down[:, :, None, :, None] * across[:, None, :, None, :]).to(boxes.dtype)
            yield places[own].expand_as(pixels).flatten(), pixels.flatten(), weights.flatten()


def _entries(boxes: Tensor, *settings: object) -> list[Tensor]:
    nothing = boxes.new_zeros(0).long(), boxes.new_zeros(0).long(), boxes.new_zeros(0)
    return [torch.cat(parts) for parts in zip(nothing, *_matrix(boxes, *settings), strict=True)]  # type: ignore[arg-type]


def _apply_matrix(rows: Tensor, columns: Tensor, weights: Tensor, x: Tensor, *shape: int) -> Tensor:
    flat = x.movedim(1, -1).flatten(0, 2)
    found = sparse_product(rows, columns, weights, shape[0] * shape[1] * shape[2], flat)
    return found.unflatten(0, shape).movedim(-1, 1).contiguous()


@rule("torchvision::roi_align")
def roi_align(
    x: Tensor, boxes: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Tensor:
    check_same_type(x, boxes)
    require(x.ndim == 4, "roi_align takes pictures of shape (N, C, H, W)")
    bins, pixels, weights = _entries(boxes, x.shape, scale, (height, width), ratio, aligned)
    return _apply_matrix(bins, pixels, weights, x, len(boxes), height, width)


@rule("torchvision::_roi_align_backward")
def roi_align_backward(
    grad: Tensor, boxes: Tensor, scale: float, height: int, width: int, *rest: int
) -> Tensor:
    *shape, ratio, aligned = rest
    check_same_type(grad, boxes)
    require(grad.shape == (len(boxes), shape[1], height, width), "the gradient has another shape")
    bins, pixels, weights = _entries(boxes, shape, scale, (height, width), ratio, aligned)
    return _apply_matrix(pixels, bins, weights, grad, shape[0], *shape[2:])
