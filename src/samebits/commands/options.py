"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from samebits.base.errors import SamebitsError


def option(help_text: str, metavar: str, *names: str) -> Any:
    """Return a typer option that takes a value, and shows no default."""
    return Option(*names, help=help_text, metavar=metavar, show_default=False)


Model = Annotated[Path, Argument(help="A model's folder, such as results/model.")]
Decimal = Annotated[str | None, option("The decimal mark.", ".|,")]
Dates = Annotated[
    str | None,
    option(
        "dmy, mdy, ymd or a pattern like %Y%m%d; 'dmy from 1930' for two-digit years.", "FORMAT"
    ),
]
Missing = Annotated[list[str] | None, option("One more spelling of missing.", "TEXT")]
Replace = Annotated[list[str] | None, option("Read such a cell as this number.", "TEXT=NUMBER")]
NoHeader = Annotated[bool, Option("--no-header", help="The first row is data.")]
HeaderRows = Annotated[int | None, option("How many rows the header has.", "N")]
Encoding = Annotated[str | None, option("If not UTF-8, UTF-16 or Windows-1252.", "NAME")]
Quotes = Annotated[
    str | None, option("How a CSV cell holds a quotation mark.", "double|backslash|none")
]
Sheet = Annotated[str | None, option("The sheet of a workbook.", "NAME")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the model's model.py, though it is not this project's.")
]


def parse_pairs(entries: list[str] | None, name: str, form: str) -> dict[str, str]:
    """Return a repeated flag's values as a dict. Each has a `form` such as COLUMN=TYPE."""
    if wrong := [entry for entry in entries or [] if "=" not in entry]:
        raise SamebitsError(f"{name} {wrong[0]} lacks a part. Write {name} {form}.")
    return dict(entry.rsplit("=", 1) for entry in entries or [])


def table_options(
    missing: list[str] | None,
    replace: list[str] | None,
    decimal: str | None,
    dates: str | None,
    encoding: str | None,
    quotes: str | None,
    sheet: str | None,
    no_header: bool,
    header_rows: int | None,
) -> dict[str, Any]:
    """Return the table flags that `add` and `predict` share, as Python's arguments."""
    if no_header and header_rows:
        raise SamebitsError("--no-header and --header-rows contradict each other. Pass one.")
    return {
        "missing": missing,
        "replacements": _parse_replacements(replace),
        "decimal": decimal,
        "dates": dates,
        "encoding": encoding,
        "quotes": quotes,
        "sheet": sheet,
        "header_rows": 0 if no_header else header_rows,
    }


def _parse_replacements(entries: list[str] | None) -> dict[str, float]:
    found = {}
    for text, number in parse_pairs(entries, "--replace", "TEXT=NUMBER").items():
        try:
            found[text.strip()] = float(number)
        except ValueError:
            raise SamebitsError(
                f"--replace {text}={number} must end in a number with a decimal point, like 0.01."
            ) from None
    return found
