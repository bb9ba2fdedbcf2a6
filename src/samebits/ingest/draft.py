"""Make a catalog folder for a user's data, and check it by decoding the data."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

from samebits.base.errors import SamebitsError
from samebits.base.source import read_source
from samebits.base.spelling import flag
from samebits.base.storage import FORMAT_VERSION
from samebits.base.yaml12 import write_yaml
from samebits.data.decoded import Decoded
from samebits.data.tasks import task_named
from samebits.ingest import infer
from samebits.ingest.acquire import Acquired, acquire, keep_in_store
from samebits.ingest.recipes import complete_defaults
from samebits.pipeline.decode.stage import decode_files
from samebits.project.settings import Settings
from samebits.readers.array_files import holds_arrays
from samebits.readers.formats import require_applicable
from samebits.readers.schema.cells import Cells, TableError
from samebits.readers.settings import TableSettings

_MOST_TRIES = 6


@dataclass(frozen=True)
class AddOptions:
    """What the user said about the data. The rest is inferred."""

    roles: infer.Roles = field(default_factory=infer.Roles)
    table: TableSettings = field(default_factory=TableSettings)
    task: str | None = None
    size: int | None = None
    tokens: str | None = None
    may_lack_target: bool = False  # with no `task`, which would also decide the split


@dataclass(frozen=True)
class Draft:
    folder: Path  # the catalog folder
    decoded: Decoded
    defaults: dict[str, Any]
    local_file: str | None  # its name in source/, unless the data is a download


def draft_entry(name: str, origin: str, asked: AddOptions, scratch: Path) -> Draft:
    """Write a catalog folder under `scratch`, and return it. A download goes to the store."""
    folder, incoming = scratch / "catalog" / name, scratch / "incoming"
    (folder / "source").mkdir(parents=True)
    incoming.mkdir()

    def decode(table: TableSettings) -> dict[str, Any]:
        defaults, options = _infer_defaults(data, replace(asked, table=table))
        source = {"format_version": FORMAT_VERSION, "licence": "not stated", "citation": ""}
        source |= data.source
        if options:
            source["options"] = options
        write_yaml(folder / "source/source.yaml", source)
        card = read_source(folder / "source")
        decode_files(name, card, [data.path], Settings(defaults, {}), scratch / "decoded")
        return defaults

    with _drop_repeated_warnings():
        data = acquire(origin, name, incoming)
        defaults = _decode_or_list_faults(decode, asked.table)
    decoded, file = Decoded(scratch / "decoded"), data.source["files"][0]["name"]
    if data.source["format"] == "image_folders" and decoded.factors:
        defaults["target"] = "class"
    if defaults["target"] is not None:
        decoded.require(defaults["target"], flag("target"))
    defaults["task"] = asked.task or infer.infer_task(decoded, defaults["target"])
    defaults = complete_defaults(defaults, decoded)
    write_yaml(folder / "defaults.yaml", defaults)
    if data.checksum:
        keep_in_store(data.path, data.checksum)
        return Draft(folder, decoded, defaults, None)
    place = shutil.move if data.path.parent == incoming else shutil.copyfile
    place(data.path, folder / "source" / file)
    return Draft(folder, decoded, defaults, file)


def _decode_or_list_faults(
    decode: Callable[[TableSettings], dict[str, Any]], table: TableSettings
) -> dict[str, Any]:
    """Return `decode(table)`, or raise one error with every fault.

    One fault may hide others, so each is fixed for another try.
    """
    errors: list[TableError] = []
    for _ in range(_MOST_TRIES):
        try:
            defaults = decode(table)
        except SamebitsError as error:
            if not errors and not isinstance(error, TableError):
                raise
            errors.append(error if isinstance(error, TableError) else TableError(str(error)))
            if not errors[-1].fixes:
                break
            table = reduce(TableSettings.merge, errors[-1].fixes, table)
        else:
            if errors:
                raise TableError.combine(errors)
            return defaults
    raise TableError.combine(errors, is_fixed=False)


def _infer_defaults(data: Acquired, asked: AddOptions) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return defaults.yaml as far as decoding needs it, and source.yaml's options."""
    roles, options, kind = asked.roles, {}, data.source["format"]
    if asked.tokens and not holds_arrays(data.path):
        raise SamebitsError(
            f"{flag('tokens')} names an array of an .npz file. Save the ids with np.savez."
        )
    needs_target = task_named(asked.task).has_target if asked.task else not asked.may_lack_target
    if kind == "image_folders":
        require_applicable(asked.table, None, data.path.name)
        if roles.target not in (None, "class"):
            raise SamebitsError(
                f"a folder of images has one target, `class`. Leave out {flag('target')}."
            )
        decoding, rendering = infer.infer_image_settings(data.path)
        options = rendering.model_dump(exclude_defaults=True) | {"layout": 2}
        if not needs_target:
            options["classes"] = False
    else:
        require_applicable(asked.table, kind, data.path.name)
        given = asked.table.model_copy(update={"format_version": 2})
        cells: Cells | None
        if holds_arrays(data.path):
            cells, options, is_table = infer.array_cells(data.path, asked.tokens, given)
        else:
            cells, is_table = infer.read_file_cells(data, roles, given), True
        if asked.size and is_table:
            raise SamebitsError(f"{flag('size')} cannot apply: {data.path.name} holds no images.")
        decoding = {}
        if cells is None:
            require_applicable(asked.table, None, data.path.name)
        else:
            roles, decoding["table"] = infer.infer_table_settings(
                cells,
                roles,
                given,
                data.targets,
                data.left_out,
                needs_target=needs_target,
                drops_counters=is_table,
            )
    by = {"group": roles.group, "column": roles.split_column}
    defaults = {
        "target": roles.target,
        "task": None,
        "decode": decoding | ({"size": asked.size} if asked.size else {}),
        "split": {key: name for key, name in by.items() if name},
    }
    return defaults, options


@contextmanager
def _drop_repeated_warnings() -> Iterator[None]:
    """Drop the readers' repeated warnings: the data is read to infer, and again to decode."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        known = record.getMessage() in said
        said.add(record.getMessage())
        return not known

    modules = "image_files", "schema.contents", "formats.csv", "formats.xlsx", "formats.npz"
    names = [f"samebits.readers.{module}" for module in modules]
    for name in names:
        logging.getLogger(name).addFilter(is_new)
    try:
        yield
    finally:
        for name in names:
            logging.getLogger(name).removeFilter(is_new)
