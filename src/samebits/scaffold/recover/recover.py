"""Clear the locks and half-written records that would make DVC refuse to run again.

Our stages' outputs appear whole or not at all. DVC writes its own files in place.
"""

from collections.abc import Iterator
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import remove
from samebits.dvc_tools.git_and_dvc import dvc
from samebits.dvc_tools.processes import programs_in
from samebits.scaffold.recover.experiment import undo_experiment
from samebits.scaffold.recover.repository import Repository


def recover_project(project: Path) -> Iterator[str]:
    """Yield a line for each thing fixed."""
    repository = Repository(project)
    git_locks = repository.locks()
    _require_idle(project, with_git=bool(git_locks))
    for path in git_locks:
        path.unlink()
        yield f"removed git's stale {path.name}"
    yield from undo_experiment(repository)
    yield from _clear_path_locks(project)
    yield from _clear_run_cache(project)
    yield from _restore_lock_file(repository)


def _require_idle(project: Path, *, with_git: bool) -> None:
    for program in programs_in(project):
        if (
            program.name == "dvc"
            or program.name.startswith("stages.")
            or (program.name == "samebits" and "sweep" in program.arguments)
            or (program.name == "git" and with_git)
        ):
            raise SamebitsError(
                f"{program.name} is running in this project (process {program.process.pid}), so "
                "its locks are not stale. Wait for it or stop it, then run this again."
            )


def _clear_path_locks(project: Path) -> Iterator[str]:
    """Remove a lock that is cut short or has an owner, whose id may be reused. Both stop DVC."""
    for path in (project / ".dvc/tmp/rwlock", project / ".dvc/tmp/exps/rwlock"):
        if not path.exists():
            continue
        held = path.read_bytes()
        if not held.endswith(b"}") or b'"pid"' in held:
            path.unlink()
            yield f"removed the stale {path.relative_to(project).as_posix()}"


def _clear_run_cache(project: Path) -> Iterator[str]:
    """Remove each entry's folder that DVC made and did not fill, since DVC crashes on it."""
    cache = project / dvc(project, "cache", "dir").decode().strip()
    for entry in cache.glob("runs/*/*"):
        if all(path.suffix == ".tmp" for path in entry.iterdir()):
            remove(entry)
            yield "removed a half-written entry of the run cache"


def _restore_lock_file(repository: Repository) -> Iterator[str]:
    if not repository.git("diff", "--name-only", "HEAD", "--", "dvc.lock"):
        return
    try:
        dvc(repository.folder, "stage", "list")
    except SamebitsError as error:
        # Other errors, and a merge's conflicts, are not a kill's doing.
        if "dvc.lock" in str(error) and not repository.git("ls-files", "--unmerged"):
            repository.git("checkout", "HEAD", "--", "dvc.lock")
            yield "took the half-written dvc.lock from git; finished stages are in the run cache"
