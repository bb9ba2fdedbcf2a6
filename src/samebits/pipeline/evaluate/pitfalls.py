"""Find leaks, shared ids and missing-value codes, which distort a table's scores."""

import re
from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from samebits.base import streams
from samebits.base.spelling import column_flag, either, flag
from samebits.data.decoded import Decoded
from samebits.data.preprocessing import Preprocessing
from samebits.data.row_use import RowUse
from samebits.pipeline.evaluate.formatting import format_exact

_MOST_OF_A_KIND = 5
_SAMPLE_ROWS = 20_000
_FEWEST_ROWS = 30

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$)|[a-z]I[dD]$")
_SUBJECT = re.compile(
    r"(patient|subject|participant|person|user|customer|client|speaker|writer|animal|household"
    r"|student|employee|player|driver|author|account|donor|mrn)"
    r"[\W_]?(id|no|nbr|nr|num|number|code|name|#)?\.?",
    re.IGNORECASE,
)
_FEWEST_SUBJECTS = 20
_MOST_COMPARED = 200  # columns, in the search for an id that has no telling name

# How much of the target's variation may be left between rows that are alike in one column.
_LEFT_OF_CLASSES, _LEFT_OF_VALUES, _LEFT_OF_RANKS = 0.06, 0.004, 0.001

_CODE = re.compile(r"-[1789]|-?(9+[789]|99+\.9+|777+|888+|32767)|-32768|65535")
_MOST_CODES = 3  # at one end: refused, unknown and not asked, say


def find_pitfalls(
    decoded: Decoded, fitted: Preprocessing, rows: dict[str, np.ndarray], use: RowUse
) -> list[str]:
    """Return a warning for each pitfall found, with its fix."""
    mistyped = list(_warn_of_mistyped_classes(fitted))[:_MOST_OF_A_KIND]
    if decoded.is_images:  # a table's reader has merged these, unless it was told not to
        mistyped += list(_warn_of_case_twins(fitted))[:_MOST_OF_A_KIND]
    if not (decoded.is_table and fitted.kind.has_target):
        return mistyped
    seen = np.union1d(rows["train"], rows["val"])
    seen = seen[streams.permutation(streams.key(0, "pitfalls"), len(seen))]
    leaks = [*_find_leaks(decoded, fitted, seen[:_SAMPLE_ROWS])]
    kinds = (
        [] if use.group else [*_warn_of_shared_ids(decoded, fitted, seen, rows["test"], leaks)],
        [
            f"{name} alone all but gives {fitted.target} away. If it is not known before "
            f"{fitted.target} is, the scores mean nothing: {either('add the data with', 'pass')} "
            f"{column_flag('type', name, 'ignore')}."
            for name in leaks
        ],
        [*_warn_of_missing_codes(decoded, fitted)],
    )
    for found in kinds:
        if (more := len(found) - _MOST_OF_A_KIND) > 1:
            found[_MOST_OF_A_KIND:] = [f"The like holds for {more} more."]
    return mistyped + [message for found in kinds for message in found]


def _warn_of_mistyped_classes(fitted: Preprocessing) -> Iterator[str]:
    """Warn of classes that differ only by a mark at one end. A sign, as in A+, is no slip."""
    first: dict[str, str] = {}
    for name in sorted(map(str, fitted.classes), key=len):
        key = name.rstrip(" .,;:!?'\"").lstrip(" ,;:'\"").casefold()
        if key and first.setdefault(key, name).casefold() != name.casefold():
            yield (
                f"{fitted.target} has the classes {first[key]!r} and {name!r}, which differ only "
                "in punctuation. If they are one class, correct the second."
            )


def _warn_of_case_twins(fitted: Preprocessing) -> Iterator[str]:
    first: dict[str, str] = {}
    for name in map(str, fitted.classes):
        if (twin := first.setdefault(name.casefold(), name)) != name:
            yield (
                f"{fitted.target} has the classes {twin!r} and {name!r}, which differ only in "
                "case. If they are one class, rename the second."
            )


def _read_column(decoded: Decoded, name: str, rows: np.ndarray | slice) -> np.ndarray:
    """Return numbers, or a factor's indices. A missing value is minus infinity."""
    values = np.asarray(decoded.stored(name)[rows], np.float64)
    is_missing = values < 0 if name in decoded.factors else np.isnan(values)
    return np.where(is_missing, -np.inf, values)


def _warn_of_shared_ids(
    decoded: Decoded, fitted: Preprocessing, seen: np.ndarray, test: np.ndarray, leaks: list[str]
) -> Iterator[str]:
    names = [name for name in (*decoded.factors, *decoded.columns) if name != fitted.target]
    named = [name for name in names if _ID_NAME.search(name) or _SUBJECT.fullmatch(name)]
    compared = [str(fitted.target), *(name for name in names if name not in leaks)]
    for name in named or _guess_id_column(decoded, compared[:_MOST_COMPARED], seen[:_SAMPLE_ROWS]):
        known = np.unique(_read_column(decoded, name, seen))
        tested = _read_column(decoded, name, test)
        shared = int(np.isin(tested, known[known > -np.inf]).sum())
        is_many = len(known) >= (5 if _SUBJECT.fullmatch(name) else _FEWEST_SUBJECTS)
        if is_many and shared > len(test) / 50:
            yield (
                f"{shared:,} of {len(test):,} test rows share their {name} with a training row, so "
                f"the scores may flatter the model on a new {name}. To keep each in one split, "
                + either(
                    f"add the data with {flag('group', name)}, or set split.group.",
                    "pass its values as `groups`.",
                )
            )


