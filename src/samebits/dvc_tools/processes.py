"""Which programs are at work in a folder, on this machine."""

import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil


@dataclass(frozen=True)
class Program:
    name: str  # the module or script, for Python
    arguments: list[str]
    folder: Path
    process: psutil.Process


def own_lineage() -> set[int]:
    """Return the ids of this process and of those that started it."""
    own = psutil.Process()
    return {process.pid for process in (own, *own.parents())}


def kill_with_children(process: "subprocess.Popen[Any]") -> None:
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
    process.wait()


def programs_in(folder: Path) -> Iterator[Program]:
    """Yield the programs whose working directory is within `folder`, but for our own lineage."""
    folder, own = folder.resolve(), own_lineage()
    for process in psutil.process_iter():
        with suppress(psutil.Error):  # it has ended, or is another user's
            where = Path(process.cwd())
            if process.pid in own or not where.is_relative_to(folder):
                continue
            words = process.cmdline()
            if words and Path(words[0]).name.lower().startswith("python"):
                words = [word for word in words[1:] if not word.startswith("-")]
            if words:
                yield Program(Path(words[0]).name.removesuffix(".exe"), words[1:], where, process)
