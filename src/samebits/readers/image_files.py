"""Find the images among a folder's files, and say what else is there."""

import logging
import os
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO

from PIL import Image

from samebits.base.storage import is_clutter

log = logging.getLogger(__name__)

# Pillow knows these by sight, but only another program could draw them.
_NOT_DRAWN = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}


@cache
def image_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_DRAWN)


def to_nfc(name: str) -> str:
    """Return `name` in NFC. macOS stores ü as u and a mark, where others store one character."""
    return unicodedata.normalize("NFC", name)


def list_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Yield every file's relative name. Links are followed, unless they lead in a circle."""
    above |= {folder.resolve()}
    for entry in list(os.scandir(folder)):
        if not entry.is_dir():
            yield entry.name
        elif Path(entry).resolve() not in above:
            yield from (f"{entry.name}/{name}" for name in list_files(Path(entry), above))


def find_images(folder: Path) -> list[str]:
    return select_images(list_files(folder), lambda name: (folder / name).open("rb"), folder.name)


def select_images(
    names: Iterable[str], opened: Callable[[str], IO[bytes]], origin: str
) -> list[str]:
    """Return the images' names, sorted. A file named like an image counts even if damaged."""
    formats = image_formats()
    endings = {ending for ending, kind in Image.registered_extensions().items() if kind in formats}
    images: list[str] = []
    others: list[str] = []
    for name in sorted(names, key=lambda name: (to_nfc(name), name)):
        path = PurePosixPath(name)
        if any(part.startswith((".", "__MACOSX")) for part in path.parts) or is_clutter(path.name):
            continue
        is_image = path.suffix.lower() in endings or _opens_as_image(opened, name)
        (images if is_image else others).append(name)
    if others:
        counts = Counter(PurePosixPath(name).suffix.lower() or "no ending" for name in others)
        kinds = ", ".join(f"{count} {ending}" for ending, count in counts.most_common(5))
        log.warning(
            "%s: skipped %d files that are not images (%s), such as %s",
            *(origin, len(others), kinds, others[0]),
        )
    return images


def _opens_as_image(opened: Callable[[str], IO[bytes]], name: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"), opened(name) as file:
            Image.open(file, formats=image_formats())
    except Image.DecompressionBombError:
        return True  # to be refused by name
    except (OSError, ValueError):
        return False
    return True
