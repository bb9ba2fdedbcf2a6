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

log = logging.getLogger(__name__)


def is_url(place: str) -> bool:
    return place.startswith(("http://", "https://"))


@dataclass
class Search:
    """The search for one file of one dataset, with what went wrong at each place."""

    dataset: str
    file: SourceFile
    failures: list[str] = field(default_factory=list)

    def mirror(self) -> list[str]:
        root = os.environ.get("SAMEBITS_MIRROR", "")
        if is_url(root):
            return [f"{root.rstrip('/')}/{quote(self.dataset)}/{quote(self.file.name)}"]
        if not root:
            return []
        # An experiment runs in a temporary folder; a relative mirror lies in the real project.
        folder = Path(os.environ.get("DVC_ROOT", ""), Path(root).expanduser())
        return [str(folder / self.dataset / self.file.name)]

    def package(self) -> list[str]:
        """The file inside an installed package, found without the cost of importing it."""
        name, _, inner = (self.file.package or "").partition("/")
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
        return [str(Path(spec.origin).parent / inner)] if spec and spec.origin else []

    def get(self, places: list[str], target: Path, check: Check) -> bool:
        """Fill `target` from the first place whose file passes `check`."""
        for place in places:
            try:
                self._get(place, target, check)
            except UnavailableError as error:
                self.failures.append(f"{place}: {error}")
                continue
            for failure in self.failures:
                log.warning("passed over %s", failure)
            return True
        return False

    def _get(self, place: str, target: Path, check: Check) -> None:
        if is_url(place):
            if is_offline():
                raise UnavailableError("not tried, as SAMEBITS_OFFLINE is set")
            part = target.with_suffix(".part")
            download(place, part, check)
        else:
            if not Path(place).is_file():
                raise UnavailableError("no such file")
            part = target.with_suffix(".copy")
            # A package may gzip its file anew in any release, so the content is what is pinned.
            unpack = place.endswith(".gz") and not self.file.name.endswith(".gz")
            with gzip.open(place) if unpack else open(place, "rb") as file, part.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            if problem := check(part):
                part.unlink()
                raise UnavailableError(problem)
        part.replace(target)

    def error(self) -> SamebitsError:
        tried = "".join(f"\n  {failure}" for failure in self.failures)
        return SamebitsError(
            f"could not get {self.file.name} for {self.dataset}.{tried}\n"
            f"Put the file at DIR/{self.dataset}/{self.file.name} and set SAMEBITS_MIRROR=DIR."
        )
