"""What surrounds a running stage: its log, a watch on its inputs, and the lock on DVC's cache."""

import logging
import os
import platform
import re
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from samebits.base.errors import LostProcessError, SamebitsError
from samebits.base.storage import write_text
from samebits.base.yaml12 import parse_yaml, read_yaml
from samebits.dvc_tools.git_and_dvc import git
from samebits.dvc_tools.inputs import StageInputs
from samebits.dvc_tools.overrides import flatten, format_override

ROOT = Path(os.environ.get("DVC_ROOT", "."))  # the real project, also for an experiment in a copy
LOCAL = ROOT / ".samebits"  # ignored by git and DVC
IN_SWEEP = "SAMEBITS_IN_SWEEP"  # set where a job takes the lock for its stages
WORKER = "SAMEBITS_WORKER"  # set in the processes that a stage starts: a folder for their errors

log = logging.getLogger("samebits")


@contextmanager
def supervise_stage(stage: str, dataset: str) -> Iterator[None]:
    _start_log()
    if WORKER in os.environ:
        with _as_worker(Path(os.environ[WORKER])):
            yield
        return
    log.info("%s %s", stage, dataset)
    started, inputs = time.perf_counter(), StageInputs(stage, dataset)
    try:
        yield
    except SamebitsError as error:
        raise SamebitsError(f"{error}{_advise_on_overrides(str(error))}") from None
    inputs.require_unchanged()
    seconds = time.perf_counter() - started
    log.info("%s took %.1f s (Python %s)", stage, seconds, platform.python_version())
    if not ROOT.samefile(".") and IN_SWEEP not in os.environ:
        from samebits.dvc_tools.cache_lock import wait_to_exit

        wait_to_exit(ROOT, reusable=stage not in ("train", "evaluate"))


@contextmanager
def _as_worker(folder: Path) -> Iterator[None]:
    """Write an error to `folder`, for the launcher, which prints one for all its processes."""
    try:
        yield
    except (SamebitsError, OSError) as error:
        kind = "lost" if isinstance(error, LostProcessError) else "error"
        write_text(folder / f"{kind}-{os.environ['RANK']}", str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _advise_on_overrides(message: str) -> str:
    """Say how to undo the `-S` values that `message` names. They outlast their own run."""
    try:
        before = flatten(parse_yaml(git(Path(), "show", "HEAD:./params.yaml"), "params.yaml"))
        settings = flatten(read_yaml(Path("params.yaml")))
    except SamebitsError:  # no git, or no commit yet
        return ""
    changed = [key for key in settings if key != "dataset" and settings[key] != before.get(key)]
    named = [key for key in changed if re.search(rf"(?<![\w.]){re.escape(key)}\b", message)]
    if not named:
        return ""
    now = ", ".join(f"{key}={format_override(settings[key])}" for key in named)
    resets = (f"{x}={format_override(before[x])}" if x in before else f"~{x}" for x in named)
    undo = " ".join(f"-S {shlex.quote(reset)}" for reset in resets)
    return (
        f"\nparams.yaml has {now}: a value given with -S stays there for later runs. "
        f"If it is left over, clear it with {undo}, or all with `git checkout HEAD params.yaml`."
    )


def _start_log() -> None:
    log.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.CRITICAL)
    progress, notices = logging.StreamHandler(sys.stdout), logging.StreamHandler(sys.stderr)
    progress.addFilter(lambda record: record.levelno < logging.WARNING)
    notices.setLevel(logging.WARNING)
    notices.setFormatter(logging.Formatter("notice: %(message)s"))
    log.addHandler(progress)
    log.addHandler(notices)
    logging.raiseExceptions = False  # a full disk must not turn a log line into a traceback
    with suppress(OSError):
        LOCAL.mkdir(exist_ok=True)
        file = logging.FileHandler(LOCAL / "log.txt", encoding="utf-8")
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.addHandler(file)
