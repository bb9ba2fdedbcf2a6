"""The project's DVC cache and remote. They are only read, and all that they give is hashed anew."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from dvc.config import NoRemoteError
from dvc.repo import Repo

from samebits.audit.pipeline import Output
from samebits.base.errors import SamebitsError
from samebits.base.storage import file_digest

_DOWNLOADS_AT_ONCE = 8


class UnavailableError(SamebitsError):
    """The message is a clause that says why a file cannot be had."""


class Stores:
    def __init__(self, repo: Repo, scratch: Path) -> None:
        self._repo, self._scratch = repo, scratch
        self._from_git: dict[str, Path] = {}
        self._listings: dict[str, dict[str, str]] = {}
        scratch.mkdir()

    def offer(self, path: Path, md5: str | None) -> None:
        """Add an output that git holds, which DVC's cache may lack, to what `get` can return."""
        files = {f: file_digest(f, "md5") for f in (path, *path.rglob("*")) if f.is_file()}
        self._from_git |= {found: file for file, found in files.items()}
        if md5 and path.is_dir():
            self._listings[md5] = {f.relative_to(path).as_posix(): x for f, x in files.items()}

    def cached(self, md5: str) -> Path:
        return Path(self._repo.cache.local.oid_to_path(md5))

    def run_cache_entries(self, key: str) -> list[Path]:
        return sorted(Path(self._repo.stage_cache.cache_dir, key[:2], key).glob("*"))

    def get(self, md5: str) -> Path:
        """Return a file that has this hash. Do not write to it."""
        wanted, cached, pulled = md5.removesuffix(".dir"), self.cached(md5), self._scratch / md5
        for path in (cached, pulled, self._from_git.get(md5, cached)):
            if path.is_file() and file_digest(path, "md5") == wanted:
                return path
        here = "its copy in DVC's cache was altered" if cached.exists() else "DVC's cache lacks it"
        try:
            self._remote.fs.get_file(self._remote.oid_to_path(md5), str(pulled))
        except NoRemoteError:
            raise UnavailableError(f"{here}, and the project has no remote") from None
        except FileNotFoundError:
            raise UnavailableError(
                f"{here}, and {self._remote.path} lacks it or is not mounted"
            ) from None
        except Exception as error:  # each kind of remote has errors of its own
            raise UnavailableError(f"{here}, and the remote failed ({error})") from None
        if file_digest(pulled, "md5") != wanted:
            raise UnavailableError(f"{here}, and its copy on the remote was altered")
        return pulled

    def files(self, md5: str) -> dict[str, str]:
        """Return the hash of each file of an output, by its path within. A lone file's is ""."""
        if not md5.endswith(".dir"):
            return {"": md5}
        if md5 in self._listings:
            return self._listings[md5]
        return {entry["relpath"]: entry["md5"] for entry in json.loads(self.get(md5).read_bytes())}

    def restore(self, source: Output) -> None:
        """Put the user's data, which git does not hold, in its place."""
        try:
            if not source.claimed:
                raise UnavailableError("its .dvc file gives no hash")
            files = self.files(source.claimed)
            hashes = list(set(files.values()))
            with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
                found = dict(zip(hashes, pool.map(self.get, hashes), strict=True))
        except UnavailableError as error:
            raise SamebitsError(
                f"the source {source.name} is missing: {error}. "
                "Check the remote, or have its owner `dvc push` it."
            ) from None
        for name, md5 in files.items():
            (source.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(found[md5], source.path / name)

    @cached_property
    def _remote(self) -> Any:
        return self._repo.cloud.get_remote_odb()
