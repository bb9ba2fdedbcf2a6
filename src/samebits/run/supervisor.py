"""Runs a script's ranks to their end, and takes what they print, read and write."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any

from samebits.base.errors import SamebitsError
from samebits.run import tracer
from samebits.run.file_calls import SOCKET
from samebits.run.job import Job
from samebits.run.journal import Journal

STDOUT = "stdout"
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_PIECE = 1 << 16  # bytes, as a pipe holds


@dataclass(frozen=True)
class Outcome:
    status: int
    printed: dict[str, Path]
    reports: dict[str, dict[str, Any]]  # see steps.py
    was_signalled: bool


def supervise(
    job: Job,
    ranks: int,
    journal: Journal,
    variables: dict[str, str],
    guard: Sequence[str] = (),
    started: list[subprocess.Popen[bytes]] | None = None,
    **options: Any,
) -> Outcome:
    """Run the ranks to their end. `options` are Popen's. A check's output goes to standard error.

    A caller that takes the processes, in `started`, must pass signals on to them.
    """
    is_check = bool(journal.places.root)
    # What is printed must not depend on a buffer's size, a terminal's width or a locale.
    variables = {k: v for k, v in variables.items() if k not in ("COLUMNS", "LINES")}
    variables |= {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:surrogateescape"}
    printed, pumps, ended = dict[str, Path](), list[threading.Thread](), threading.Event()
    processes, signals = [] if started is None else started, list[int]()
    echo = 2 if is_check else 1
    if options.get("stderr"):
        echo = options["stderr"].fileno()
    with (
        _serve_journal(job, journal),
        _forward_signals(processes, signals) if started is None else ExitStack(),
    ):
        for rank in range(ranks):
            own = replace(job, rank=rank)
            numbers = dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank))
            process = subprocess.Popen(
                [*guard, *own.arguments()],
                cwd=journal.places.root + journal.places.start,
                env=variables | numbers if "RANK" in variables and ranks > 1 else variables,
                stdout=subprocess.PIPE,
                close_fds=is_check,
                **options,
            )
            processes.append(process)
            copy = printed[own.label(STDOUT)] = Path(job.path(f"{STDOUT}-{rank}"))
            pumps.append(_in_thread(_tee_output, process, copy, echo, ended))
        status = _wait(processes)
        ended.set()
        for pump in pumps:
            pump.join()
    reports = defaultdict[str, dict[str, Any]](dict)
    with suppress(FileNotFoundError):
        for key, value in map(json.loads, Path(job.path("reports")).read_bytes().splitlines()):
            reports[key] |= value
    return Outcome(status, printed, reports, bool(signals))


def require_unhindered(outcome: Outcome, refused: list[str]) -> None:
    """Raise if the run was kept from starting a program, or from writing the `refused` files."""
    if programs := list(outcome.reports["programs"]):
        raise SamebitsError(
            f"the script starts {programs[0]}, and this system cannot keep a program from your "
            "files. Use Linux 5.19 or newer, or read it and pass --unguarded."
        )
    if refused:
        raise SamebitsError(
            f"compiled code or another program tried to write {refused[0]}, outside the scratch "
            "folder. Give the script that path on its command line, or a relative one."
        )


def torchrun_variables(ranks: int) -> dict[str, str]:
    """Return what torchrun would tell that many processes on this host."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return {
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(ranks)),
        **dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "TORCHELASTIC_RESTART_COUNT"), "0"),
        "GROUP_WORLD_SIZE": "1",
        "TORCHELASTIC_RUN_ID": "none",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),
    }


def _in_thread(function: Callable[..., object], *arguments: object) -> threading.Thread:
    (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
    return thread


def _wait(processes: list[subprocess.Popen[bytes]]) -> int:
    """Return the status of the first that fails, which ends the others, or else 0."""
    failures: list[int] = []

    def watch(process: subprocess.Popen[bytes]) -> None:
        if status := process.wait():
            failures.append(status)
            for other in processes:
                other.kill()

    for thread in [_in_thread(watch, process) for process in processes]:
        thread.join()
    return failures[0] if failures else 0


def _tee_output(
    process: subprocess.Popen[bytes], copy: Path, echo: int, ended: threading.Event
) -> None:
    assert process.stdout
    with process.stdout as pipe, copy.open("wb") as file, open(echo, "wb", closefd=False) as out:
        # A program that is left running may hold the pipe for ever.
        while not (is_last := ended.is_set()) or select.select([pipe], [], [], 0)[0]:
            if not select.select([pipe], [], [], 0.05)[0]:
                continue
            if not (piece := os.read(pipe.fileno(), _PIECE)):
                return
            file.write(piece)
            try:
                out.write(piece)
                out.flush()
            except BrokenPipeError:  # the script meets it in turn
                os.dup2(os.open(os.devnull, os.O_WRONLY), echo)
                return
            if len(piece) < _PIECE // 4 and not is_last:
                ended.wait(0.03)  # to wake for each word would slow the script


@contextmanager
def _forward_signals(
    processes: list[subprocess.Popen[bytes]], signals: list[int]
) -> Iterator[None]:
    def forward(number: int, frame: object) -> None:
        signals.append(number)
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
            for process in processes:
                process.send_signal(number)

    with ExitStack() as stack:
        for number in map(signal.Signals.__getitem__, _FORWARDED):
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, forward))
        yield


def _is_in_foreground() -> bool:
    """Return whether the terminal sends Ctrl-C to the script by itself."""
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def _serve_journal(job: Job, journal: Journal) -> Iterator[None]:
    listeners: list[int] = []

    def answer(connection: Connection, kind: Any, subject: Any) -> object:
        if kind == "can trace":
            return tracer.can_trace(subject)
        if kind == "is traced":
            return bool(listeners)
        if kind == "trace":
            with socket.socket(fileno=os.dup(connection.fileno())) as channel:
                listeners.extend(socket.recv_fds(channel, 1, 1)[1])
            _in_thread(tracer.serve, listeners[-1], journal.note)
        elif kind == "scan":
            journal.scan()
        elif kind == "temporary":
            journal.places.note_temporary(subject)
        else:
            return journal.note(kind, subject)
        return True

    def converse(connection: Connection) -> None:
        with connection, suppress(EOFError, OSError):
            while True:
                connection.send(answer(connection, *connection.recv()))

    def accept(server: Listener) -> None:
        with suppress(OSError):
            while True:
                _in_thread(converse, server.accept())

    with Listener(job.path(SOCKET), backlog=1024) as server:
        _in_thread(accept, server)
        yield
    for listener in listeners:
        _serve_stragglers(listener)


def _serve_stragglers(listener: int) -> None:
    """Start a server for any program that is left running, which could else open no file."""
    (waiting := select.poll()).register(listener, select.POLLHUP)
    if not waiting.poll(100):
        code = f"from samebits.run.tracer import serve; serve({listener}, None)"
        quiet: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        command = [sys.executable, "-c", code]
        subprocess.Popen(command, pass_fds=[listener], start_new_session=True, **quiet)
