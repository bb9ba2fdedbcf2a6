"""Run a step's tasks, for many steps, on threads that last only as long as that takes.

No pool or OpenMP runtime outlives a call, so a fork or a second caller has nothing to trip on.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from samebits.mlp.compiled.machine_code import Kernels
from samebits.mlp.compiled.records import Job, Queue, Scratch


class Tasks(NamedTuple):
    kernel: str
    job: Job
    parts: int


Stage = Sequence[Tasks]  # they may run together, once the stages before are done


class Plan:
    def __init__(self, kernels: Kernels, stages: Sequence[Stage]) -> None:
        self._kernels, self._stages = kernels, stages  # the table only points to these
        rows: list[tuple[int, int, int, int]] = []
        for stage in stages:
            before = len(rows)
            for name, job, parts in stage:
                kernel, address = kernels.address(name), job.address
                rows += [(kernel, address, part, before) for part in range(parts)]
        self._table = np.array(rows, np.uint64).view(np.int64)

    def run(self, steps: range, scratches: Sequence[Scratch]) -> None:
        """With a thread for each scratch."""
        counters = np.zeros((2, 16), np.int64)  # on cache lines of their own
        queue = Queue(self._table, len(self._table), steps.start, len(steps), *counters)
        helpers = []
        try:
            with suppress(RuntimeError):  # the system has no thread to spare
                for scratch in scratches[1:]:
                    helper = threading.Thread(target=self._work, args=(queue, scratch))
                    helper.start()
                    helpers.append(helper)
            self._work(queue, scratches[0])
        finally:
            for helper in helpers:
                helper.join()

    def _work(self, queue: Queue, scratch: Scratch) -> None:
        self._kernels.work(queue.address, scratch.address)
