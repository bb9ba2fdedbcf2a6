"""`samebits init`: a new project, with the pipeline and the library's source."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def command(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Make a new git and DVC project."""
    from samebits.scaffold.init import create_project

    create_project(folder)
    print(f"Made a project in {folder}. Go there, and run `dvc repro`.")
