"""Refuse, before it starts, work that this machine's memory cannot hold."""

import os
import resource
from contextlib import suppress
from pathlib import Path

from samebits.base.errors import SamebitsError


def host_memory() -> int:
    """Return the bytes that this process may use, under its machine, cgroup and ulimits."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    limits += (resource.getrlimit(x)[0] for x in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min(limit for limit in limits if limit > 0)


def require_memory(needed: int, what: str, fix: str, available: int | None = None) -> None:
    available = host_memory() if available is None else available
    if needed > available:
        raise SamebitsError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, "
            f"and there is {available / 1e9:,.1f} GB. {fix}"
        )
