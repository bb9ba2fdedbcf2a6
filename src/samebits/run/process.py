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
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import TracebackType

from samebits.base.errors import SamebitsError, report_errors
from samebits.run import listings, pins, tape
from samebits.run.entries import EntryChecksums
from samebits.run.file_calls import FileCalls
from samebits.run.job import Job
from samebits.run.places import Places
from samebits.run.steps import StepDigests


def main() -> None:
    job = Job(**json.loads(sys.argv[1]))
    claims = os.path.join(job.shared or tempfile.gettempdir(), f"samebits-{os.urandom(8).hex()}")
    job = replace(job, claims=claims)
    is_module, command = job.command[0] == "-m", job.command
    notices = logging.StreamHandler()
    notices.setFormatter(logging.Formatter("notice: %(message)s"))
    logging.getLogger("samebits").addHandler(notices)
    logging.getLogger("samebits").propagate = False  # the script's own log is its own
    with report_errors():
        if calls := _enter_mode(job, job.seed, str(job.rank), is_main=True):
            command = list(map(calls.relocate_paths_in, command))
            sys.path[:0] = [x for x in map(calls.relocate_paths_in, sys.path) if x not in sys.path]
    sys.argv = ["-m", *command[2:]] if is_module else list(command)
    sys.path.insert(0, os.getcwd() if is_module else str(Path(command[0]).resolve().parent))
    sys.excepthook = _print_error
    if is_module:
        runpy._run_module_as_main(command[1])  # type: ignore[attr-defined]
    else:
        _run_script(os.path.abspath(command[0]))


def _run_script(path: str) -> None:
    """Run it in the real `__main__`, where pickle and spawned workers look for its classes."""
    names, loader = vars(sys.modules["__main__"]), SourceFileLoader("__main__", path)
    names.update(__file__=path, __loader__=loader, __cached__=None)
    with open(path, "rb") as file:
        source = file.read()
    exec(loader.source_to_code(source, path), names)


def _print_error(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    """Print a refusal, which names the script's line itself, or an error as Python would."""
    if isinstance(error, SamebitsError):
        return print(f"error: {error}", file=sys.stderr)
    while trace and trace.tb_frame.f_code.co_filename.startswith((__file__, "<string>", "<frozen")):
        trace = trace.tb_next
    sys.__excepthook__(kind, error.with_traceback(trace), trace)


def _enter_mode(job: Job, seed: int, process: str, *, is_main: bool = False) -> FileCalls | None:
    """Set this process up. With a receipt, returns what watches its use of files."""
    closing, owner, calls = ExitStack(), os.getpid(), None
    # After the script's own threads and exit handlers
    atexit.register(lambda: closing.close() if os.getpid() == owner else None)
    # Before numpy and torch are imported, since they keep their own names for `open`.
    if job.shared:
        tape.install(job.twins or job.shared, process, tape.SharedTape if job.twins else tape.Tape)
        calls = FileCalls(os.getcwd(), job, Places(**job.places))
        calls.install()
        if not is_main:
            calls.follow_parent()
    listings.sort_listings()
    pins.pin_libraries(job.blas_threads)
    from samebits.mode import dataloader, exact, scope, workers
    from samebits.run import children, devices, seeding, stable_sorts

    devices.hide_unusable_devices()
    if job.shared and not job.twins:
        devices.record_or_play_cards()
    closing.enter_context(exact(seed))
    if block := scope.innermost_own_block():
        workers.SPAWNED_IN.append(block)
    dataloader.OTHER_SOURCES.append(seeding.seeded_context)
    seeding.seed_everything(seed)
    stable_sorts.make_sorts_stable()
    children.follow_tasks()
    children.follow_processes(job, seed, _enter_mode)
    if is_main:
        closing.callback(shutil.rmtree, job.claims, ignore_errors=True)
    if not calls:
        return None
    children.AROUND_TASKS.append(tape.process_task)
    if job.twins:
        from samebits.run.diagnose.probes import Probes

        flush = Probes(job, calls.places, is_main=is_main).flush
    else:
        flush = EntryChecksums(job, calls.places).report
    if is_main:
        calls.trace()
        closing.callback(StepDigests(job, calls.places, flush).finish)
    return calls


def enter_child(entry: str) -> None:
    """Enter the mode in a Python process that the script has started, as it starts."""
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
    _enter_mode(job, seed, f"program{seed:x}")
