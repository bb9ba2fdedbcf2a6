"""A digest of the code that a module can run, for keys of caches and checkpoints."""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from samebits.base.storage import file_digest

_SOURCE = Path(__file__).parents[2]


@cache
def code_digest(module: str) -> str:
    digest = hashlib.sha256()
    for file in sorted(imported_files(module)):
        digest.update(f"{file.relative_to(_SOURCE).as_posix()}\0{file_digest(file)}".encode())
    return digest.hexdigest()


def imported_files(module: str) -> set[Path]:
    """The files of `module` and of all in samebits that it imports, inside functions too."""
    found: set[Path] = set()
    waiting = set(_files_of(module))
    while waiting:
        found.add(file := waiting.pop())
        waiting |= set(_imports(file)) - found
    return found


def _imports(file: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            within = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield from _files_of(within + alias.name)
        elif isinstance(node, ast.Name) and node.id == "__path__":
            yield from file.parent.glob("*.py")  # a package that finds its modules by name


def _files_of(name: str) -> Iterator[Path]:
    """What importing `name` runs, except the top `__init__`, which only lists public names."""
    top, *parts = name.split(".")
    for end in range(1, len(parts) + 1) if top == "samebits" else ():
        stem = _SOURCE.joinpath(top, *parts[:end])
        yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))
