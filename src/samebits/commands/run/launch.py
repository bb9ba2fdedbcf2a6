"""The command's arguments, and the start of the script's process."""

import argparse
import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NoReturn

from samebits.base.edition import EDITION, require_edition
from samebits.base.errors import SamebitsError, explained


@dataclass(frozen=True)
class Job:
    command: list[str]  # what would follow `python`
    seed: int
    receipt: str | None = None  # to write
    claimed: str | None = None  # the receipt that is being checked

    def invocation(self) -> tuple[list[str], dict[str, str]]:
        """The arguments and the environment. The code leaves no name behind in `__main__`."""
        code = "__import__('importlib').import_module('samebits.commands.run.process').main()"
        arguments = [sys.executable, "-P", "-c", code, json.dumps(asdict(self))]
        return arguments, os.environ | {"PYTHONHASHSEED": "0"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "samebits run",
        "%(prog)s [--seed N] [--edition N] [--receipt FILE] (SCRIPT | -m MODULE) [ARGS]\n"
        "       %(prog)s --check FILE",
        "Run a Python script within samebits.exact, with `random` and numpy seeded.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--seed", type=int, metavar="N", help="of every generator; 0 by default")
    add("--edition", type=int, metavar="N", help="refuse to run in any other edition than this")
    add("--receipt", metavar="FILE", help="record the run's files and steps here")
    add("--check", metavar="FILE", help="run this receipt again: 0 is a match, 1 a mismatch")
    add("-m", action="store_true", help="run a module, as `python -m` does")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def main(arguments: list[str]) -> NoReturn:
    parser = _parser()
    given = parser.parse_args(arguments)
    command = given.command[given.command[:1] == ["--"] :]
    if given.check is not None:
        if command or (given.seed, given.edition, given.receipt) != (None, None, None):
            parser.error("--check takes the command and its settings from the receipt")
        from samebits.commands.run.check import check

        sys.exit(check(Path(given.check)))
    if not command:
        parser.error("name a script, or a module with -m")
    with explained():
        require_edition(EDITION if given.edition is None else given.edition)
        if not given.m and not os.path.isfile(command[0]):
            raise SamebitsError(
                f"{command[0]} is not a file. Give the script in place of `python SCRIPT`, or a "
                "module with -m."
            )
        if not -(2**63) <= (seed := given.seed or 0) < 2**64:
            raise SamebitsError(f"--seed is {seed}. Give a whole number that fits in 64 bits.")
        if given.receipt is not None and os.environ.get("WORLD_SIZE", "1") != "1":
            raise SamebitsError(
                "a receipt is of one process, and torchrun has started several. Leave out "
                "--receipt, and check the run as a DVC stage, with `samebits audit`."
            )
        receipt = None if given.receipt is None else _writable(Path(given.receipt))
        job = Job(["-m"] * given.m + command, seed, receipt)
        os.execve(sys.executable, *job.invocation())  # so signals and the exit status need no help


def _writable(receipt: Path) -> str:
    """Found out now, and not after a day of training."""
    folder = next(parent for parent in receipt.absolute().parents if parent.exists())
    if receipt.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SamebitsError(f"the receipt {receipt} cannot be written. Name another file.")
    if receipt.exists() and receipt.stat().st_size and b'"steps"' not in receipt.read_bytes():
        raise SamebitsError(f"{receipt} exists, and is not a receipt. Name another file.")
    return os.path.abspath(receipt)
