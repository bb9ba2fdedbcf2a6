"""Follow a module's imports through the library's source."""

import ast
from pathlib import Path

_SOURCE = Path(__file__).parents[2] / "src"


def imported_files(module):
    """The files of `module` and of all in samebits that it imports, inside functions too."""
    found = set()
    waiting = set(_files_of(module))
    while waiting:
        found.add(file := waiting.pop())
        waiting |= set(_imports(file)) - found
    return found


def _imports(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            within = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield from _files_of(within + alias.name)
        elif isinstance(node, ast.Name) and node.id == "__path__":
            yield from file.parent.glob("*.py")  # a package that finds its modules by name


def _files_of(name):
    """What importing `name` runs, except the top `__init__`, which only lists public names."""
    top, *parts = name.split(".")
    for end in range(1, len(parts) + 1) if top == "samebits" else ():
        stem = _SOURCE.joinpath(top, *parts[:end])
        yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))
