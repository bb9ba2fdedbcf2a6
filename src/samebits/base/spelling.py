"""Name a setting or a flag in a message as the user would type it: in a shell, or in Python."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

_ARGUMENTS = {  # the Python names that are not the last word of the setting or flag
    "decode.seed": "decode_seed",
    "split.seed": "split_seed",
    "type": "types",
    "format": "formats",
    "replace": "replacements",
    "split-column": "column",
}
# The calls of the Python interface that are under way. Their threads must see it too.
_python_calls: set[object] = set()


@contextmanager
def in_python_terms() -> Iterator[None]:
    """Within this block, or a function that it decorates, messages name Python's arguments."""
    _python_calls.add(call := object())
    try:
        yield
    finally:
        _python_calls.remove(call)


def either(shell: str, python: str) -> str:
    """Return the wording for the interface that is in use."""
    return python if _python_calls else shell


def setting(key: str, value: object = ...) -> str:
    """Spell a key of params.yaml: `train.task=regress`, or in Python `task='regress'`."""
    argument = _ARGUMENTS.get(key, key.partition(".")[2])
    if value is ...:
        return either(key, argument)
    in_yaml = "null" if value is None else "true" if value is True else value
    return either(f"{key}={in_yaml}", f"{argument}={value!r}")


def flag(name: str, value: object = ...) -> str:
    """Spell a flag of `add` or `predict`: `--header-rows 2`, or in Python `header_rows=2`."""
    argument = _ARGUMENTS.get(name, name.replace("-", "_"))
    if value is ...:
        return either(f"--{name}", f"`{argument}`")
    return either(f"--{name} {shlex.quote(str(value))}", f"{argument}={value!r}")


def column_flag(name: str, column: str, value: str) -> str:
    """Spell a flag for one column: `--type zip=date`, or in Python `types={'zip': 'date'}`."""
    return either(flag(name, f"{column}={value}"), flag(name, {column: value}))
