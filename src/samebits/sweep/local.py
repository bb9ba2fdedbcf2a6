"""Run a sweep on this machine, with its cores and GPUs divided among the jobs."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from filelock import Timeout

from samebits.dvc_tools.cache_lock import lock_file
from samebits.dvc_tools.git_and_dvc import check_out, path_with_this_python
from samebits.dvc_tools.harness import IN_SWEEP
from samebits.dvc_tools.processes import kill_with_children
from samebits.readers.parallel import count_cores
from samebits.sweep import job as protocol
from samebits.sweep.plan import Run
from samebits.sweep.snapshot import Snapshot

Outcome = tuple[Run, str | None]  # None for a success, or else what the run printed

_ENDED = "ended"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_STOP_TIMEOUT = 5  # seconds that stopping waits for a job to finish writing to DVC's cache


class _JobProcess:
    """A handle on a process that runs job.py. Its answers go to `inbox`."""

    def __init__(
        self,
        snapshot: Snapshot,
        config: dict[str, Any],
        share: dict[str, str],
        scratch: Path,
        inbox: "SimpleQueue[tuple[_JobProcess, str]]",
    ) -> None:
        # A new name, since the jobs of a sweep that was killed may still be at work in theirs.
        place = Path(tempfile.mkdtemp(dir=scratch))
        self.share, self.folder, self._head = share, place / "files", snapshot.head
        variables = {
            "PYTHONUNBUFFERED": "1",
            "DVC_ROOT": str(snapshot.project),
            "DVC_SITE_CACHE_DIR": str(place / "site"),
            IN_SWEEP: "1",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", protocol.__name__],
            cwd=check_out(snapshot.project, snapshot.head, self.folder, snapshot.tree),
            env=os.environ | path_with_this_python() | share | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self._send(tree=snapshot.tree, config=config)
        Thread(target=self._listen, args=[inbox], daemon=True).start()

    def start(self, run: Run, log: Path) -> None:
        log.write_bytes(b"")
        variables = {"DVC_EXP_NAME": run.name, "DVC_EXP_BASELINE_REV": self._head}
        self._send(overrides=run.overrides, variables=variables, log=str(log))

    def stop(self) -> None:
        """Kill it. Nothing is lost: training has its checkpoint, and other stages start again."""
        kill_with_children(self._process)

    def _send(self, **message: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `_listen` reports its end
            os.write(self._process.stdin.fileno(), f"{json.dumps(message)}\n".encode())

    def _listen(self, inbox: "SimpleQueue[tuple[_JobProcess, str]]") -> None:
        for line in self._process.stdout or ():
            inbox.put((self, line.strip()))
        inbox.put((self, _ENDED))


def job_environments(jobs: int, core_count: int, gpus: list[str]) -> list[dict[str, str]]:
    """Return the variables that give each job its share of cores and GPUs."""
    shares = []
    for job in range(jobs):
        threads = str(max(1, core_count // jobs + (job < core_count % jobs)))
        share = dict.fromkeys(_THREAD_VARIABLES, threads)
        if gpus:
            share["CUDA_VISIBLE_DEVICES"] = gpus[job % len(gpus)]
        shares.append(share)
    return shares


def visible_gpus() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in listed.split(",") if gpu]
    if not shutil.which("nvidia-smi"):
        return []
    found = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return re.findall(r"^GPU \d+:.*\(UUID: (\S+)\)", found.stdout, re.MULTILINE)


def run_locally(
    snapshot: Snapshot,
    config: dict[str, Any],
    runs: list[Run],
    jobs: int,
    scratch: Path,
    logs: Path,
) -> Generator[Outcome, None, None]:
    """Yield each run's outcome as it ends. `config` is DVC's, for the jobs' folders."""
    inbox: SimpleQueue[tuple[_JobProcess, str]] = SimpleQueue()
    waiting, prepared = list(runs), set[tuple[str, ...]]()
    assigned: dict[_JobProcess, Run | None] = {}
    try:
        for share in job_environments(min(jobs, len(runs)), count_cores(), visible_gpus()):
            assigned[_JobProcess(snapshot, config, share, scratch, inbox)] = None
        while waiting or any(assigned.values()):
            for job in [job for job, run in assigned.items() if not run]:
                if run := _next_run(waiting, list(filter(None, assigned.values())), prepared):
                    waiting.remove(run)
                    assigned[job] = run
                    job.start(run, logs / f"{run.name}.log")
            job, answer = inbox.get()
            if run := assigned[job]:
                prepared.add(run.data_settings)
            if answer == protocol.PREPARED:
                continue
            assigned[job] = None
            if answer == _ENDED:
                del assigned[job]
                assigned[_JobProcess(snapshot, config, job.share, scratch, inbox)] = None
            if run and answer == protocol.DONE:
                snapshot.record(run.name, job.folder)
                yield run, None
            elif run:
                yield run, (logs / f"{run.name}.log").read_text("utf-8", errors="replace")
    finally:
        with ExitStack() as between_writes:
            with suppress(Timeout):
                between_writes.enter_context(lock_file(snapshot.project).acquire(_STOP_TIMEOUT))
            for job in assigned:
                job.stop()


def _next_run(waiting: list[Run], running: list[Run], prepared: set[tuple[str, ...]]) -> Run | None:
    """Return a run that can start. One whose dataset is being prepared waits for the run cache."""
    busy = {run.dataset for run in running if run.data_settings not in prepared}
    return next((r for r in waiting if r.dataset not in busy or r.data_settings in prepared), None)
