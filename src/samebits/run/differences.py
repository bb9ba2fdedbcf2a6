"""Say how a claimed file differs from the recomputed one: the line, key or tensor, and by what."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any

import numpy as np

from samebits.run.content import Content, Part

_BLOCK = 1 << 20
_ABSENT = object()
_MOST_PARTS, _WIDTH = 5, 80

Comparer = Callable[[Path, Path], list[str]]


def describe(name: str, claimed: Path, made: Path, compare: Comparer | None = None) -> list[str]:
    """Say how two files with different bytes differ, by `compare` or as `name` suggests."""
    with claimed.open("rb") as first, made.open("rb") as second:
        first_byte = _first_differing_byte(first, second)
    if not (compare := compare or _COMPARERS.get(Path(name).suffix)):
        return [first_byte]
    try:
        return compare(claimed, made) or [f"the values are equal, but {first_byte}"]
    except Exception:  # the claimed file can be anything, and its readers raise many types
        return [f"the claimed one cannot be read as its name says; {first_byte}"]


def content_differences(claimed: Path, made: Path, claimed_root: str, made_root: str) -> list[str]:
    """Say how the first few parts of two files differ. The roots are left off paths in them."""
    lines: list[str] = []
    parts = Content(claimed_root, True).parts(claimed), Content(made_root, True).parts(made)
    for first, second in zip_longest(*parts, fillvalue=Part("nothing", "")):
        if first.name != second.name:
            names = (part.name or "plain bytes" for part in (first, second))
            lines.append("its parts differ: claimed {}, recomputed {}".format(*names))
        elif first.digest != second.digest:
            prefix = f"{first.name}: " if first.name else ""
            lines += [
                prefix + x for x in _part_differences(first.value, second.value) or ["it differs"]
            ]
        if first.name != second.name or len(lines) >= _MOST_PARTS:
            break
    return lines[:_MOST_PARTS]


def _part_differences(claimed: Any, made: Any) -> list[str]:
    if type(claimed) is type(made) is bytes:
        return _byte_differences(claimed, made)
    if type(claimed) is type(made) is np.ndarray:
        return _array_differences(claimed, made)
    if type(claimed) is type(made) is list:
        items = ({f"item {n}": x for n, x in enumerate(side)} for side in (claimed, made))
        return value_differences(*items)
    return [_contrast(ascii(claimed), ascii(made))]


def _byte_differences(claimed: bytes, made: bytes) -> list[str]:
    if claimed.replace(b"\r\n", b"\n") == made.replace(b"\r\n", b"\n"):
        return ["only its line ends differ"] if claimed != made else []
    with suppress(ValueError, TypeError, RecursionError, EOFError):
        if made.startswith(b"\x93NUMPY"):
            return _array_differences(*(np.load(io.BytesIO(x)) for x in (claimed, made)))
        if found := tree_differences(json.loads(claimed), json.loads(made)):
            return found
    if b"\0" in claimed or b"\0" in made:
        return [_first_differing_byte(io.BytesIO(claimed), io.BytesIO(made))]
    pairs = enumerate(zip_longest(claimed.splitlines(True), made.splitlines(True)), 1)
    number, pair = next((n, pair) for n, pair in pairs if pair[0] != pair[1])
    return [f"line {number:,}: {_contrast(*map(shown_line, pair))}"]


def _first_differing_byte(claimed: IO[bytes], made: IO[bytes]) -> str:
    done, line = 0, 1
    while (a := claimed.read(_BLOCK)) == (b := made.read(_BLOCK)) and a:
        done, line = done + len(a), line + a.count(b"\n")
    same = _common_length(a, b)
    line += a.count(b"\n", 0, same)
    return f"byte {done + same + 1:,} is the first that differs (line {line:,})"


def _common_length(first: str | bytes, second: str | bytes) -> int:
    return next((n for n, (a, b) in enumerate(zip_longest(first, second)) if a != b), 0)


def shown_line(line: bytes | None) -> str:
    """Quote a line, so that a terminal takes nothing in it for a command."""
    return repr(line.decode(errors="replace").removesuffix("\n")) if line else "nothing"


def _contrast(claimed: str, made: str) -> str:
    start = max(0, _common_length(claimed, made) - _WIDTH // 2)
    first, second = (("..." if start else "") + x[start : start + _WIDTH] for x in (claimed, made))
    return f"claimed {first}, recomputed {second}"


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value within nested dicts and lists, with its dotted path."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def tree_differences(claimed: Any, made: Any) -> list[str]:
    return value_differences(dict(leaves(claimed)), dict(leaves(made)))


def value_differences(claimed: Mapping[str, Any], made: Mapping[str, Any]) -> list[str]:
    def shown(value: object) -> str:
        if value is _ABSENT:
            return "nothing"
        return json.dumps(value, ensure_ascii=False, default=repr)[:_WIDTH]

    lines = []
    for key in dict.fromkeys([*made, *claimed]):
        first, second = claimed.get(key, _ABSENT), made.get(key, _ABSENT)
        if first != second:
            kinds = {type(first), type(second)}
            by = f" ({first - second:+.3g})" if float in kinds and kinds <= {int, float} else ""
            lines.append(f"{key or 'it'}: claimed {shown(first)}, recomputed {shown(second)}{by}")
    return lines


def _array_differences(claimed: np.ndarray, made: np.ndarray) -> list[str]:
    if (claimed.shape, claimed.dtype) != (made.shape, made.dtype):
        return [f"claimed {claimed.dtype} {claimed.shape}, recomputed {made.dtype} {made.shape}"]
    count, first, gaps, flat = 0, None, [], (claimed.reshape(-1), made.reshape(-1))
    for start in range(0, made.size, _BLOCK):
        a, b = (values[start : start + _BLOCK] for values in flat)
        if len(places := np.flatnonzero((a != b) & ((a == a) | (b == b)))):
            count += len(places)
            first = start + places[0] if first is None else first
            gaps.append(np.abs(a[places].astype(np.float64) - b[places]).max())
    if first is None:
        return []
    place = list(map(int, np.unravel_index(first, made.shape)))
    return [
        f"{count:,} of {made.size:,} values differ, by up to {np.max(gaps):.3g}; first at {place}"
    ]


def _npz_differences(claimed: Path, made: Path) -> list[str]:
    with np.load(claimed) as first, np.load(made) as second:
        lines = [f"{name}: claimed, but not made" for name in first if name not in second]
        for name in second:
            if name in first:
                lines += [f"{name}: {x}" for x in _array_differences(first[name], second[name])]
            else:
                lines.append(f"{name}: made, but not claimed")
    return lines


_COMPARERS: dict[str, Comparer] = {
    ".json": lambda *paths: tree_differences(*(json.loads(x.read_text("utf-8")) for x in paths)),
    ".npy": lambda *paths: _array_differences(*(np.load(x, mmap_mode="r") for x in paths)),
    ".npz": _npz_differences,
}