def _guess_id_column(decoded: Decoded, names: list[str], rows: np.ndarray) -> list[str]:
    """Return at most one likely id: it determines the target or two other columns, but not all.

    The target is the first of `names`.
    """
    table, found = np.array([_read_column(decoded, name, rows) for name in names]), []
    by_chance = (table[:, 1:] != table[:, :-1]).mean(1) if len(rows) > 1 else np.zeros(1)
    for name, values in zip(names[1:], table[1:], strict=True):
        order = np.argsort(values, kind="stable")
        same = (values[order[1:]] == values[order[:-1]]) & (values[order[1:]] > -np.inf)
        is_many = len(rows) - same.sum() >= max(_FEWEST_SUBJECTS, len(rows) / 50)
        if is_many and same.sum() >= _FEWEST_ROWS and (values == values.round()).all():
            differs = (table[:, order[1:][same]] != table[:, order[:-1][same]]).mean(1)
            is_fixed = (differs == 0) & (by_chance > 0.3)
            fixed = int(is_fixed[0]) + int(is_fixed.sum()) - 1  # it fixes itself
            if fixed >= 2 and (differs > 0.5).any():
                found.append((fixed, name))
    return [max(found)[1]] if found else []


def _find_leaks(decoded: Decoded, fitted: Preprocessing, rows: np.ndarray) -> Iterator[str]:
    """Yield the columns that leak: sorted by one, neighbouring rows have nearly one target."""
    target = np.asarray(fitted.targets(decoded, rows)).reshape(-1)
    runs_smoothly = _classes_run_smoothly if fitted.kind.has_classes else _values_run_smoothly
    for name in (column.name for column in fitted.columns):
        values = _read_column(decoded, name, rows)
        ordered, gaps = target[np.argsort(values, kind="stable")], int((values == -np.inf).sum())
        tried = [ordered[start:] for start in {0, gaps} if start <= len(rows) / 2]
        if any(len(y) >= _FEWEST_ROWS and y.min() < y.max() and runs_smoothly(y) for y in tried):
            yield name


def _classes_run_smoothly(labels: np.ndarray) -> bool:
    counts, rows = np.unique(labels, return_counts=True)[1], len(labels)
    by_chance, unavoidable = rows - int((counts * counts).sum()) / rows, len(counts) - 1
    # A rare class changes seldom by chance, so there a few wrong rows weigh much more.
    allowed = max(_LEFT_OF_CLASSES * by_chance, min(rows / 100, by_chance / 4))
    changes = int((np.diff(labels) != 0).sum())
    return by_chance >= 10 * unavoidable and changes - unavoidable <= allowed


def _values_run_smoothly(values: np.ndarray) -> bool:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[places]
    return any(
        np.square(np.diff(y)).mean() <= 2 * left * y.var()
        for y, left in ((values, _LEFT_OF_VALUES), (ranks, _LEFT_OF_RANKS))
    )


def _warn_of_missing_codes(decoded: Decoded, fitted: Preprocessing) -> Iterator[str]:
    """Warn of values such as -999 or 9999, at one end of a column and apart from the others."""
    names = [column.name for column in fitted.columns if column.levels is None]
    names += [name for name in decoded.columns if name == fitted.target]
    found = {name: [*_find_missing_codes(decoded.numbers(name))] for name in names}
    for name, codes in found.items():
        for code in codes:
            count, shown = int((decoded.stored(name) == code).sum()), format_exact(code)
            others = (n for n in names if code not in found[n] and code in decoded.stored(n))
            if other := next(others, None):
                fix = (
                    f"empty those cells, since {flag('missing')} would also take it out of {other}"
                )
            else:
                fix = either(f"add the data with --missing={shown}", f"pass missing=[{shown}]")
            yield (
                f"{name} is {shown} in {count:,} rows, apart from its other values. If that is a "
                f"code for missing, it is misread as a number: {fix}."
            )


def _find_missing_codes(values: np.ndarray) -> Iterator[float]:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for step in (1, -1):
        inward, tally = distinct[::step], counts[::step]
        run = len([*takewhile(lambda v: _CODE.fullmatch(format_exact(v)), inward[:_MOST_CODES])])
        for size in range(run, 0, -1):
            is_repeated = abs(inward[0]) >= 100 or tally[:size].sum() > 1
            if is_repeated and _lies_apart(inward[size - 1], inward[0], inward[size:]):
                yield from inward[:size].tolist()
                break


def _lies_apart(nearest: float, farthest: float, others: np.ndarray) -> bool:
    if len(others) < 2:
        return False
    if nearest < 0 <= others.min():  # the only negative values
        return farthest < -1 or len(others) >= 20
    gap, span = abs(others[0] - nearest), np.ptp(others)
    return bool(gap > span * (0.5 if len(others) >= 5 else 10))
