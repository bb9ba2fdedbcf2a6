"""`samebits init`: a new project, made from this repository's own files."""

import shutil
import tomllib
from pathlib import Path
from typing import Annotated

from typer import Argument

from samebits.base.errors import SamebitsError
from samebits.base.storage import remove
from samebits.dvc_tools.calls import git, require_git_identity
from samebits.project.catalog import PACKAGE, template


def command(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Make a new git and DVC project."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SamebitsError(f"{folder} is not empty. Name a new or an empty folder.")
    require_git_identity(Path.cwd())
    # The list of what a wheel carries is also the list of what a project holds.
    build = tomllib.loads((template() / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    parts = {name: template() / name for name in build["targets"]["wheel"]["force-include"]}
    folder.mkdir(parents=True, exist_ok=True)
    try:
        for name, origin in (parts | {"src/samebits": PACKAGE}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if origin.is_dir():
                shutil.copytree(origin, folder / name, ignore=_skipped)
            else:
                shutil.copy(origin, folder / name)
        git(folder, "init", "--quiet")
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--message", "Start a samebits project")
    except BaseException:
        for made in folder.iterdir():
            remove(made)
        raise
    print(f"Made a project in {folder}. Go there, and run `dvc repro`.")


def _skipped(folder: str, names: list[str]) -> list[str]:
    """The data that a user added to a clone lies in that clone's DVC cache, so it stays there."""
    return [
        name
        for name in names
        if name in ("__pycache__", "_project") or any(Path(folder, name).glob("source/*.dvc"))
    ]
