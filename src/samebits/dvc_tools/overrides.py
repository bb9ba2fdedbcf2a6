"""Settings in the form that `dvc exp run -S` takes."""

import json
import re
from typing import Any


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def format_override(value: Any) -> str:
    """Return a value as `-S` reads it."""
    if isinstance(value, list):
        return f"[{','.join(map(format_override, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = re.fullmatch(r"(?!(?i:true|false|null|nan|inf)$)[A-Za-z][\w.:-]*", value, re.ASCII)
    return value if is_plain else "'" + value.replace("'", r"\'") + "'"
