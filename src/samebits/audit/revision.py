"""Find the commit that a name means, and make a copy of it that holds no results."""

from contextlib import suppress
from pathlib import Path

from samebits.base.errors import SamebitsError, choices
from samebits.base.storage import remove
from samebits.dvc_tools.calls import git_line
from samebits.dvc_tools.copies import check_out
from samebits.dvc_tools.experiments import experiments


def dvc_project() -> Path:
    here = Path.cwd().resolve()
    for folder in (here, *here.parents):
        if (folder / ".dvc").is_dir():
            return folder
    raise SamebitsError(f"{here} is not in a DVC project. Go to one, or clone one.")


def resolve(project: Path, name: str) -> str:
    """Git's names come first, and then the experiments of the current commit, as in DVC."""
    with suppress(SamebitsError):
        return git_line(project, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    head, known = git_line(project, "rev-parse", "HEAD"), experiments(project)
    named = [found for found in known if found.name == name]
    commits = sorted({found.commit for found in [e for e in named if e.baseline == head] or named})
    if len(commits) > 1:
        raise SamebitsError(
            f"{len(commits)} experiments are named {name}. Name one's commit: {', '.join(commits)}."
        )
    if not commits:
        listed = f" {choices([found.name for found in known], name, 10)}" if known else ""
        raise SamebitsError(
            f"there is no commit or experiment {name!r} here. "
            f"Get it with `git fetch` or `dvc exp pull`.{listed}"
        )
    return commits[0]


def fresh_copy(project: Path, commit: str, folder: Path) -> Path:
    copy = check_out(project, commit, folder)
    for name in ("dvc.yaml", "dvc.lock"):
        if not any(copy.rglob(name)):
            raise SamebitsError(
                f"{commit[:12]} has no {name}, so it claims nothing. Run `dvc repro`, and commit."
            )
    # Committed bytecode would run in place of the source, and a checkpoint in place of training.
    for leftover in (*copy.rglob("__pycache__"), copy / ".samebits"):
        leftover.unlink() if leftover.is_symlink() else remove(leftover)
    return copy
