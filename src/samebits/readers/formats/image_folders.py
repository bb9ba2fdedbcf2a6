"""A zip archive of CLASS/IMAGE or SPLIT/CLASS/IMAGE files, which may differ in size and mode.

Options: `factor`, the name of the classes' factor; `layout`; `classes`; and the fields of
`Rendering`. docs/formats.md explains them.
"""

import io
import logging
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from samebits.base.errors import SamebitsError
from samebits.base.spelling import flag
from samebits.base.validation import validate
from samebits.data.decoded import PART_NAMES, Factor
from samebits.readers.binary import damage_error, open_zip
from samebits.readers.contents import Contents, Request
from samebits.readers.image_files import select_images, to_nfc
from samebits.readers.images import Rendering, open_image, warn_if_blank
from samebits.readers.parallel import ordered_map
from samebits.readers.schema.categories import natural_sort_key

log = logging.getLogger(__name__)

SETTINGS = {"size", "mode"}
MODES = ("rgb", "grey")

_OPTIONS = ("factor", "layout", "classes")
_LARGEST_IMAGE_FILE = 500 * 10**6
_NAME_IS_UTF8 = 0x800

Folders = tuple[str, ...]


def read(request: Request) -> Contents:
    (path,) = request.expect_files(1)
    side = request.settings.size or 32
    shape = (1 if request.settings.mode == "grey" else 3, side, side)
    options = {key: value for key, value in request.options.items() if key not in _OPTIONS}
    rendering = validate(Rendering, options, lambda key: f"source.yaml: options.{key}")
    entries = list_images(path)
    layout, has_classes = request.options.get("layout", 1), request.options.get("classes", True)
    labels, parts = _labels_and_parts(path, list(entries), layout, has_classes)
    classes = sorted(set(labels), key=natural_sort_key)
    places = {name: place for place, name in enumerate(classes)}
    indices = np.array([places[label] for label in labels], int)

    def pixels(member: tuple[str, bytes]) -> np.ndarray:
        name, content = member
        return rendering.pixels(open_image(io.BytesIO(content), name), name, shape)

    images = warn_if_blank(ordered_map(pixels, _read_members(path, entries)), entries)
    return Contents(
        (len(entries), *shape),
        np.uint8,
        (image[None] for image in images),
        [Factor(request.options.get("factor", "class"), tuple(classes))] if labels else [],
        indices.reshape(len(entries), 1 if labels else 0),
        parts=parts,
        source_rows=np.array(list(entries)),
        reading=rendering.model_dump(exclude_defaults=True),
    )


def list_images(path: Path) -> dict[str, zipfile.ZipInfo]:
    """Return the archive's images in order, by names that are the same from every system."""
    with open_zip(path) as archive:
        files = {_decode_name(entry): entry for entry in archive.infolist() if not entry.is_dir()}
        names = select_images(files, lambda name: archive.open(files[name]), path.name)
    return {name: files[name] for name in names}


def open_images(path: Path) -> Iterator[Image.Image]:
    """Yield each image, opened but not decoded. Skip a damaged one, which `read` reports."""
    for name, content in _read_members(path, list_images(path)):
        with suppress(OSError, ValueError, RuntimeError, Image.DecompressionBombError):
            image = Image.open(io.BytesIO(content))
            needs_pixels = image.mode[0] in "IF" or image.has_transparency_data
            yield open_image(io.BytesIO(content), name) if needs_pixels else image


def _decode_name(entry: zipfile.ZipInfo) -> str:
    if not entry.flag_bits & _NAME_IS_UTF8:  # macOS writes UTF-8 without saying so
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _strip_wrapper(folders: list[Folders], depth: int) -> list[Folders]:
    """Return the paths without any folder at `depth` that merely wraps all the others."""
    while folders and all(len(f) > depth + 1 and f[depth] == folders[0][depth] for f in folders):
        folders = [parts[:depth] + parts[depth + 1 :] for parts in folders]
    return folders


def _part_of(folder: str, layout: int) -> int | None:
    """Return the split that a folder names. In layout 2, seg_train and test_set name one too."""
    words = re.split("[^a-z]+", folder.lower()) if layout > 1 else [folder.lower()]
    found = {PART_NAMES[word] for word in words if word in PART_NAMES}
    return found.pop() if len(found) == 1 else None


def _labels_and_parts(
    path: Path, names: list[str], layout: int, has_classes: bool
) -> tuple[list[str], np.ndarray | None]:
    """Return each image's class and its split, as far as the folders give them."""
    folders = [PurePosixPath(to_nfc(name)).parts[:-1] for name in names]
    if layout > 1:  # train/train/CLASS, as an archive unpacks into a folder of its own name
        folders = [tuple(next(same) for _, same in groupby(f, str.casefold)) for f in folders]
    folders = _strip_wrapper(folders, 0)  # an archive of the folder, not of its content
    if layout > 1 and names:
        kinds = {parts: PART_NAMES.get("/".join(parts).lower()) for parts in folders}
        if len(kinds) == 1:
            return [], None
        if None not in kinds.values() and not has_classes:
            return [], np.array([kinds[parts] for parts in folders], np.int8)
        folders = _strip_wrapper(folders, 1)
        below = {PART_NAMES.get("/".join(parts[1:]).lower()) for parts in folders}
        if len(below) > 1 and None not in below:  # CLASS/train and CLASS/test
            folders = [parts[::-1] for parts in folders]
    if not names or () in folders:
        raise SamebitsError(f"{path.name}: put every image in a folder named after its class.")
    tops = {parts[0]: _part_of(parts[0], layout) for parts in folders}
    has_classes_below = any(len(parts) > 1 and tops[parts[0]] == 0 for parts in folders)
    if not has_classes_below or len(set(tops.values()) - {None}) < 2:
        if all(len(parts) > 1 for parts in folders) and any("train" in t.lower() for t in tops):
            log.warning(
                "the classes are %s. If those are splits, name the folders train, val and test",
                ", ".join(tops),
            )
        elif None not in tops.values():
            log.warning(
                "the classes are %s. If those are splits, pass %s",
                ", ".join(tops),
                flag("task", "reconstruct"),
            )
        return [parts[0] for parts in folders], None
    for name, parts in zip(names, folders, strict=True):
        if len(parts) < 2 or tops[parts[0]] is None:
            raise SamebitsError(
                f"{path.name} is split into train/CLASS and the like, and {name} lies outside "
                "that. Move its folder away, or sort its images into train, val or test by class."
            )
    labels = [parts[1] for parts in folders]
    has_none = layout > 1 and len(set(labels)) == 1  # train/images and test/images
    return [] if has_none else labels, np.array([tops[p[0]] for p in folders], np.int8)


def _read_members(path: Path, entries: dict[str, zipfile.ZipInfo]) -> Iterator[tuple[str, bytes]]:
    """Yield each entry's name for messages, and its content."""
    with open_zip(path) as archive:
        for name, entry in entries.items():
            if entry.file_size > _LARGEST_IMAGE_FILE:
                raise damage_error(path, f"{name} claims {entry.file_size:,} bytes")
            yield f"{path.name}: {name}", archive.read(entry)
