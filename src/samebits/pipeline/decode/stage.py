"""The decode stage: stream a format's rows, strided and resized, into a decoded folder."""

import json
import logging
import math
import shutil
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from types import ModuleType

import numpy as np
from tqdm import tqdm

from samebits.base.errors import SamebitsError, choices
from samebits.base.source import Source, read_source
from samebits.base.spelling import either, setting
from samebits.base.storage import atomic_folder, write_versioned
from samebits.data.arrays import write_array, write_blocks
from samebits.project.settings import Settings
from samebits.readers.contents import Contents, Request
from samebits.readers.formats import import_format
from samebits.readers.images import resize
from samebits.readers.parallel import ordered_map
from samebits.readers.settings import DecodeSettings

log = logging.getLogger(__name__)

LARGEST_DECODED = 500 * 10**9
_PIECE_BYTES = 1 << 21


def decode(dataset: Path, raw: Path, settings: Settings, folder: Path) -> None:
    """Decode the fetched files `raw` of the catalog folder `dataset` into `folder`."""
    source = read_source(dataset / "source")
    decode_files(dataset.name, source, [raw / file.name for file in source.files], settings, folder)


def decode_files(
    dataset: str, source: Source, files: list[Path], settings: Settings, folder: Path
) -> None:
    reader, chosen = import_format(source.format), DecodeSettings.of(settings)
    _check_settings_apply(chosen, reader, dataset)
    request = Request(files, source.options, chosen)
    if hasattr(reader, "read"):
        contents = reader.read(request)
    else:
        from samebits.readers.schema.contents import table_contents  # pyarrow is a slow import

        contents = table_contents(reader.cells, request)
    about = {"dataset": dataset, "licence": source.licence, "citation": source.citation}
    write_decoded(contents, chosen, about, folder)


def write_decoded(
    contents: Contents, chosen: DecodeSettings, about: dict[str, str], folder: Path
) -> None:
    """`about` has the `dataset`'s name, and what else meta.json should say of it."""
    shape = (math.ceil(contents.shape[0] / chosen.stride), *contents.shape[1:])
    is_images, dtype = len(shape) == 4, np.dtype(contents.dtype)
    if is_images and chosen.size:
        shape = (*shape[:2], chosen.size, chosen.size)
    with atomic_folder(folder) as partial:
        _check_disk_space(math.prod(shape) * dtype.itemsize, partial, about["dataset"])
        blocks = _apply_stride(contents.blocks, chosen.stride)
        if shape[1:] != contents.shape[1:]:
            blocks = _resize_blocks(blocks, contents, shape[2:])
        write_blocks(partial / "x.npy", shape, dtype, _with_progress(blocks, shape[0]))
        write_array(partial / "factors.npy", contents.indices[:: chosen.stride].astype(np.int32))
        for name in ("clean", "parts", "source_rows"):
            if (array := getattr(contents, name)) is not None:
                write_array(partial / f"{name}.npy", array[:: chosen.stride])
        meta: dict[str, object] = {
            **about,
            "shape": shape,
            "columns": contents.columns,
            "factors": [asdict(factor) for factor in contents.factors],
            "pixel_max": contents.pixel_max if is_images else None,
            "val_is_last": contents.val_is_last,
            "reading": contents.reading,
            "settings": chosen.model_dump(exclude={"table"}),
        }
        meta["checksum"] = _compute_crc(partial, meta)
        is_signals_or_tokens = len(shape) == 3 or dtype.kind == "i"
        write_versioned(partial / "meta.json", meta, version=3 if is_signals_or_tokens else 2)
    held = "x".join(map(str, shape[1:])) + (" pixels" if is_images else " numbers")
    log.info("decoded: %s rows of %s; factors: %d", f"{shape[0]:,}", held, len(contents.factors))


def _compute_crc(folder: Path, meta: dict[str, object]) -> str:
    """Return a CRC of the folder's files and `meta`. It costs a fraction of what a hash would."""
    checksum = zlib.crc32(json.dumps(meta, sort_keys=True).encode())
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                checksum = zlib.crc32(piece, checksum)
    return f"{checksum:08x}"


def _check_settings_apply(chosen: DecodeSettings, reader: ModuleType, dataset: str) -> None:
    applicable = sorted({"stride", *reader.SETTINGS})
    for key in chosen.model_dump(exclude_defaults=True):
        if key not in applicable:
            usual = "0" if key == "seed" else either(f"blank (-S decode.{key}=null)", "None")
            raise SamebitsError(
                f"{setting(f'decode.{key}')} cannot apply to {dataset}. Put it back to {usual}. "
                + choices(setting(f"decode.{name}") for name in applicable if name != "table")
            )
    if chosen.mode is not None and chosen.mode not in reader.MODES:
        raise SamebitsError(
            f"{setting('decode.mode')} is {chosen.mode!r}. {choices(reader.MODES, chosen.mode)}"
        )


def _check_disk_space(size: int, folder: Path, dataset: str) -> None:
    limit = min(LARGEST_DECODED, shutil.disk_usage(folder).free)
    if size > limit:
        bound = "the limit is" if limit == LARGEST_DECODED else "the disk has room for"
        raise SamebitsError(
            f"{dataset} would decode to {size / 1e6:,.1f} MB, and {bound} {limit / 1e6:,.1f} MB. "
            f"Free some space, lower {setting('decode.size')} or raise {setting('decode.stride')}."
        )


def _apply_stride(blocks: Iterable[np.ndarray], stride: int) -> Iterator[np.ndarray]:
    seen = 0
    for block in blocks:
        yield block[-seen % stride :: stride]
        seen += len(block)


def _resize_blocks(
    blocks: Iterable[np.ndarray], contents: Contents, size: tuple[int, ...]
) -> Iterator[np.ndarray]:
    image_bytes = max(math.prod(contents.shape[1:]), contents.shape[1] * math.prod(size))
    step = max(1, _PIECE_BYTES // image_bytes)
    pieces = (
        block[start : start + step] for block in blocks for start in range(0, len(block), step)
    )
    # Lanczos overshoots, and only at 255 does Pillow clip it.
    return ordered_map(lambda piece: resize(piece, *size).clip(max=contents.pixel_max), pieces)


def _with_progress(blocks: Iterable[np.ndarray], rows: int) -> Iterator[np.ndarray]:
    with tqdm(total=rows, desc="decode", unit="row", delay=1, disable=None) as bar:
        for block in blocks:
            yield block
            bar.update(len(block))
