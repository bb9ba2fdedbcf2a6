"""The learning curves, as SVG text."""

import math
from collections import defaultdict
from decimal import Decimal
from typing import Any

from samebits.data.history import History
from samebits.pipeline.evaluate.svg import PALETTE, Axis, Drawing, draw_axes, draw_curve

_LEFT, _TOP, _WIDTH, _HEIGHT = 76, 64, 330, 220
_PITCH, _LINE = _LEFT + _WIDTH + 24, _HEIGHT + 80
_ACROSS = 2  # panels
_COLOURS = {"train": PALETTE[0], "val": PALETTE[1]}
_WIDE_RANGE = 20  # losses that span this factor get a logarithmic axis
_MOST_DOTS = 40


class _EpochAxis(Axis):
    def ticks(self) -> list[float]:
        return [tick for tick in super().ticks() if tick == round(tick)]


class _LogAxis(Axis):
    """`low` and `high` are powers of ten. Unlike the C library's, decimal's log is portable."""

    def __call__(self, value: float) -> float:
        return super().__call__(_log10(value))

    def ticks(self) -> list[float]:
        span, powers = self.high - self.low, range(math.floor(self.low), math.ceil(self.high))
        leads = (1, 2, 5) if span < 3 else (1,)
        values = (float(f"{k}e{n}") for n in powers[:: math.ceil(span / 8)] for k in leads)
        return [value for value in values if self.low <= _log10(value) <= self.high]


def draw_learning_curves(history: History, about: dict[str, Any]) -> str:
    """`about` is the model's record, which has the epoch that each network kept."""
    kept = about.get("kept_epochs", [about["kept_epoch"]])
    heading, note = "Learning curves", f"dotted: weights kept, epoch {kept[0]}"
    if len(kept) > 1:
        heading += f", the mean of {len(kept)} networks"
        note = "dotted: the epochs that they kept"
    panels = defaultdict[str, list[str]](list)
    for name in dict.fromkeys(name for row in history for name in row):
        if name.partition("_")[0] in _COLOURS:
            panels[name.partition("_")[2]].append(name)
    height = _TOP + _HEIGHT + 50 + (len(panels) - 1) // _ACROSS * _LINE
    drawing = Drawing(_PITCH * min(len(panels), _ACROSS), height, heading)
    for place, (title, names) in enumerate(panels.items()):
        left, top = _LEFT + place % _ACROSS * _PITCH, _TOP + place // _ACROSS * _LINE
        x = _EpochAxis(0.5, len(history) + 0.5, left, left + _WIDTH)
        y = _value_axis([row[name] for row in history for name in names if name in row], top)
        draw_axes(drawing, x, y, "epoch", title)
        for across in map(x, sorted(set(kept))):
            ends = {"x1": across, "x2": across, "y1": y.start, "y2": y.end}
            drawing.add("line", "", **ends, stroke=PALETTE[7], stroke_dasharray="2 3")
        drawing.text(x.end, top - 10, note, "end")
        for order, name in enumerate(names):
            split = name.partition("_")[0]
            points = [(row["epoch"], row[name]) for row in history if name in row]
            colour = _COLOURS[split]
            draw_curve(drawing, x, y, points, colour, dot=2.5 if len(points) <= _MOST_DOTS else 0)
            drawing.text(left + 44 * order, top - 10, split, fill=colour, font_weight="bold")
    return drawing.svg()


def _value_axis(values: list[float], top: int) -> Axis:
    low, high = min(values), max(values)
    if low == high:
        low, high = low - 0.01, high + 0.01
    if high > _WIDE_RANGE * low > 0:
        return _LogAxis.around(_log10(low), _log10(high), top + _HEIGHT, top)
    return Axis.around(low, high, top + _HEIGHT, top)


def _log10(value: float) -> float:
    return float(Decimal(value).log10())
