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
from samebits.dvc_tools.watching import wrap
from samebits.run import listings, tape
from samebits.run.calls import Calls
from samebits.run.job import Job
from samebits.run.places import Places
from samebits.run.steps import Steps

log = logging.getLogger(__name__)

_LIMITS = (
    "samebits run makes torch's arithmetic exact, and seeds `random` and numpy. It cannot promise "
    "numpy's own matrix products and functions, other libraries' arithmetic, or other programs "
    "that the script starts."
)


def main() -> None:
    job = Job(**json.loads(sys.argv[1]))
    is_module, command = job.command[0] == "-m", job.command
    notices = logging.StreamHandler()
    notices.setFormatter(logging.Formatter("notice: %(message)s"))
    logging.getLogger("samebits").addHandler(notices)
    logging.getLogger("samebits").propagate = False  # the script's own log is its own
    with explained():
        closing, calls = _enter(job, job.seed, str(job.rank))
        if calls:
            calls.trace()
            closing.callback(Steps(job, calls.places).finish)
            command = list(map(calls.relocated_in, command))
            sys.path[:0] = [x for x in map(calls.relocated_in, sys.path) if x not in sys.path]
    log.warning(_LIMITS)
    sys.argv = ["-m", *command[2:]] if is_module else list(command)
    sys.path.insert(0, os.getcwd() if is_module else str(Path(command[0]).resolve().parent))
    sys.excepthook = _report
    if is_module:
        runpy._run_module_as_main(command[1])  # type: ignore[attr-defined]
    else:
        _run_script(os.path.abspath(command[0]))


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


def _enter(
    job: Job, seed: int, process: str, is_traced: bool = False
) -> tuple[ExitStack, Calls | None]:
    """The stack is closed at exit, after the script's own threads and exit handlers."""
    closing, owner, calls = ExitStack(), os.getpid(), None
    atexit.register(lambda: closing.close() if os.getpid() == owner else None)
    # Before numpy and torch are imported, since they keep their own names for `open`.
    if job.shared:
        tape.install(job.shared, process)
        calls = Calls(os.getcwd(), [], job, Places(**job.places), is_traced)
        calls.install()
    listings.sort_listings()
    from samebits.mode import exact, loading, scope, workers
    from samebits.run import entropy

    closing.enter_context(exact(seed))
    workers.SPAWNED_IN.extend(filter(None, [scope.own_block()]))
    loading.OTHER_SOURCES.append(entropy.source)
    entropy.take_over(seed)
    spawned = itertools.count()

    def prepared(original: Any, name: str) -> dict[str, Any]:
        own_seed = entropy.derived(seed, "process", next(spawned))
        recorded = (tape.current.next_child(), calls.is_traced) if calls else ("",)
        return {**original(name), "samebits": _Entry(job, own_seed, *recorded)}

    wrap(multiprocessing.spawn, "get_preparation_data", prepared)
    return closing, calls


def _enter_spawned(*settings: Any) -> None:
    _enter(*settings)


class _Entry:
    """A spawned process unpickles this, and so enters the mode, before it imports the script."""

    def __init__(self, *settings: object) -> None:
        self._settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return _enter_spawned, self._settings
