"""Turn `filter.classes` and `filter.factors` into level indices. No float is ever compared."""

import re
from collections.abc import Sequence

import numpy as np

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import setting
from samebits.data.decoded import Decoded, Factor

_WHOLE = re.compile(r"-?[0-9]+")


def _parse_level(factor: Factor, term: object, key: str) -> int:
    """Return the index of the level that `term` names or numbers.

    Where some name is itself a whole number, only names count, so that `1` has one meaning.
    """
    text = str(term).strip()
    names = [] if factor.is_numeric else [str(value) for value in factor.values]
    for spellings, wanted in ((names, text), ([n.casefold() for n in names], text.casefold())):
        if wanted in spellings:
            return spellings.index(wanted)
    if any(_WHOLE.fullmatch(name) for name in names):
        raise SamebitsError(f"{key}: {factor.name} has no level {text!r}. {choices(names)}")
    if _WHOLE.fullmatch(text) and 0 <= int(text) < len(factor.values):
        return int(text)
    shown = (v if isinstance(v, str) else f"{v:.4g}" for v in factor.values)
    levels = choices(f"{index} ({value})" for index, value in enumerate(shown))
    wanted = "an index or a name" if names else "an index, not a value"
    raise SamebitsError(f"{key}: {factor.name} has no level {text!r}; give {wanted}. {levels}")


def parse_levels(factor: Factor, term: object, key: str) -> range:
    """Return the indices of one level, or of the range FIRST..LAST with both ends included."""
    first, dots, last = str(term).partition("..")
    if not dots or str(term) in factor.values:
        first = last = str(term)
    indices = range(_parse_level(factor, first, key), _parse_level(factor, last, key) + 1)
    if not indices:
        raise SamebitsError(f"{key}: the range {term} runs backwards. Write {last}..{first}.")
    return indices


def match_factors(decoded: Decoded, terms: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows that, for each factor with terms, match one of its terms."""
    wanted: dict[str, set[int]] = {}
    for term in terms:
        named = [name for name in decoded.factors if term.startswith(f"{name}:")]
        if not named:
            raise SamebitsError(
                f"{setting('filter.factors')}: {term!r} is not FACTOR:LEVEL with a factor of this "
                "dataset. " + choices(decoded.factors, term.partition(":")[0])
            )
        name = max(named, key=len)
        levels = parse_levels(
            decoded.factors[name], term[len(name) + 1 :], setting("filter.factors")
        )
        wanted.setdefault(name, set()).update(levels)
    mask = np.ones(len(decoded), bool)
    for name, indices in wanted.items():
        mask &= np.isin(decoded.stored(name), sorted(indices))
    return mask
