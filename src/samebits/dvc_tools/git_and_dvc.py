"""Run git and dvc as a user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from samebits.base.errors import SamebitsError

DVC = (sys.executable, "-m", "dvc")

# Git sets these for its hooks. Passed on, they aim the commands that are meant for a temporary copy
# at the user's own index and repository. They are `git rev-parse --local-env-vars`, less settings.
REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_PREFIX"),
    *("GIT_INDEX_FILE", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
)


def git(
    folder: Path, *arguments: str, feed: bytes = b"", variables: dict[str, str] | None = None
) -> bytes:
    return _run("git", ["git", *arguments], folder, feed, variables)


def git_line(folder: Path, *arguments: str, variables: dict[str, str] | None = None) -> str:
    """Return the output of a git command that prints one line."""
    return os.fsdecode(git(folder, *arguments, variables=variables)).removesuffix("\n")


def git_path(folder: Path, name: str) -> Path:
    """Return where git keeps `name`, which in a linked worktree is not under `.git`."""
    return folder / git_line(folder, "rev-parse", "--git-path", name)


def resolve_commit(folder: Path, name: str) -> str:
    return git_line(folder, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")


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


def identity_variables(name: str, email: str) -> dict[str, str]:
    """Return the variables that tell git who makes a commit."""
    author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email}
    return author | {"GIT_COMMITTER_NAME": name, "GIT_COMMITTER_EMAIL": email}


def dvc(folder: Path, *arguments: str) -> bytes:
    return _run("dvc", [*DVC, *arguments], folder, b"", None)


def find_dvc_root() -> Path:
    """Return the top of the DVC project that the working folder is in."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / ".dvc").is_dir():
            return folder
    raise SamebitsError(f"{Path.cwd()} is not in a DVC project. Go to one, or clone one.")


def path_with_this_python() -> dict[str, str]:
    """Return a PATH on which `python`, as stages call it, is the one that is running."""
    return {"PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])}


def pythonpath_with_copy(copy: Path) -> dict[str, str]:
    """Return a PYTHONPATH with which any Python imports the copy's library."""
    given = os.environ.get("PYTHONPATH")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(copy / "src"), given]))}


def require_git_identity(folder: Path) -> None:
    try:
        git(folder, "var", "GIT_COMMITTER_IDENT")
    except SamebitsError:
        git(folder, "--version")
        raise SamebitsError(
            "git does not know who you are, and experiments are commits. Run "
            "`git config --global user.name NAME` and `git config --global user.email ADDRESS`."
        ) from None


def _run(
    name: str, command: list[str], folder: Path, feed: bytes, variables: dict[str, str] | None
) -> bytes:
    env = os.environ | (variables or {})
    try:
        done = subprocess.run(command, cwd=folder, env=env, input=feed, capture_output=True)
    except FileNotFoundError:
        raise SamebitsError(f"{name} was not found. Install it, and put it on the PATH.") from None
    if done.returncode:
        raise SamebitsError(f"{name} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
