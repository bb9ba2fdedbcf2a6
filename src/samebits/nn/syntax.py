"""Tell whether two Python sources are the same code."""

import ast
import hashlib
from functools import cache


@cache
def syntax_digest(source: str | bytes) -> str:
    """Return a digest that comments, docstrings, layout and Python's version do not change."""
    return hashlib.sha256(ascii(_outline(ast.parse(source))).encode()).hexdigest()


def _outline(node: object) -> object:
    """Unlike `ast.dump`, it leaves out the empty fields that each new Python adds."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    filled = sorted((k, value) for k, value in ast.iter_fields(node) if value not in (None, []))
    return type(node).__name__, [(name, _outline(value)) for name, value in filled]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
