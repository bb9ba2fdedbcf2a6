"""For a check: the script's writes go to a scratch folder, where it finds them again."""

import os
import shutil
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from samebits.commands.run.journal import Journal
from samebits.commands.run.listings import Entries
from samebits.dvc_tools.watching import Argument, Use, ancestry, is_watched, unwatched, wrap

_USES: dict[str, Use] = {
    **dict.fromkeys(("stat", "lstat", "access", "readlink", "chdir", "listxattr"), "look"),
    **dict.fromkeys(("chmod", "chown", "utime", "truncate"), "touch"),
    **dict.fromkeys(("remove", "unlink", "rmdir"), "remove"),
}


@dataclass
class Overlay(Journal):
    # What the recorded run made, and so did not find; and what this one has removed.
    hidden: set[str] = field(default_factory=set)

    @property
    def _root(self) -> str:
        return f"{self.folder}/files"

    def located(self, given: str) -> str:
        return os.path.abspath(given).removeprefix(self._root) or "/"

    def redirected(self, path: str, use: Use) -> str:
        own = self._root + path
        is_real = self.hidden.isdisjoint(ancestry(path))
        is_shown = is_real and (os.path.isdir(path) or not os.path.lexists(own))
        if use in ("look", "read"):
            return path if is_shown else own
        if use == "make" and is_shown and os.path.lexists(path):
            return path  # for the error that says so
        if os.path.isdir(self.redirected(os.path.dirname(path), "look")):
            os.makedirs(os.path.dirname(own), exist_ok=True)
        if use != "write" and is_shown and os.path.lexists(path):
            _copy(path, own, is_needed=use != "remove")
        if use in ("move", "remove"):
            self.hidden.add(path)
        return own

    def install(self) -> None:
        super().install()
        for name, use in _USES.items():
            if hasattr(os, name):
                wrap(os, name, partial(self.through, [Argument(0, "path", use)]))
        wrap(os, "scandir", self._scandir)
        wrap(os, "listdir", self._listdir)
        # It would remove by descriptors, and so the real files. Python 3.13 has the second name.
        vars(shutil).update(_use_fd_functions=False, _rmtree_impl=vars(shutil)["_rmtree_unsafe"])

    def _scandir(self, scandir: Any, path: Any = ".") -> Any:
        if not is_watched() or not isinstance(path, str | os.PathLike):
            return scandir(path)
        with unwatched():
            folder = self.located(os.fsdecode(path))
            if not self.is_users(folder):
                return scandir(path)
            shown, own = self.redirected(folder, "look"), self._root + folder
            found = {x.name: x for x in scandir(shown) if f"{folder}/{x.name}" not in self.hidden}
            if os.path.isdir(own):
                found |= {x.name: x for x in scandir(own)}
        return Entries(_Entry(entry, os.path.join(path, name)) for name, entry in found.items())

    def _listdir(self, listdir: Any, path: Any = ".") -> Any:
        if not is_watched() or not isinstance(path, str | os.PathLike):
            return listdir(path)
        return [entry.name for entry in os.scandir(os.fsdecode(path))]


def _copy(path: str, own: str, *, is_needed: bool) -> None:
    if os.path.islink(path) or not os.path.isdir(path):
        shutil.copy2(path, own, follow_symlinks=False) if is_needed else open(own, "x").close()
    elif is_needed:

        def unless_newer(source: str, target: str) -> object:
            return os.path.lexists(target) or shutil.copy2(source, target)

        shutil.copytree(path, own, copy_function=unless_newer, dirs_exist_ok=True)
    else:
        os.makedirs(own, exist_ok=True)


class _Entry:
    """An `os.DirEntry`, under the path by which the script knows it."""

    def __init__(self, entry: os.DirEntry[str], path: str) -> None:
        self._entry, self.path = entry, path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return self.path
