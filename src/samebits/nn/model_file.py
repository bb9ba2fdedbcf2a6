"""A model's source: read it, compare it, run it, and say on which line it failed."""

import ast
import hashlib
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import ModuleType

import torch

from samebits.base.errors import SamebitsError
from samebits.nn.importing import PACKAGE, Importer, imported_helpers, imports, package_of
from samebits.nn.pretrained import only_from
from samebits.nn.syntax import syntax_digest

_NO_DRAWS = ("torch", "math", "itertools", "functools", "collections", "typing", PACKAGE)
_KEEP_ORDER = ("list", "tuple", "enumerate", "zip", "map", "iter", "dict.fromkeys")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    source: str  # with Unix line ends, however the file was saved
    # The modules of `models` that it imports, directly or not, by their paths in that folder.
    helpers: dict[str, "ModelFile"] = field(default_factory=dict)
    pinned: Path | None = None  # the folder of what it would download
    appendix: str = ""  # what a migration runs after the source

    @classmethod
    def read(cls, path: Path, models: Path | None = None) -> "ModelFile":
        """Read a file and its helpers, which lie in `models`, or else beside it."""
        main, folder = cls._read_alone(path), models or path.parent
        helpers: dict[str, ModelFile] = {}
        unread = [(main, PACKAGE)]
        for file, package in unread:
            for name in imported_helpers(file.source, package):
                if name not in helpers and (folder / name).is_file():
                    helpers[name] = cls._read_alone(folder / name)
                    unread.append((helpers[name], package_of(name)))
        return replace(main, helpers=dict(sorted(helpers.items())))

    @classmethod
    def _read_alone(cls, path: Path) -> "ModelFile":
        try:
            return cls(path, decode_source(path.read_bytes()))
        except (SyntaxError, UnicodeDecodeError):
            raise SamebitsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None

    @property
    def files(self) -> list["ModelFile"]:
        return [self, *self.helpers.values()]

    @property
    def sha256(self) -> str:
        others = (f"\0{name}\0{file.source}" for name, file in self.helpers.items())
        return hashlib.sha256("".join([self.source, *others]).encode()).hexdigest()

    @property
    def shown(self) -> Path:
        """The path for messages."""
        here = Path.cwd()
        return self.path.relative_to(here) if self.path.is_relative_to(here) else self.path

    @cached_property
    def uses_only_torch(self) -> bool:
        """Whether it imports nothing that could draw from Python's or numpy's generator."""
        with suppress(SyntaxError, ValueError, RecursionError):
            found = (imports(ast.parse(file.source), PACKAGE) for file in self.files)
            return all(name.partition(".")[0] in _NO_DRAWS for own in found for _, name in own)
        return False

    def same_code(self, other: "ModelFile") -> bool:
        """Return whether the two differ at most in comments, docstrings and layout."""
        with suppress(SyntaxError, ValueError, RecursionError):
            return list(self.helpers) == list(other.helpers) and all(
                syntax_digest(ours.source) == syntax_digest(theirs.source)
                for ours, theirs in zip(self.files, other.files, strict=True)
            )
        return False

    def run(self) -> list[ModuleType]:
        """Run the file. Return its module, and then its helpers' as they come to be imported.

        They are new each time, so that no model inherits another's globals.
        """
        helpers = {name: (file.path, file.source) for name, file in self.helpers.items()}
        importer = Importer(f"samebits_model_{self.sha256[:16]}", helpers)
        with self.report_errors():
            importer.run(self.path, f"{self.source}\n{self.appendix}")
        return importer.modules

    def require_self_contained(self, project: Path) -> None:
        """Refuse imports of the project's other files: only src/models is saved with weights."""
        for name, file in {"": self, **self.helpers}.items():
            with self.report_errors():
                found = list(imports(ast.parse(file.source, str(file.path)), package_of(name)))
            for line, module in found:
                top = module.partition(".")[0]
                if top not in ("samebits", PACKAGE) and (not top or file._is_local(top, project)):
                    raise SamebitsError(
                        f"{file.shown}, line {line}, imports another file of this project, which "
                        "would not be saved with the model. Keep that file in src/models, and "
                        "write `from models.NAME import ...`."
                    )

    def require_no_set_order(self) -> None:
        """Refuse loops over sets. Their order differs by process, so two tries in one agree."""
        for file in self.files:
            for line in _loops_over_sets(ast.parse(file.source)):
                raise SamebitsError(
                    f"{file.shown}, line {line}, goes through a set, whose order differs from run "
                    "to run. Use a list, or sorted(...)."
                )

    def _is_local(self, name: str, project: Path) -> bool:
        spec = None if name in sys.modules else find_spec(name)
        spec = spec or getattr(sys.modules.get(name), "__spec__", None)
        if spec is None:
            return self.path.with_stem(name).exists()
        places = spec.submodule_search_locations or ([spec.origin] if spec.has_location else [])
        return any(
            path.is_relative_to(project) and not path.is_relative_to(Path(sys.prefix).resolve())
            for path in (Path(str(place)).resolve() for place in places)
        )

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Run the model's code: an error becomes one message, with the lines that led to it."""
        try:
            with only_from(self.pinned):
                yield
        except (SamebitsError, torch.OutOfMemoryError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            places = {str(file.path): f"{name}, " for name, file in self.helpers.items()}
            places[str(self.path)] = ""
            frames = traceback.extract_tb(error.__traceback__)
            lines = [(f.filename, f.lineno, f.line) for f in frames if f.filename in places]
            reason = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()  # torch's exporter colours it
            if isinstance(error, SyntaxError) and error.filename in places:
                lines = [(str(error.filename), error.lineno, (error.text or "").strip())]
                reason = error.msg
            where = "".join(f"\n  {places[file]}line {n}: {text}" for file, n, text in lines[-3:])
            if self.pinned and isinstance(error, OSError):
                where += (
                    "\nA pinned model gets no network. If it needs another download, run "
                    f"`samebits pin {self.path.stem}` again."
                )
            raise SamebitsError(
                f"{self.shown} failed with {type(error).__name__}: {reason[:600]}{where}"
            ) from error


def _loops_over_sets(tree: ast.AST) -> Iterator[int]:
    """Yield the lines that plainly take the items of a set in their order."""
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
