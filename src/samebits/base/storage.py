"""Files that appear whole or not at all, with bytes that depend on their content alone."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from samebits.base.errors import SamebitsError

FORMAT_VERSION = 1  # of a file whose format has not changed since the first release
NEWEST_VERSION = 4
# What editors, notebooks and file managers leave beside a file. .dvcignore has the same patterns.
CLUTTER = (
    *("__pycache__", ".ipynb_checkpoints", ".DS_Store", "Thumbs.db"),
    *(".*.sw?", "*.swp", "*~", "*.bak", "*.orig", ".#*", "#*#", "~$*", ".~lock.*"),
)


@contextmanager
def atomic(target: Path, *, shared: bool = False) -> Iterator[Path]:
    """Yield a path to write at, which becomes `target` only if the block succeeds.

    A killed run's leftovers are cleared by the next. Pass `shared` where other processes may be
    writing the same target at the same time.
    """
    tag = f".{uuid.uuid4().hex}" if shared else ""
    partial = target.with_name(f"{target.name}{tag}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(partial)
    try:
        yield partial
        if partial.is_dir():
            remove(target)
        partial.replace(target)
    finally:
        remove(partial)


@contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    with atomic(target) as partial:
        partial.mkdir()
        yield partial


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_bytes(text.encode())


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n")


def write_versioned(path: Path, content: dict[str, Any], version: int = FORMAT_VERSION) -> None:
    write_json(path, {"format_version": version, **content})


def read_json(path: Path) -> dict[str, Any]:
    fix = "Run `dvc repro` to make it, or `dvc pull` to get it."
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise SamebitsError(f"{path} does not exist. {fix}") from None
    except ValueError as error:
        raise SamebitsError(f"{path} is damaged ({error}). {fix}") from None
    if not isinstance(content, dict):
        raise SamebitsError(f"{path} is damaged (not a JSON object). {fix}")
    return content


def read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    check_version(path, content.pop("format_version", None))
    return content


def check_version(path: Path, version: object) -> None:
    if version not in range(1, NEWEST_VERSION + 1):
        raise SamebitsError(
            f"{path} has format version {version}, and this samebits reads 1 to {NEWEST_VERSION}. "
            "Upgrade samebits."
        )


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(
            file, lambda: hashlib.new(algorithm, usedforsecurity=False)
        ).hexdigest()


def is_clutter(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in CLUTTER)


def tree_digest(folder: Path) -> str:
    """Return one digest of the names and contents of a folder's files, wherever it lies."""
    digest = hashlib.sha256()
    for file in sorted(folder.rglob("*")):
        name = file.relative_to(folder)
        if file.is_file() and not any(map(is_clutter, name.parts)):
            digest.update(f"{name.as_posix()}\0{file_digest(file)}".encode())
    return digest.hexdigest()
