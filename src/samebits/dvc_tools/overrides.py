"""Settings in the form that `dvc exp run -S` takes."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samebits.base.yaml12 import parse_yaml, read_yaml
from samebits.dvc_tools.calls import git


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        is_section = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat


def override_text(value: Any) -> str:
    """A value as `-S` reads it."""
    if isinstance(value, list):
        return f"[{','.join(map(override_text, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = re.fullmatch(r"(?!(?i:true|false|null|nan|inf)$)[A-Za-z][\w.:-]*", value, re.ASCII)
    return value if is_plain else "'" + value.replace("'", r"\'") + "'"


@dataclass(frozen=True)
class Change:
    before: Any
    now: Any
    is_new: bool  # the commit has no such key

    def undoing(self, key: str) -> str:
        return f"~{key}" if self.is_new else f"{key}={override_text(self.before)}"


def uncommitted_settings(project: Path) -> dict[str, Change]:
    """Where params.yaml differs from the last commit's, by dotted key."""
    committed = flatten(parse_yaml(git(project, "show", "HEAD:./params.yaml"), "params.yaml"))
    return {
        key: Change(committed.get(key), value, key not in committed)
        for key, value in flatten(read_yaml(project / "params.yaml")).items()
        if value != committed.get(key)
    }
