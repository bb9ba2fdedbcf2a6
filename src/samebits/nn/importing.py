"""`from models.blocks import ...` in a model's file, served from the sources that the model holds.

Python's own import would take the project's files as they are today, and share them between models.
"""

import ast
import builtins
import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import resolve_name
from itertools import accumulate
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

PACKAGE = "models"


def package_of(file: str) -> str:
    return ".".join([PACKAGE, *PurePosixPath(file).parts[:-1]])


def imports(tree: ast.AST, package: str) -> Iterator[tuple[int, str]]:
    """Yield the line and full name of each possible module. Above `models`, the name is empty."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)
            except ImportError:
                yield node.lineno, ""


def imported_helpers(source: str, package: str) -> Iterator[str]:
    """Yield the files that the source's imports would run, if they exist."""
    with suppress(SyntaxError, ValueError, RecursionError):  # running it will say so
        for _, module in imports(ast.parse(source), package):
            if module.partition(".")[0] == PACKAGE:
                for name in accumulate(module.split("."), "{}.{}".format):
                    yield from _files(name)


def _files(module: str) -> list[str]:
    stem = "/".join(module.split(".")[1:])
    return [f"{stem}/__init__.py", f"{stem}.py"] if stem else ["__init__.py"]


class Importer:
    def __init__(self, name: str, helpers: Mapping[str, tuple[Path, str]]) -> None:
        self.modules: list[ModuleType] = []
        self._name, self._helpers, self._imported = name, helpers, dict[str, ModuleType]()

    def run(self, path: Path, source: str) -> None:
        self._execute(self._new(self._name, PACKAGE), path, source)

    def _new(self, name: str, package: str) -> ModuleType:
        module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up there
        module.__package__ = package
        if self._helpers:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        self.modules.append(module)
        return module

    def _execute(self, module: ModuleType, path: Path, source: str) -> None:
        module.__file__ = str(path)
        linecache.cache[str(path)] = (len(source), None, source.splitlines(True), str(path))
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        name = resolve_name("." * level + name, globals["__package__"] if level else None)
        if name.partition(".")[0] != PACKAGE:
            return __import__(name, globals, locals, fromlist or ())
        module = self._module(name)
        for part in fromlist or ():
            if not hasattr(module, part) and self._exists(f"{name}.{part}"):
                self._module(f"{name}.{part}")
        return module if fromlist else self._module(PACKAGE)

    def _exists(self, name: str) -> bool:
        files = _files(name)
        folder = files[0].removesuffix("__init__.py")
        return any(file in files or file.startswith(folder) for file in self._helpers)

    def _module(self, name: str) -> ModuleType:
        above, _, last = name.rpartition(".")
        parent = self._module(above) if above else None
        if name not in self._imported:
            if not self._exists(name):
                raise ModuleNotFoundError(f"src/models has no module {name!r}")
            file = next((file for file in _files(name) if file in self._helpers), "")
            module = self._imported[name] = self._new(f"{self._name}.{name}", package_of(file))
            if file:
                self._execute(module, *self._helpers[file])
            if parent:
                setattr(parent, last, module)
        return self._imported[name]
