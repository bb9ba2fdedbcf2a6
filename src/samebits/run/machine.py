"""What a result was computed on."""

import os
import platform
import re
import time
import zoneinfo
from contextlib import suppress
from pathlib import Path

from samebits import __version__
from samebits.run.pins import family


def describe_machine() -> dict[str, str]:
    model = None
    with suppress(OSError):
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.processor() or "unknown processor",
        "system": f"{platform.system()} {platform.machine()}",
        "family": family(),
        "c_library": " ".join(platform.libc_ver()).strip() or platform.platform(),
        "samebits": __version__,
    }


def describe_zone() -> list[str]:
    """Return values for TZ: the zone's name, if any, and its rule, which needs no database."""
    given = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    if file := _zone_file(given):
        name = os.path.realpath(file).partition("/zoneinfo/")[2]
        if rule := file.read_bytes().split(b"\n")[-2:][0].decode("ascii", "replace"):
            return [name, rule] if name else [rule]
    if "TZ" in os.environ:
        return [given]
    hours, seconds = divmod(abs(offset := time.localtime().tm_gmtoff), 3600)
    return [f"<{time.strftime('%Z')}>{'-' if offset > 0 else ''}{hours}:{seconds // 60:02}"]


def zone_variable(zone: list[str]) -> dict[str, str]:
    return {"TZ": zone[0] if _zone_file(zone[0]) else zone[-1]} if zone else {}


def _zone_file(name: str) -> Path | None:
    files = (Path(folder, name) for folder in zoneinfo.TZPATH or ["/"])
    return next((file for file in files if os.path.isfile(file)), None)
