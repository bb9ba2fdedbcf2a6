"""`samebits diagnose`: its flags, which are those of `samebits run`."""

import argparse
import sys
from typing import NoReturn

from samebits.base.errors import report_errors
from samebits.commands.run import add_script_arguments, parse_job


def command() -> None:
    """Name the first line of a script whose value differs on another family of processors."""
    main(["--help"])  # `samebits diagnose` itself never passes through typer


def main(arguments: list[str]) -> NoReturn:
    usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS]"
    parser = argparse.ArgumentParser(
        "samebits diagnose", usage, command.__doc__, allow_abbrev=False
    )
    add_script_arguments(parser)
    given = parser.parse_args(arguments)
    with report_errors():
        job = parse_job(parser, given)
        from samebits.run.diagnose.diagnosis import diagnose

        status, verdict = diagnose(job, unguarded=given.unguarded)
        print(verdict)
    sys.exit(status)
