"""A model's source: read it, compare it, run it, and say on which line it failed."""

import ast
import hashlib
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import ModuleType

import torch

from samebits.base.errors import SamebitsError
from samebits.mlp.syntax import syntax_digest

_KEEP_ORDER = ("list", "tuple", "enumerate", "zip", "map", "iter", "dict.fromkeys")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    source: str  # with Unix line ends, however the file was saved

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        try:
            return cls(path, decode_source(path.read_bytes()))
        except (SyntaxError, UnicodeDecodeError):
            raise SamebitsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()

    @property
    def shown(self) -> Path:
        here = Path.cwd()
        return self.path.relative_to(here) if self.path.is_relative_to(here) else self.path

    def same_code(self, other: "ModelFile") -> bool:
        """Whether the two differ at most in comments, docstrings and layout."""
        with suppress(SyntaxError, ValueError, RecursionError):
            return syntax_digest(self.source) == syntax_digest(other.source)
        return False

    def run(self) -> ModuleType:
        """A new module each time, so that no model inherits another's globals."""
        name, path = f"samebits_model_{self.sha256[:16]}", str(self.path)
        module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up there
        module.__file__ = path
        linecache.cache[path] = (len(self.source), None, self.source.splitlines(True), path)
        with self.explained():
            exec(compile(self.source, path, "exec", dont_inherit=True), vars(module))
        return module

    def require_self_contained(self, project: Path) -> None:
        """Only this file is saved with the weights, and only an edit to it retrains them."""
        with self.explained():
            tree = ast.parse(self.source, str(self.path))
        for line, name in _imports(tree):
            if name != "samebits" and (not name or self._is_local(name, project)):
                raise SamebitsError(
                    f"{self.shown}, line {line}, imports another file of this project, which would "
                    "not be saved with the model. Copy the code that it needs into this file."
                )

    def require_no_set_order(self) -> None:
        """Text in a set comes in another order in each process, which two tries in one miss."""
        for line in _loops_over_sets(ast.parse(self.source)):
            raise SamebitsError(
                f"{self.shown}, line {line}, goes through a set, whose order differs from run to "
                "run. Use a list, or sorted(...)."
            )

    def _is_local(self, name: str, project: Path) -> bool:
        spec = None if name in sys.modules else find_spec(name)
        spec = spec or getattr(sys.modules.get(name), "__spec__", None)
        if spec is None:
            return self.path.with_stem(name).exists()
        places = spec.submodule_search_locations or [spec.origin] * spec.has_location
        return any(
            path.is_relative_to(project) and not path.is_relative_to(Path(sys.prefix).resolve())
            for path in (Path(str(place)).resolve() for place in places)
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn an error in the model's code into one message, with the lines that led to it."""
        try:
            yield
        except (SamebitsError, torch.OutOfMemoryError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [(f.lineno, f.line) for f in frames if f.filename == str(self.path)]
            reason = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()  # torch's exporter colours it
            if isinstance(error, SyntaxError) and error.filename == str(self.path):
                lines, reason = [(error.lineno, (error.text or "").strip())], error.msg
            where = "".join(f"\n  line {number}: {text}" for number, text in lines[-3:])
            raise SamebitsError(
                f"{self.shown} failed with {type(error).__name__}: {reason[:600]}{where}"
            ) from error


def _imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """The line and top-level package of each import. A relative one has no package."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name.partition(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.lineno, "" if node.level else str(node.module).partition(".")[0]


def _loops_over_sets(tree: ast.AST) -> Iterator[int]:
    """The lines that plainly take the items of a set in their order."""
    names: set[str] = set()

    def is_set(node: ast.AST) -> bool:
        if isinstance(node, ast.BinOp):
            return is_set(node.left) or is_set(node.right)
        if isinstance(node, ast.Call):
            return ast.unparse(node.func) in ("set", "frozenset")
        return isinstance(node, ast.Set | ast.SetComp) or ast.unparse(node) in names

    assigned = [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]
    sets, others = (
        {ast.unparse(node.targets[0]) for node in assigned if is_set(node.value) == wanted}
        for wanted in (True, False)
    )
    names |= sets - others
    for node in ast.walk(tree):
        taken = [node.iter] if isinstance(node, ast.For | ast.comprehension) else []
        if isinstance(node, ast.Call) and ast.unparse(node.func) in _KEEP_ORDER:
            taken = node.args
        yield from (items.lineno for items in taken if is_set(items))
