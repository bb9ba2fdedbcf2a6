"""Digests of the optimizers' parameters along the way, and what the process ran on."""

import json
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from samebits import __version__
from samebits.run.job import Job
from samebits.run.places import Places

CLAIMED_STEPS = "steps.json"  # in a check's shared folder


def report(job: Job, key: str, value: object) -> None:
    """Leave a report for the supervisor, which reads it when the run has ended."""
    with open(job.path("reports"), "ab", buffering=0) as file:
        file.write(json.dumps([key, value]).encode() + b"\n")


class StepDigests:
    """Digests the parameters. In a check, it ends the process at the first that differ."""

    def __init__(self, job: Job, places: Places, before_digest: Callable[[], None]) -> None:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        self._job, self._places, self._owner, self._count = job, places, os.getpid(), 0
        self._before_digest = before_digest
        self._recent: list[Any] = []  # the last few optimizers to step, such as both of a GAN
        claimed = Path(job.path(CLAIMED_STEPS))
        self._claimed = json.loads(claimed.read_bytes()) if claimed.exists() else None
        register_optimizer_step_post_hook(self._after_step)

    def _after_step(self, optimizer: Any, *arguments: object) -> None:
        if os.getpid() != self._owner:
            return
        self._count += 1
        self._recent = [*(x for x in self._recent[-3:] if x is not optimizer), optimizer]
        # A digest can cost as much as a step, so they thin out quickly.
        is_recorded = self._count in (1, 4, 16, 64) or self._count % 256 == 0
        if is_recorded and not self._record(str(self._count)):
            report(self._job, "stopped", {"at": self._count})
            self._report_machine()
            os._exit(1)  # the script could catch an exception, and train on

    def finish(self) -> None:
        self._before_digest()
        if self._recent:
            self._record("end")
        report(self._job, "counts", {self._job.rank: self._count})
        self._report_machine()

    def _record(self, step: str) -> bool:
        from samebits.mode import digest

        self._before_digest()
        groups = [[group["params"] for group in x.param_groups] for x in self._recent]
        label, found = self._job.label(step), digest({"": groups})
        report(self._job, "steps", {label: found})
        return self._claimed is None or self._claimed.get(label) == found

    def _report_machine(self) -> None:
        import torch

        device = torch.cuda.get_device_name() if torch.cuda.is_initialized() else "cpu"
        report(self._job, "machine", {"device": device})
        found = {"python": platform.python_version(), "samebits": __version__}
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            version, file = names.get("__version__"), names.get("__file__")
            is_library = "." not in name and name not in sys.stdlib_module_names
            is_library = is_library and isinstance(file, str) and self._places.kind(file) != "data"
            if is_library and isinstance(version, str):
                found[name] = str(version)
        report(self._job, "versions", found)
