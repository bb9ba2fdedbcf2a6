"""Numbers and names as text, for messages and charts."""

from collections.abc import Mapping

import numpy as np


def format_exact(number: float | np.floating) -> str:
    """Return the fewest digits that read back as this number."""
    if number == 0 or 1e-6 <= abs(float(number)) < 1e16:
        return np.format_float_positional(number, trim="-")
    return np.format_float_scientific(number, trim="-")


def format_score(number: float) -> str:
    """Return four significant digits, or the whole part if that has more."""
    return f"{number:.0f}" if 1000 <= abs(number) < 1e16 else f"{number:.4g}"


def format_scores(scores: Mapping[str, object]) -> str:
    """Return each score after its name, on one line."""
    shown = {k: format_score(v) if isinstance(v, float) else v for k, v in scores.items()}
    return ", ".join(f"{name} {value}" for name, value in shown.items())


def shorten(text: object, most: int = 22) -> str:
    shown = format_score(text) if isinstance(text, float) else str(text)
    return shown if len(shown) <= most else shown[: most - 1] + "…"
