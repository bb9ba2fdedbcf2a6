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
from typing import Any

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


def in_child(module: str, *arguments: str, **options: Any) -> tuple[float, float]:
    """Seconds of `python -m module`, and the peak heap in MB of the largest process that it starts.

    The heap is Linux's RssAnon, which leaves out mapped files. Elsewhere it is reported as 0.
    """
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", module, *arguments]
    options.setdefault("cwd", REPOSITORY)
    with subprocess.Popen(command, **options) as child:
        while child.poll() is None:
            for pid in _family(child.pid):
                peak = max(peak, int(_field(f"/proc/{pid}/status", r"RssAnon:\s*(\d+)") or 0))
            time.sleep(0.02)
    if child.returncode:
        sys.exit(f"error: {module} {' '.join(arguments)} failed")
    return time.perf_counter() - started, peak * 1024 / 1e6


def _family(pid: int) -> list[int]:
    children = _field(f"/proc/{pid}/task/{pid}/children", "(.*)") or ""
    return [pid, *(member for child in children.split() for member in _family(int(child)))]


def hardware() -> str:
    model = _field("/proc/cpuinfo", r"model name\s*: (.*)") or platform.processor()
    return f"{model}, {platform.machine()}, {os.cpu_count()} cores"


def _field(path: str, pattern: str) -> str | None:
    try:
        found = re.search(pattern, Path(path).read_text())
    except OSError:
        return None
    return found[1] if found else None
