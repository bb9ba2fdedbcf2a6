"""The script's process: all of it is in the mode before the script's first line."""

import atexit
import hashlib
import itertools
import json
import logging
import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import TracebackType

from samebits.base.errors import SamebitsError, explained
from samebits.run import listings, pins, tape
from samebits.run.calls import Calls
from samebits.run.entries import Entries
from samebits.run.job import Job
from samebits.run.places import Places
from samebits.run.steps import Steps


def main() -> None:
    job = Job(**json.loads(sys.argv[1]))
    claims = os.path.join(job.shared or tempfile.gettempdir(), f"samebits-{os.urandom(8).hex()}")
    job = replace(job, claims=claims)
    is_module, command = job.command[0] == "-m", job.command
    notices = logging.StreamHandler()
    notices.setFormatter(logging.Formatter("notice: %(message)s"))
    logging.getLogger("samebits").addHandler(notices)
    logging.getLogger("samebits").propagate = False  # the script's own log is its own
    with explained():
        entered = _enter(job, job.seed, str(job.rank), is_main=True)
        entered.closing.callback(shutil.rmtree, claims, ignore_errors=True)
        if calls := entered.calls:
            calls.trace()
            entered.closing.callback(Steps(job, calls.places, entered.flush).finish)
            command = list(map(calls.relocated_in, command))
            sys.path[:0] = [x for x in map(calls.relocated_in, sys.path) if x not in sys.path]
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
    exec(loader.source_to_code(source, path), names)


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """A refusal names the script's line by itself. Other errors appear as Python shows them."""
    if isinstance(error, SamebitsError):
        return print(f"error: {error}", file=sys.stderr)
    while trace and trace.tb_frame.f_code.co_filename.startswith((__file__, "<string>", "<frozen")):
        trace = trace.tb_next
    sys.__excepthook__(kind, error.with_traceback(trace), trace)


@dataclass
class _Entered:
    closing: ExitStack  # at exit, after the script's own threads and exit handlers
    calls: Calls | None = None
    flush: Callable[[], None] = lambda: None  # what the process has yet to tell of its values


def _enter(job: Job, seed: int, process: str, *, is_main: bool = False) -> _Entered:
    entered, owner = _Entered(ExitStack()), os.getpid()
    atexit.register(lambda: entered.closing.close() if os.getpid() == owner else None)
    # Before numpy and torch are imported, since they keep their own names for `open`.
    if job.shared:
        tape.install(job.twins or job.shared, process, tape.SharedTape if job.twins else tape.Tape)
        entered.calls = Calls(os.getcwd(), [], job, Places(**job.places))
        entered.calls.install()
        if not is_main:
            entered.calls.follow_parent()
    listings.sort_listings()
    pins.pin_libraries(job.blas_threads)
    from samebits.mode import exact, loading, scope, workers
    from samebits.run import children, devices, entropy, ties

    devices.hide_unusable_devices()
    if job.shared and not job.twins:
        devices.record_or_play_cards()
    entered.closing.enter_context(exact(seed))
    workers.SPAWNED_IN.extend(filter(None, [scope.own_block()]))
    loading.OTHER_SOURCES.append(entropy.source)
    entropy.take_over(seed)
    ties.fix_ties()
    children.follow_tasks()
    children.follow_processes(
        job, seed, _enter_spawned, lambda: tape.current.next_child() if job.shared else ""
    )
    if entered.calls:
        children.AROUND_TASKS.append(tape.of_task)
        if job.twins:
            from samebits.run.diagnose.probes import Probes

            entered.flush = Probes(job, entered.calls.places, is_main=is_main).flush
        else:
            entered.flush = Entries(job, entered.calls.places).report
    return entered


def _enter_spawned(job: Job, seed: int, process: str) -> None:
    _enter(job, seed, process)


def enter_started(entry: str) -> None:
    """As Python starts, in any other process of the script's."""
    words = sys.orig_argv[1:4]
    is_own = any(os.path.basename(word).partition(".")[0] == "samebits" for word in words[:2])
    if is_own or any("from multiprocessing." in x or ".resource_tracker" in x for x in words):
        return  # it needs no mode, or enters as a spawned one
    fields, seed, is_direct = json.loads(entry)
    job = Job(**fields)
    if not is_direct:  # a shell may start several, and temporary paths must not count
        words = [x for x in sys.orig_argv[1:] if "/" not in x or x.endswith(".py")]
        key = hashlib.sha256(ascii([seed, *map(os.path.basename, words)]).encode()).hexdigest()
        for number in itertools.count():
            with suppress(FileExistsError):
                os.makedirs(f"{job.claims}/{key}-{number}", 0o700)
                break
        seed = int(key[:15], 16) + number
    _enter(job, seed, f"program{seed:x}")
