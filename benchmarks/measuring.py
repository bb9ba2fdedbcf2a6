"""Timing and memory measurement shared by the benchmarks."""

import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarks import REPOSITORY


def alternate(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds. Each round runs everyone once, so a slow spell of the machine hits all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(0.5)  # the last contender's BLAS threads spin on, and would slow this one
            times[name].append(seconds(run))
    return {name: statistics.median(found) for name, found in times.items()}


def seconds(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def in_child(module: str, *arguments: str) -> tuple[float, float]:
    """Seconds, and peak heap in MB, of `python -m module`. Mapped files are not heap.

    The heap is Linux's RssAnon, read every 10 ms; elsewhere it is reported as 0.
    """
    started, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, "-m", module, *arguments], cwd=REPOSITORY) as child:
        while child.poll() is None:
            peak = max(peak, int(_field(f"/proc/{child.pid}/status", r"RssAnon:\s*(\d+)") or 0))
            time.sleep(0.01)
    if child.returncode:
        sys.exit(f"error: {module} {' '.join(arguments)} failed")
    return time.perf_counter() - started, peak * 1024 / 1e6


def hardware() -> str:
    model = _field("/proc/cpuinfo", r"model name\s*: (.*)") or platform.processor()
    return f"{model}, {platform.machine()}, {os.cpu_count()} cores"


def _field(path: str, pattern: str) -> str | None:
    try:
        found = re.search(pattern, Path(path).read_text())
    except OSError:
        return None
    return found[1] if found else None
