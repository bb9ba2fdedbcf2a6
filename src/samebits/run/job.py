"""What the script's process is told, and how it is started."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from samebits.run.pins import pin_variables

ENTRY = "SAMEBITS_RUN"  # the variable by which site/sitecustomize.py knows the job
# It leaves no name behind in `__main__`.
_START = "__import__('importlib').import_module('samebits.run.process').main()"


@dataclass(frozen=True)
class Job:
    command: list[str]  # what would follow `python`
    seed: int
    shared: str = ""  # with a receipt: the folder for what the run and its supervisor exchange
    places: dict[str, Any] = field(default_factory=dict)  # the fields of a `Places`
    rank: int = 0
    may_start_programs: bool = True
    blas_threads: int = 1
    claims: str = ""  # a folder, which may not exist yet, in which new processes take a number
    twins: str = ""  # in a diagnosis: the folder that its two runs have in common

    def arguments(self) -> list[str]:
        return [sys.executable, "-P", "-c", _START, json.dumps(asdict(self))]

    def path(self, name: str) -> str:
        return os.path.join(self.shared, name)

    def label(self, name: str) -> str:
        """Return the name of a step or a stream, with the rank if that is not 0."""
        return f"{name} of rank {self.rank}" if self.rank else name


def environment(job: Job, family: str = "") -> dict[str, str]:
    given = {name: value for name, value in os.environ.items() if name != ENTRY}
    return pin_variables(given, job.blas_threads, family)


@contextmanager
def short_temporary_folder() -> Iterator[str]:
    """Make a temporary folder whose path leaves room for a socket's."""
    parent = None if len(os.path.realpath(tempfile.gettempdir())) < 60 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="sb-", dir=parent, ignore_cleanup_errors=True) as name:
        yield os.path.realpath(name)
