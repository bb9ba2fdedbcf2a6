"""A scratch folder that shows the whole file system through links, and copies what is written."""

import os
import shutil
from contextlib import suppress

from samebits.dvc_tools.watching import THROUGH_LINKS, Use, within
from samebits.run.files import follow_links, replace_link_with_copy
from samebits.run.journal import Journal
from samebits.run.places import DEVICES, Places


class Overlay(Journal):
    """A link to the real path stands for a file or a folder, until the run needs its own."""

    def __init__(self, places: Places) -> None:
        super().__init__(places)
        self._fill_with_links(places.root)
        self.uncover("list", places.root + places.start)

    def note(self, use: Use, given: str) -> bool:
        use = "list" if use == "read" and os.path.isdir(given) else use
        with self._lock:
            if use != "read" and within(given, self.places.root):
                with suppress(OSError):  # the script's own call meets the same error
                    self.uncover(use, given)
            return not self._refuses(use, given)

    def scan(self) -> None:
        """Do nothing: whatever is not a link is the run's own."""

    def finish(self) -> list[str]:
        return sorted(x for x in self._users_files(self.places.root) if not os.path.islink(x))

    def uncover(self, use: Use, given: str) -> None:
        """Replace the stand-ins on the way to `given` with the run's own folders and files."""
        root = self.places.root

        def visit(path: str, is_last: bool) -> bool:
            self._copy_folder(path)
            if is_last and use not in (*THROUGH_LINKS, "list"):
                return False
            is_link = os.path.islink(path) and not self._is_stand_in(path)
            if is_link and not within(os.path.join(os.path.dirname(path), os.readlink(path)), root):
                raise PermissionError(f"{path} leads out of the scratch folder")
            return is_link

        path = follow_links(given.removeprefix(root), visit, root)
        if use == "list":  # so that a folder in it is taken for one
            for name in os.listdir(path):
                self._copy_folder(f"{path}/{name}")
        elif use == "move":  # elsewhere, its links would no longer be known for stand-ins
            for folder, _, names in os.walk(path):
                self.uncover("list", folder)
                for name in names:
                    self._copy_file(f"{folder}/{name}")
        if use in (*THROUGH_LINKS, "move"):
            self._copy_file(path, is_emptied=use == "write")

    def _is_stand_in(self, path: str) -> bool:
        is_inside = within(path, self.places.root) and os.path.islink(path)
        return is_inside and os.readlink(path) == self.places.original(path)

    def _copy_file(self, path: str, *, is_emptied: bool = False) -> None:
        if self._is_stand_in(path) and os.path.isfile(real := self.places.original(path)):
            replace_link_with_copy(path, is_emptied=is_emptied)
            shutil.copymode(real, path)

    def _copy_folder(self, path: str) -> None:
        real = self.places.original(path)
        if self._is_stand_in(path) and os.path.isdir(real) and not within(real, *DEVICES):
            os.unlink(path)
            os.mkdir(path)
            self._fill_with_links(path)

    def _fill_with_links(self, folder: str) -> None:
        for entry in os.scandir(self.places.original(folder)):
            target = entry.path
            if entry.is_symlink() and os.path.isabs(target := os.readlink(target)):
                target = self.places.root + target
            os.symlink(target, f"{folder}/{entry.name}")
