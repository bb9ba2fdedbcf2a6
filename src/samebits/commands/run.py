"""`samebits run`: its flags. It needs no typer, and passes the script's own through untouched."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from samebits.base.edition import EDITION, require_edition
from samebits.base.errors import SamebitsError, report_errors
from samebits.run.job import Job, environment


def command() -> None:
    """Run any training script with the same bytes everywhere, or check its receipt."""
    main(["--help"])  # `samebits run` itself never passes through typer


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "samebits run",
        "%(prog)s [--receipt FILE] [OPTIONS] (SCRIPT | -m MODULE) [ARGS]\n"
        "       %(prog)s --check FILE [--ignore PATTERN] [--unguarded]",
        "Run a Python script within samebits.exact, with `random` and numpy seeded.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add_script_arguments(parser)
    add("--edition", type=int, metavar="N", help="refuse to run in any other edition than this")
    add("--receipt", metavar="FILE", help="record the run's files, steps and clock here")
    add("--check", metavar="FILE", help="run this receipt again: 0 is a match, 1 a mismatch")
    ignoring = "let these files, or `stdout`, differ; the verdict names them"
    add("--ignore", action="append", default=[], metavar="PATTERN", help=ignoring)
    return parser


def add_script_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=int, metavar="N", help="of every generator; 0 by default")
    add("--blas-threads", type=int, metavar="N", help="for numpy's products; 1 by default")
    add("--unguarded", action="store_true", help="with no sandbox here, let it start programs")
    add("-m", action="store_true", help="run a module, as `python -m` does")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def parse_job(parser: argparse.ArgumentParser, given: argparse.Namespace) -> Job:
    words = given.command[1:] if given.command[:1] == ["--"] else given.command
    if not words:
        parser.error("name a script, or a module with -m")
    if not given.m and not os.path.isfile(words[0]):
        raise SamebitsError(
            f"{words[0]} is not a file. Give the script in place of `python SCRIPT`, or a "
            "module with -m."
        )
    if not -(2**63) <= (seed := given.seed or 0) < 2**64:
        raise SamebitsError(f"--seed is {seed}. Give a whole number that fits in 64 bits.")
    threads = 1 if given.blas_threads is None else given.blas_threads
    if not 1 <= threads <= 64:
        raise SamebitsError(f"--blas-threads is {threads}. Give a number from 1 to 64.")
    return Job(["-m", *words] if given.m else words, seed, blas_threads=threads)


def main(arguments: list[str]) -> NoReturn:
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.check is not None:
        settings = given.seed, given.edition, given.receipt, given.blas_threads
        if given.command or any(setting is not None for setting in settings):
            parser.error("--check takes the command and its settings from the receipt")
        from samebits.run.check import check

        with report_errors():
            status, verdict = check(Path(given.check), given.ignore, unguarded=given.unguarded)
            print(verdict)
        sys.exit(status)
    if given.ignore or given.unguarded:
        parser.error("--ignore and --unguarded are for the person who runs --check")
    with report_errors():
        require_edition(EDITION if given.edition is None else given.edition)
        job = parse_job(parser, given)
        if given.receipt is None:  # signals and the exit status then need no help
            os.execve(sys.executable, job.arguments(), environment(job))
        from samebits.run.record import record

        status = record(job, Path(given.receipt))
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)
