"""Name the files of an output that are not the claimed ones, and say how each differs."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

from dvc.utils.serialize import PARSERS

from samebits.audit.finding import Difference
from samebits.audit.pipeline import Output
from samebits.audit.stores import Stores, UnavailableError
from samebits.base.storage import file_digest
from samebits.data.history import DIGEST, SNAPSHOT_DIGEST, History, read_history
from samebits.run.differences import describe, tree_differences, value_differences

HISTORY = "results/history.csv"
_MOST_OPENED = 20


def output_differences(output: Output, stores: Stores) -> list[Difference]:
    """Return at least one difference, for an output whose hash is not the claimed one."""
    if not output.claimed or not output.path.exists():
        why = "its stage did not make it" if output.claimed else "dvc.lock has no record of it"
        return [Difference(output.name, [why])]
    whole = f"claimed MD5 {output.claimed}, recomputed {output.current_hash()}"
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
                    details = file_differences(file, stores.get(claimed[name]), made[name])
            except UnavailableError as error:
                details.append(f"the claimed one cannot be opened: {error}")
        found.append(Difference(file, details))
    return found or [Difference(output.name, [whole])]


def file_differences(name: str, claimed: Path, made: Path) -> list[str]:
    """Like `describe`, which knows neither a training history nor the formats that DVC reads."""

    def compare_values(*paths: Path) -> list[str]:
        return tree_differences(*(read_values(name, path) for path in paths))

    if name.endswith((".yaml", ".yml", ".toml")):
        return describe(name, claimed, made, compare_values)
    return describe(name, claimed, made, _history_differences if name == HISTORY else None)


def read_values(name: str, path: Path) -> Any:
    """Parse a file as DVC parses a metrics file of that name."""
    return PARSERS[Path(name).suffix.lower()](path.read_text("utf-8"), name)


def first_differing_epoch(claimed: History, made: History) -> int | None:
    pairs = enumerate(zip_longest(claimed, made), 1)
    return next((epoch for epoch, (first, second) in pairs if first != second), None)


def _history_differences(claimed_file: Path, made_file: Path) -> list[str]:
    claimed, made = read_history(claimed_file), read_history(made_file)
    if not (epoch := first_differing_epoch(claimed, made)):
        return []
    if epoch > min(len(claimed), len(made)):
        return [
            f"epoch {epoch} is the first that differs: {len(claimed)} claimed, {len(made)} made"
        ]
    digests = DIGEST, SNAPSHOT_DIGEST
    rows = (
        {key: int(x) if key.startswith(digests) else x for key, x in history[epoch - 1].items()}
        for history in (claimed, made)
    )
    return [f"epoch {epoch} is the first that differs", *value_differences(*rows)]
