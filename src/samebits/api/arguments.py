"""Turn the values of Python arguments into those that settings hold."""

from typing import Any

import numpy as np


def to_plain(value: Any) -> Any:
    """Return `value` with its tuples, ranges and numpy values as YAML would give them."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    return [to_plain(item) for item in value] if isinstance(value, list | tuple | range) else value
