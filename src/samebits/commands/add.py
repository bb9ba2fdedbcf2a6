"""`samebits add`: its arguments and flags."""

import shlex
import sys
from collections.abc import Iterator
from functools import reduce
from typing import Annotated, Any

from typer import Argument, Option

from samebits.base.credentials import without_credentials
from samebits.base.errors import SamebitsError
from samebits.commands import options
from samebits.commands.options import option
from samebits.project import catalog


def command(
    name: Annotated[str, Argument(help="The name to use in -S dataset=NAME.")],
    source: Annotated[
        str,
        Argument(
            help="A CSV, TSV, xlsx, Parquet, ARFF, npz or HDF5 file, a folder of images (with a "
            "sub-folder per class, if any), of Parquet parts or of .npy files, a URL, or openml:ID."
        ),
    ],
    target: Annotated[str | None, option("The column to predict.", "COLUMN")] = None,
    task: Annotated[str | None, option("classify, regress or reconstruct.", "TASK")] = None,
    group: Annotated[str | None, option("Keep rows that share it in one split.", "COLUMN")] = None,
    split_column: Annotated[str | None, option("It says train, val or test.", "COLUMN")] = None,
    types: Annotated[
        list[str] | None,
        option("number, date, category, cased_category, label or ignore.", "COLUMN=TYPE", "--type"),
    ] = None,
    missing: options.Missing = None,
    replace: options.Replace = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    formats: Annotated[
        list[str] | None,
        option("One column's decimal mark or date format.", "COLUMN=FORMAT", "--format"),
    ] = None,
    encoding: options.Encoding = None,
    quotes: options.Quotes = None,
    sheet: options.Sheet = None,
    no_header: options.NoHeader = False,
    header_rows: options.HeaderRows = None,
    totals: Annotated[str | None, option("For rows that sum up others.", "drop|keep")] = None,
    size: Annotated[int | None, option("The side to resize images to.", "PIXELS")] = None,
    tokens: Annotated[str | None, option("The array of token ids in an .npz.", "NAME")] = None,
    force: Annotated[bool, Option("--force", help="Replace an entry of this name.")] = False,
) -> None:
    """Add your own data to the catalog."""
    from samebits.ingest.add import add
    from samebits.ingest.draft import AddOptions
    from samebits.ingest.infer import Roles
    from samebits.readers.schema.cells import TableError
    from samebits.readers.settings import TableSettings

    reading = options.table_options(
        missing, replace, decimal, dates, encoding, quotes, sheet, no_header, header_rows
    )
    reading["types"] = options.parse_pairs(types, "--type", "COLUMN=TYPE")
    reading["formats"] = options.parse_pairs(formats, "--format", "COLUMN=FORMAT")
    table = TableSettings.from_options(reading | {"totals": totals})
    asked = AddOptions(Roles(target, group, split_column), table, task, size, tokens)
    try:
        print(add(catalog.require_project(), name, source, asked, force=force))
    except TableError as error:
        if not error.fixes:
            raise
        fixed = reduce(TableSettings.merge, error.fixes, TableSettings())
        flags = dict.fromkeys(_as_flags(fixed.model_dump(exclude_defaults=True)))
        words = [without_credentials(word) for word in sys.argv[1:]]
        again = shlex.join(["samebits", *words, *(word for pair in flags for word in pair)])
        raise SamebitsError(
            f"{error}\nThis would work. Check each choice first:\n  {again}"
        ) from None


def _as_flags(fix: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from samebits.readers.settings import flag_name

    for key, value in fix.items():
        name = f"--{flag_name(key)}"
        if isinstance(value, dict):
            yield from ((name, f"{left}={right}") for left, right in value.items())
        elif isinstance(value, list):
            yield from ((name, text) for text in value)
        else:
            yield name, str(value)
