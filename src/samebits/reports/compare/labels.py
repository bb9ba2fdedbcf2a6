"""Name each group by the settings that set it apart."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from samebits.reports.compare.groups import PROBLEM_KEYS, Group


def find_differing_keys(settings: Iterable[dict[str, str]]) -> list[str]:
    """Return the keys that differ within a dataset. Absence counts only if nothing else differs."""
    by_dataset = defaultdict(list)
    for own in settings:
        by_dataset[own.get("dataset")].append(own)
    found = set[str]()
    for group in by_dataset.values():
        keys = {key for own in group for key in own}
        stated = [key for key in keys if len({own[key] for own in group if key in own}) > 1]
        found.update(stated)
        if _count_distinct(group, stated) < _count_distinct(group, keys):
            found.update(key for key in keys if any(key not in own for own in group))
    return sorted(found)


def _count_distinct(settings: list[dict[str, str]], keys: Collection[str]) -> int:
    return len({tuple(own.get(key) for key in keys) for own in settings})


def label_methods(groups: list[Group], ignored: str = "") -> list[dict[str, str]]:
    """Return, for each group, the settings that name its method alike on every dataset.

    They are the ones that were given, since each dataset fills in the others in its own way.
    """
    runs = [next(iter(group.runs.values())) for group in groups]
    given = [
        {k: x for k, x in run.given.items() if k in group.settings or k not in run.settings}
        for group, run in zip(groups, runs, strict=True)
    ]
    for key in {key for own in given for key in own}:
        blank = [n for n, own in enumerate(given) if own.get(key) == "null"]
        used = {groups[n].settings.get(key, "default") for n in blank}
        for n in blank:
            given[n][key] = next(iter(used)) if len(used) == 1 else "default"
    keys = [key for key in find_differing_keys(given) if key not in (*PROBLEM_KEYS, ignored)]
    labels = [{key: own.get(key, "default") for key in keys} for own in given]
    cells = {
        repr((x.problem, x.metric, x.settings.get(ignored), y))
        for x, y in zip(groups, labels, strict=True)
    }
    if len(cells) < len(groups):  # as when a dataset's defaults were edited between runs
        keys = [key for key in find_differing_keys(x.settings for x in groups) if key != ignored]
        return [{key: group.settings.get(key, "") for key in keys} for group in groups]
    return labels


def name_problems(groups: list[Group], ignored: str = "") -> dict[tuple[str, ...], str]:
    """Return each problem's title: its dataset, with what tells that dataset's problems apart."""
    problems = list(dict.fromkeys(group.problem for group in groups))

    def name(problem: tuple[str, ...]) -> str:
        same = [other for other in problems if other[0] == problem[0]]
        parts = [problem[0]]
        for place, (key, value) in enumerate(zip(PROBLEM_KEYS, problem, strict=True)):
            differs = len({other[place] for other in same}) > 1
            if differs and key != ignored and value != "[]":
                parts.append(value if key in ("target", "train.task") else f"{key}={value}")
        return ", ".join(filter(None, parts))

    return {problem: name(problem) for problem in problems}
