"""A project's files as git has them, in a folder of their own."""

import shutil
from pathlib import Path

from samebits.dvc_tools.calls import git, git_line, git_path


def check_out(project: Path, commit: str, folder: Path, tree: str | None = None) -> Path:
    """Make `folder` a repository at `commit`, and return the project's place in it.

    Its files are those of `tree`, if that is given. It borrows the project's objects, and
    writes nothing to the project.
    """
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--template=")
    objects, shallow = git_path(project, "objects"), git_path(project, "shallow")
    (folder / ".git/objects/info/alternates").write_bytes(bytes(objects.resolve()) + b"\n")
    if shallow.exists():
        shutil.copy(shallow, folder / ".git/shallow")
    git(folder, "update-ref", "--no-deref", "HEAD", commit)
    git(folder, "read-tree", "--reset", "-u", tree or commit)
    return folder / git_line(project, "rev-parse", "--show-prefix")
