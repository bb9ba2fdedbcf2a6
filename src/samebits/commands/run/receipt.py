"""A receipt: a run's command, its files' digests, and its parameters' along the way."""

import logging
import multiprocessing
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from samebits import __version__
from samebits.base.cache import cache_folder
from samebits.base.edition import EDITION
from samebits.base.storage import file_digest, read_versioned, write_versioned
from samebits.commands.run.journal import Journal
from samebits.commands.run.launch import Job
from samebits.commands.run.overlay import Overlay
from samebits.dvc_tools.watching import OPEN_FOR_WRITING, unwatched

log = logging.getLogger(__name__)


def is_recorded(step: int) -> bool:
    """A digest can cost as much as a step, so they thin out quickly."""
    return step in (1, 4, 16, 64) or step % 256 == 0


def new_journal(job: Job) -> Journal:
    assert job.receipt
    start, ours = os.getcwd(), [str(cache_folder()), str(Path(__file__).parents[2])]
    if not job.claimed:
        folder = tempfile.mkdtemp(prefix="samebits-run-")
        return Journal(start, [*ours, folder, job.receipt], folder)
    folder, made = os.path.dirname(job.receipt), read_versioned(Path(job.claimed))["created"]
    return Overlay(start, [*ours, folder], folder, hidden={os.path.abspath(name) for name in made})


class Recording:
    """Follows the optimizers' steps, and writes the receipt when it is closed."""

    def __init__(self, job: Job, journal: Journal) -> None:
        self.has_succeeded = False
        self._job, self._journal, self._owner = job, journal, os.getpid()
        self._count, self._steps = 0, dict[str, str]()
        self._recent: list[Any] = []  # the last few optimizers to step, such as both of a GAN
        with unwatched():
            self._claimed = read_versioned(Path(job.claimed))["steps"] if job.claimed else None

    def __enter__(self) -> Self:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        register_optimizer_step_post_hook(self._after_step)
        return self

    def _after_step(self, optimizer: Any, *arguments: object) -> None:
        if os.getpid() != self._owner:
            return
        self._count += 1
        step, claimed = str(self._count), self._claimed
        self._recent = [*(x for x in self._recent[-3:] if x is not optimizer), optimizer]
        if is_recorded(self._count) or (claimed and step in claimed):
            self._steps[step] = _digest(self._recent)
            if claimed is not None and claimed.get(step) != self._steps[step]:
                self._write()
                for child in multiprocessing.active_children():
                    child.kill()
                sys.stdout.flush()
                os._exit(0)  # the script could catch an exception, and train on

    def __exit__(self, *error: object) -> None:
        assert self._job.receipt
        if self._recent:
            self._steps["end"] = _digest(self._recent)
        try:
            if self.has_succeeded:
                self._write()
            elif not self._job.claimed:
                log.warning("the script failed, so %s was not written", self._job.receipt)
        except OSError as failure:
            print(f"error: the receipt cannot be written: {failure}", file=sys.stderr, flush=True)
            sys.stdout.flush()
            os._exit(1)  # an exit handler has no other way to set the status
        finally:
            if not self._job.claimed:
                shutil.rmtree(self._journal.folder, ignore_errors=True)

    @unwatched()
    def _write(self) -> None:
        assert self._job.receipt
        for file in list(OPEN_FOR_WRITING):  # Python would flush these only later
            with suppress(ValueError, OSError):
                file.flush()
        job, journal, written = self._job, self._journal, self._journal.entries("written")
        inputs = {entry["name"]: entry["sha256"] for entry in journal.entries("read")}
        outputs = {name: sha256 for entry in written for name, sha256 in self._digests(entry)}
        created = [entry["name"] for entry in written if not entry["existed"]]
        write_versioned(
            Path(self._job.receipt),
            {
                "command": job.command,
                "folder": os.path.relpath(journal.start, os.path.dirname(self._job.receipt)),
                "seed": job.seed,
                "edition": EDITION,
                "versions": _versions(journal),
                "inputs": inputs,
                "outputs": {name: x for name, x in outputs.items() if x != inputs.get(name)},
                "created": [name for name in created if os.path.lexists(self._real(name))],
                "appended": [x["name"] for x in written if x["existed"] and x["use"] == "append"],
                "step_count": self._count,
                "steps": self._steps,
            },
        )

    def _real(self, name: str) -> Path:
        path = os.path.abspath(os.path.join(self._journal.start, name))
        return Path(self._journal.redirected(path, "look"))

    def _digests(self, entry: dict[str, Any]) -> Iterator[tuple[str, str]]:
        """A folder that was renamed into place brings its files along."""
        real = self._real(entry["name"])
        for file in real.rglob("*") if real.is_dir() and entry["use"] == "write" else [real]:
            if file.is_file():
                yield os.path.normpath(entry["name"] / file.relative_to(real)), file_digest(file)


def _digest(optimizers: list[Any]) -> str:
    from samebits.mode import digest

    return digest({"": [[group["params"] for group in x.param_groups] for x in optimizers]})


def _versions(journal: Journal) -> dict[str, str]:
    """Of the installed libraries that were imported, and say theirs."""
    found = {"python": platform.python_version(), "samebits": __version__}
    for name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {})
        version, file = names.get("__version__"), names.get("__file__")
        is_library = "." not in name and name not in sys.stdlib_module_names
        if is_library and isinstance(version, str) and file and not journal.is_users(file):
            found[name] = str(version)
    return found
