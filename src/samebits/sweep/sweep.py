"""`samebits sweep`: run what is missing of a grid, and say how it went."""

import logging
import os
import re
import signal
from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.utils import env2bool
from filelock import FileLock, Timeout
from tqdm import tqdm

from samebits.base.errors import SamebitsError
from samebits.base.storage import remove
from samebits.dvc_tools.git_and_dvc import dvc, git, require_git_identity
from samebits.sweep.cluster import push_own_data, run_on_cluster
from samebits.sweep.local import run_locally
from samebits.sweep.plan import plan_runs
from samebits.sweep.snapshot import Snapshot, data_committed

log = logging.getLogger(__name__)


def sweep(project: Path, overrides: list[str], jobs: int, scheduler: str | None) -> None:
    require_git_identity(project)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        _sweep_folders(project) as (scratch, logs),
        _report_dvc_errors(),
        Repo(str(project)) as repo,
    ):
        with data_committed(repo):
            snapshot = Snapshot.take(project)
            runs = plan_runs(project, overrides, snapshot.edits(repo))
            done = snapshot.finished_names()
            missing = [run for run in runs if run.name not in done]
            finished = len(runs) - len(missing)
            print(f"{len(runs)} runs: {finished} done already, {len(missing)} to run")
            if not missing:
                return
            _require_tracked(project, datasets := {run.dataset for run in missing})
            if scheduler:
                push_own_data(repo, datasets)
        if scheduler:
            outcomes = run_on_cluster(snapshot, repo, missing, scheduler, logs)
        else:
            outcomes = run_locally(snapshot, _job_config(repo), missing, jobs, scratch, logs)
        failed = 0
        with closing(outcomes):
            for run, output in tqdm(outcomes, "sweep", len(missing), unit="run", disable=None):
                if output is None:
                    tqdm.write(f"done {run}")
                    _push_if_asked(repo, run.name)
                else:
                    tqdm.write(f"FAILED {run}: {_error_message(output)}")
                    failed += 1
    if failed:
        raise SamebitsError(
            f"{failed} of {len(missing)} runs failed; their logs are in "
            f"{logs.relative_to(project)}. The same command runs only those again."
        )
    print("See them with `samebits compare` or `dvc exp show`.")


def _job_config(repo: Repo) -> dict[str, Any]:
    """Return DVC's configuration for a job: the project's cache and its local settings."""
    config: dict[str, Any] = repo.config.read("local")
    return config | {"cache": repo.config["cache"] | {"dir": repo.cache.local_cache_dir}}


def _push_if_asked(repo: Repo, name: str) -> None:
    """Push the experiment if DVC's `exp.auto_push` is set. A failure only warns."""
    options = repo.config.get("exp", {})
    if env2bool("DVC_EXP_AUTO_PUSH", options.get("auto_push", False)):
        remote = os.environ.get("DVC_EXP_GIT_REMOTE", options.get("git_remote", "origin"))
        try:
            dvc(Path(repo.root_dir), "exp", "push", "--run-cache", remote, name)
        except SamebitsError as error:
            log.warning("%s was not pushed: %s", name, error)


@contextmanager
def _report_dvc_errors() -> Iterator[None]:
    try:
        yield
    except DvcException as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise SamebitsError(f"DVC: {error}{cause}") from None


def _require_tracked(project: Path, datasets: set[str]) -> None:
    """Raise if the runs need a file that git does not know of, and a snapshot would lack."""
    places = ["src", "stages", *(f"data/catalog/{name}" for name in sorted(datasets))]
    if untracked := git(project, "ls-files", "--others", "--exclude-standard", "--", *places):
        raise SamebitsError(
            f"the runs would not see {untracked.decode().splitlines()[0]}, which is untracked. "
            "Run `git add` on it (`dvc add` for data), or remove it."
        )


@contextmanager
def _sweep_folders(project: Path) -> Iterator[tuple[Path, Path]]:
    """Lock out other sweeps, and yield a folder for the jobs and one for the runs' logs."""
    scratch, logs = project / ".dvc/tmp/sweep", project / ".samebits/sweep"
    logs.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(logs / "lock").acquire(timeout=0)
    except Timeout:
        raise SamebitsError("another sweep is running in this project. Wait for it.") from None
    with lock, chdir(project):
        remove(scratch)  # what a killed sweep left
        scratch.mkdir(parents=True)
        try:
            yield scratch, logs
        finally:
            remove(scratch)


def _error_message(output: str) -> str:
    """Return a stage's own error message, or else DVC's, or else the last line."""
    found = re.findall(r"^error: (.*)", output, re.M) or re.findall(r"^ERROR: (.*)", output, re.M)
    return str((found or output.strip().splitlines()[-1:] or ["it was killed"])[0])
