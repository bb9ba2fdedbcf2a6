"""Run a stage's commands in the copy, and watch training's digests as they come."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from samebits.audit.pipeline import Stage
from samebits.base import patching
from samebits.base.cache import cache_folder
from samebits.base.errors import SamebitsError
from samebits.base.storage import write_json
from samebits.data.history import LIVE_DIGESTS, History
from samebits.dvc_tools import watching
from samebits.dvc_tools.git_and_dvc import path_with_this_python, pythonpath_with_copy
from samebits.dvc_tools.inputs import AUDITS_OWN
from samebits.dvc_tools.processes import kill_with_children
from samebits.project.catalog import PACKAGE
from samebits.run.guard import guard_command
from samebits.run.mirrors import mirror_caches


class StageError(SamebitsError):
    """A stage failed. The message is the stage's own."""


class EpochDiffersError(Exception):
    def __init__(self, epoch: int, column: str, claimed: float, found: int) -> None:
        super().__init__(f"{column}: claimed {claimed:.0f}, recomputed {found}")
        self.epoch = epoch


class _EpochChecker:
    """Compares each epoch's digest with the claimed one as training goes, until one differs."""

    def __init__(self, file: Path, claimed: History, *, stops: bool) -> None:
        self._file, self._claimed, self._stops, self._read = file, claimed, stops, 0
        file.write_bytes(b"")

    def poll(self, bar: "tqdm[NoReturn]") -> None:
        lines = self._file.read_text().split("\n")[self._read : -1]  # the last is unfinished
        self._read += len(lines)
        for column, epoch, digest in map(str.split, lines):
            bar.set_postfix_str(f"epoch {epoch}", refresh=False)
            row = self._claimed[int(epoch) - 1 : int(epoch)]
            if row and row[0].get(column, int(digest)) != int(digest):
                if self._stops:
                    raise EpochDiffersError(int(epoch), column, row[0][column], int(digest))
                note = f"epoch {epoch} differs. Training goes on, to compare the weights."
                tqdm.write(note, sys.stderr)
                self._claimed = []


def stage_environment(project: Path, copy: Path, scratch: Path) -> dict[str, str]:
    """Return variables with which stages find the copy's code and none of the project's."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("DVC_", "PET_"))
    }
    for name in ("SAMEBITS_MIRROR", "SAMEBITS_CACHE"):  # a relative one lies in the project
        if (place := variables.get(name)) and "://" not in place:
            variables[name] = str(project / Path(place).expanduser())
    variables |= _scratch_caches(variables, scratch)
    (site := scratch / "site").mkdir()
    shutil.copy(Path(__file__).with_name("sitecustomize.py"), site / "sitecustomize.py")
    shutil.copy(patching.__file__, site / "samebits_patching.py")
    watcher = Path(watching.__file__).read_text().replace(patching.__name__, "samebits_patching")
    (site / "samebits_watching.py").write_text(watcher)
    # A download is checked against the revision's checksum.
    stores = [variables.get(name) for name in ("SAMEBITS_MIRROR", "SAMEBITS_CACHE")]
    private = [scratch, cache_folder(), PACKAGE, *filter(None, stores)]
    job = {
        "copy": str(copy),
        "instead": {str(project / part): str(copy / part) for part in ("", "src")},
        "private": [os.path.abspath(str(place)) for place in private],
        "reads": str(scratch / "reads"),
    }
    write_json(site / "audit.json", job)
    first = pythonpath_with_copy(copy) if (copy / "src/samebits").is_dir() else variables
    path = os.pathsep.join(filter(None, [str(site), first.get("PYTHONPATH")]))
    variables[AUDITS_OWN] = os.pathsep.join([str(site), str(scratch / "spot")])
    return variables | path_with_this_python() | {"PYTHONPATH": path, "DVC_ROOT": str(copy)}


def _scratch_caches(variables: dict[str, str], scratch: Path) -> dict[str, str]:
    """Mirror the caches beside `scratch`, so that reads from them are seen. Returns variables."""
    usual = {"XDG_CACHE_HOME": "~/.cache", "XDG_CONFIG_HOME": "~/.config"}
    usual["SAMEBITS_CACHE"] = str(cache_folder())
    (temp := scratch / "tmp").mkdir()
    given = usual | {name: value for name, value in variables.items() if value}
    return mirror_caches(str(scratch.with_name("caches")), given) | {"TMPDIR": str(temp)}


def take_outside_reads(scratch: Path) -> list[str]:
    """Return the files that Python has read from outside the revision, since the last call."""
    with suppress(FileNotFoundError):
        noted = (scratch / "reads").read_bytes()
        (scratch / "reads").unlink()
        return sorted(map(os.fsdecode, filter(None, noted.split(b"\0"))))
    return []


def run_stage(
    stage: Stage, variables: dict[str, str], scratch: Path, claimed: History, stops: bool
) -> str:
    """Return what the stage printed. With `stops`, an epoch that is not as `claimed` ends it."""
    log, live = scratch / "log", scratch / "digests"
    epochs = _EpochChecker(live, claimed, stops=stops)
    shown = "{desc}: {elapsed}{postfix}"
    with (
        log.open("wb") as file,
        tqdm(desc=stage.name, bar_format=shown, leave=False, disable=None) as bar,
    ):
        for command in stage.commands:
            process = subprocess.Popen(
                [*guard_command([str(scratch.parent)]), *command],
                cwd=stage.folder,
                env=variables | {"DVC_STAGE": stage.name, LIVE_DIGESTS: str(live)},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
            )
            try:
                while process.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.1)
                    epochs.poll(bar)
                    bar.refresh()
            finally:
                kill_with_children(process)
            printed = log.read_bytes().decode(errors="replace")
            if process.returncode:
                raise StageError(
                    _error_message(printed) or f"it ended with code {process.returncode}"
                )
    return printed


def _error_message(printed: str) -> str:
    """Return a stage's error message, or else its last line."""
    explained = re.search(r"^error: (.*)", printed, re.MULTILINE | re.DOTALL)
    return " ".join((explained[1] if explained else printed.strip().rpartition("\n")[2]).split())
