"""Fit the preprocessing. The only rows read here are the training rows passed in."""

import logging
import math
from dataclasses import replace

import numpy as np

from samebits.base.errors import SamebitsError
from samebits.base.portable import ordered_mean, streamed_sum
from samebits.base.spelling import setting
from samebits.data.decoded import MISSING, Decoded, Factor, Level
from samebits.data.model_inputs import PixelScale
from samebits.data.preprocessing import Column, Preprocessing
from samebits.data.streaming import row_slices
from samebits.data.tasks import Task
from samebits.pipeline.filter.settings import Statistic

log = logging.getLogger(__name__)

MOST_LEVELS = 100
Normalize = str | list[Statistic]


def fit_preprocessing(
    decoded: Decoded,
    rows: np.ndarray,
    normalize: Normalize,
    task: Task,
    target: str | None,
    classes: list[Level],
    left_out: set[str | None],
) -> Preprocessing:
    """`left_out` names the columns that must not become inputs."""
    pixels = _fit_pixels(decoded, rows, normalize) if decoded.is_images else None
    channels = _fit_channels(decoded, rows, normalize) if decoded.is_signals else []
    vocabulary = _count_vocabulary(decoded, normalize, task) if decoded.is_tokens else 0
    columns = _fit_columns(decoded, rows, normalize, left_out) if decoded.is_table else []
    shape = [sum(c.width for c in columns)] if decoded.is_table else list(decoded.x.shape[1:])
    if not shape[0]:
        raise SamebitsError("no column is left as an input. Check the target and the column types.")
    reading = decoded.meta["reading"]
    fitted = Preprocessing(
        task.name, target, shape, pixels, columns, classes, [], [], reading, channels, vocabulary
    )
    if task.has_classes:
        return fitted
    targets = fitted.targets(decoded, rows)
    if targets is not None:
        scales = [_mean_and_std(values) for values in targets.T]
    elif pixels:
        scales = list(zip(pixels.mean, pixels.std, strict=True))
    elif channels:
        scales = [(mean, std) for mean, std in channels]
    else:
        scales = [
            (column.mean, column.std) if place == 0 else (0.0, 1.0)
            for column in columns
            for place in range(column.width)
        ]
    return replace(fitted, target_mean=[s[0] for s in scales], target_std=[s[1] for s in scales])


def _mean_and_std(values: np.ndarray) -> tuple[float, float]:
    """The std is 1 for constant values, which then all become exactly 0."""
    if not len(values):
        return 0.0, 1.0
    if values.min() == values.max():
        return float(values[0]), 1.0
    mean = float(ordered_mean(values))
    centred = values - mean
    return mean, math.sqrt(ordered_mean(centred * centred)) or 1.0


