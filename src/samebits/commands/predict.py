"""`samebits predict`: its arguments and flags."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from samebits.commands import options
from samebits.commands.options import option


def command(
    model: options.Model,
    source: Annotated[
        Path, Argument(metavar="INPUT", help="A table, an image, a folder of images, or arrays.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The CSV file to write.")],
    keep: Annotated[list[str] | None, option("Copy it to the output.", "COLUMN")] = None,
    codes: Annotated[bool, Option("--codes", help="Write each row's codes instead.")] = False,
    missing: options.Missing = None,
    replace: options.Replace = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    encoding: options.Encoding = None,
    quotes: options.Quotes = None,
    sheet: options.Sheet = None,
    no_header: options.NoHeader = False,
    header_rows: options.HeaderRows = None,
    trust_code: options.TrustCode = False,
) -> None:
    """Predict for new rows or images."""
    from samebits.predict.to_csv import predict_to_csv

    reading = options.table_options(
        missing, replace, decimal, dates, encoding, quotes, sheet, no_header, header_rows
    )
    count = predict_to_csv(model, source, output, reading, trust_code, keep or [], codes)
    print(f"Wrote {count:,} {'rows of codes' if codes else 'predictions'} to {output}.")
