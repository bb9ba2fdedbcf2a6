"""What a receipt keeps of standard output: digests alone, since a script may print a secret."""

import hashlib
from itertools import islice, zip_longest
from pathlib import Path

from samebits.run.content import Content
from samebits.run.differences import shown_line

_MOST_MARKS = 200

Printed = dict[str, int | str]


def describe_printed(path: Path, content: Content, lines_per_mark: int = 0) -> Printed:
    """Return its digest, and `marks`: short digests of stretches, to find where it differs."""
    with path.open("rb") as file:
        count = sum(1 for _ in file)
        file.seek(0)
        size, whole, marks = lines_per_mark or _lines_per_mark(count), hashlib.sha256(), []
        while text := content.clean(b"".join(islice(file, size))):
            whole.update(text)
            marks.append(hashlib.sha256(text).hexdigest()[:4])
    return {"sha256": whole.hexdigest(), "lines": count, "marks": " ".join(marks)}


def has_grown(claimed: Printed, path: Path) -> bool:
    """Return whether it begins with what was printed, as the log of a job with later steps does."""
    whole = hashlib.sha256()
    with path.open("rb") as file:
        for line in islice(file, int(claimed.get("lines", 0))):
            whole.update(Content().clean(line))
        return whole.hexdigest() == claimed.get("sha256") and bool(file.read(1))


def printed_difference(claimed: Printed, path: Path, content: Content) -> str | None:
    lines = claimed.get("lines")
    size = _lines_per_mark(lines if isinstance(lines, int) else 0)
    found = describe_printed(path, content, size)
    if found == claimed:
        return None
    marks = zip_longest(*(str(printed.get("marks")).split() for printed in (claimed, found)))
    place = next((n for n, (first, second) in enumerate(marks) if first != second), None)
    if place is None:
        return "it is not what the receipt records"
    counts = "" if lines == found["lines"] else f" It has {found['lines']} lines, and had {lines}."
    if size > 1:
        return f"it first differs within lines {place * size + 1} to {(place + 1) * size}.{counts}"
    with path.open("rb") as file:
        line = content.clean(next(islice(file, place, None), b""))
    return f"line {place + 1} differs, and is now {shown_line(line[:200])}.{counts}"


def _lines_per_mark(lines: int) -> int:
    return max(1, -(-min(lines, 2**60) // _MOST_MARKS))
