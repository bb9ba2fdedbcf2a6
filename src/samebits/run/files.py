"""Walk folders and links, and tell when a file has changed."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

_MOST_LINKS = 40

Stamp = tuple[int, ...] | None


def stamp(path: str) -> Stamp:
    """Return a value that changes when a file does, or when a folder is replaced."""
    try:
        about = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISDIR(about.st_mode):
        return (about.st_ino,)
    return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns


def files_under(path: str, is_left_out: Callable[[str, bool], bool] | None = None) -> Iterator[str]:
    """Yield files and links, or `path` if it is one. `is_left_out` is told which are folders."""
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    if is_left_out and is_left_out(path, is_folder):
        return
    if is_folder:
        with suppress(OSError):
            for name in sorted(os.listdir(path)):
                yield from files_under(os.path.join(path, name), is_left_out)
    elif os.path.islink(path) or os.path.isfile(path):
        yield path


def follow_links(given: str, visit: Callable[[str, bool], bool], start: str = "") -> str:
    """Resolve a path part by part, from the folder `start`.

    `visit` gets each path on the way and whether it is the last. It returns True to follow a link.
    """
    path, parts, links = start, given.split("/")[::-1], 0
    while parts:
        if (part := parts.pop()) == "..":
            path = path.rpartition("/")[0]
        elif part not in ("", "."):
            path = f"{path}/{part}"
            if links < _MOST_LINKS and visit(path, not parts):
                target = os.path.join(os.path.dirname(path), os.readlink(path))
                path, links = "", links + 1
                parts += target.split("/")[::-1]
    return path or "/"


def replace_link_with_copy(link: str, *, is_emptied: bool) -> None:
    """Copy the file that a link leads to, so that a write spares the original."""
    source = os.devnull if is_emptied else os.path.realpath(link)
    os.unlink(link)
    shutil.copyfile(source, link)
