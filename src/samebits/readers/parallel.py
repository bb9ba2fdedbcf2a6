"""Use every core for work that releases the GIL, without reading ahead unboundedly."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def count_cores() -> int:
    """Return how many cores this process may use. OMP_NUM_THREADS lowers it, as for torch."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(usable or 1, int(asked))) if asked.isdecimal() else usable or 1


def ordered_map(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Yield `map` on a thread for each core, with at most two items a thread in flight."""
    threads = count_cores()
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[B]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) >= 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
