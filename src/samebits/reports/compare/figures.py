"""Draw groups of runs: their scores, and their learning curves."""

import textwrap
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from samebits.base.storage import atomic
from samebits.pipeline.evaluate.svg import FAINT, PALETTE
from samebits.reports.compare.groups import Group
from samebits.reports.compare.labels import find_differing_keys, label_methods, name_problems
from samebits.reports.compare.learning_curves import Curve

_TITLE_WIDTH = 32  # characters that fit above a panel of curves
_WIDE_RANGE = 20  # curves that span this factor get a logarithmic axis


def plot_scores(groups: list[Group], output: Path) -> None:
    """Write a figure with a panel for each dataset, of each group's mean and deviation."""
    panels = [list(found) for _, found in groupby(groups, lambda x: (x.problem, x.metric))]
    figure = Figure(figsize=(8, 0.4 * len(groups) + 0.9 * len(panels) + 0.4), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=[len(p) for p in panels])
    handles = {}
    for axes, panel in zip(grid[:, 0], panels, strict=True):
        for place, group in enumerate(panel):
            series = (("val", group.val, -0.15, PALETTE[1]), ("test", group.test, 0.15, PALETTE[0]))
            for name, spread, shift, colour in series:
                if spread:
                    handles[name] = axes.errorbar(
                        spread.mean, place + shift, xerr=spread.deviation, fmt="o", color=colour
                    )
        keys = find_differing_keys(group.settings for group in panel)
        labels = ["\n".join(f"{key}={g.settings.get(key)}" for key in keys) for g in panel]
        axes.set_yticks(range(len(panel)), labels, parse_math=False, fontsize=8)
        axes.set_ylim(len(panel) - 0.5, -0.5)
        title = ": ".join(filter(None, [name_problems(groups)[panel[0].problem], panel[0].metric]))
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.grid(axis="x", color=FAINT)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=2, frameon=False)
    _save(figure, output)


@rc_context({"text.parse_math": False})
def plot_curves(
    groups: list[Group], curves: Mapping[str, Mapping[str, Curve]], names: list[str], output: Path
) -> None:
    """Write a row of panels for each dataset. `curves` are by revision, and then by name."""
    groups = list({repr(group.settings): group for group in groups}.values())
    labels = [", ".join(map("=".join, own.items())) for own in label_methods(groups)]
    problems, methods = name_problems(groups), sorted(set(labels))
    size = max(5.5, 3.2 * len(names)), 2.4 * len(problems) + 0.2 * len(methods) + 0.3
    figure, lines = Figure(figsize=size, layout="constrained"), {}
    grid = figure.subplots(len(problems), len(names), squeeze=False)
    for row, (problem, title) in zip(grid, problems.items(), strict=True):
        for axes, name in zip(row, names, strict=True):
            for group, label in zip(groups, labels, strict=True):
                found = [curves[run.revision].get(name) for run in group.runs.values()]
                if group.problem == problem and all(found):
                    lines[label] = _draw_band(axes, [*filter(None, found)], methods.index(label))
            _finish_panel(axes, textwrap.fill(title, _TITLE_WIDTH), name)
    if len(methods) > 1:
        named = [label for label in methods if label in lines]
        figure.legend(
            [lines[label] for label in named], named, loc="outside lower center", frameon=False
        )
    _save(figure, output)


def _draw_band(axes: Axes, curves: list[Curve], place: int) -> Line2D:
    """Draw the mean and deviation as far as every run goes: the survivors alone would mislead."""
    steps = sorted(set.intersection(*(set(curve.values) for curve in curves)))
    values = np.array([[curve.values[step] for step in steps] for curve in curves])
    mean, colour = values.mean(0), PALETTE[place % len(PALETTE)]
    if len(curves) > 1:
        deviation = values.std(0, ddof=1)
        axes.fill_between(steps, mean - deviation, mean + deviation, color=colour, alpha=0.2, lw=0)
    axes.set_xlabel(curves[0].axis)
    dashes = ("-", "--", ":", "-.")[place // len(PALETTE) % 4]
    return axes.plot(steps, mean, dashes, color=colour, marker="" if len(steps) > 1 else "o")[0]


def _finish_panel(axes: Axes, title: str, name: str) -> None:
    if not axes.lines:
        axes.set_axis_off()
        return
    means = np.concatenate([np.asarray(line.get_ydata()) for line in axes.lines])
    if len(means) and means.max() > _WIDE_RANGE * means.min() > 0:
        axes.set_yscale("log")
        axes.set_ylim(means.min() / 2, means.max() * 2)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_ylabel(name)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(color=FAINT)


def _save(figure: Figure, output: Path) -> None:
    # Type 42 is TrueType, which publishers ask for.
    with atomic(output) as partial, rc_context({"pdf.fonttype": 42}):
        figure.savefig(partial, format=output.suffix[1:].lower(), dpi=150)
