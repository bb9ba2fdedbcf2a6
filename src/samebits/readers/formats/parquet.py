"""A Parquet table: one file, or a folder of parts."""

import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from samebits.base.errors import SamebitsError
from samebits.base.memory import require_memory
from samebits.readers.binary import damage_error
from samebits.readers.schema.categories import natural_sort_key
from samebits.readers.schema.cells import Cells
from samebits.readers.schema.typed import typed_cells
from samebits.readers.settings import TableSettings

SETTINGS = {"table"}


def cells(path: Path, settings: TableSettings) -> Cells:
    table = read_parts(path) if path.is_dir() else _read_file(path)
    return typed_cells(path.name, zip(table.column_names, table.columns, strict=True))


def list_parts(folder: Path) -> list[Path]:
    """Return a folder's Parquet files, part-2 before part-10, without the likes of _SUCCESS."""
    found = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in (".parquet", ".pq")
        and path.is_file()
        and not any(name[0] in "._" for name in path.relative_to(folder).parts)
    ]
    words = {path: re.split("([0-9]+)", path.relative_to(folder).as_posix()) for path in found}
    return sorted(found, key=lambda path: [natural_sort_key(word) for word in words[path]])


def read_parts(folder: Path) -> pa.Table:
    """Return the parts as one table. A sub-folder named `year=2024` gives its rows that column."""
    tables, found = [], list_parts(folder)
    for path in found:
        table = _read_file(path).replace_schema_metadata()
        for parent in path.relative_to(folder).parent.parts:
            name, is_key, value = parent.partition("=")
            if is_key and name not in table.column_names:
                text = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
                table = table.append_column(name, pa.array([text] * len(table), pa.string()))
        tables.append(table)
        if set(table.column_names) != set(tables[0].column_names):
            raise SamebitsError(
                f"{folder.name}: {path.name} has other columns than {found[0].name}. "
                "Keep the parts of one table in the folder."
            )
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise SamebitsError(
            f"{folder.name} does not hold the parts of one table ({error}). Check its files."
        ) from None


def _read_file(path: Path) -> pa.Table:
    try:
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
            size = 16 * file.metadata.num_rows * file.metadata.num_columns
            require_memory(size, path.name, "Use fewer rows or columns.")
            return file.read()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise damage_error(path, error) from None
