"""A classifier's ROC and calibration curves, as SVG text."""

from collections.abc import Sequence

import numpy as np

from samebits.base.portable import ordered_mean
from samebits.pipeline.evaluate.class_scores import Ranking, ranked_classes
from samebits.pipeline.evaluate.svg import PALETTE, Axis, Drawing, draw_axes, draw_curve, shorten

_LEFT, _TOP, _SIDE = 64, 44, 300
_MOST_CURVES = 10
_COLOURS = (*PALETTE, "#7b3294", "#000000")
_MOST_BINS, _ROWS_A_BIN = 10, 15


def roc_curves(probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[object]) -> str:
    """For the commonest classes, each against the rest."""
    counts, ranked = np.bincount(labels), ranked_classes(labels, len(classes))
    shown = sorted(sorted(ranked, key=lambda k: -counts[k])[:_MOST_CURVES])
    title = "ROC, test rows" + f": {len(shown)} of {len(ranked)} classes" * (shown != ranked)
    names = {k: shorten(classes[k], 14) for k in shown}
    margin = 130 + 7 * max(map(len, names.values()))
    drawing, x, y = _square(title, "false positive rate", "true positive rate", margin)
    for place, (k, colour) in enumerate(zip(shown, _COLOURS, strict=False)):
        found = Ranking.of(probabilities[:, k], labels == k)
        rates = np.column_stack([found.false / found.false[-1], found.true / found.true[-1]])
        points = np.unique(np.rint(rates * _SIDE), axis=0) / _SIDE
        draw_curve(drawing, x, y, points.tolist(), colour, dot=0)
        drawing.add("circle", cx=x.end + 20, cy=_TOP + 8 + 18 * place, r=4, fill=colour)
        drawing.text(x.end + 30, _TOP + 12 + 18 * place, f"{names[k]}: AUC {found.roc_auc:.3f}")
    return drawing.svg()


def calibration(probabilities: np.ndarray, labels: np.ndarray, classes: Sequence[object]) -> str:
    """For the second of two classes, or else for each row's likeliest."""
    if len(classes) == 2:
        confidence, came_true, name = probabilities[:, 1], labels == 1, shorten(classes[1])
    else:
        confidence, came_true = probabilities.max(1), probabilities.argmax(1) == labels
        name = "the predicted class"
    bins = max(1, min(_MOST_BINS, len(labels) // _ROWS_A_BIN))
    pairs = np.column_stack([confidence, came_true])[np.argsort(confidence, kind="stable")]
    means = np.array([*map(ordered_mean, np.array_split(pairs, bins))])
    title = f"Calibration, test rows in {bins} equal bins"
    top = next(top for top in (0.02, 0.1, 0.25, 0.5, 1.0) if means.max() <= top)  # for a rare class
    drawing, x, y = _square(title, f"probability of {name}", f"share that is {name}", 24, top)
    draw_curve(drawing, x, y, means.tolist(), PALETTE[0], dot=3)
    return drawing.svg()


def _square(
    title: str, across: str, up: str, margin: int, top: float = 1.0
) -> tuple[Drawing, Axis, Axis]:
    x, y = Axis(0, top, _LEFT, _LEFT + _SIDE), Axis(0, top, _TOP + _SIDE, _TOP)
    drawing = Drawing(_LEFT + _SIDE + margin, _TOP + _SIDE + 50, title)
    draw_axes(drawing, x, y, across, up)
    diagonal = {"x1": x.start, "y1": y.start, "x2": x.end, "y2": y.end}
    drawing.add("line", "", **diagonal, stroke=PALETTE[7], stroke_dasharray="4 4")
    return drawing, x, y
