"""The exit codes and the text of a verdict, for `run --check`, `diagnose` and `audit`."""

MATCH, MISMATCH, UNCHECKED = 0, 1, 3  # 2 is a mistyped command


def shorten(items: list[str], most: int) -> list[str]:
    """Return the first `most` items, followed by a count of the rest."""
    return items if len(items) <= most else [*items[:most], f"and {len(items) - most:,} more"]


def printable_text(lines: list[str]) -> str:
    """Join the lines, escaped so that a stranger's text cannot forge one or steer the terminal."""
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in x) for x in lines)
