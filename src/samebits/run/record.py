"""`samebits run --receipt`: run a script, and write what it read, wrote and printed."""

import filecmp
import logging
import os
import shutil
import stat
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import import_module
from itertools import islice
from pathlib import Path

from samebits.base.credentials import find_credential
from samebits.base.edition import EDITION
from samebits.base.errors import SamebitsError
from samebits.base.storage import atomic_folder, remove
from samebits.dvc_tools.watching import within
from samebits.run import tape
from samebits.run.job import Job, environment, short_temporary_folder
from samebits.run.journal import FOLDER, LINK, Journal
from samebits.run.machine import describe_machine, describe_zone
from samebits.run.places import Places
from samebits.run.receipt import Receipt, originals_folder
from samebits.run.supervisor import STDOUT, Outcome, supervise

log = logging.getLogger(__name__)

_MOST_ENTRIES = 5000


def record(job: Job, path: Path) -> int:
    """Run the job and write its receipt. Returns the script's status, negative for a signal."""
    _require_recordable(job, path)
    path = Path(os.path.abspath(path))
    ranks = int(os.environ.get("WORLD_SIZE", "0")) if "LOCAL_RANK" in os.environ else 0
    if ranks and os.environ["LOCAL_RANK"] != "0":
        return 0  # the first starts every rank anew, so that one supervisor sees them all
    logging.basicConfig(format="notice: %(message)s")
    home, temp = os.path.abspath(Path.home()), tempfile.gettempdir()
    with short_temporary_folder() as shared:
        places = Places.find(
            os.getcwd(), home, temp, shared, str(path), str(originals_folder(path))
        )
        (originals := Path(shared, "originals")).mkdir()
        journal = Journal(places, originals)
        job = replace(job, shared=shared, places=asdict(places))
        # With numpy, which neither the script nor the receipt need then wait for.
        threading.Timer(0.1, import_module, ["samebits.run.stdout"]).start()
        outcome = supervise(job, ranks or 1, journal, environment(job))
        if outcome.status:
            log.warning("the script failed, so %s was not written", path)
            return outcome.status
        receipt = _make_receipt(job, path, ranks, journal, outcome)
        _keep_originals(journal, originals, originals_folder(path))
        receipt.write(path)
    return 0


def _require_recordable(job: Job, receipt: Path) -> None:
    """Raise now if no receipt can be made, and not after a day of training."""
    folder = next(parent for parent in receipt.absolute().parents if parent.exists())
    if receipt.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SamebitsError(f"the receipt {receipt} cannot be written. Name another file.")
    if receipt.exists() and receipt.stat().st_size and b'"steps"' not in receipt.read_bytes():
        raise SamebitsError(f"{receipt} exists, and is not a receipt. Name another file.")
    if where := find_credential(job.command):
        raise SamebitsError(
            f"{where} looks like a credential, and a receipt stores the command line. Have the "
            "script take it from an environment variable, such as HF_TOKEN."
        )
    if os.environ.get("WORLD_SIZE", "1") not in ("1", os.environ.get("LOCAL_WORLD_SIZE")):
        raise SamebitsError(
            "a receipt covers the processes of one torchrun on one host, and WORLD_SIZE counts "
            "others. Leave out --receipt, and check the run as a DVC stage, with `samebits audit`."
        )


def _make_receipt(job: Job, path: Path, ranks: int, journal: Journal, outcome: Outcome) -> Receipt:
    from samebits.run.content import Content
    from samebits.run.stdout import describe_printed

    places, content, reports = journal.places, Content(), outcome.reports
    written = [file for file in journal.finish() if not _is_redirected_to(file)]
    inputs = {key: sha256 for key, sha256 in journal.inputs.items() if sha256}
    folders = {x for x, found in journal.present.items() if found == FOLDER}
    evident = {x for x in folders if within(places.start, x) or places.holds_libraries(x)}
    present = journal.present.keys() - inputs - evident
    return Receipt(
        command=job.command,
        folder=os.path.relpath(places.start, os.path.realpath(path.parent)),
        seed=job.seed,
        edition=EDITION,
        blas_threads=job.blas_threads,
        ranks=ranks,
        paths={"folder": places.start, "home": places.home, "temp": places.temp},
        zone=describe_zone(),
        machine=describe_machine() | reports["machine"],
        versions=dict(sorted(reports["versions"].items())),
        repository=journal.repository,
        inputs={places.name(key): inputs[key] for key in sorted(inputs)},
        present={places.name(x): journal.present[x] for x in sorted(present)},
        modified={
            places.name(x): journal.modified[x]
            for x in sorted(journal.modified.keys() & (present | inputs.keys()))
            if not x.startswith("cache:")
        },
        logs=_stdout_logs(places, outcome),
        outputs={
            places.name(x): LINK + os.readlink(x) if os.path.islink(x) else content.digest(Path(x))
            for x in written
        },
        printed={name: describe_printed(x, content) for name, x in outcome.printed.items()},
        step_count=sum(reports["counts"].values()),
        steps=reports["steps"],
        entries=dict(islice(reports["entries"].items(), _MOST_ENTRIES)),
        tape=tape.collect(job.shared),
    )


def _is_redirected_to(file: str) -> bool:
    """Return whether the shell sends our output or errors there, as in `> train.log`."""
    streams = (os.fstat(stream.fileno()) for stream in (sys.stdout, sys.stderr))
    own = os.lstat(file)
    return stat.S_ISREG(own.st_mode) and any(os.path.samestat(own, x) for x in streams)


def _stdout_logs(places: Places, outcome: Outcome) -> list[str]:
    with suppress(OSError):
        file = os.readlink(f"/proc/self/fd/{sys.stdout.fileno()}")
        is_own = within(file, places.start) and os.path.isfile(file) and len(outcome.printed) == 1
        if is_own and filecmp.cmp(file, outcome.printed[STDOUT], shallow=False):
            return [places.name(file)]
    return []


def _keep_originals(journal: Journal, originals: Path, target: Path) -> None:
    changed = {x: journal.inputs[x] for x in journal.kept if not journal.is_unchanged_input(x)}
    if not changed:
        return remove(target)
    with atomic_folder(target) as folder:
        for file, sha256 in changed.items():
            name = journal.places.name(file)
            if sha256 and (originals / sha256).exists():
                shutil.copyfile(originals / sha256, folder / sha256)
                log.warning(
                    "the run changed its input %s, so %s keeps it as it was", name, target.name
                )
            else:
                log.warning(
                    "the run changed its input %s, which may hold a credential or could not be "
                    "copied. A check needs it as it was",
                    name,
                )
