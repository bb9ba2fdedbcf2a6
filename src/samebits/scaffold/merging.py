"""Merge one file that both the user and the release have changed."""

import io
import tempfile
from pathlib import Path
from typing import Any

import tomlkit
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from samebits.base.errors import SamebitsError
from samebits.base.storage import write_files
from samebits.base.yaml12 import parse_yaml
from samebits.dvc_tools.git_and_dvc import git


class ConflictError(Exception):
    """The message is a clause that says why."""


def merge_file(
    project: Path, path: str, base_id: str | None, mine: bytes | None, theirs: bytes | None
) -> bytes:
    """Return the merge. YAML and TOML go by key, since `dvc stage add` and others reformat them."""
    if base_id is None:
        raise ConflictError("the release has a new file of this name")
    if mine is None or theirs is None:
        raise ConflictError("you deleted it" if theirs else "you edited it, and it has gone")
    try:
        base = git(project, "cat-file", "blob", base_id)
    except SamebitsError:
        raise ConflictError(
            "you edited it, and git's history lacks the original (try `git fetch --unshallow`)"
        ) from None
    try:
        if path.endswith(".yaml"):
            return _dump_yaml(_merge_values(*map(_round_trip_yaml().load, (base, mine, theirs))))
        if path.endswith(".toml"):
            return tomlkit.dumps(_merge_values(*map(tomlkit.parse, (base, mine, theirs)))).encode()
    except (YAMLError, ValueError):
        raise ConflictError("it cannot be parsed") from None
    versions = {"mine": mine.replace(b"\r\n", b"\n"), "base": base, "theirs": theirs}
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch), versions)
        options = ["--union"] if path.endswith(("ignore", "attributes")) else []
        try:
            return git(Path(scratch), "merge-file", "--stdout", *options, *versions)
        except SamebitsError:
            raise ConflictError("you and the release changed the same lines") from None


def add_new_keys(mine: bytes, theirs: bytes) -> bytes:
    """Return params.yaml with a blank for each new key, so that `-S` can set it."""
    mine = mine.replace(b", for a file in src/models; blank means 1", b"")  # a comment of 0.3's
    known = parse_yaml(mine, "params.yaml")
    params = _round_trip_yaml().load(mine)
    for section, keys in parse_yaml(theirs, "params.yaml").items():
        if isinstance(keys, dict) and isinstance(params.get(section), dict):
            params[section].update({key: None for key in keys if key not in params[section]})
    updated = _dump_yaml(params)
    return mine if parse_yaml(updated, "params.yaml") == known else updated


def _merge_values(base: Any, mine: Any, theirs: Any, *, where: str = "") -> Any:
    """Return `mine`, changed in place as `theirs` changed `base`. Lists count as sets."""
    if theirs in (base, mine):
        return mine
    if all(isinstance(value, dict) for value in (base, mine, theirs)):
        for key in [key for key in base if key not in theirs and mine.get(key) == base[key]]:
            mine.pop(key, None)
        for key, new in theirs.items():
            own = mine.get(key)
            if (value := _merge_values(base.get(key), own, new, where=f"{where}.{key}")) is not own:
                mine[key] = value
        return mine
    if mine == base:
        return theirs
    if all(isinstance(value, list) for value in (base, mine, theirs)):
        for item in [item for item in base if item in mine and item not in theirs]:
            mine.remove(item)
        mine.extend([item for item in theirs if item not in base and item not in mine])
        return mine
    raise ConflictError(f"you and the release both changed {where[1:]}")


def _round_trip_yaml() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 4096, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def _dump_yaml(content: Any) -> bytes:
    file = io.BytesIO()
    _round_trip_yaml().dump(content, file)
    return file.getvalue()
