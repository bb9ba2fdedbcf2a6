"""The fetch stage: put each file of a source, verified, in one folder."""

import logging
import shutil
from functools import partial
from pathlib import Path

from samebits.base.cache import cache_folder
from samebits.base.errors import SamebitsError
from samebits.base.source import Source, SourceFile, read_source
from samebits.base.storage import atomic_folder, file_digest, is_clutter, write_text
from samebits.pipeline.fetch import openml_api
from samebits.pipeline.fetch.download import UnavailableError
from samebits.pipeline.fetch.locations import FileSearch
from samebits.pipeline.fetch.store import Checksum, is_stored, lock_path

log = logging.getLogger(__name__)


def fetch(dataset: Path, raw: Path) -> None:
    """Fill `raw` with the files of the catalog folder `dataset`."""
    source = read_source(dataset / "source")
    with atomic_folder(raw) as folder:
        for file in source.files:
            shutil.copyfile(_get_file(dataset, source, file), folder / file.name)
        # DVC cannot restore an empty folder, which a generated dataset's would be.
        lines = (f"{file_digest(folder / f.name)}  {f.name}\n" for f in source.files)
        write_text(folder / "SHA256SUMS", "".join(lines))


def _get_file(dataset: Path, source: Source, file: SourceFile) -> Path:
    """Return a verified copy of `file`: in the catalog folder, or in the download store."""
    bundled, checksum = dataset / "source" / file.name, Checksum.of(file)
    search = FileSearch(dataset.name, file)
    if bundled.is_file():
        if is_clutter(file.name):
            raise SamebitsError(
                f"{bundled} is named like a backup, so DVC would not see it change. "
                "Rename it, in source.yaml too."
            )
        if checksum and (problem := checksum.mismatch(bundled)):
            raise SamebitsError(
                f"{bundled}: {problem}. Restore the file, or put its new checksum in source.yaml."
            )
        return bundled
    if checksum:
        return _get_by_checksum(search, checksum, source.openml)
    if source.openml is not None:
        return _get_from_openml(search, source, source.openml)
    fix = "Add its sha256 to source.yaml." if file.urls else "Run `dvc pull`, or put it back."
    raise SamebitsError(f"{bundled} does not exist, and has no checksum to download it by. {fix}")


def _get_by_checksum(search: FileSearch, checksum: Checksum, openml: int | None) -> Path:
    urls = [] if openml is not None and openml_api.chosen_server() else search.file.urls
    if search.store([*search.package_locations(), *search.mirror_locations(), *urls], checksum):
        return checksum.stored
    # OpenML has moved its files between hosts before; the server knows where they are now.
    found = None if openml is None else _try_description(search, openml)
    if found and search.store([found.url], checksum):
        return checksum.stored
    raise search.not_found_error()


def _get_from_openml(search: FileSearch, source: Source, openml: int) -> Path:
    """Return a copy of an OpenML file whose checksum only the server knows."""
    record = cache_folder() / "downloads" / f"openml-{openml}"
    with lock_path(record):
        mirrored = record.with_name(f"{record.name}-mirrored")
        if search.get(search.mirror_locations(), mirrored, partial(_check_arff_shape, source)):
            log.warning(
                "%s comes from the mirror. It has no pinned checksum: only its shape was checked.",
                search.file.name,
            )
            return mirrored
        if record.is_file() and is_stored(known := Checksum("md5", record.read_text())):
            return known.stored
        if found := _try_description(search, openml):
            checksum = Checksum("md5", found.md5)
            if search.store([found.url], checksum):
                write_text(record, found.md5)
                return checksum.stored
    raise search.not_found_error()


def _try_description(search: FileSearch, openml: int) -> openml_api.Description | None:
    try:
        return openml_api.fetch_description(openml)
    except UnavailableError as error:
        search.failures.append(f"{openml_api.server_url()}/data/{openml}: {error}")
        return None


def _check_arff_shape(source: Source, path: Path) -> str | None:
    if source.rows is None or not source.shape:
        return "source.yaml gives neither a checksum nor `rows` and `shape` to check it by"
    rows = columns = 0
    with path.open("rb") as file:
        for line in map(bytes.strip, file):
            if line.lower().startswith(b"@attribute"):
                columns += 1
            elif line and not line.startswith((b"@", b"%")):
                rows += 1
    wanted = (source.rows, source.shape[0] + 1)
    if (rows, columns) == wanted:
        return None
    return f"{rows} rows of {columns} columns, expected {wanted[0]} of {wanted[1]}"
