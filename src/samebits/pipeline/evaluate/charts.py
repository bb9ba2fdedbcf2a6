"""The charts of the evaluate stage, as SVG text."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from samebits.base.portable import ordered_mean
from samebits.data.decoded import Level
from samebits.pipeline.evaluate.class_scores import RocCurve, list_roc_classes
from samebits.pipeline.evaluate.formatting import shorten
from samebits.pipeline.evaluate.svg import (
    CHARACTER_WIDTH,
    FAINT,
    PALETTE,
    Axis,
    Drawing,
    draw_axes,
    draw_curve,
    draw_dots,
    draw_legend_entry,
)

_LEFT, _TOP = 84, 44
_SQUARE_LEFT, _SIDE = 64, 300  # of the ROC and calibration charts
_ROC_COLOURS = (*PALETTE, "#7b3294", "#000000")
_MOST_BINS, _ROWS_A_BIN = 10, 15


def draw_confusion_matrix(true: np.ndarray, predicted: np.ndarray, classes: list[Level]) -> str:
    n = len(classes)
    cell = max(34, 240 // n) if n <= 24 else 816 / n
    labelled = range(0, n, 1 if cell >= 12 else int(12 / cell) + 1)
    names = {place: shorten(classes[place]) for place in labelled}
    label_width = CHARACTER_WIDTH * max(map(len, names.values())) + 8
    upright, left, side = label_width > cell, label_width + 32, n * cell
    bottom = _TOP + side + (label_width if upright else 18)
    drawing = Drawing(left + side + 16, bottom + 32, "Confusion matrix, test rows")
    totals = Counter(true.tolist())
    counts = Counter(zip(true.tolist(), predicted.tolist(), strict=True))
    for (row, column), count in sorted(counts.items()):
        x, y, share = left + column * cell, _TOP + row * cell, count / totals[row]
        colour, opacity = PALETTE[0 if row == column else 3], f"{0.12 + 0.88 * share:.2f}"
        size = f"{cell:.2f}"
        drawing.add("rect", x=x, y=y, width=size, height=size, fill=colour, fill_opacity=opacity)
        if cell >= 34:
            ink = {"fill": "#fff"} if share > 0.6 else {}
            drawing.text(x + cell / 2, y + cell / 2 + 4, str(count), "middle", font_size=11, **ink)
    drawing.add("rect", x=left, y=_TOP, width=side, height=side, fill="none", stroke=FAINT)
    for place, name in names.items():
        middle = (place + 0.5) * cell
        drawing.text(left - 6, _TOP + middle + 4, name, "end")
        if upright:
            drawing.upright_text(left + middle + 4, _TOP + side + 6, name, "end")
        else:
            drawing.text(left + middle, _TOP + side + 16, name, "middle")
    drawing.text(left + side / 2, bottom + 20, "predicted", "middle")
    drawing.upright_text(20, _TOP + side / 2, "true")
    return drawing.svg()


def draw_roc_curves(probabilities: np.ndarray, labels: np.ndarray, classes: list[Level]) -> str:
    """Return the curves of the commonest classes, each against the rest."""
    counts, ranked = np.bincount(labels), list_roc_classes(labels, len(classes))
    shown = sorted(sorted(ranked, key=lambda k: -counts[k])[: len(_ROC_COLOURS)])
    title = "ROC, test rows"
    if shown != ranked:
        title += f": {len(shown)} of {len(ranked)} classes"
    names = {k: shorten(classes[k], 14) for k in shown}
    margin = 130 + 7 * max(map(len, names.values()))
    drawing, x, y = _draw_square(title, "false positive rate", "true positive rate", margin)
    for place, (k, colour) in enumerate(zip(shown, _ROC_COLOURS, strict=False)):
        found = RocCurve.of(probabilities[:, k], labels == k)
        rates = np.column_stack([found.false / found.false[-1], found.true / found.true[-1]])
        points = np.unique(np.rint(rates * _SIDE), axis=0) / _SIDE
        draw_curve(drawing, x, y, points.tolist(), colour, dot=0)
        draw_legend_entry(drawing, x, y, place, f"{names[k]}: AUC {found.roc_auc:.3f}", colour)
    return drawing.svg()


def draw_calibration(probabilities: np.ndarray, labels: np.ndarray, classes: list[Level]) -> str:
    """Return the curve of the second of two classes, or else of each row's likeliest."""
    if len(classes) == 2:
        confidence, came_true, name = probabilities[:, 1], labels == 1, shorten(classes[1])
    else:
        confidence, came_true = probabilities.max(1), probabilities.argmax(1) == labels
        name = "the predicted class"
    bins = max(1, min(_MOST_BINS, len(labels) // _ROWS_A_BIN))
    pairs = np.column_stack([confidence, came_true])[np.argsort(confidence, kind="stable")]
    means = np.array([ordered_mean(part) for part in np.array_split(pairs, bins)])
    title = f"Calibration, test rows in {bins} equal bins"
    top = next(top for top in (0.02, 0.1, 0.25, 0.5, 1.0) if means.max() <= top)  # for a rare class
    drawing, x, y = _draw_square(title, f"probability of {name}", f"share that is {name}", 24, top)
    draw_curve(drawing, x, y, means.tolist(), PALETTE[0], dot=3)
    return drawing.svg()


def _draw_square(
    title: str, across: str, up: str, margin: int, top: float = 1.0
) -> tuple[Drawing, Axis, Axis]:
    x, y = Axis(0, top, _SQUARE_LEFT, _SQUARE_LEFT + _SIDE), Axis(0, top, _TOP + _SIDE, _TOP)
    drawing = Drawing(_SQUARE_LEFT + _SIDE + margin, _TOP + _SIDE + 50, title)
    draw_axes(drawing, x, y, across, up)
    diagonal = {"x1": x.start, "y1": y.start, "x2": x.end, "y2": y.end}
    drawing.add("line", "", **diagonal, stroke=PALETTE[7], stroke_dasharray="4 4")
    return drawing, x, y


def draw_predicted_against_true(true: np.ndarray, predicted: np.ndarray, name: str) -> str:
    low, high = float(min(true.min(), predicted.min())), float(max(true.max(), predicted.max()))
    x, y = Axis.around(low, high, _LEFT, _LEFT + 400), Axis.around(low, high, _TOP + 400, _TOP)
    drawing = Drawing(_LEFT + 430, _TOP + 450, "Predicted against true, test rows")
    draw_axes(drawing, x, y, f"true {shorten(name, 40)}", f"predicted {shorten(name, 40)}")
    drawing.add("line", x1=x.start, y1=y.start, x2=x.end, y2=y.end, stroke=PALETTE[7])
    points = np.column_stack([true, predicted]).tolist()
    draw_dots(drawing, x, y, points, PALETTE[0], _dot_size(len(points)))
    return drawing.svg()


def draw_scatter(
    title: str, series: dict[str, np.ndarray], axes: Sequence[str], one_scale: bool
) -> str:
    """Return a chart of sets of 2-D points, in one colour each."""
    every = np.vstack(list(series.values()))
    (x_low, y_low), (x_high, y_high) = every.min(0).tolist(), every.max(0).tolist()
    aspect = (y_high - y_low) / (x_high - x_low) if one_scale and x_high > x_low else 1.0
    width = 440 if aspect > 0.6 else 680
    height = min(max(width * aspect, 160), 560)
    x = Axis.around(x_low, x_high, _LEFT, _LEFT + width)
    y = Axis.around(y_low, y_high, _TOP + height, _TOP)
    drawing = Drawing(_LEFT + width + 200, _TOP + height + 50, title)
    draw_axes(drawing, x, y, shorten(axes[0], 40), shorten(axes[1], 40))
    for place, (name, found) in enumerate(series.items()):
        colour = PALETTE[place % len(PALETTE)]
        draw_dots(drawing, x, y, found.tolist(), colour, _dot_size(len(found)))
        if place < len(PALETTE):
            draw_legend_entry(drawing, x, y, place, shorten(name), colour)
    return drawing.svg()


def draw_sample_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[shorten(value, 20) for value in row] for row in (header, *rows)]
    widths = [8 * max(map(len, column)) + 18 for column in zip(*cells, strict=True)]
    drawing = Drawing(sum(widths) + 24, _TOP + 22 * len(cells) + 12, "Some test rows")
    for line, row in enumerate(cells):
        y = _TOP + 14 + 22 * line
        for place, text in enumerate(row):
            weight = "normal" if line else "bold"
            drawing.text(sum(widths[: place + 1]) + 8, y, text, "end", font_weight=weight)
        drawing.add("line", x1=16, x2=sum(widths) + 8, y1=y + 7, y2=y + 7, stroke=FAINT)
    return drawing.svg()


def draw_signals(rows: np.ndarray, captions: Sequence[str]) -> str:
    """Return a panel for each (channels, length), all on one scale, with a line a channel."""
    width, height, across = 240, 100, 4
    stride = math.ceil(rows.shape[2] / (2 * width))
    rows = rows[:, : len(PALETTE), ::stride]
    size = across * (width + 12) + 20, _TOP + math.ceil(len(rows) / across) * (height + 28)
    drawing = Drawing(*size, "Some test rows")
    for place, (row, caption) in enumerate(zip(rows, captions, strict=False)):
        left, top = 16 + place % across * (width + 12), _TOP + place // across * (height + 28)
        x = Axis.around(0, rows.shape[2] - 1, left, left + width)
        y = Axis.around(float(rows.min()), float(rows.max()), top + height, top)
        drawing.add("rect", x=left, y=top, width=width, height=height, fill="none", stroke=FAINT)
        for channel, colour in zip(row.tolist(), PALETTE, strict=False):
            draw_curve(drawing, x, y, list(enumerate(channel)), colour, 0)
        drawing.text(left, top + height + 15, caption)
    return drawing.svg()


def _dot_size(count: int) -> int:
    return 6 if count < 200 else 3
