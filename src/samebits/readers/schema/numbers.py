"""Numbers with either decimal mark, thousands separators, currency signs and percentages."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits.readers.schema.cells import as_mask, matches

MARKS = (".", ",")

_SPACES = "[ '\u2019\u00a0\u202f\u2009]"
_REWRITES = (
    (r"^\((.*)\)$", r"-\1"),
    ("[\u2212\u2013]", "-"),
    (f"{_SPACES}*[$\u20ac\u00a3\u00a5\u20b9]{_SPACES}*", ""),
    (r"^([\d.,]+)-$", r"-\1"),
    (rf"(\d){_SPACES}(\d{{3}})\b", r"\1\2"),
    (rf"(\d){_SPACES}(\d{{3}})\b", r"\1\2"),  # again, for the groups that the first pass overlapped
    (f"{_SPACES}*%$", "e-2"),
)


def _grammar(mark: str) -> str:
    group = f"[{other_mark(mark)}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    return rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"


class NumberText:
    """A text column, seen as numbers. `fits[mark]` says which cells read under a decimal mark."""

    def __init__(self, text: pa.ChunkedArray) -> None:
        if matches(text, r"[^0-9.,eE+-]|-$").any():
            for pattern, replacement in _REWRITES:
                text = pc.replace_substring_regex(text, pattern, replacement)
        self.text = text
        self.fits = {mark: matches(text, _grammar(mark)) for mark in MARKS}
        self.is_number = self.fits["."] | self.fits[","]

    @classmethod
    def of(cls, texts: list[str]) -> "NumberText":
        return cls(pa.chunked_array([[text.strip() for text in texts]], pa.string()))

    def needs(self, mark: str) -> np.ndarray:
        """Return the mask of cells that read under no other mark: 1.5 needs the point."""
        return np.asarray(self.fits[mark] & ~self.fits[other_mark(mark)])

    def proven_marks(self) -> list[str]:
        """Return the marks that some cell needs, the commonest first."""
        counts = {mark: int(self.needs(mark).sum()) for mark in MARKS}
        return sorted((mark for mark in MARKS if counts[mark]), key=lambda mark: -counts[mark])

    @cached_property
    def ambiguous(self) -> np.ndarray:
        """The cells such as 1.500, which have another value under each mark."""
        both = self.fits["."] & self.fits[","]
        return np.asarray(both & (self.contains(".") | self.contains(",")))

    def looks_grouped(self) -> bool:
        """Whether 721 stands beside 2.550. Decimals would be 721.000 and 2.550, or 721 and 2.55."""
        bare = matches(self.text, r"^[+-]?[1-9]\d{0,2}$").any()
        return bool(bare and matches(self.text, r"\.\d\d0$").any())

    def contains(self, mark: str) -> np.ndarray:
        return as_mask(pc.match_substring(self.text, mark))

    def values(self, mark: str) -> np.ndarray:
        """Return the numbers under a decimal mark, with NaN where a cell does not fit."""
        plain = pc.if_else(self.fits[mark], self.text, None)
        plain = pc.replace_substring(plain, other_mark(mark), "")
        if mark == ",":
            plain = pc.replace_substring(plain, ",", ".")
        return np.asarray(plain.cast(pa.float64()))


def other_mark(mark: str) -> str:
    return "," if mark == "." else "."
