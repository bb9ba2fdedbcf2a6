"""Where a compiled step's time goes, and how near its products come to the processor's peak."""

import ctypes
import time
import timeit
from collections import Counter
from collections.abc import Sequence
from unittest.mock import patch

import numba

from benchmarks.contenders import Workload
from samebits.mlp.compiled import network
from samebits.mlp.compiled.kernels.intrinsics import add_product, doubles, load, store
from samebits.mlp.compiled.machine_code import Kernels
from samebits.mlp.compiled.queueing import Plan, Stage, Tasks
from samebits.mlp.compiled.records import Doubles, Scratch
from samebits.mlp.compiled.target import DEPTH, LANES
from samebits.mlp.compiled.trainer import CompiledTrainer

_WARM_EPOCHS = 3


def _multiply_in_registers(times: int, factor: float, sums: Doubles) -> None:
    total, vector = load(sums), doubles(factor)
    for _ in range(times):
        total = add_product(total, factor, vector)
    store(sums, total)


def peak() -> float:
    """One core's float64 multiply-adds a second."""
    signature = numba.void(numba.int64, numba.float64, numba.types.CPointer(numba.float64))
    loop, times = numba.cfunc(signature)(_multiply_in_registers).ctypes, 20_000_000
    sums = (ctypes.c_double * LANES)()
    taken = timeit.repeat(lambda: loop(times, 0.5, sums), timer=time.thread_time, number=1)
    return times * LANES / min(taken)


def _multiply_adds(tasks: Tasks) -> int:
    """Those that these tasks have just done. Skipped zeros do not count."""
    name, job, parts = tasks
    layer = job.layer
    if name in ("forward", "backward"):
        width = layer.padded_inputs if name == "forward" else layer.padded_outputs
        terms, lists = layer.by_row, job.rows * -(-width // DEPTH)
    elif name == ("update_transposed" if job.lists_gradient else "update"):
        width = layer.padded_outputs if job.lists_gradient else layer.padded_inputs
        terms, lists = layer.by_column, width * -(-job.rows // DEPTH)
    else:
        return 0
    starts, ends = terms.spans[: 2 * lists].reshape(-1, 2).T
    return int((ends - starts).sum()) * parts * LANES


def _profile(work: Workload) -> tuple[dict[str, float], Counter[str]]:
    """Each kernel's seconds and multiply-adds in an epoch, on one thread."""
    taken: dict[str, float] = {}
    done: Counter[str] = Counter()

    class TimedPlan:
        def __init__(self, kernels: Kernels, stages: Sequence[Stage]) -> None:
            self.plans = [
                (tasks, Plan(kernels, [[tasks]])) for s in stages for tasks in s if tasks.parts
            ]

        def run(self, steps: range, scratches: Sequence[Scratch]) -> None:
            for step in steps:
                for tasks, plan in self.plans:
                    started = time.thread_time()
                    plan.run(range(step, step + 1), scratches[:1])
                    spent, count = time.thread_time() - started, _multiply_adds(tasks)
                    name = f"{tasks.kernel}, layer {tasks.job.place + 1}" if count else "the rest"
                    taken[name] = taken.get(name, 0) + spent
                    done[name] += count

    trainer = CompiledTrainer(work.data, work.val, work.classes, work.recipe)
    for epoch in range(_WARM_EPOCHS):
        trainer.epoch(epoch)
    with patch.object(network, "Plan", TimedPlan):
        trainer.epoch(_WARM_EPOCHS)
    return taken, done


def shares_of_peak(workloads: Sequence[Workload]) -> None:
    most = peak()
    print(f"\none core's peak: {most / 1e9:.1f} billion float64 multiply-adds a second")
    for work in workloads:
        taken, done = _profile(work)
        print(f"{work.title}\n{'':<28}{'of the step':>12}{'of the peak':>12}")
        for name, spent in sorted(taken.items()):
            share = f"{done[name] / spent / most:.0%}" if done[name] else ""
            print(f"{name:<28}{spent / sum(taken.values()):>12.0%}{share:>12}")
