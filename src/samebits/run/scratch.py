"""Rebuild, in a scratch folder, all that the recorded run found, and nothing else."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest
from samebits.dvc_tools.watching import within
from samebits.run.journal import FOLDER, LINK
from samebits.run.mirrors import mirror, mirror_caches
from samebits.run.places import Places
from samebits.run.receipt import Receipt
from samebits.run.repository import NOBODY, assume_unchanged, clone_repository

_MOST_COPIED = 2**30  # bytes. Further inputs are linked, where a guard protects them
_MOST_SPELLINGS = 1000
_LONGEST_TEMP = 70  # since a socket in it must have a path of at most 104 bytes


@dataclass
class Scratch:
    receipt: Receipt
    places: Places
    sources: dict[str, str] = field(default_factory=dict)  # the checker's file for each input

    def __post_init__(self) -> None:
        self._found_links = self._links(self.receipt.present)
        self._left_links = self._found_links | self._links(self.receipt.outputs)
        for name, digest in self.receipt.outputs.items():
            if not digest.startswith(LINK):
                self._left_links.pop(self.places.path(name), None)

    def checkers_copies(self, name: str) -> list[str]:
        """Return the checker's files that stand where the run left that output."""
        return list(filter(os.path.lexists, self._candidates(name, self._left_links)))

    def find_inputs(self, originals: Path, is_ignored: Callable[[str], bool]) -> list[str]:
        """Fills `sources`. Returns a line for each input that is not the recorded one."""
        changed, places = [], self.places
        for name, sha256 in self.receipt.inputs.items():
            if name.startswith("cache:"):  # it may be downloaded only when the script asks
                continue
            tried = list(self._candidates(name, self._found_links))
            if within(path := places.path(name), places.home) and not within(path, places.start):
                tried.append(os.path.join(Path.home(), os.path.relpath(path, places.home)))
            kept = [str(originals / sha256)] if re.fullmatch(r"[0-9a-f]{64}", sha256) else []
            files = list(filter(os.path.isfile, [*kept, *tried]))
            if same := next((x for x in files if file_digest(Path(x)) == sha256), None):
                self.sources[name] = same
            elif is_ignored(name):
                if files:
                    self.sources[name] = files[0]
            elif not files:
                raise SamebitsError(f"the run read {name}, which is not in {places.here}.")
            elif name in self.receipt.outputs:
                raise SamebitsError(
                    f"the run changed its input {name}, and {originals.name} does not hold it as "
                    "it was. Get that folder from the author, or put back what the run read."
                )
            else:
                changed.append(f"{name} has {_describe_change(files[0], sha256)}")
        return changed

    def build(self, *, may_link: bool) -> dict[str, str]:
        """Fill the scratch folder, and return the variables that lead a script there."""
        places, root = self.places, self.places.root
        for name, entry in self.receipt.present.items():
            if isinstance(entry, str) and entry.startswith(LINK):
                target, link = entry.removeprefix(LINK), self._make_parent(places.path(name))
                os.symlink(root + target if os.path.isabs(target) else target, link)
        for link in self._found_links:
            if places.kind(self._require_inside(root + link)) not in ("data", "settings"):
                raise SamebitsError(
                    f"the receipt is damaged: {places.name(link)} leads to a cache."
                )
        temp = places.temp if len(root + places.temp) <= _LONGEST_TEMP else "/tmp"
        for folder in (places.start, places.home, temp):
            os.makedirs(self._require_inside(root + folder), exist_ok=True)
        if described := self.receipt.repository:
            top = Path(self._require_inside(root + places.path(described.get("folder", "."))))
            clone_repository(described, Path(places.here, described.get("folder", ".")), top)
        self._place_inputs(_MOST_COPIED if may_link else float("inf"))
        self._place_others()
        if described:
            assume_unchanged(top, but={root + places.path(name) for name in self.sources})
        self._mirror_home()
        self._restore_times()
        return mirror_caches(root, os.environ, places.is_recomputed) | {
            **(NOBODY if described else {}),
            "HOME": root + places.home,
            "TMPDIR": root + temp,
            "PWD": root + places.start,
        }

    def _place_inputs(self, room: float) -> None:
        for name in sorted(self.sources, key=lambda name: os.path.getsize(self.sources[name])):
            source, own = self.sources[name], self._make_parent(self.places.path(name))
            if os.path.lexists(own):
                raise SamebitsError(f"the receipt is damaged: it has {name} twice.")
            if name in self.receipt.outputs or (room := room - os.path.getsize(source)) >= 0:
                shutil.copy2(source, own)
                os.chmod(own, os.stat(own).st_mode | 0o600)
            else:
                os.symlink(os.path.realpath(source), own)

    def _place_others(self) -> None:
        """Make the folders and settings, and the files of which only the size was seen."""
        for name, found in self.receipt.present.items():
            path = self.places.path(name)
            if path == "/" or os.path.lexists(own := self._make_parent(path)):
                continue
            if found == FOLDER:
                os.mkdir(own)
            elif self.places.kind(path) == "settings":
                if source := next(filter(os.path.isfile, self._candidates(name, {})), None):
                    shutil.copyfile(source, own)
            elif isinstance(found, int):
                with open(own, "xb") as file:
                    file.truncate(found)

    def _restore_times(self) -> None:
        """Set them oldest first, so that the times of change come in that order too."""
        for name, time in sorted(self.receipt.modified.items(), key=lambda entry: entry[1]):
            own = os.path.realpath(self.places.root + self.places.path(name))
            if within(own, self.places.root) and os.path.exists(own):
                os.stat(own)  # after which Linux takes a finer clock
                os.utime(own, ns=(time, time))

    def _mirror_home(self) -> None:
        """Mirror the checker's settings and caches, but for folders that the run writes to."""
        real, home = str(Path.home()), self.places.home
        outputs = [self.places.path(name) for name in self.receipt.outputs]
        with suppress(FileNotFoundError):
            # macOS asks before a program may look into the rest of ~/Library.
            for name in (x.replace("Library", "Library/Caches") for x in os.listdir(real)):
                is_written = any(within(path, f"{home}/{name}") for path in outputs)
                if self.places.kind(f"{home}/{name}") == "cache" and not is_written:
                    own = self._require_inside(f"{self.places.root}{home}/{name}")
                    mirror(f"{real}/{name}", own, self.places.is_recomputed)

    def _links(self, entries: dict[str, str] | dict[str, int | str]) -> dict[str, str]:
        found = {}
        for name, entry in entries.items():
            if isinstance(entry, str) and entry.startswith(LINK):
                link = self.places.path(name)
                found[link] = os.path.normpath(os.path.join(link, "..", entry.removeprefix(LINK)))
        return found

    def _candidates(self, name: str, links: dict[str, str]) -> Iterator[str]:
        """Yield where the checker may have it: by each link, in their folder or the author's."""
        paths, places = [self.places.path(name)], self.places
        for path in paths:
            yield os.path.normpath(os.path.join(places.here, os.path.relpath(path, places.start)))
            if not within(path, places.start):
                yield path
            for link, target in links.items():
                if within(path, target) and not within(link, target):
                    other = link + path.removeprefix(target)
                    if other not in paths and len(paths) < _MOST_SPELLINGS:
                        paths.append(other)

    def _make_parent(self, path: str) -> str:
        """Return its place in the scratch folder, and make the folder that holds it."""
        folder = self._require_inside(self.places.root + os.path.dirname(path))
        os.makedirs(folder, exist_ok=True)
        return os.path.join(folder, os.path.basename(path))

    def _require_inside(self, path: str) -> str:
        if not within(real := os.path.realpath(path), self.places.root):
            raise SamebitsError("the receipt is damaged: a link in it leads out of its folders.")
        return real


def _describe_change(file: str, sha256: str) -> str:
    if os.path.getsize(file) <= _MOST_COPIED:
        plain = Path(file).read_bytes().replace(b"\r\n", b"\n")
        other = plain.replace(b"\n", b"\r\n")
        if sha256 in (hashlib.sha256(plain).hexdigest(), hashlib.sha256(other).hexdigest()):
            return "changed in its line ends alone, as git's core.autocrlf does"
    return "changed"
