"""Rewrites the user's modules as they are loaded, so that each line reports the values it makes.

Libraries are left as they are, and run at full speed.
"""

import ast
import builtins
import copy
import marshal
import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

import numpy as np

from samebits.base.patching import when_imported, wrap
from samebits.run import children, tape
from samebits.run.diagnose.values import leaves, sample_array
from samebits.run.entries import watch_entries
from samebits.run.job import Job
from samebits.run.places import Places

SAMPLES = "samples"  # in the shared folder: batches, each after its length
SEPARATOR = "\0"  # between a site's file, line and text

_SEEN, _CLEARED = "__samebits_seen__", "__samebits_cleared__"
_UNPROBED = {"len", "range", "enumerate", "zip", "isinstance", "super", "id", "hash", "int", "str"}
_UNPROBED |= {"locals", "globals", "vars", "min", "max", "abs", "float", "open", "print"}
_ROUNDING = ast.Pow | ast.MatMult  # IEEE 754 fixes the other operators' results
_BATCH, _SMALL = 2048, 1024
# In bytes. A site that has used up its allowance reports only its 2**n-th values.
_ALLOWANCE, _ALLOWANCE_A_VISIT, _COST_A_LEAF = 1 << 24, 256, 1 << 14


class _Rewriter(ast.NodeTransformer):
    def __init__(self, name: str) -> None:
        self._name = name

    def _probe(self, node: ast.expr, text: str, line: int, function: str = _SEEN) -> ast.expr:
        site = ast.Constant(SEPARATOR.join([self._name, str(line), text]))
        return ast.copy_location(ast.Call(ast.Name(function, ast.Load()), [site, node], []), node)

    def _probe_variables(self, statement: ast.stmt, nodes: list[Any]) -> list[ast.stmt]:
        """Return statements that report the variables which `nodes` name, or are a part of."""
        names = {}
        for node in nodes:
            while isinstance(node, ast.Subscript | ast.Attribute | ast.Starred):
                node = node.value
            if isinstance(node, ast.Tuple | ast.List):
                nodes += node.elts
            elif isinstance(node, ast.Name):
                names[node.id] = ast.Name(node.id, ast.Load())
        calls = (self._probe(name, text, statement.lineno) for text, name in names.items())
        return [ast.copy_location(ast.Expr(call), statement) for call in calls]

    def visit_Call(self, node: ast.Call) -> ast.expr:
        text, called = ast.unparse(node), node.func
        self.generic_visit(node)
        if isinstance(called, ast.Name) and called.id in _UNPROBED:
            return node
        is_empty = re.fullmatch(r"(\w+\.)?(empty|empty_like|ndarray)", ast.unparse(called))
        line = called.end_lineno or node.lineno
        return self._probe(node, text, line, _CLEARED if is_empty else _SEEN)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        text = ast.unparse(node) if isinstance(node.op, _ROUNDING) else ""
        self.generic_visit(node)
        return self._probe(node, text, node.lineno) if text else node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        is_new = isinstance(node.value, ast.BinOp | ast.Attribute | ast.Subscript)
        text = ast.unparse(node.value)
        self.generic_visit(node)
        node.value = self._probe(node.value, text, node.lineno) if is_new else node.value
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        target, text = copy.deepcopy(node.target), ast.unparse(node.target)
        after = self._probe_variables(node, [target])
        if all(
            isinstance(x, ast.Name | ast.Attribute | ast.expr_context) for x in ast.walk(target)
        ):
            target.ctx = ast.Load()
            after = [ast.copy_location(ast.Expr(self._probe(target, text, node.lineno)), node)]
        return [self.generic_visit(node), *after]  # type: ignore[list-item]

    def visit_Expr(self, node: ast.Expr) -> list[ast.stmt]:
        """A call whose result is dropped changes its object or its arguments."""
        call, after = node.value, []
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") not in _UNPROBED:
            is_added = getattr(call.func, "attr", "") in ("append", "add", "extend")
            given = [*call.args, *(keyword.value for keyword in call.keywords)]
            named = [x for x in given if isinstance(x, ast.Name | ast.Subscript | ast.Attribute)]
            after = self._probe_variables(node, named if is_added else [call.func, *named])
        return [self.generic_visit(node), *after]  # type: ignore[list-item]

    def visit_For(self, node: ast.For) -> ast.stmt:
        first = self._probe_variables(node, [node.target])
        self.generic_visit(node)
        node.body[:0] = first
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Annotations may be kept as text, and must stay as they are."""
        kept = {name: getattr(node, name, None) for name in ("annotation", "returns")}
        vars(node).update(dict.fromkeys(name for name in kept if kept[name]))
        super().generic_visit(node)
        vars(node).update({name: x for name, x in kept.items() if x})
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        pattern, node.pattern = node.pattern, ast.MatchAs()
        self.generic_visit(node)
        node.pattern = pattern
        return node


class Probes:
    """Reports the values of a process's first thread. The others come in no fixed order."""

    def __init__(self, job: Job, places: Places, *, is_main: bool) -> None:
        self._places, self._thread = places, threading.get_ident()
        self._file = os.open(job.path(SAMPLES), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._batch = _BATCH if is_main else 1  # a worker may be ended with no warning
        self._pending: list[tuple[str, str, Any]] = []
        self._visits, self._spent = Counter[str](), Counter[str]()
        self._plain: dict[tuple[Any, ...], CodeType] = {}
        vars(builtins).update({_SEEN: self.seen, _CLEARED: self._cleared})
        wrap(SourceFileLoader, "get_code", self._get_code)
        wrap(SourceFileLoader, "source_to_code", self._compile)
        when_imported("numba.core.bytecode", self._spare_numba)
        os.register_at_fork(before=self.flush, after_in_child=self._forked)
        children.AROUND_TASKS.append(self._task)
        children.BEFORE_TASKS.append(self.flush)
        text = "what enters torch"
        watch_entries(places, lambda name, n, x: self.seen(SEPARATOR.join([name, str(n), text]), x))

    def seen(self, site: str, value: Any) -> Any:
        if value is None or threading.get_ident() != self._thread:
            return value
        kind = type(value)
        if kind is float or kind is int:
            self._pending.append((site, "", value))
        elif kind is np.float64:
            self._pending.append((site, "", float(value)))
        elif kind is np.ndarray and value.nbytes <= _SMALL and value.dtype.kind in "fiub":
            self._pending.append((site, "", (value.dtype.str, value.shape, 0, value.tobytes())))
        else:  # an array that was made just now took longer to make than it takes to read
            is_new = kind is np.ndarray and value.base is None and sys.getrefcount(value) <= 2
            self._inspect(site, value, is_new=is_new)
        if len(self._pending) >= self._batch:
            self.flush()
        return value

    def _cleared(self, site: str, value: Any) -> Any:
        """Zero what `np.empty` made, which differs in every run."""
        if type(value) is np.ndarray and value.flags.owndata and value.dtype.kind in "biufc":
            value.fill(0)
        return value

    def _inspect(self, site: str, value: Any, *, is_new: bool) -> None:
        count = self._visits[site] = self._visits[site] + 1
        is_spent = self._spent[site] > _ALLOWANCE + _ALLOWANCE_A_VISIT * count
        if is_spent and not is_new and count.bit_count() > 1:
            return
        thread, self._thread, cost = self._thread, 0, 0  # looking may run the user's code
        with suppress(Exception):  # as at a tensor that has no values
            for at, leaf in leaves(value):
                if isinstance(leaf, np.ndarray):
                    cost += leaf.nbytes + _COST_A_LEAF
                    leaf = sample_array(leaf, 1 << 16 if count == 1 and cost < _ALLOWANCE else 256)
                elif isinstance(leaf, str | bytes):
                    text = leaf if isinstance(leaf, str) else leaf.decode("latin-1")
                    leaf = text[:_SMALL].replace(self._places.root, "")[:200]
                cost += 128
                self._pending.append((site, at, leaf))
        self._thread = thread
        self._spent[site] += cost or _COST_A_LEAF
        if cost > _COST_A_LEAF and count == 1:
            self.flush()

    def flush(self) -> None:
        if self._pending and threading.get_ident() == self._thread:
            data = marshal.dumps((tape.current.process, self._pending))
            os.write(self._file, len(data).to_bytes(8, "little") + data)
            self._pending.clear()

    def _forked(self) -> None:
        self._thread, self._batch = threading.get_ident(), 1
        self._pending.clear()

    @contextmanager
    def _task(self, seed: int) -> Iterator[None]:
        """Start afresh, so that a task's reports do not depend on the worker's earlier tasks."""
        self._visits, self._spent, self._batch = Counter(), Counter(), _BATCH
        try:
            yield
        finally:
            self.flush()
            self._batch = 1

    def _get_code(self, get_code: Any, loader: SourceFileLoader, name: str) -> Any:
        """Load the user's modules from their source, and never from cached bytecode."""
        if self._places.kind(os.path.abspath(loader.path)) != "data":
            return get_code(loader, name)
        return loader.source_to_code(loader.get_data(loader.path), loader.path)

    def _compile(
        self, plainly: Any, loader: Any, source: Any, path: str, *rest: Any, **options: Any
    ) -> Any:
        if self._places.kind(path := os.path.abspath(path)) != "data":
            return plainly(loader, source, path, *rest, **options)
        codes = [compile(source, path, "exec", dont_inherit=True)]
        for code in codes:
            codes += [x for x in code.co_consts if isinstance(x, CodeType)]
            self._plain[_identity(code)] = code
        tree = _Rewriter(self._places.name(path)).visit(ast.parse(source, path))
        return compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)

    def _spare_numba(self, bytecode: Any) -> None:
        """Give numba, which compiles a function's bytecode, that of the user's own source."""

        def restored(get_code: Any, function: Any) -> Any:
            if (code := get_code(function)) and (plain := self._plain.get(_identity(code))):
                function.__code__ = plain
            return get_code(function)

        wrap(bytecode, "get_code_object", restored)


def _identity(code: CodeType) -> tuple[Any, ...]:
    spans = {x for x in code.co_positions() if x[2] or x[3]}
    first_span = min(spans) if code.co_name == "<lambda>" else None
    return code.co_filename, code.co_firstlineno, code.co_qualname, first_span
