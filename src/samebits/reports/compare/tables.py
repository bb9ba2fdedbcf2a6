"""Build a table: with a line for each group, or with methods as rows and datasets as columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from samebits.base.errors import SamebitsError, choices
from samebits.reports.compare.confidence_intervals import paired_difference
from samebits.reports.compare.groups import (
    Group,
    Spread,
)
from samebits.reports.compare.labels import find_differing_keys, label_methods, name_problems


class Cell(NamedTuple):
    value: str | float | None
    is_number: bool = False  # whose text is not the user's
    is_bold: bool = False


class Table(NamedTuple):
    headings: list[tuple[str, str]]  # each under a title that spans its neighbours, or under none
    rows: list[list[Cell]]


@dataclass(frozen=True)
class Display:
    digits: int | None  # decimals. By default, four significant digits of a column's largest mean
    has_differences: bool
    is_csv: bool  # with every digit, and a column for each number


class _ComparableGroups:
    """Groups whose scores can be compared, and so share their decimals and one best score."""

    def __init__(self, groups: list[Group], display: Display) -> None:
        self._groups, self._display = groups, display
        means = [abs(x.mean) for group in groups for x in (group.val, group.test) if x]
        significant = max(0, 3 - int(f"{max(means, default=1):e}".split("e")[1]))
        self._decimals = significant if display.digits is None else display.digits

    def cells(self, name: str, spread: Spread | None, split: str = "") -> dict[str, Cell]:
        """Return cells by heading. With a `split`, a score that rounds to its best is bold."""
        if self._display.is_csv:
            mean, deviation = (spread.mean, spread.deviation) if spread else (None, None)
            if name == "constant":
                return {name: Cell(mean)}
            return {f"{name}_mean": Cell(mean), f"{name}_std": Cell(deviation)}
        if spread is None:
            return {name: Cell("-")}
        text, sign = self._format(spread.mean), self._groups[0].sign
        rivals = [getattr(group, split) for group in self._groups] if split else []
        if split == "test":  # a baseline that is shown may be the best
            rivals += [
                x for group in self._groups for k, x in group.others.items() if k != "constant"
            ]
        means = [sign * rival.mean for rival in rivals if rival]
        is_best = len(means) > 1 and text == self._format(sign * max(means))
        if spread.deviation is not None:
            text += f" ± {self._format(spread.deviation)}"
        return {name: Cell(text, is_number=True, is_bold=is_best)}

    def difference(self, group: Group | None) -> dict[str, Cell]:
        if not self._display.has_differences:
            return {}
        tested = [(x.sign * x.test.mean, x) for x in self._groups if x.test]
        best = max(tested, key=lambda pair: pair[0])[1] if tested else None
        found = None
        if group and best and group.test and group is not best:
            found = paired_difference(group, best)
        if self._display.is_csv:
            names = "difference", "difference_low", "difference_high"
            return dict(zip(names, map(Cell, found or [None] * 3), strict=True))
        text = "{} [{}, {}]".format(*map(self._format, found)) if found else "-"
        return {"difference": Cell(text, is_number=bool(found))}

    def _format(self, number: float) -> str:
        return f"{number:z.{self._decimals}f}"


def _partition_groups(
    groups: list[Group], display: Display, key: Callable[[Group], Hashable]
) -> dict[Hashable, _ComparableGroups]:
    parts = defaultdict(list)
    for group in groups:
        parts[key(group)].append(group)
    return {name: _ComparableGroups(own, display) for name, own in parts.items()}


def build_long_table(groups: list[Group], display: Display) -> Table:
    """Return a line for each group, with its validation and test scores."""
    is_samebits = any(run.is_samebits for run in groups[0].runs.values())
    keys = ["dataset"] if any("dataset" in group.settings for group in groups) else []
    keys += find_differing_keys(group.settings for group in groups)
    rivals = _partition_groups(groups, display, lambda group: (group.problem, group.metric))
    others = ["constant"] if is_samebits else []
    others += [name for group in groups for name in group.others]
    has_val = is_samebits or any(group.val for group in groups)
    unsplit = {name for group in groups for run in group.runs.values() for name in run.unsplit}
    homes = {group.metric: "value" if group.metric in unsplit else "test" for group in groups}
    rows = []
    for group in groups:
        own = rivals[group.problem, group.metric]
        scores = {"metric": Cell(group.metric), "runs": Cell(len(group.runs))}
        if has_val:
            scores |= own.cells("val", group.val, "val")
        for heading in sorted(set(homes.values())):
            is_home = heading == homes[group.metric]
            scores |= own.cells(heading, group.test if is_home else None, "test")
        scores |= own.difference(group)
        for name in others:
            scores |= own.cells(name, group.others.get(name), "" if name == "constant" else "test")
        rows.append([*(Cell(group.settings.get(key, "")) for key in keys), *scores.values()])
    return Table([("", heading) for heading in (*keys, *scores)], rows)


def build_wide_table(groups: list[Group], display: Display, across: str) -> Table:
    """Return test scores, with a row for each method, and columns for each value of `across`."""
    if not any(across in group.settings for group in groups):
        known = dict.fromkeys(key for group in groups for key in group.settings)
        raise SamebitsError(f"--columns {across}: {choices(known, across, 40)}")
    names, labels = name_problems(groups, across), label_methods(groups, across)

    def column(group: Group) -> tuple[str, str]:
        name, value = names[group.problem], group.settings.get(across, "")
        if across != "dataset":
            is_one_problem = len(set(names.values())) == 1
            name = f"{across}={value}" if is_one_problem else f"{name}, {across}={value}"
        return name, group.metric

    rivals = _partition_groups(groups, display, column)
    columns = list(dict.fromkeys(map(column, groups)))
    if across != "dataset":
        columns.sort(key=lambda pair: (_embedded_numbers_key(pair[0]), pair[0]))
    methods = defaultdict[tuple[str, ...], dict[tuple[str, str], Group]](dict)
    for group, label in zip(groups, labels, strict=True):
        methods[tuple(label.values())][column(group)] = group
    keys, rows, headings = list(labels[0]) or ["method"], [], []
    for method in sorted(methods, key=lambda values: [*map(_embedded_numbers_key, values)]):
        cells: dict[tuple[str, str, str], Cell] = {}
        for title, metric in columns:
            own, found = rivals[title, metric], methods[method].get((title, metric))
            parts = own.cells(metric, found.test if found else None, "test")
            for name, cell in own.difference(found).items():
                parts[f"{metric}_{name}" if display.is_csv else name] = cell
            cells |= {(title, name, metric): cell for name, cell in parts.items()}
        rows.append([*map(Cell, method or ["all"]), *cells.values()])
        headings = [(title, name) for title, name, _ in cells]
    if any(len(group.others) > 1 for group in groups):  # baselines, beside the constant
        for name in dict.fromkeys(name for group in groups for name in group.others):
            scores = _baseline_cells(name, groups, columns, column, rivals)
            rows.append([Cell(name), *[Cell("")] * (len(keys) - 1), *scores])
    return Table([*(("", key) for key in keys), *headings], rows)


def _baseline_cells(
    name: str,
    groups: list[Group],
    columns: list[tuple[str, str]],
    column: Callable[[Group], tuple[str, str]],
    rivals: dict[Hashable, _ComparableGroups],
) -> Iterator[Cell]:
    """Yield a baseline's row. Where methods differ in their rows, its best score counts."""
    for key in columns:
        found = [x for x in groups if column(x) == key and name in x.others]
        best = max(found, key=lambda x: x.sign * x.others[name].mean, default=None)
        yield from rivals[key].cells("", best.others[name] if best else None, "test").values()
        yield from rivals[key].difference(None).values()


def _embedded_numbers_key(text: str) -> list[tuple[int, float | str]]:
    """Sort 20 before 100."""
    parts = re.split(r"(-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)", text)
    return [(1, float(part)) if n % 2 else (0, part) for n, part in enumerate(parts)]
