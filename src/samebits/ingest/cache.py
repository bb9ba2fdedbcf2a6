"""Catalog folders in the cache, for data that `samebits.load` is pointed at directly."""

import hashlib
import tempfile
from pathlib import Path
from typing import Any

from samebits.base.cache import cache_folder
from samebits.base.storage import file_digest
from samebits.data.tasks import task_named
from samebits.ingest.draft import AddOptions, draft_entry
from samebits.ingest.infer import Roles
from samebits.pipeline.fetch.locations import is_url
from samebits.pipeline.fetch.openml_api import server_url
from samebits.pipeline.fetch.store import lock_path
from samebits.pipeline.split.settings import SplitSettings
from samebits.project.catalog import datasets, library_digest
from samebits.project.settings import Settings
from samebits.readers.image_files import list_files
from samebits.readers.settings import TableSettings


def is_source(name: str | Path) -> bool:
    """Return whether `name` points at data, and not at a catalog folder."""
    if str(name).startswith("openml:") or is_url(str(name)):
        return True
    path = Path(name).expanduser()
    if str(name) in datasets() or (path / "defaults.yaml").is_file():
        return False
    return path.exists() or bool(path.suffix)


def load_or_draft_entry(origin: str, params: dict[str, Any], reading: dict[str, Any]) -> Path:
    """Return the folder that `add` would write, made anew if data, arguments or code change."""
    given = Settings({}, params)
    split = SplitSettings.of(given)
    roles = Roles(given.target(), split.group, split.column)
    task = given.task()
    may_lack_target = task is not None and not task_named(task).has_target
    asked = AddOptions(roles, TableSettings.from_options(reading), may_lack_target=may_lack_target)
    inputs = (
        _fingerprint(origin),
        asked,
        library_digest("ingest", "pipeline/decode", "readers", "pipeline/split"),
    )
    home = cache_folder() / "entries" / hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    with lock_path(home):
        if not (home / "data").is_dir():
            home.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=home) as scratch:
                draft_entry("data", origin, asked, Path(scratch)).folder.rename(home / "data")
    return home / "data"


def _fingerprint(origin: str) -> object:
    """Return what stands for the data in the cache's key: its digests, or else its address."""
    if origin.startswith("openml:"):
        return server_url(), origin
    path = Path(origin).expanduser()
    if is_url(origin) or not path.exists():
        return origin
    if path.is_file():
        return path.suffix.lower(), file_digest(path)
    names = sorted(list_files(path))
    return [(name, (path / name).is_file() and file_digest(path / name)) for name in names]
