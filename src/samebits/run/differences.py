"""Say how a claimed file differs from the recomputed one: the line, key or tensor, and by what."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from samebits.run.content import Part

_BLOCK = 1 << 20
_ABSENT = object()
_MOST_PARTS, _WIDTH = 5, 80


def part_differences(claimed: list[Part], made: list[Part]) -> list[str]:
    def lines() -> Iterator[str]:
        for first, second in zip_longest(claimed, made, fillvalue=Part("nothing", "")):
            if first.name != second.name:
                names = (part.name or "plain bytes" for part in (first, second))
                yield "its parts differ: claimed {}, recomputed {}".format(*names)
                return
            if first.digest != second.digest:
                for line in _how(first.value, second.value) or ["it differs"]:
                    yield f"{first.name}: {line}" if first.name else line

    return list(islice(lines(), _MOST_PARTS))


def _how(claimed: Any, made: Any) -> list[str]:
    if type(claimed) is type(made) is bytes:
        return _byte_differences(claimed, made)
    if type(claimed) is type(made) is np.ndarray:
        return array_differences(claimed, made)
    if type(claimed) is type(made) is list:
        return value_differences(
            *({f"item {n}": x for n, x in enumerate(v)} for v in (claimed, made))
        )
    return [_contrast(ascii(claimed), ascii(made))]


def _byte_differences(claimed: bytes, made: bytes) -> list[str]:
    if claimed.replace(b"\r\n", b"\n") == made.replace(b"\r\n", b"\n"):
        return ["only its line ends differ"] if claimed != made else []
    with suppress(ValueError, TypeError, RecursionError, EOFError):
        if made.startswith(b"\x93NUMPY"):
            return array_differences(*(np.load(io.BytesIO(x)) for x in (claimed, made)))
        if found := value_differences(*(dict(leaves(json.loads(x))) for x in (claimed, made))):
            return found
    if b"\0" in claimed or b"\0" in made:
        same = np.equal(
            *(np.frombuffer(x, "u1", min(len(claimed), len(made))) for x in (claimed, made))
        )
        return [f"byte {np.append(same, False).argmin() + 1:,} is the first that differs"]
    pairs = enumerate(
        zip_longest(claimed.splitlines(True), made.splitlines(True), fillvalue=b""), 1
    )
    number, pair = next((n, pair) for n, pair in pairs if pair[0] != pair[1])
    return [f"line {number:,}: {_contrast(*map(shown_line, pair))}"]


def shown_line(line: bytes) -> str:
    """Quoted, so that a terminal takes nothing in it for a command."""
    return repr(line.decode(errors="replace").removesuffix("\n")) if line else "nothing"


def _contrast(claimed: str, made: str) -> str:
    same = next((n for n, (a, b) in enumerate(zip_longest(claimed, made)) if a != b), 0)
    start = max(0, same - _WIDTH // 2)
    first, second = (("..." if start else "") + x[start : start + _WIDTH] for x in (claimed, made))
    return f"claimed {first}, recomputed {second}"


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def value_differences(claimed: Mapping[str, Any], made: Mapping[str, Any]) -> list[str]:
    def shown(value: object) -> str:
        return (
            "nothing"
            if value is _ABSENT
            else json.dumps(value, ensure_ascii=False, default=repr)[:80]
        )

    lines = []
    for key in dict.fromkeys([*made, *claimed]):
        first, second = claimed.get(key, _ABSENT), made.get(key, _ABSENT)
        if first != second:
            kinds = {type(first), type(second)}
            by = f" ({first - second:+.3g})" if float in kinds and kinds <= {int, float} else ""
            lines.append(f"{key or 'it'}: claimed {shown(first)}, recomputed {shown(second)}{by}")
    return lines


def array_differences(claimed: np.ndarray, made: np.ndarray) -> list[str]:
    if (claimed.shape, claimed.dtype) != (made.shape, made.dtype):
        return [f"claimed {claimed.dtype} {claimed.shape}, recomputed {made.dtype} {made.shape}"]
    count, first, gaps, flat = 0, None, [], (claimed.reshape(-1), made.reshape(-1))
    for start in range(0, made.size, _BLOCK):
        a, b = (values[start : start + _BLOCK] for values in flat)
        if len(places := np.flatnonzero((a != b) & ((a == a) | (b == b)))):
            count, first = count + len(places), start + places[0] if first is None else first
            gaps.append(np.abs(a[places].astype(np.float64) - b[places]).max())
    if first is None:
        return []
    place = list(map(int, np.unravel_index(first, made.shape)))
    return [
        f"{count:,} of {made.size:,} values differ, by up to {np.max(gaps):.3g}; first at {place}"
    ]
