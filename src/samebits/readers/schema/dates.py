"""Dates and times as days since 1970, in UTC."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from samebits.base.errors import SamebitsError

ORDERS = ("dmy", "mdy", "ymd")
# Where two-digit years begin for spreadsheets, and for POSIX. They disagree on 30 to 68.
USUAL_FIRST_YEARS = (1930, 1969)
WITH_OFFSET = r":\d\d(\.\d+)?\pZ?[+-](0[1-9]|1\d|00:?[1-5])"
WITHOUT_ZONE = r"[Tt\pZ]\d\d?:\d\d(:\d\d(\.\d+)?)?\pZ?([AaPp][Mm])?\s*$"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. ]+(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"[-/., ]+(\d{1,4})"
    r"(?:[t, ]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|([+-])(\d\d):?(\d\d)?)?)?",
    re.ASCII,
)
_YEAR = r"((?:1[6-9]|2[01])\d\d)"
_YEAR_MONTH = re.compile(rf"{_YEAR}[-/](\d\d?|[a-z]{{3,9}})", re.ASCII)
_MONTH_YEAR = re.compile(rf"(\d\d?(?=[-/])|[a-z]{{3,9}})[-/ ]{_YEAR}", re.ASCII)


@dataclass(frozen=True)
class DateFormat:
    """How to read ambiguous dates. An unambiguous one, like 2024-01-31, reads under any format."""

    layout: str | None = None  # one of ORDERS, or a pattern for strptime
    first_year: int | None = None  # of the hundred that a two-digit year stands for

    @classmethod
    def parse(cls, text: str | None) -> "DateFormat":
        """Return the format that `dmy`, `%d%m%y`, `dmy from 1930` or `from 1930` spells."""
        found = re.fullmatch(r"(.*?) ?from (\d{4})", text or "")
        layout, first_year = (found[1], int(found[2])) if found else (text, None)
        if layout and layout not in ORDERS and not _is_pattern(layout):
            raise SamebitsError(
                f"{text!r} is not a date format. Write dmy, mdy, ymd or a pattern such as %Y%m%d. "
                "For two-digit years, add the first that they stand for: 'dmy from 1930'."
            )
        return cls(layout or None, first_year)

    @property
    def drops_week(self) -> bool:
        """Whether it has a week but no day, in which case strptime takes 1 January."""
        pattern = self.layout or ""
        return bool(re.search("%[UW]", pattern)) and not re.search("%[aAuwdj]", pattern)

    def __str__(self) -> str:
        return f"{self.layout or ''} {f'from {self.first_year}' if self.first_year else ''}".strip()

    def possible_days(self, text: str) -> set[float]:
        """Return the days since 1970 that `text` may mean: none if no date, several if unclear."""
        text = " ".join(text.split())  # spreadsheets write no-break spaces
        if self._pattern and (moment := self._parse_by_pattern(text)):
            years = self._years(f"{moment.year % 100:02}") if "%y" in self._pattern else []
            moments = [_in_year(moment, year) for year in years] or [moment]
            return {(moment - _EPOCH) / timedelta(days=1) for moment in moments if moment}
        if not (found := _DATE.fullmatch(_with_day(text.lower()))):
            return set()
        first, second, third, *time = found.groups()
        readings = {
            _days_since_epoch(year, month, day, time)
            for digits, month, day in self._arrangements(first, second, third)
            for year in self._years(digits)
        }
        return {days for days in readings if days is not None}

    @cached_property
    def _pattern(self) -> str | None:
        return None if self.layout in ORDERS else self.layout

    def _parse_by_pattern(self, text: str) -> datetime | None:
        pattern = str(self._pattern)
        if text.isdecimal():  # as a number, 000101 has lost its zeros
            text = text.zfill(len(_EPOCH.strftime(pattern)))
        try:
            moment = datetime.strptime(text, pattern)
        except ValueError:
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def _arrangements(self, first: str, second: str, third: str) -> list[tuple[str, str, str]]:
        """Return each year, month and day that the three parts may be."""
        orders = {
            "dmy": (third, second, first),
            "mdy": (third, first, second),
            "ymd": (first, second, third),
        }
        if first.isalpha():
            return [orders["mdy"]]
        if len(first) == 4:
            return [orders["ymd"]]
        if second.isalpha():
            return [orders["dmy"]]
        return [parts for order, parts in orders.items() if self.layout in (None, order)]

    def _years(self, digits: str) -> list[int]:
        if not digits.isdecimal() or len(digits) not in (2, 4):
            return []
        if len(digits) == 4:
            return [int(digits)]
        starts = [self.first_year] if self.first_year else USUAL_FIRST_YEARS
        return [start + (int(digits) - start) % 100 for start in starts]


def _is_pattern(layout: str) -> bool:
    try:
        datetime.strptime(_EPOCH.strftime(layout), layout)
    except (ValueError, re.error):
        return False
    return "%" in layout


def _in_year(moment: datetime, year: int) -> datetime | None:
    try:
        return moment.replace(year=year)
    except ValueError:  # 29 February 1900
        return None


def _with_day(text: str) -> str:
    """Return a month's text as its first day, and any other text unchanged."""
    if len(text) > len("september 2020"):
        return text
    if found := _YEAR_MONTH.fullmatch(text):
        return f"{found[1]}-{found[2]}-1"
    return f"{found[2]}-{found[1]}-1" if (found := _MONTH_YEAR.fullmatch(text)) else text


def _days_since_epoch(year: int, month: str, day: str, time: list[str | None]) -> float | None:
    hour, minute, seconds, half, sign, zone_hours, zone_minutes = time
    hours = int(hour or 0)
    if half:
        hours = hours % 12 + (12 if half == "pm" else 0)
    if month.isalpha():
        month = next((str(n) for n, name in enumerate(_MONTHS, 1) if name.startswith(month)), "0")
    try:
        moment = datetime(year, int(month), int(day), hours, int(minute or 0), tzinfo=UTC)
    except ValueError:
        return None
    offset = timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0))
    elapsed = moment - _EPOCH + timedelta(seconds=float(seconds or 0))
    return (elapsed + offset if sign == "-" else elapsed - offset) / timedelta(days=1)
