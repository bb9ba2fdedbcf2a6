"""The script's process: all of it is in the mode before the script's first line."""

import atexit
import itertools
import json
import logging
import multiprocessing.spawn
import os
import runpy
import sys
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import TracebackType
from typing import Any

from samebits.base.errors import SamebitsError, explained
from samebits.commands.run import listings
from samebits.commands.run.journal import Journal
from samebits.commands.run.launch import Job
from samebits.commands.run.receipt import Recording, new_journal
from samebits.dvc_tools.watching import wrap

log = logging.getLogger(__name__)

_LIMITS = (
    "samebits run makes torch's arithmetic exact, and seeds `random` and numpy. It cannot promise "
    "numpy's own matrix products and functions, other libraries' arithmetic, or other programs "
    "that the script starts."
)


def main() -> None:
    job = Job(**json.loads(sys.argv[1]))
    is_module = job.command[0] == "-m"
    sys.argv = ["-m", *job.command[2:]] if is_module else list(job.command)
    notices = logging.StreamHandler()
    notices.setFormatter(logging.Formatter("notice: %(message)s"))
    logging.getLogger("samebits").addHandler(notices)
    logging.getLogger("samebits").propagate = False  # the script's own log is its own
    with explained():
        journal = new_journal(job) if job.receipt else None
        closing = _enter(job.seed, journal)
        recording = closing.enter_context(Recording(job, journal)) if journal else None
    log.warning(_LIMITS)
    sys.path.insert(0, os.getcwd() if is_module else str(Path(job.command[0]).resolve().parent))
    sys.excepthook = _report
    try:
        if is_module:
            runpy._run_module_as_main(job.command[1])  # type: ignore[attr-defined]
        else:
            _run_script(os.path.abspath(job.command[0]))
    except SystemExit as end:
        if recording:
            recording.has_succeeded = end.code in (None, 0)
        raise
    if recording:
        recording.has_succeeded = True


def _run_script(path: str) -> None:
    """In the real `__main__`, where pickle and spawned workers look for its classes."""
    names, loader = vars(sys.modules["__main__"]), SourceFileLoader("__main__", path)
    names.update(__file__=path, __loader__=loader, __cached__=None)
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), names)


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """A refusal names the script's line by itself. Other errors appear as Python shows them."""
    if isinstance(error, SamebitsError):
        return print(f"error: {error}", file=sys.stderr)
    while trace and trace.tb_frame.f_code.co_filename in (__file__, "<string>"):
        trace = trace.tb_next
    sys.__excepthook__(kind, error.with_traceback(trace), trace)


def _enter(seed: int, journal: Journal | None) -> ExitStack:
    """Returns what is closed at exit, after the script's own threads and exit handlers."""
    closing, owner = ExitStack(), os.getpid()
    atexit.register(lambda: closing.close() if os.getpid() == owner else None)
    # Before numpy and torch are imported, since they keep their own names for `open`.
    if journal:
        journal.install()
    listings.sort_listings()
    from samebits.commands.run import entropy
    from samebits.mode import exact, loading, scope, workers

    closing.enter_context(exact(seed))
    workers.SPAWNED_IN.extend(filter(None, [scope.own_block()]))
    loading.OTHER_SOURCES.append(entropy.source)
    entropy.take_over(seed)
    spawned = itertools.count()

    def prepared(original: Any, name: str) -> dict[str, Any]:
        own_seed = entropy.derived(seed, "process", next(spawned))
        return {**original(name), "samebits": _Entry(own_seed, journal)}

    wrap(multiprocessing.spawn, "get_preparation_data", prepared)
    return closing


def _enter_spawned(*settings: Any) -> None:
    _enter(*settings)


class _Entry:
    """A spawned process unpickles this, and so enters the mode, before it imports the script."""

    def __init__(self, *settings: object) -> None:
        self._settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return _enter_spawned, self._settings
