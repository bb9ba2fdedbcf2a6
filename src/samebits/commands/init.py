"""`samebits init`: a new project, with the pipeline and the library's source."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from samebits.base.errors import SamebitsError
from samebits.base.storage import remove, write_files
from samebits.dvc_tools.git_and_dvc import git, require_git_identity


def command(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Make a new git and DVC project."""
    from samebits.scaffold.project_files import project_files

    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SamebitsError(f"{folder} is not empty. Name a new or an empty folder.")
    require_git_identity(Path.cwd())
    files = project_files(folder.resolve().name)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        write_files(folder, files)
        git(folder, "init", "--quiet")
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--message", "Start a samebits project")
    except BaseException:
        for made in folder.iterdir():
            remove(made)
        raise
    print(f"Made a project in {folder}. Go there, and run `dvc repro`.")
