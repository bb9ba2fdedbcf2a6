"""A scratch folder that shows the whole file system through links, and copies what is written."""

import os
import shutil
from contextlib import suppress

from samebits.dvc_tools.watching import THROUGH_LINKS, Use, within
from samebits.run.journal import MOST_LINKS, Journal
from samebits.run.places import DEVICES, Places


class Overlay(Journal):
    """A link to the real path stands for a file or a folder, until the run needs its own."""

    def __init__(self, places: Places) -> None:
        super().__init__(places)
        self._fill(places.root)
        self.uncover("list", places.root + places.start)

    def note(self, use: Use, given: str) -> bool:
        use = "list" if use == "read" and os.path.isdir(given) else use
        with self._lock:
            if use != "read" and within(given, self.places.root):
                with suppress(OSError):  # the script's own call meets the same error
                    self.uncover(use, given)
            return not self._refuses(use, given)

    def scan(self) -> None:
        """Whatever is not a link is the run's own."""

    def finish(self) -> list[str]:
        return sorted(x for x in self._users_files(self.places.root) if not os.path.islink(x))

    def uncover(self, use: Use, given: str) -> None:
        root, links = self.places.root, 0
        path, parts = root, given.removeprefix(root).split("/")[::-1]
        while parts and within(path, root) and links < MOST_LINKS:
            path = os.path.normpath(f"{path}/{parts.pop()}")
            self._own_folder(path)
            is_followed = parts or use in (*THROUGH_LINKS, "list")
            if is_followed and os.path.islink(path) and not self._stands_in(path):
                target = os.path.join(os.path.dirname(path), os.readlink(path))
                if not within(target, root):
                    return
                path, links = root, links + 1
                parts += target.removeprefix(root).split("/")[::-1]
        if use == "list":  # so that a folder in it is taken for one
            for name in os.listdir(path):
                self._own_folder(f"{path}/{name}")
        elif use == "move":  # elsewhere, its links would no longer be known for stand-ins
            for folder, _, names in os.walk(path):
                self.uncover("list", folder)
                for name in names:
                    self._own_file(f"{folder}/{name}")
        if use in (*THROUGH_LINKS, "move"):
            self._own_file(path, is_emptied=use == "write")

    def _stands_in(self, path: str) -> bool:
        is_inside = within(path, self.places.root) and os.path.islink(path)
        return is_inside and os.readlink(path) == self.places.original(path)

    def _own_file(self, path: str, *, is_emptied: bool = False) -> None:
        if self._stands_in(path) and os.path.isfile(real := self.places.original(path)):
            os.unlink(path)
            shutil.copyfile(os.devnull if is_emptied else real, path)
            shutil.copymode(real, path)

    def _own_folder(self, path: str) -> None:
        real = self.places.original(path)
        if self._stands_in(path) and os.path.isdir(real) and not within(real, *DEVICES):
            os.unlink(path)
            os.mkdir(path)
            self._fill(path)

    def _fill(self, folder: str) -> None:
        for entry in os.scandir(self.places.original(folder)):
            target = entry.path
            if entry.is_symlink() and os.path.isabs(target := os.readlink(target)):
                target = self.places.root + target
            os.symlink(target, f"{folder}/{entry.name}")
