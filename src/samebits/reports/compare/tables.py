"""Groups of runs as a table: a line for each, or methods as rows and datasets as columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from samebits.base.errors import SamebitsError, choices
from samebits.reports.compare.groups import (
    Group,
    Spread,
    differing_keys,
    method_labels,
    paired_difference,
    problem_names,
)
from samebits.reports.compare.styles import Cell, Table


@dataclass(frozen=True)
class Display:
    digits: int | None  # decimals. By default, four significant digits of a column's largest mean
    has_differences: bool
    is_csv: bool  # with every digit, and a column for each number


class _Rivals:
    """The groups whose scores can be compared."""

    def __init__(self, groups: list[Group], display: Display) -> None:
        self._groups, self._display = groups, display
        means = [abs(x.mean) for group in groups for x in (group.val, group.test) if x]
        significant = max(0, 3 - int(f"{max(means, default=1):e}".split("e")[1]))
        self._decimals = significant if display.digits is None else display.digits

    def cells(self, name: str, spread: Spread | None, split: str = "") -> dict[str, Cell]:
        """By heading. With a `split`, it is bold if it rounds to that split's best."""
        if self._display.is_csv:
            mean, deviation = (spread.mean, spread.deviation) if spread else (None, None)
            if name == "constant":
                return {name: Cell(mean)}
            return {f"{name}_mean": Cell(mean), f"{name}_std": Cell(deviation)}
        if spread is None:
            return {name: Cell("-")}
        text, sign = self._shown(spread.mean), self._groups[0].sign
        rivals = [getattr(group, split) for group in self._groups] if split else []
        if split == "test":  # a baseline that is shown may be the best
            rivals += [
                x for group in self._groups for k, x in group.others.items() if k != "constant"
            ]
        means = [sign * rival.mean for rival in rivals if rival]
        is_best = len(means) > 1 and text == self._shown(sign * max(means))
        if spread.deviation is not None:
            text += f" ± {self._shown(spread.deviation)}"
        return {name: Cell(text, is_number=True, is_bold=is_best)}

    def difference(self, group: Group | None) -> dict[str, Cell]:
        if not self._display.has_differences:
            return {}
        scores = {group.sign * group.test.mean: group for group in self._groups[::-1] if group.test}
        best, found = scores.get(max(scores, default=0)), None
        if group and best and group.test and group is not best:
            found = paired_difference(group, best)
        if self._display.is_csv:
            names = "difference", "difference_low", "difference_high"
            return dict(zip(names, map(Cell, found or [None] * 3), strict=True))
        text = "{} [{}, {}]".format(*map(self._shown, found)) if found else "-"
        return {"difference": Cell(text, is_number=bool(found))}

    def _shown(self, number: float) -> str:
        return f"{number:z.{self._decimals}f}"


def _rivals(
    groups: list[Group], display: Display, key: Callable[[Group], Hashable]
) -> dict[Hashable, _Rivals]:
    parts = defaultdict(list)
    for group in groups:
        parts[key(group)].append(group)
    return {name: _Rivals(own, display) for name, own in parts.items()}


def long_table(groups: list[Group], display: Display) -> Table:
    """A line for each group, with its validation and test scores."""
    is_samebits = any(run.train for run in groups[0].runs.values())
    keys = ["dataset"] if any("dataset" in group.settings for group in groups) else []
    keys += differing_keys(group.settings for group in groups)
    rivals = _rivals(groups, display, lambda group: (group.problem, group.metric))
    others = [*["constant"] * is_samebits, *(name for group in groups for name in group.others)]
    has_val = is_samebits or any(group.val for group in groups)
    unsplit = {name for group in groups for run in group.runs.values() for name in run.unsplit}
    homes = {group.metric: "value" if group.metric in unsplit else "test" for group in groups}
    rows = []
    for group in groups:
        own = rivals[group.problem, group.metric]
        scores = {"metric": Cell(group.metric), "runs": Cell(len(group.runs))}
        scores |= own.cells("val", group.val, "val") if has_val else {}
        for heading in sorted(set(homes.values())):
            is_home = heading == homes[group.metric]
            scores |= own.cells(heading, group.test if is_home else None, "test")
        scores |= own.difference(group)
        for name in others:
            scores |= own.cells(name, group.others.get(name), "" if name == "constant" else "test")
        rows.append([*(Cell(group.settings.get(key, "")) for key in keys), *scores.values()])
    return Table([("", heading) for heading in (*keys, *scores)], rows)


def wide_table(groups: list[Group], display: Display, across: str) -> Table:
    """Test scores, with a row for each method, and columns for each value of the key `across`."""
    if not any(across in group.settings for group in groups):
        known = dict.fromkeys(key for group in groups for key in group.settings)
        raise SamebitsError(f"--columns {across}: {choices(known, across, 40)}")
    names, labels = problem_names(groups), method_labels(groups, across)

    def column(group: Group) -> tuple[str, str]:
        name, value = names[group.problem], group.settings.get(across, "")
        if across != "dataset":
            name = f"{name}, {across}={value}" if len(names) > 1 else f"{across}={value}"
        return name, group.metric

    rivals = _rivals(groups, display, column)
    columns = list(dict.fromkeys(map(column, groups)))
    titles = [] if across == "dataset" else sorted({title for title, _ in columns}, key=_natural)
    columns.sort(key=lambda pair: titles.index(pair[0]) if titles else 0)
    methods = defaultdict[tuple[str, ...], dict[tuple[str, str], Group]](dict)
    for group, label in zip(groups, labels, strict=True):
        methods[tuple(label.values())][column(group)] = group
    keys, rows, headings = list(labels[0]) or ["method"], [], []
    for method in sorted(methods, key=lambda values: [*map(_natural, values)]):
        cells: dict[tuple[str, str, str], Cell] = {}
        for title, metric in columns:
            own, found = rivals[title, metric], methods[method].get((title, metric))
            parts = own.cells(metric, found.test if found else None, "test")
            for name, cell in own.difference(found).items():
                parts[f"{metric}_{name}" if display.is_csv else name] = cell
            cells |= {(title, name, metric): cell for name, cell in parts.items()}
        rows.append([*map(Cell, method or ["all"]), *cells.values()])
        headings = [(title, name) for title, name, _ in cells]
    for name in dict.fromkeys(name for group in groups for name in group.others):
        if any(len(group.others) > 1 for group in groups):
            scores = _baseline_cells(name, groups, columns, column, rivals)
            rows.append([Cell(name), *[Cell("")] * (len(keys) - 1), *scores])
    return Table([*(("", key) for key in keys), *headings], rows)


def _baseline_cells(
    name: str,
    groups: list[Group],
    columns: list[tuple[str, str]],
    column: Callable[[Group], tuple[str, str]],
    rivals: dict[Hashable, _Rivals],
) -> Iterator[Cell]:
    """A baseline learns from a method's own rows. Where those differ, its best score counts."""
    for key in columns:
        found = [x for x in groups if column(x) == key and name in x.others]
        best = max(found, key=lambda x: x.sign * x.others[name].mean, default=None)
        yield from rivals[key].cells("", best.others[name] if best else None, "test").values()
        yield from rivals[key].difference(None).values()


def _natural(text: str) -> list[tuple[int, float | str]]:
    """A sort key under which 20 comes before 100."""
    parts = re.split(r"(-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)", text)
    return [(1, float(part)) if n % 2 else (0, part) for n, part in enumerate(parts)]
