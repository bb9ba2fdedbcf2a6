"""One module a format, named as source.yaml's `format` names it.

A format has `read(request) -> Contents`, and `SETTINGS`: the decode settings that apply to it,
besides `stride`. One with a `mode` also lists its `MODES`. A table's format needs only
`cells(path, settings) -> Cells` in place of `read`, and lists in `LAYOUT` any of the options in
`_LAYOUT` that it obeys.
"""

import pkgutil
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from types import ModuleType

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import either
from samebits.readers.array_files import HDF5_ENDINGS, holds_arrays
from samebits.readers.settings import TableSettings, spell_option

_TABLE_ENDINGS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".arff": "arff",
    **dict.fromkeys((".npz", ".npy"), "npz"),
    **dict.fromkeys(HDF5_ENDINGS, "hdf5"),
}
_LAYOUT = ("encoding", "delimiter", "quotes", "sheet", "header_rows")


def import_format(name: str) -> ModuleType:
    known = sorted(module.name for module in pkgutil.iter_modules(__path__))
    if name not in known:
        raise SamebitsError(
            f"source.yaml names the unknown format {name!r}. {choices(known, name)}"
        )
    return import_module(f"{__name__}.{name}")


def layout_options(name: str) -> Collection[str]:
    """Return the options in `_LAYOUT` that a format obeys."""
    return getattr(import_format(name), "LAYOUT", ())


def require_applicable(given: TableSettings, table_format: str | None, origin: str) -> None:
    """Refuse an option that would have no effect. `table_format` is None if there is no table."""
    for key in given.model_dump(exclude_defaults=True):
        if not table_format or (key in _LAYOUT and key not in layout_options(table_format)):
            option = spell_option(key)
            if key == "header_rows" and given.header_rows == 0:
                option = either("--no-header", option)
            why = f"is read as {table_format}" if table_format else "holds no table"
            raise SamebitsError(f"{option} cannot apply: {origin} {why}. Leave it out.")


def format_of(path: Path, *, tables_only: bool = False) -> str:
    """Return the format of a user's file by its ending, or of a folder by what it holds."""
    if path.is_dir():
        if import_format("parquet").list_parts(path):
            return "parquet"
        if holds_arrays(path):
            return "npz"
        if tables_only:
            raise SamebitsError(f"{path} is a folder with no Parquet parts. Name a table's file.")
        return "image_folders"
    known = _TABLE_ENDINGS if tables_only else _TABLE_ENDINGS | {".zip": "image_folders"}
    if path.suffix.lower() not in known:
        raise SamebitsError(
            f"{path.name} has no known ending. Save it in another format. {choices(known)}"
        )
    return known[path.suffix.lower()]
