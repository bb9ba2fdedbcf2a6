"""Reword messages to name Python arguments in place of settings and flags."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from samebits.base.errors import SamebitsError
from samebits.pipeline.filter.settings import FilterSettings
from samebits.pipeline.split.settings import SplitSettings
from samebits.readers.settings import DecodeSettings

_QUOTED = r"(?<![\w=])'[^']*'(?!\w)"  # the user's own text, which stays as it is
_REWORDINGS = {
    r"blank \(-S [\w.]+=null\)": "None",
    r" \(decode\.table in defaults\.yaml\)": "",
    r"add the data with --type (\S+)=ignore": r"pass types={'\1': 'ignore'}",
    r"add the data with --missing=(-?\d+(?:\.\d+)?)": r"pass missing=[\1]",
    r"--no-header": "header_rows=0",
    r"--header-rows (\d+)": r"header_rows=\1",
    r"--(type|format) '(.+?)=([^=']+)'": r"\1s={'\2': '\3'}",
    r"--(type|format)\b": r"`\1s`",
    r"--replace\b": "`replacements`",
    r"--split-column": "`column`",
    r"--(decimal) ([.,])": r"\1='\2'",
    r"--(dates|totals|quotes) (dmy|mdy|ymd|keep|drop|none|backslash)": r"\1='\2'",
    r"--dates ('.+?')": r"dates=\1",
    r"--(dates|encoding|group|missing|sheet|target)\b": r"`\1`",
    r"train\.task=(\w+)": r"task='\1'",
    r"filter\.replace=true": "replace=True",
    r"(decode|split)\.seed\b": r"\1_seed",
    r"train\.task\b": "task",
    **{
        rf"(?<![\w./]){section.name}\.({'|'.join(section.model_fields)})(?!\.?\w)": r"\1"
        for section in (DecodeSettings, SplitSettings, FilterSettings)
    },
}


@contextmanager
def in_python_terms(*, trains: bool = False) -> Iterator[None]:
    """As a decorator, it rewords the errors of a function of the Python interface."""
    try:
        yield
    except SamebitsError as error:
        error.args = (reworded(str(error)),)
        if trains:
            error.args = (re.sub(rf"\btrain\.(?=\w)|({_QUOTED})", r"\1", str(error)),)
        raise


def reworded(message: str) -> str:
    return re.sub("|".join((*_REWORDINGS, _QUOTED)), _reworded, message)


def _reworded(found: re.Match[str]) -> str:
    for pattern, replacement in _REWORDINGS.items():
        if own := re.fullmatch(pattern, found[0]):
            return own.expand(replacement)
    return found[0]


def plain(value: Any) -> Any:
    """An argument's tuples, ranges and numpy values as YAML would give them."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple | range) else value
