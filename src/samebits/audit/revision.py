"""Find the commit that a name means, and make a copy of it that holds no results."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from samebits.audit.stores import Stores
from samebits.base.errors import SamebitsError, choices
from samebits.base.storage import remove
from samebits.dvc_tools.experiments import list_experiments
from samebits.dvc_tools.git_and_dvc import check_out, git_line, resolve_commit
from samebits.project.catalog import CATALOG


@dataclass
class Checkout:
    """The temporary copy of a revision, in which its stages run."""

    project: Path  # the auditor's own
    root: Path
    scratch: Path
    stores: Stores

    def __post_init__(self) -> None:
        self.is_samebits = all((self.root / x).is_dir() for x in (CATALOG, "src/samebits"))


def resolve_revision(project: Path, name: str) -> str:
    """Return the commit. Git's names come first, then HEAD's experiments, as in DVC."""
    with suppress(SamebitsError):
        return resolve_commit(project, name)
    head, known = git_line(project, "rev-parse", "HEAD"), list_experiments(project)
    named = [found for found in known if found.name == name]
    of_head = [found for found in named if found.baseline == head]
    commits = sorted({found.commit for found in of_head or named})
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


def check_out_sources(project: Path, commit: str, folder: Path) -> Path:
    copy = check_out(project, commit, folder)
    for name in ("dvc.yaml", "dvc.lock"):
        if not any(copy.rglob(name)):
            raise SamebitsError(
                f"{commit[:12]} has no {name}, so it claims nothing. Run `dvc repro`, and commit."
            )
    # Committed bytecode would run in place of the source, and a checkpoint in place of training.
    for leftover in (*copy.rglob("__pycache__"), copy / ".samebits"):
        if leftover.is_symlink():
            leftover.unlink()
        else:
            remove(leftover)
    return copy
