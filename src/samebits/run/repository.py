"""Scripts ask git for their commit, and trackers write to it. A check gives them a clone."""

import os
from contextlib import suppress
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.dvc_tools.git_and_dvc import git, git_line, identity_variables, resolve_commit
from samebits.dvc_tools.watching import within

# For commits in the clone, since the checker may have given git no name
NOBODY = identity_variables("samebits", "samebits@example.invalid")


def describe_repository(touched: str, start: str) -> dict[str, str]:
    """Return the folder, commit and branch, if `touched` lies in the `.git` above `start`."""
    top, is_git, _ = f"{touched}/".partition("/.git/")
    if not is_git or not within(start, top) or not os.path.exists(f"{top}/.git"):
        return {}
    found = {"folder": os.path.relpath(top, start)}
    with suppress(SamebitsError):  # it may have no commit, or no branch
        found["commit"] = git_line(Path(top), "rev-parse", "--verify", "HEAD")
        found["branch"] = git_line(Path(top), "symbolic-ref", "HEAD")
    return found


def clone_repository(described: dict[str, str], source: Path, target: Path) -> None:
    """Clone `source` with no files, at the recorded commit if it has that."""
    target.mkdir(parents=True, exist_ok=True)
    try:
        git(target, "clone", "--quiet", "--shared", "--no-checkout", "--", str(source), ".")
    except SamebitsError:
        git(target, "init", "--quiet")
        git(target, "commit", "--quiet", "--allow-empty", "-m", "Check", variables=NOBODY)
    with suppress(SamebitsError):
        commit = resolve_commit(target, "HEAD")
        with suppress(SamebitsError):
            commit = resolve_commit(target, str(described.get("commit")))
        if branch := described.get("branch"):
            git(target, "symbolic-ref", "--", "HEAD", branch)
            git(target, "update-ref", "HEAD", commit)
        else:
            git(target, "update-ref", "--no-deref", "HEAD", commit)
        git(target, "read-tree", "HEAD")


def assume_unchanged(target: Path, but: set[str]) -> None:
    """Keep git from counting as deleted the tracked files which the run did not read."""
    tracked = filter(None, git(target, "ls-files", "-z").split(b"\0"))
    others = [name for name in tracked if str(target / os.fsdecode(name)) not in but]
    git(target, "update-index", "-z", "--assume-unchanged", "--stdin", feed=b"\0".join(others))
