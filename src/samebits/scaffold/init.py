"""`samebits init`: write a new project's files, and commit them."""

from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import remove, write_files
from samebits.dvc_tools.git_and_dvc import git, require_git_identity
from samebits.scaffold.project_files import build_project_files


def create_project(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SamebitsError(f"{folder} is not empty. Name a new or an empty folder.")
    require_git_identity(Path.cwd())
    files = build_project_files(folder.resolve().name)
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
