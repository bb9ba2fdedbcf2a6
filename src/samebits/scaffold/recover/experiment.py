"""Put git back as it was before a killed `dvc exp run`.

DVC takes its snapshot in the user's own files: it stashes their edits, leaves the branch, applies
the settings, stashes the result, and undoes all that. A run in the workspace then leaves the branch
again, resets the files, and applies the snapshot. A lock file is written as each of the two begins
and ends. After a kill it says which was going on; after Ctrl-C, only when.
"""

import re
from collections.abc import Iterator
from itertools import dropwhile

from samebits.base.storage import remove
from samebits.dvc_tools.git_and_dvc import git
from samebits.scaffold.recover.repository import BACKUP, LogEntry, Repository

_SNAPSHOT = "refs/exps/exec/EXEC_MERGE"
_RESULT = "refs/exps/exec/EXEC_BRANCH"
_OF_ONE_RUN = [
    "refs/exps/stash",  # the next run would carry it out as well as its own
    "refs/exps/temp",
    "refs/exps/exec/EXEC_BASELINE",
    _SNAPSHOT,
    _RESULT,
]
_RECORDS = ".dvc/tmp/exps"
_ARGUMENTS = ".dvc/tmp/repro.dat"
_SNAPSHOT_SECONDS = 30
_REPLACED = f"(what they replaced is in {BACKUP})"


def undo_experiment(repository: Repository) -> Iterator[str]:
    lock = repository.folder / _RECORDS / "rwlock"
    if not lock.exists():  # no experiment has been started
        return
    held, written_at = lock.read_bytes(), int(lock.stat().st_mtime)
    for place, entry in reversed(list(enumerate(repository.reflog("refs/stash")))):
        if "dvc-exp:" in entry.message:
            repository.git("stash", "drop", f"stash@{{{place}}}")
    branch, left_at = _find_left_branch(repository) or (None, 0)
    yield from _restore_files(repository, held, written_at, left_at)
    if branch and left_at <= written_at + _SNAPSHOT_SECONDS:  # later, it was the user who left
        committed = repository.resolve("HEAD") != repository.resolve(branch)
        repository.git("symbolic-ref", "-m", "samebits recover", "HEAD", branch)
        if committed:
            repository.git("reset", "--quiet")
        yield f"went back to the branch {branch.removeprefix('refs/heads/')}"
    yield from _forget_run(repository)


def _restore_files(
    repository: Repository, held: bytes, written_at: int, left_branch_at: int
) -> Iterator[str]:
    """`held` and `written_at` are the lock file's content and time."""
    records, params = repository.folder / _RECORDS, repository.folder / "params.yaml"
    started = (records / "run/workspace").exists() or repository.resolve(_RESULT)
    applied = started and b'"refs/exps/exec"' not in held
    if stashed := _find_stashed_edits(repository, written_at):
        if _is_based_on_head(repository, stashed):
            repository.restore(stashed, f"{stashed}^2")
            repository.git("stash", "drop", stashed)
            yield f"restored your uncommitted edits {_REPLACED}"
        else:
            yield f"left your edits in {stashed}, since HEAD has moved: `git stash pop {stashed}`"
    elif b'"workspace"' in held:
        if left_branch_at >= written_at or not params.exists() or not params.stat().st_size:
            repository.restore("HEAD", "HEAD")
            yield f"restored your files, which had no uncommitted edits {_REPLACED}"
    elif not applied and _is_based_on_head(repository, _SNAPSHOT):
        repository.restore(_SNAPSHOT, "HEAD")
        yield f"restored your files, with the run's settings {_REPLACED}"


def _find_stashed_edits(repository: Repository, around: int) -> str | None:
    """Return DVC's stash of the user's edits. Unlike git, libgit2 ends a message in a newline."""
    for place, entry in enumerate(repository.reflog("refs/stash")):
        if (
            abs(entry.time - around) <= _SNAPSHOT_SECONDS
            and entry.message.startswith("WIP on")
            and git(repository.folder, "cat-file", "commit", entry.commit).endswith(b"\n")
        ):
            return f"stash@{{{place}}}"
    return None


def _is_based_on_head(repository: Repository, stash: str) -> bool:
    return repository.resolve(f"{stash}^") == repository.resolve("HEAD")


def _find_left_branch(repository: Repository) -> tuple[str, int] | None:
    """Return the branch that HEAD left, and when, or None if going back would drop a commit."""
    if repository.git("branch", "--show-current"):
        return None
    last = next(dropwhile(_is_by_dvc, repository.reflog("HEAD")), None)
    if last and (moved := re.match(r"checkout: moving from (\S+) to", last.message)):
        branch = f"refs/heads/{moved[1]}"
        if repository.resolve(branch) == last.commit:
            return branch, last.time
    return None


def _is_by_dvc(entry: LogEntry) -> bool:
    return bool(re.search(r"dvc: |^checkout: moving from (\w+) to \1$", entry.message))


def _forget_run(repository: Repository) -> Iterator[str]:
    """Delete the killed run's records. Those of `dvc exp run --queue` lie elsewhere, and stay."""
    refs = repository.git("for-each-ref", "--format=%(refname)", *_OF_ONE_RUN).split()
    for ref in refs:
        repository.git("update-ref", "--no-deref", "-d", ref)
    remove(repository.path("logs/refs/exps/stash"))
    repository.git("update-index", "--force-remove", _ARGUMENTS)
    folder = repository.folder / _RECORDS
    copies = list(folder.glob("standalone/tmp*"))
    for path in (repository.folder / _ARGUMENTS, folder / "standalone", folder / "run/workspace"):
        remove(path)
    if refs or copies:
        yield "cleared the killed experiment's records; its checkpoint and finished stages are kept"
