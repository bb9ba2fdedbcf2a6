"""The encoding of a text file."""

import math
from pathlib import Path

import charset_normalizer

from samebits.base.errors import SamebitsError
from samebits.base.spelling import flag

_UNICODE = ("utf_8", "utf_16", "utf_32")


def detect_encoding(path: Path, otherwise: str | None = None) -> str:
    """Return what a byte order mark says, else UTF-8 if valid, else `otherwise` or cp1252."""
    legacy = otherwise if otherwise not in (None, "ascii", *_UNICODE) else "cp1252"
    found = charset_normalizer.from_bytes(
        path.read_bytes(),
        cp_isolation=[*_UNICODE, legacy],
        preemptive_behaviour=False,
        # Its statistics are given nothing to weigh: they take some valid UTF-8 for cp1252.
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        language_threshold=math.inf,
    ).best()
    if found is None:
        raise encoding_error(path, f"UTF-8, UTF-16 or {legacy}")
    return found.encoding


def encoding_error(path: Path, encoding: str) -> SamebitsError:
    return SamebitsError(
        f"{path.name} cannot be read as {encoding} text. "
        f"Save it as UTF-8, or name its encoding with {flag('encoding')}."
    )
