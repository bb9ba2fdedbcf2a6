"""`samebits report`: its arguments and flags."""

from pathlib import Path
from typing import Annotated

from typer import Option

from samebits.project import catalog

Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]


def command(output: Output = Path("report.html")) -> None:
    """Write one HTML page about the current results."""
    from samebits.reports.html_report import write_report

    write_report(catalog.require_project(), output)
    print(f"Wrote {output}.")
