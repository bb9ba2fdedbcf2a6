"""Run a sweep on a Dask cluster: code goes as a git pack, and data through the DVC remote."""

import logging
import re
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from configobj import ConfigObj
from dvc.exceptions import DvcException
from dvc.repo import Repo

from samebits.base.errors import SamebitsError
from samebits.dvc_tools.experiments import experiment_ref
from samebits.dvc_tools.git_and_dvc import REPOSITORY_VARIABLES, git, git_line, identity_variables
from samebits.project.catalog import CATALOG
from samebits.sweep import worker
from samebits.sweep.local import Outcome
from samebits.sweep.plan import Run
from samebits.sweep.snapshot import Snapshot

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 4
# The options of a remote that stay behind, since workers bring their own: secrets, the files
# and commands that give them, and prompts for them.
_CREDENTIALS = re.compile(
    r"(ask_)?pass(word|phrase)|.*secret.*|.*token(_command)?|(access|oss)_key_id|.*_key|keyfile"
    r"|.*path|connection_string|kerb_ticket|gdrive_user_credentials_file"
)


def push_own_data(repo: Repo, datasets: set[str]) -> None:
    remote_config(repo)
    others = {folder.resolve() for folder in CATALOG.iterdir() if folder.name not in datasets}
    sources = (Path(stage.path) for stage in repo.index.stages if stage.is_data_source)
    if tracked := [str(path) for path in sources if others.isdisjoint(path.parents)]:
        repo.push(tracked)


def run_on_cluster(
    snapshot: Snapshot, repo: Repo, runs: list[Run], address: str, logs: Path
) -> Generator[Outcome, None, None]:
    with _connect(address) as client:
        from distributed import as_completed

        if not client.nthreads():
            log.warning("the scheduler has no workers yet; the runs will wait for them")
        work = _copy_by_value(worker.run)
        shared = client.submit(dict, _pack_snapshot(snapshot) | {"config": remote_config(repo)})
        latest: dict[str, Any] = {}
        prepared: dict[tuple[str, ...], Any] = {}
        submitted = {}
        for run in runs:
            ref = experiment_ref(snapshot.head, run.name)
            given = work, shared, {"name": run.name, "ref": ref, "overrides": list(run.overrides)}
            if run.data_settings not in prepared:
                # One at a time for each dataset, so that the next finds their common stages done.
                task = client.submit(*given, True, latest.get(run.dataset), pure=False)
                prepared[run.data_settings] = latest[run.dataset] = task
            task = client.submit(*given, False, prepared[run.data_settings], pure=False)
            submitted[task] = run, ref
        for task in as_completed(submitted, loop=client.loop):
            run, ref = submitted[task]
            yield run, _record_experiment(repo, task, ref, logs / f"{run.name}.log")


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise SamebitsError(
            "--scheduler needs the dask extra. Run: pip install distributed"
        ) from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SamebitsError(
            f"no Dask scheduler answers at {address} ({error}). "
            "Check the address, such as tcp://HOST:8786, and that the scheduler is running."
        ) from None


def _copy_by_value(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy that no pickler can find by name, so that its code travels with it.

    Dask tries the standard pickle first, and the scheduler pickles the task again.
    """
    import cloudpickle

    cloudpickle.register_pickle_by_value(worker)
    return cloudpickle.loads(cloudpickle.dumps(function))


def remote_config(repo: Repo) -> list[str]:
    """Return the lines of a DVC configuration with every remote, less its credentials."""
    remotes, default = repo.config["remote"], repo.config["core"].get("remote")
    if default not in remotes:
        raise SamebitsError(
            "workers exchange data through the DVC remote, and this project has none. "
            "Add one that they can reach: dvc remote add -d storage URL."
        )
    public = {
        f'remote "{name}"': {k: v for k, v in options.items() if not _CREDENTIALS.fullmatch(k)}
        for name, options in remotes.items()
    }
    return ConfigObj({"core": {"remote": default}, **public}).write()


def _pack_snapshot(snapshot: Snapshot) -> dict[str, Any]:
    """Return what all runs need: the commit without history, the snapshot, and who commits."""
    project, head, tree = snapshot.project, snapshot.head, snapshot.tree
    objects = git(project, "rev-list", "--objects", "--no-walk", head, tree)
    name, email = re.findall(r"(.*) <(.*)>", git_line(project, "var", "GIT_COMMITTER_IDENT"))[0]
    return {
        "head": head,
        "tree": tree,
        "place": git_line(project, "rev-parse", "--show-prefix"),
        "pack": git(project, "pack-objects", "--stdout", "-q", feed=objects),
        "identity": identity_variables(name, email),
        "unset": REPOSITORY_VARIABLES,
    }


def _record_experiment(repo: Repo, task: Any, ref: str, log_file: Path) -> str | None:
    """Make a finished task an experiment here. Returns what went wrong, if anything did."""
    try:
        result = task.result()
    except Exception as error:  # the task's workers kept dying, or the scheduler went away
        result = {"log": f"error: Dask gave up on it ({type(error).__name__}: {error})"}
    log_file.write_text(result["log"], encoding="utf-8")
    if "commit" not in result:
        return str(result["log"])
    project = Path(repo.root_dir)
    git(project, "unpack-objects", "-q", feed=result["pack"])
    try:
        repo.fetch(["dvc.yaml"], revs=[result["commit"]], run_cache=False, workspace=False)
    except DvcException as error:
        return f"error: its outputs are not on the remote ({error})"
    git(project, "update-ref", ref, result["commit"])
    return None
