"""`samebits add`: its arguments and flags."""

from typing import Annotated

from typer import Argument, Option

from samebits.base.errors import SamebitsError
from samebits.commands import options
from samebits.commands.options import flag, header_of
from samebits.project import catalog


def command(
    name: Annotated[str, Argument(help="The name to use in -S dataset=NAME.")],
    source: Annotated[
        str,
        Argument(
            help="A CSV, TSV, xlsx, Parquet, ARFF or npz file, a folder of images (with a "
            "sub-folder per class, if any), a folder of Parquet parts, a URL, or openml:ID."
        ),
    ],
    target: Annotated[str | None, flag("The column to predict.", "COLUMN")] = None,
    task: Annotated[str | None, flag("classify, regress or reconstruct.", "TASK")] = None,
    group: Annotated[str | None, flag("Keep rows that share it in one split.", "COLUMN")] = None,
    split_column: Annotated[str | None, flag("It says train, val or test.", "COLUMN")] = None,
    types: Annotated[
        list[str] | None,
        flag("number, date, category, cased_category, label or ignore.", "COLUMN=TYPE", "--type"),
    ] = None,
    missing: options.Missing = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    formats: Annotated[
        list[str] | None,
        flag("One column's decimal mark or date format.", "COLUMN=FORMAT", "--format"),
    ] = None,
    encoding: options.Encoding = None,
    quotes: options.Quotes = None,
    sheet: options.Sheet = None,
    no_header: options.NoHeader = False,
    header_rows: options.HeaderRows = None,
    totals: Annotated[str | None, flag("For rows that sum up others.", "drop|keep")] = None,
    size: Annotated[int | None, flag("The side to resize images to.", "PIXELS")] = None,
    tokens: Annotated[str | None, flag("The array of token ids in an .npz.", "NAME")] = None,
    force: Annotated[bool, Option("--force", help="Replace an entry of this name.")] = False,
) -> None:
    """Add your own data to the catalog."""
    from samebits.base.validation import validate
    from samebits.commands.add.entry import add
    from samebits.ingest.draft import AddOptions
    from samebits.ingest.infer import Roles
    from samebits.readers.settings import TableSettings

    reading = {
        "columns": _by_column(types, "--type", "TYPE"),
        "formats": _by_column(formats, "--format", "FORMAT"),
        "missing": missing,
        "decimal": decimal,
        "dates": dates,
        "encoding": encoding,
        "quotes": quotes,
        "sheet": sheet,
        "header_rows": header_of(no_header, header_rows),
        "totals": totals,
    }
    table = validate(TableSettings, reading, "")
    asked = AddOptions(Roles(target, group, split_column), table, task, size, tokens)
    print(add(catalog.require_project(), name, source, asked, force=force))


def _by_column(entries: list[str] | None, name: str, value: str) -> dict[str, str]:
    if wrong := [entry for entry in entries or [] if "=" not in entry]:
        raise SamebitsError(f"{name} {wrong[0]} lacks a part. Write {name} COLUMN={value}.")
    return dict(entry.rsplit("=", 1) for entry in entries or [])
