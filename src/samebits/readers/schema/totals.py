"""Find rows of totals by their arithmetic."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits.readers.schema.cells import Cells
from samebits.readers.schema.numbers import NumberText

_LAST_ROWS = 5  # a grand total, and the averages or counts around it, are among these
_LONGEST_RUN = 1000  # rows under one subtotal
_FEWEST_TERMS, _MANY_TERMS = 3, 10
_MOST_COLUMNS = 200


def find_totals(cells: Cells) -> list[int]:
    """Return the rows that sum up others, and any that end the table with them."""
    count = len(cells)
    if count > _LONGEST_RUN + _LAST_ROWS:  # a sample spares most long tables a second reading
        spread = np.linspace(1, count - _LAST_ROWS - 1, _LONGEST_RUN).astype(int)
        start = _read_numbers(cells, np.arange(_LONGEST_RUN))
        inner, outer = (
            np.nan_to_num(_read_numbers(cells, rows))
            for rows in (spread, np.r_[0, count - _LAST_ROWS : count])
        )
        least = np.maximum(1.5 * np.abs(inner).max(0), np.abs(inner.sum(0)) / 2)
        if not (np.abs(outer) > least).any() and not _find_subtotals(start, _decimal_places(start)):
            return []
    return _search_totals(_read_numbers(cells, np.arange(count)))


def _read_numbers(cells: Cells, rows: np.ndarray) -> np.ndarray:
    """Return the rows, with NaN for all but numbers. Types come later: totals would upset them."""
    columns = [column for column in cells.columns if not column.unreadable][:_MOST_COLUMNS]
    x = np.full((len(columns), len(rows)), np.nan).T
    wanted = np.zeros(len(cells), bool)
    wanted[rows] = True
    mask = pa.array(wanted)  # `take` would first join a column's chunks
    for place, column in enumerate(columns):
        values = column.values.filter(mask)
        if column.is_text:
            found = NumberText(pc.utf8_trim_whitespace(values))
            # Where no cell shows the mark, reading 1.250 as thousands keeps every sum true.
            unproven = "," if found.contains(".").any() else "."
            x[:, place] = found.values(next(iter(found.proven_marks()), unproven))
        else:
            x[:, place] = values
    return np.where(np.abs(x) < 1e100, x, np.nan)


def _search_totals(x: np.ndarray) -> list[int]:
    if len(x) <= _FEWEST_TERMS or not x.size:
        return []
    places = _decimal_places(x[:_LONGEST_RUN])
    found = _find_subtotals(x, places)
    if not found and _Sums(x[1:], places).totalled_by(x[0]):
        return [0]
    kept = np.delete(np.arange(len(x)), found)
    data = x[kept] if found else x
    first = max(_FEWEST_TERMS, len(data) - _LAST_ROWS)
    sums = _Sums(data[:first], places)
    for row in range(first, len(data)):
        stop = row + 2 if sums.averaged_by(data[row]) else row + 1  # an average may come first
        candidates = data[row:stop]
        if any(map(sums.totalled_by, candidates)):
            return sorted([*found, *kept[row:].tolist()])
        sums.add(data[row : row + 1])
    return found


class _Sums:
    """The running sums of some rows."""

    def __init__(self, rows: np.ndarray, places: np.ndarray) -> None:
        self.places = places
        self.total, self.terms, self.filled, self.largest = np.zeros((4, rows.shape[1]))
        self.add(rows)

    def add(self, rows: np.ndarray) -> None:
        for place, values in enumerate(rows.T):  # by column, which copies little
            values = values[~np.isnan(values)]
            self.total[place] += values.sum()
            self.terms[place] += np.count_nonzero(values)
            self.filled[place] += len(values)
            self.largest[place] = np.abs(values).max(initial=self.largest[place])

    def _are_means(self, row: np.ndarray) -> np.ndarray:
        mean = self.total / np.maximum(self.filled, 1)
        return np.asarray(np.abs(row - mean) <= 0.002 * np.abs(mean) + 0.5 / 10.0**self.places)

    def averaged_by(self, row: np.ndarray) -> bool:
        return bool((self._are_means(row) | np.isnan(row)).all())

    def totalled_by(self, row: np.ndarray) -> bool:
        """Return whether `row` agrees with the sums by more than chance would give."""
        is_sum = _are_sums(row, self.total, self.terms, self.places, _FEWEST_TERMS)
        filled = ~np.isnan(row)
        if _has_many_digits(row[is_sum]) and (is_sum | self._are_means(row))[filled].all():
            return True
        dwarfs = (self.terms >= _MANY_TERMS) & (np.abs(row) > 4 * self.largest)
        # A typed total goes stale when rows are added or removed.
        is_stale = dwarfs & (np.abs(row - self.total) <= np.abs(self.total) / 4)
        exceeds = is_sum & (np.abs(row) > 1.5 * self.largest)
        return bool(
            (is_sum & dwarfs).any()
            or is_stale.sum() >= max(1, filled.sum() / 2)
            or exceeds.sum() >= max(2, filled.sum() / 2)
        )


def _find_subtotals(x: np.ndarray, places: np.ndarray) -> list[int]:
    """Return the rows that each sum the run since the last. A single one does not count."""
    found: list[int] = []
    start = 0
    while len(run := x[start : start + _LONGEST_RUN]) > 2:
        values = np.nan_to_num(run)
        totals, terms = values.cumsum(0)[:-1], (values != 0).cumsum(0)[:-1]
        is_sum = _are_sums(run[1:], totals, terms, places, fewest=2)
        fits = is_sum.any(1) & (is_sum | np.isnan(run[1:]) | (totals == 0)).all(1)
        rows = (int(r) + 1 for r in np.flatnonzero(fits) if _has_many_digits(totals[r][is_sum[r]]))
        if not (row := next(rows, 0)):
            break
        found.append(start + row)
        start += row + 1
    return found if len(found) > 1 else []


def _are_sums(
    rows: np.ndarray, totals: np.ndarray, terms: np.ndarray, places: np.ndarray, fewest: int
) -> np.ndarray:
    """Return where `rows` equal `totals`, but for the rounding of each term to its places."""
    rounding = np.minimum(np.sqrt(terms) / 10.0**places, 5e-4 * np.abs(totals))
    is_near = np.abs(rows - totals) <= rounding + 1e-9 * np.abs(totals)
    return np.asarray(is_near & (terms >= fewest) & (totals != 0))


def _has_many_digits(sums: np.ndarray) -> bool:
    """Whether the sums have digits enough: small counts add up by chance, as 1 + 2 + 3 = 6."""
    return sum(len(f"{abs(value):.9g}".replace(".", "").lstrip("0")) for value in sums) >= 4


def _decimal_places(x: np.ndarray) -> np.ndarray:
    scaled = np.nan_to_num(x)[None] * 10.0 ** np.arange(6)[:, None, None]
    is_whole = (np.abs(scaled - scaled.round()) < 1e-6).all(1)
    return np.where(is_whole.any(0), is_whole.argmax(0), 6)
