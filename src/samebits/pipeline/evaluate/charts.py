"""The charts of the evaluate stage, as SVG text."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from samebits.pipeline.evaluate.svg import (
    CHARACTER_WIDTH,
    FAINT,
    PALETTE,
    Axis,
    Drawing,
    draw_axes,
    draw_curve,
    shorten,
)

_LEFT, _TOP = 84, 44


def confusion_matrix(true: np.ndarray, predicted: np.ndarray, classes: Sequence[object]) -> str:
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


def predicted_against_true(true: np.ndarray, predicted: np.ndarray, name: str) -> str:
    low, high = float(min(true.min(), predicted.min())), float(max(true.max(), predicted.max()))
    x, y = Axis.around(low, high, _LEFT, _LEFT + 400), Axis.around(low, high, _TOP + 400, _TOP)
    drawing = Drawing(_LEFT + 430, _TOP + 450, "Predicted against true, test rows")
    draw_axes(drawing, x, y, f"true {shorten(name, 40)}", f"predicted {shorten(name, 40)}")
    drawing.add("line", x1=x.start, y1=y.start, x2=x.end, y2=y.end, stroke=PALETTE[7])
    _dots(drawing, x, y, np.column_stack([true, predicted]), PALETTE[0])
    return drawing.svg()


def points(title: str, series: dict[str, np.ndarray], axes: Sequence[str], one_scale: bool) -> str:
    """Sets of 2-D points, one colour each."""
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
        _dots(drawing, x, y, found, colour)
        if place < len(PALETTE):
            drawing.add("circle", cx=x.end + 20, cy=_TOP + 8 + 18 * place, r=4, fill=colour)
            drawing.text(x.end + 30, _TOP + 12 + 18 * place, shorten(name))
    return drawing.svg()


def sample_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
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


def signals(rows: np.ndarray, captions: Sequence[str]) -> str:
    """A panel for each (channels, length), all on one scale, with a line for each channel."""
    width, height, across = 240, 100, 4
    rows = rows[:, : len(PALETTE), :: -(-rows.shape[2] // (2 * width))]
    size = across * (width + 12) + 20, _TOP + -(-len(rows) // across) * (height + 28)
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


def _dots(drawing: Drawing, x: Axis, y: Axis, found: np.ndarray, colour: str) -> None:
    # One path of zero-length round strokes is a tenth the size of as many circles.
    path = "".join(f"M{x(a):.1f} {y(b):.1f}h0" for a, b in found.tolist())
    size = 6 if len(found) < 200 else 3
    drawing.add("path", d=path, stroke=colour, stroke_width=size, stroke_linecap="round")
