"""Bring what a user points at (a file, a folder, a URL, openml:ID) into one local file."""

import logging
import re
import shutil
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow.parquet

from samebits.base.credentials import without_credentials
from samebits.base.errors import SamebitsError
from samebits.base.source import read_source
from samebits.base.spelling import either
from samebits.base.storage import atomic, file_digest
from samebits.pipeline.fetch.download import Check, UnavailableError, download, is_offline
from samebits.pipeline.fetch.locations import is_url
from samebits.pipeline.fetch.openml_api import PrivateError, fetch_description, server_url
from samebits.pipeline.fetch.store import Checksum, is_web_page, lock_path
from samebits.project.catalog import dataset_folder
from samebits.readers.array_files import list_npy_files, read_arrays
from samebits.readers.formats import format_of, parquet
from samebits.readers.image_files import find_images, to_nfc

log = logging.getLogger(__name__)

_CATALOG_FILES = {
    "cars3d": r"car_\d+_mesh\.mat|nips2015-analogy-data.*",
    "norb": r"smallnorb-.*\.mat(\.gz)?",
}


@dataclass(frozen=True)
class Acquired:
    path: Path  # under the name that the user knows it by, since messages use that
    source: dict[str, Any]  # the content of source.yaml
    checksum: Checksum | None = None  # for a download; a local file is tracked by DVC instead
    targets: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def acquire(origin: str, name: str, scratch: Path) -> Acquired:
    """Return the data as one file, in `scratch` unless it is one already."""
    if origin.startswith("openml:"):
        return _from_openml(origin.removeprefix("openml:"), name, scratch)
    if is_url(origin):
        return _from_url(origin, name, scratch)
    path = Path(origin).expanduser()
    if not path.exists():
        raise SamebitsError(
            f"{without_credentials(origin)} does not exist. "
            "Give a file, a folder, a URL or openml:ID."
        )
    _refuse_catalog_files(path)
    kind, ending = format_of(path), path.suffix.lower()
    if kind == "npz" and (path.is_dir() or ending == ".npy"):
        read_arrays(path)  # so that a fault is told of the user's own files
        files, ending = {f"{file.stem}.npy": file for file in list_npy_files(path)}, ".npz"
        path = scratch / f"{path.resolve().name or name}.npz"
        _write_zip(files, path)
    elif path.is_dir():
        folder, path = path, scratch / (path.resolve().name or name)
        if kind == "parquet":
            ending = ".parquet"
            pyarrow.parquet.write_table(parquet.read_parts(folder), path)
        else:
            ending = ".zip"
            _zip_images(folder, path)
    return Acquired(path, {"format": kind, "files": [{"name": name + ending}]})


def keep_in_store(path: Path, checksum: Checksum) -> None:
    """Move a download to the store, so that the pipeline need not repeat it."""
    with lock_path(checksum.stored), atomic(checksum.stored) as partial:
        shutil.move(path, partial)


def _from_url(url: str, name: str, scratch: Path) -> Acquired:
    path, shown = scratch / Path(unquote(urlsplit(url).path)).name, without_credentials(url)
    if path.is_dir():
        raise SamebitsError(f"{shown} names no file. Give an address that ends like data.csv.")
    _refuse_catalog_files(path)
    kind = format_of(path)
    _download(url, path, lambda file: "it is a web page" if is_web_page(file) else None)
    entry: dict[str, Any] = {"name": name + path.suffix.lower()}
    if shown != url:
        log.warning("the address may hold a credential, so the data is kept in its place")
        return Acquired(path, {"format": kind, "files": [entry]})
    digest = file_digest(path)
    entry |= {"sha256": digest, "urls": [url]}
    return Acquired(path, {"format": kind, "files": [entry]}, Checksum("sha256", digest))


def _from_openml(number: str, name: str, scratch: Path) -> Acquired:
    if not number.isdecimal():
        raise SamebitsError(f"openml:{number} has no dataset number. Write it like openml:61.")
    try:
        found = fetch_description(int(number))
    except UnavailableError as error:
        fix = "" if isinstance(error, PrivateError) else " Check the number and the network."
        raise SamebitsError(f"{server_url()}/data/{number}: {error}.{fix}") from None
    checksum, path = Checksum("md5", found.md5), scratch / f"OpenML {number}"
    _download(found.url, path, checksum.mismatch)
    source = {
        "format": "arff",
        "openml": int(number),
        "files": [{"name": f"{name}.arff", "md5": found.md5, "urls": [found.url]}],
        "licence": found.licence or "not stated",
        "citation": found.citation or f"OpenML {number}.",
    }
    return Acquired(path, source, checksum, found.targets, found.left_out)


def _download(url: str, path: Path, check: Check) -> None:
    shown = without_credentials(url)
    if is_offline():
        raise SamebitsError(f"SAMEBITS_OFFLINE is set, so {shown} was not tried. Unset it.")
    try:
        download(url, path, check)
    except UnavailableError as error:
        raise SamebitsError(f"{shown}: {error}. Check the address, or add a local copy.") from None


def _zip_images(folder: Path, archive_path: Path) -> None:
    found = find_images(folder)
    if not found:
        raise SamebitsError(f"{folder} has no images. Give a folder of them, or a table's file.")
    in_folders = [name for name in found if "/" in name]
    loose = [name for name in found if "/" not in name] if in_folders else []
    images = {to_nfc(name): name for name in in_folders or found}
    if loose:
        log.warning(
            "%s: skipped %d images that lie in no class's folder, such as %s",
            *(folder.name, len(loose), loose[0]),
        )
    if len(images) + len(loose) < len(found):
        twin = next(name for name in found if images.get(to_nfc(name), name) != name)
        raise SamebitsError(f"{folder} has two files that are both spelled {twin}. Rename one.")
    _write_zip({stored: folder / name for stored, name in images.items()}, archive_path)


def _write_zip(files: dict[str, Path], archive_path: Path) -> None:
    """Write a zip whose bytes depend only on the files' names and contents."""
    with zipfile.ZipFile(archive_path, "w") as archive:
        for stored, path in files.items():
            entry = zipfile.ZipInfo(stored)
            entry.create_system, entry.file_size = 3, path.stat().st_size
            with path.open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target, 1 << 22)


def _refuse_catalog_files(path: Path) -> None:
    """Refuse files that only the reader of one of the catalog's datasets understands."""
    if path.is_dir():
        names = {
            file.name for pattern in ("*", "cars/*", "data/cars/*") for file in path.glob(pattern)
        }
    else:
        names = {path.name}
    for dataset, pattern in _CATALOG_FILES.items():
        if found := sorted(name for name in names if re.fullmatch(pattern, name)):
            files = read_source(dataset_folder(dataset) / "source").files
            wanted = ", ".join(file.name for file in files)
            command = either(f"dvc exp run -S dataset={dataset}", f"samebits.load({dataset!r})")
            raise SamebitsError(
                f"{found[0]} belongs to the catalog's {dataset}, which has a reader of its own: "
                f"run `{command}`. With no download, it takes {wanted} "
                f"from DIR/{dataset}, if you set SAMEBITS_MIRROR=DIR."
            )
