"""`samebits sweep`: its arguments and flags."""

from typing import Annotated

from typer import Option

from samebits.commands.options import option
from samebits.project import catalog


def command(
    overrides: Annotated[
        list[str],
        option("As for `dvc exp run`, with lists and range().", "KEY=VALUES", "--set-param", "-S"),
    ],
    jobs: Annotated[int, Option("--jobs", "-j", min=1, help="Runs at a time, locally.")] = 1,
    scheduler: Annotated[str | None, option("Run on this Dask cluster.", "ADDRESS")] = None,
) -> None:
    """Run every combination of settings as a DVC experiment."""
    from samebits.sweep.sweep import sweep

    sweep(catalog.require_project(), overrides, jobs, scheduler)
