"""Histograms. A bin holds its lower edge, and the last its upper edge too."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.mode.numerics.basic import divide
from samebits.mode.numerics.sums import scattered_total, total
from samebits.mode.refusal import require
from samebits.mode.rules.creation import linspace
from samebits.mode.rules.registry import check_same_type, rule

Range = Sequence[float] | None


def _check_range(low: float, high: float, bins: int, margin: float) -> tuple[float, float]:
    low, high = (low - margin, high + margin) if low == high else (low, high)
    require(bins > 0 and 0 < high - low < math.inf, f"cannot cut [{low}, {high}] into {bins} bins")
    return low, high


@rule("histc")
def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    values = x.double().flatten()
    if low == high and x.numel():
        low, high = float(values.amin()), float(values.amax())
    low, high = _check_range(low, high, bins, 1)
    places = divide((values[(values >= low) & (values <= high)] - low) * bins, high - low)
    return torch.bincount(places.long().clamp_(max=bins - 1), minlength=bins).to(x.dtype)


def _points(x: Tensor, rank: int) -> Tensor:
    require(x.is_floating_point() and x.ndim > 1, "histogramdd takes floats, in rows")
    require(
        x.shape[-1] == rank, f"histogramdd has points of {x.shape[-1]} axes, and bins of {rank}"
    )
    return x.flatten(0, -2)


@rule("_histogramdd_bin_edges")
def edges(x: Tensor, bins: Sequence[int], range: Range = None, **unused: object) -> list[Tensor]:
    points = _points(x, len(bins))
    if range is None and len(points):
        range = torch.stack(points.aminmax(dim=0), 1).flatten().tolist()
    elif range is None:
        range = [0.0, 1.0] * len(bins)
    require(len(range) == 2 * len(bins), "`range` must have two ends for each axis")
    return [
        linspace(*_check_range(low, high, n, 0.5), n + 1, x.dtype, device=x.device)
        for low, high, n in zip(range[::2], range[1::2], bins, strict=True)
    ]


@rule("_histogramdd_from_bin_tensors")
def counts(
    x: Tensor, bins: Sequence[Tensor], weight: Tensor | None = None, density: bool = False
) -> Tensor:
    check_same_type(x, weight, *bins)
    require(all(own.ndim == 1 and len(own) > 1 for own in bins), "an axis needs two edges or more")
    require(weight is None or weight.shape == x.shape[:-1], "each point needs one weight")
    points, shape = _points(x, len(bins)), [len(own) - 1 for own in bins]
    places = torch.zeros(len(points), dtype=torch.int64, device=x.device)
    is_inside, volumes = places == 0, x.new_ones(()).double()
    for values, own in zip(points.T.contiguous(), bins, strict=True):
        is_inside &= (values >= own[0]) & (values <= own[-1])
        place = torch.searchsorted(own[1:-1].contiguous(), values, right=True)
        places, volumes = places * (len(own) - 1) + place, volumes[..., None] * own.diff()
    weights = torch.ones_like(places) if weight is None else weight.flatten()
    found = scattered_total(weights.double()[is_inside], places[is_inside], math.prod(shape))
    return (found / total(found) / volumes.flatten() if density else found).view(shape).to(x.dtype)


@rule("_histogramdd_from_bin_cts")
def even_counts(x: Tensor, bins: Sequence[int], range: Range = None, **options: object) -> Tensor:
    return counts(x, edges(x, bins, range), **options)  # type: ignore[arg-type]


@rule("histogram")
def histogram(
    x: Tensor,
    bins: Tensor | int = 100,
    range: Range = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    points, weight = x.reshape(-1, 1), None if weight is None else weight.flatten()
    own = bins.clone() if isinstance(bins, Tensor) else edges(points, [bins], range)[0]
    return counts(points, [own], weight, density), own
