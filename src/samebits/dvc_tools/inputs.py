"""Notice an edit to a stage's inputs while it runs.

DVC hashes them when the stage has ended. It would record the old result under the new code or
settings, call it up to date, and serve it from the run cache.
"""

import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any

from samebits.base.cache import cache_folder
from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest, is_clutter
from samebits.base.yaml12 import read_yaml
from samebits.dvc_tools.watching import ReadWatcher, unwatched

log = logging.getLogger(__name__)

AUDITS_OWN = "SAMEBITS_AUDIT_FOLDERS"  # from which an audit gives a stage its own files
_MOST_NAMED, _MODELS = 5, "src/models"


class StageInputs:
    """The files and settings that dvc.yaml declares for a stage, as they are now."""

    def __init__(self, stage: str, dataset: str) -> None:
        self._stage, self._dataset = stage, dataset
        self._declared = read_yaml(Path("dvc.yaml")).get("stages", {}).get(stage, {})
        self._before = self._read()

    def require_unchanged(self) -> None:
        now = self._read()
        changed = [name for name in self._before | now if self._before.get(name) != now.get(name)]
        if changed:
            raise SamebitsError(
                f"{changed[0]} changed while {self._stage} ran, and DVC would take the result for "
                "that of the new version. Run the same command again, after undoing the edit if it "
                "was not meant for this run. To edit during a run, use `dvc exp run --temp`."
            )

    def warn_of_undeclared_reads(self, model: str, *ignored: Path) -> None:
        """From now on, warn of each file that is read and not declared."""
        params = (entry for entry in self._declared.get("params", []) if isinstance(entry, dict))
        deps = [name for name in self._declared.get("deps", []) if name != _MODELS]
        names = [*deps, *(name for entry in params for name in entry)]
        paths = [*map(self._path, names), "params.yaml", "dvc.yaml", "stages", "results", *ignored]
        ours = [*paths, cache_folder(), Path(__file__).parents[1]]
        ours += filter(None, os.environ.get(AUDITS_OWN, "").split(os.pathsep))
        seen = Counter[bool]()  # by whether it is a download

        def warn(path: str, is_download: bool) -> None:
            name = path.removeprefix(f"{os.getcwd()}/")
            if name.startswith(f"{_MODELS}/"):
                if not name.endswith(".py"):
                    log.warning(
                        "%s reads %s, which is not saved with the model, as only Python files are. "
                        "Keep its content in one of those.",
                        model,
                        name,
                    )
                return
            if is_download and not seen[True]:
                log.warning(
                    "%s uses a download that is in no lock file, so a machine without it cannot "
                    "load or audit the model. Run `samebits pin %s`.",
                    model,
                    model,
                )
            elif not is_download and seen[False] < _MOST_NAMED:
                log.warning(
                    "%s reads %s, which no stage tracks: a change to it will retrain nothing, and "
                    "it is not saved with the model. Add it to the deps of train in dvc.yaml.",
                    model,
                    name,
                )
            seen[is_download] += 1

        ReadWatcher(os.getcwd(), [os.path.abspath(str(path)) for path in ours], warn).install()

    @unwatched()
    def _read(self) -> dict[str, object]:
        found: dict[str, object] = {}
        for path in map(self._path, self._declared.get("deps", [])):
            for file in path.rglob("*") if path.is_dir() else [path]:
                if not any(map(is_clutter, file.parts)) and file.is_file():
                    found[file.as_posix()] = _fingerprint(file)
        for entry in self._declared.get("params", []):
            files = entry if isinstance(entry, dict) else {"params.yaml": [entry]}
            for name, keys in files.items():
                if (path := self._path(name)).suffix == ".yaml" and path.is_file():
                    values = read_yaml(path)
                    found |= {
                        f"{key} in {path}": repr(_look_up(values, key)) for key in keys or values
                    }
        return found

    def _path(self, declared: str) -> Path:
        return Path(declared.replace("${dataset}", self._dataset))


def _fingerprint(file: Path) -> object:
    """Return a digest of code, which may be saved unchanged, or the size and time of data."""
    if file.is_relative_to("data"):
        return file.stat().st_size, file.stat().st_mtime_ns
    return file_digest(file)


def _look_up(values: Any, key: object) -> object:
    for part in str(key).split("."):
        values = values.get(part) if isinstance(values, dict) else None
    return values
