"""Say how a claimed file differs from the recomputed one: which values, and by how much."""

from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from dvc.utils.serialize import PARSERS

from samebits.audit.finding import Difference
from samebits.audit.pipeline import Output
from samebits.audit.stores import Stores, UnavailableError
from samebits.base.storage import file_digest
from samebits.data.history import DIGEST, SNAPSHOT_DIGEST, History, read_history
from samebits.run.differences import array_differences, leaves, value_differences

HISTORY = "results/history.csv"
_MOST_OPENED = 20
_BLOCK = 1 << 20


def differences(output: Output, stores: Stores) -> list[Difference]:
    """For an output whose hash is not the claimed one. It has at least one entry."""
    if not output.claimed or not output.path.exists():
        why = "its stage did not make it" if output.claimed else "dvc.lock has no record of it"
        return [Difference(output.name, [why])]
    whole = f"claimed MD5 {output.claimed}, recomputed {output.found()}"
    try:
        claimed = stores.files(output.claimed)
    except UnavailableError as error:
        return [Difference(output.name, [whole, f"the claimed one cannot be opened: {error}"])]
    inside = {p.relative_to(output.path).as_posix(): p for p in output.path.rglob("*")}
    made = {name: path for name, path in (inside or {"": output.path}).items() if path.is_file()}
    found: list[Difference] = []
    for name in sorted(claimed.keys() | made.keys()):
        file = f"{output.name}/{name}".removesuffix("/")
        if name not in claimed or name not in made:
            details = ["claimed, but not made" if name in claimed else "made, but not claimed"]
        elif (md5 := file_digest(made[name], "md5")) == claimed[name]:
            continue
        else:
            details = [f"claimed MD5 {claimed[name]}, recomputed {md5}"]
            try:
                if len(found) < _MOST_OPENED:
                    details = describe(file, stores.get(claimed[name]), made[name])
            except UnavailableError as error:
                details.append(f"the claimed one cannot be opened: {error}")
        found.append(Difference(file, details))
    return found or [Difference(output.name, [whole])]


def describe(name: str, claimed: Path, made: Path) -> list[str]:
    """`name` tells the kind of the two files, whose bytes differ."""
    try:
        if name == HISTORY:
            found = _epochs(read_history(claimed), read_history(made))
        elif name.endswith((".json", ".yaml", ".yml", ".toml")):
            found = value_differences(
                *(dict(leaves(read_values(name, p))) for p in (claimed, made))
            )
        elif name.endswith(".npy"):
            found = array_differences(*(np.load(path, mmap_mode="r") for path in (claimed, made)))
        elif name.endswith(".npz"):
            with np.load(claimed) as first, np.load(made) as second:
                found = _arrays(first, second)
        else:
            return [_first_byte(claimed, made)]
    except Exception:  # the claimed file can be anything, and its readers raise many types
        return [f"the claimed one cannot be read as its name says; {_first_byte(claimed, made)}"]
    return found or [f"the values are equal, but {_first_byte(claimed, made)}"]


def read_values(name: str, path: Path) -> Any:
    """As DVC reads a metrics file of that name."""
    return PARSERS[Path(name).suffix.lower()](path.read_text("utf-8"), name)


def first_epoch(claimed: History, made: History) -> int | None:
    pairs = enumerate(zip_longest(claimed, made), 1)
    return next((epoch for epoch, (first, second) in pairs if first != second), None)


def _epochs(claimed: History, made: History) -> list[str]:
    if not (epoch := first_epoch(claimed, made)):
        return []
    if epoch > min(len(claimed), len(made)):
        return [
            f"epoch {epoch} is the first that differs: {len(claimed)} claimed, {len(made)} made"
        ]
    rows = (
        {
            k: int(v) if k.startswith((DIGEST, SNAPSHOT_DIGEST)) else v
            for k, v in history[epoch - 1].items()
        }
        for history in (claimed, made)
    )
    return [f"epoch {epoch} is the first that differs", *value_differences(*rows)]


def _arrays(claimed: Mapping[str, np.ndarray], made: Mapping[str, np.ndarray]) -> list[str]:
    lines = [f"{name}: claimed, but not made" for name in claimed if name not in made]
    for name in made:
        found = (
            array_differences(claimed[name], made[name])
            if name in claimed
            else ["made, but not claimed"]
        )
        lines += [f"{name}: {line}" for line in found]
    return lines


def _first_byte(claimed: Path, made: Path) -> str:
    done, line = 0, 1
    with claimed.open("rb") as first, made.open("rb") as second:
        while (a := first.read(_BLOCK)) == (b := second.read(_BLOCK)) and a:
            done, line = done + len(a), line + a.count(b"\n")
    same = next((k for k, pair in enumerate(zip_longest(a, b)) if pair[0] != pair[1]), 0)
    line += a.count(b"\n", 0, same)
    return f"byte {done + same + 1:,} is the first that differs (line {line:,})"