def _median_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The spread is the interquartile range, or the std where the middle half is one value."""
    if not len(values):
        return 0.0, 1.0
    ordered, places = np.sort(values), (len(values) - 1) * np.array([0.25, 0.5, 0.75])
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    low, median, high = (below + (above - below) * (places % 1)).tolist()
    return median, high - low or _mean_and_std(values)[1]


def _fit_pixels(decoded: Decoded, rows: np.ndarray, normalize: Normalize) -> PixelScale:
    maximum, channels = decoded.meta["pixel_max"], decoded.x.shape[1]
    if normalize != "standard":
        return PixelScale(maximum, *_parse_scale(normalize, channels, "channel"))
    # Integer sums are exact, and a block at a time needs no copy of the images.
    sums, squares = np.zeros((2, channels), np.int64)
    for some in row_slices((len(rows), *decoded.x.shape[1:])):
        block = decoded.x[rows[some]]
        sums += block.sum((0, 2, 3), np.int64)
        squares += np.square(block, dtype=np.uint16).sum((0, 2, 3), np.int64)
    n = len(rows) * decoded.x[0, 0].size
    pairs = list(zip(sums.tolist(), squares.tolist(), strict=True))
    return PixelScale(
        maximum,
        tuple(total / (n * maximum) for total, _ in pairs),
        tuple(math.sqrt((n * sq - total**2) / (n * maximum) ** 2) or 1.0 for total, sq in pairs),
    )


def _fit_channels(decoded: Decoded, rows: np.ndarray, normalize: Normalize) -> list[list[float]]:
    count = decoded.x.shape[1]
    if normalize == "standard":
        x, rows = np.asarray(decoded.x), np.sort(rows)
        return [list(_fit_channel(x[:, channel], rows)) for channel in range(count)]
    return [list(pair) for pair in zip(*_parse_scale(normalize, count, "channel"), strict=True)]


def _fit_channel(signals: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """Return `_mean_and_std` of all values of those rows, which need not fit in memory."""
    length, first = signals.shape[1], signals[rows[0], 0]
    if all((signals[rows[block]] == first).all() for block in row_slices((len(rows), length))):
        return float(first), 1.0

    def values(start: int, end: int) -> np.ndarray:
        covering = signals[rows[start // length : (end - 1) // length + 1]].reshape(-1)
        return covering[start % length :][: end - start].astype(np.float64)

    def squares(start: int, end: int) -> np.ndarray:
        centred = values(start, end)
        centred -= mean
        return np.square(centred, out=centred)

    count = len(rows) * length
    mean = streamed_sum(values, count) / count
    return mean, math.sqrt(streamed_sum(squares, count) / count) or 1.0


def _count_vocabulary(decoded: Decoded, normalize: Normalize, task: Task) -> int:
    """Count over every row: the result is a size, and tells nothing of a target."""
    if normalize != "none" or not task.has_target:
        raise SamebitsError(
            "token ids are neither scaled nor reconstructed. Set "
            f"{setting('filter.normalize', 'none')}, and {setting('train.task')} to classify or "
            "regress."
        )
    return int(decoded.x.max()) + 1


def _fit_columns(
    decoded: Decoded, rows: np.ndarray, normalize: Normalize, left_out: set[str | None]
) -> list[Column]:
    names = [name for name in decoded.columns if name not in left_out]
    is_robust, is_fitted = normalize == "robust", normalize in ("standard", "robust")
    given = None if is_fitted else _parse_scale(normalize, len(names), "column")
    rows = np.sort(rows)  # reading in file order is several times faster
    columns = []
    for place, name in enumerate(names):
        values = np.asarray(decoded.stored(name)[rows], np.float64)
        missing = np.isnan(values)
        present = values[~missing]
        fill, std = _median_and_spread(present) if is_robust else _mean_and_std(present)
        mean, std = (given[0][place], given[1][place]) if given else (fill, std)
        span = [float(present.min()), float(present.max())] if len(present) else None
        is_whole = bool((present == present.round()).all())
        is_constant = span is None or (span[0] == span[1] and not missing.any())
        seen = span, is_whole, is_constant
        columns.append(Column(name, bool(missing.any()), None, fill, mean, std, *seen, is_robust))
    return columns + [
        _fit_category(factor, decoded.stored(name)[rows])
        for name, factor in decoded.factors.items()
        if factor.is_input and name not in left_out
    ]


def _fit_category(factor: Factor, indices: np.ndarray) -> Column:
    seen, counts = np.unique(indices[indices != MISSING], return_counts=True)
    if len(seen) > MOST_LEVELS:
        log.warning(
            "%s has %d levels; only the %d most frequent get an input of their own",
            *(factor.name, len(seen), MOST_LEVELS),
        )
        seen = np.sort(seen[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])
    flagged, levels = bool((indices == MISSING).any()), [factor.values[i] for i in seen]
    return Column(factor.name, flagged, levels, is_constant=len(levels) + int(flagged) == 1)


def _parse_scale(
    normalize: Normalize, count: int, unit: str
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    given: list[Statistic] = [0.0, 1.0] if isinstance(normalize, str) else normalize
    mean, std = (tuple(v) if isinstance(v, list) else (v,) * count for v in given)
    if len(mean) != count or len(std) != count or min(std, default=1) <= 0:
        raise SamebitsError(
            f"{setting('filter.normalize')} is {normalize}. Give [mean, std] with std above 0, "
            f"each one number or a list with one for each {unit} ({count})."
        )
    return mean, std
