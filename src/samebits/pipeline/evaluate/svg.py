"""Just enough SVG for the pipeline's charts. A plotting library's bytes change with its version."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

INK, FAINT = "#1f2933", "#d9dee3"
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#8c6d31", "#666666")
CHARACTER_WIDTH = 7


class Drawing:
    def __init__(self, width: float, height: float, title: str) -> None:
        self.width, self.height = max(width, 8 * len(title) + 32), height
        self._parts: list[str] = []
        self.add("rect", width=self.width, height=height, fill="#fff")
        self.text(16, 24, title, font_size=14, font_weight="bold")

    def add(self, tag: str, content: str = "", **attributes: object) -> None:
        listed = ""
        for name, value in attributes.items():
            shown = f"{value:.1f}" if isinstance(value, float) else value
            listed += f' {name.replace("_", "-")}="{shown}"'
        safe = escape(re.sub("[\x00-\x1f\ufffe\uffff]", " ", content))
        self._parts.append(f"<{tag}{listed}>{safe}</{tag}>" if content else f"<{tag}{listed}/>")

    def text(
        self, x: float, y: float, content: str, anchor: str = "start", **style: object
    ) -> None:
        self.add("text", content, x=x, y=y, text_anchor=anchor, **style)

    def upright_text(self, x: float, y: float, content: str, anchor: str = "middle") -> None:
        self.text(x, y, content, anchor, transform=f"rotate(-90 {x:.1f} {y:.1f})")

    def svg(self) -> str:
        size = f'width="{self.width:.0f}" height="{self.height:.0f}"'
        box = f'viewBox="0 0 {self.width:.0f} {self.height:.0f}"'
        style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
        opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {box} {style}>'
        return "\n".join([opening, *self._parts, "</svg>\n"])


@dataclass(frozen=True)
class Axis:
    """Maps the values from `low` to `high` to the pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, low: float, high: float, start: float, end: float) -> "Axis":
        margin = (high - low) * 0.05 or max(abs(low) * 0.05, 1.0)
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self) -> list[float]:
        # Decimal text gives the power of ten without the C library's log.
        mantissa, exponent = f"{(self.high - self.low) / 7:.3e}".split("e")
        step = float(f"{next(k for k in (1, 2, 5, 10) if k >= float(mantissa))}e{exponent}")
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return [k * step for k in range(first, last + 1)]


def draw_axes(drawing: Drawing, x: Axis, y: Axis, x_name: str, y_name: str) -> None:
    for tick in x.ticks():
        drawing.add("line", x1=x(tick), x2=x(tick), y1=y.start, y2=y.end, stroke=FAINT)
        drawing.text(x(tick), y.start + 16, f"{tick:.9g}", "middle")
    for tick in y.ticks():
        drawing.add("line", x1=x.start, x2=x.end, y1=y(tick), y2=y(tick), stroke=FAINT)
        drawing.text(x.start - 6, y(tick) + 4, f"{tick:.9g}", "end")
    drawing.text((x.start + x.end) / 2, y.start + 36, x_name, "middle")
    drawing.upright_text(max(20, x.start - 64), (y.start + y.end) / 2, y_name)


def draw_curve(
    drawing: Drawing, x: Axis, y: Axis, points: Sequence[Sequence[float]], colour: str, dot: float
) -> None:
    """Draw a line through `points`, with a circle of radius `dot` at each unless that is 0."""
    listed = " ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in points)
    drawing.add("polyline", points=listed, fill="none", stroke=colour, stroke_width=2)
    if dot:
        for a, b in points:
            drawing.add("circle", cx=x(a), cy=y(b), r=dot, fill=colour)


def draw_dots(
    drawing: Drawing, x: Axis, y: Axis, points: Iterable[Sequence[float]], colour: str, size: int
) -> None:
    # One path of zero-length round strokes is a tenth the size of as many circles.
    path = "".join(f"M{x(a):.1f} {y(b):.1f}h0" for a, b in points)
    drawing.add("path", d=path, stroke=colour, stroke_width=size, stroke_linecap="round")


def draw_legend_entry(
    drawing: Drawing, x: Axis, y: Axis, line: int, name: str, colour: str
) -> None:
    drawing.add("circle", cx=x.end + 20, cy=y.end + 8 + 18 * line, r=4, fill=colour)
    drawing.text(x.end + 30, y.end + 12 + 18 * line, name)
