"""Try a file's locations in turn: an installed package, a mirror and its URLs."""

import gzip
import importlib.util
import logging
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from samebits.base.errors import SamebitsError
from samebits.base.source import SourceFile
from samebits.pipeline.fetch.download import Check, UnavailableError, download, is_offline
from samebits.pipeline.fetch.store import Checksum, is_stored, lock_path

log = logging.getLogger(__name__)


def is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


@dataclass
class FileSearch:
    """The search for one file of one dataset, with what went wrong at each location."""

    dataset: str
    file: SourceFile
    failures: list[str] = field(default_factory=list)

    def mirror_locations(self) -> list[str]:
        root = os.environ.get("SAMEBITS_MIRROR", "")
        if is_url(root):
            return [f"{root.rstrip('/')}/{quote(self.dataset)}/{quote(self.file.name)}"]
        if not root:
            return []
        # An experiment runs in a temporary folder; a relative mirror lies in the real project.
        folder = Path(os.environ.get("DVC_ROOT", ""), Path(root).expanduser())
        return [str(folder / self.dataset / self.file.name)]

    def package_locations(self) -> list[str]:
        """Return the file's path in an installed package, without the cost of importing that."""
        name, _, inner = (self.file.package or "").partition("/")
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
        return [str(Path(spec.origin).parent / inner)] if spec and spec.origin else []

    def get(self, locations: list[str], target: Path, check: Check) -> bool:
        """Fill `target` from the first location whose file passes `check`."""
        for location in locations:
            try:
                self._get_from(location, target, check)
            except UnavailableError as error:
                self.failures.append(f"{location}: {error}")
                continue
            for failure in self.failures:
                log.warning("passed over %s", failure)
            return True
        return False

    def store(self, locations: list[str], checksum: Checksum) -> bool:
        """Return whether the download store has the file, after trying `locations` if need be."""
        with lock_path(checksum.stored):
            return is_stored(checksum) or self.get(locations, checksum.stored, checksum.mismatch)

    def _get_from(self, location: str, target: Path, check: Check) -> None:
        if is_url(location):
            if is_offline():
                raise UnavailableError("not tried, as SAMEBITS_OFFLINE is set")
            part = target.with_suffix(".part")
            download(location, part, check)
        else:
            if not Path(location).is_file():
                raise UnavailableError("no such file")
            part = target.with_suffix(".copy")
            # A package may gzip its file anew in any release, so the content is what is pinned.
            unpack = location.endswith(".gz") and not self.file.name.endswith(".gz")
            open_file = gzip.open if unpack else open
            with open_file(location, "rb") as file, part.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            if problem := check(part):
                part.unlink()
                raise UnavailableError(problem)
        part.replace(target)

    def not_found_error(self) -> SamebitsError:
        tried = "".join(f"\n  {failure}" for failure in self.failures)
        return SamebitsError(
            f"could not get {self.file.name} for {self.dataset}.{tried}\n"
            f"Put the file at DIR/{self.dataset}/{self.file.name} and set SAMEBITS_MIRROR=DIR."
        )
