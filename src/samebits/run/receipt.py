"""A receipt's format, which record.py fills in. docs/formats.md describes the keys."""

import json
import os
import tempfile
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from samebits.base.edition import require_edition
from samebits.base.errors import SamebitsError
from samebits.base.storage import write_text
from samebits.run.journal import FOLDER

VERSION = 2


@dataclass(frozen=True)
class Receipt:
    command: list[str]
    folder: str
    seed: int
    edition: int
    blas_threads: int
    ranks: int  # under torchrun, and otherwise 0
    paths: dict[str, str]  # the author's `folder`, `home` and `temp`
    zone: list[str]
    machine: dict[str, str]
    versions: dict[str, str]
    repository: dict[str, str]
    inputs: dict[str, str]
    present: dict[str, int | str]
    modified: dict[str, int] = field(repr=False)
    outputs: dict[str, str]
    logs: list[str]  # the files to which the shell sent standard output, and nothing else
    printed: dict[str, dict[str, int | str]] | None  # version 1 has none
    step_count: int
    steps: dict[str, str]
    entries: dict[str, str] = field(repr=False)
    tape: dict[str, dict[str, dict[str, Any]]] = field(repr=False)

    def write(self, path: Path) -> None:
        write_text(path, json.dumps({"format_version": VERSION, **vars(self)}, indent=2) + "\n")


def originals_folder(receipt: Path) -> Path:
    """Return the folder that keeps the inputs which the run changed, as they were."""
    return receipt.with_name(f"{receipt.name}.inputs")


def read_receipt(path: Path) -> Receipt:
    fix = "Make one with `samebits run --receipt FILE SCRIPT`."
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        raise SamebitsError(f"{path} is missing, or is not JSON. {fix}") from None
    damaged = SamebitsError(f"{path} is not a receipt, or is damaged. {fix}")
    if not isinstance(stored, dict) or "steps" not in stored:
        raise damaged
    if type(version := stored.get("format_version")) is not int:
        raise damaged
    if version not in (1, VERSION):
        raise SamebitsError(
            f"{path} has format version {version}, and this samebits reads 1 and {VERSION}. "
            "Upgrade samebits."
        )
    try:
        stored = _from_version_1(stored, path) if version == 1 else stored
        if not all(_has_type(stored[key.name], key.type) for key in fields(Receipt)):
            raise damaged
        receipt = Receipt(**{key.name: stored[key.name] for key in fields(Receipt)})
        paths = [receipt.paths[key] for key in ("folder", "home", "temp")]
    except (KeyError, TypeError, AttributeError):
        raise damaged from None
    if not receipt.command or not 0 <= receipt.ranks <= 1024 or receipt.blas_threads < 1:
        raise damaged
    if any(name != os.path.abspath(name) for name in paths):
        raise damaged
    require_edition(receipt.edition)
    return receipt


def _from_version_1(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Fill in the newer keys. It does not say where it was made, so that is taken to be here."""
    folder = os.path.realpath(path.parent / stored["folder"])
    held = {str(parent) for name in stored["outputs"] for parent in Path(name).parents}
    made = [Path(name) for name in stored["created"]]
    return stored | {
        "ranks": 0,
        "blas_threads": 1,
        "entries": {},
        "modified": {},
        "logs": [],
        "zone": [],
        "machine": {},
        "repository": {},
        "printed": None,
        "tape": {},
        "paths": {"folder": folder, "home": str(Path.home()), "temp": tempfile.gettempdir()},
        "present": {x: FOLDER for x in held if not any(map(Path(x).is_relative_to, made))},
    }


def _has_type(value: Any, hint: Any) -> bool:
    kind, inner = get_origin(hint), get_args(hint)
    if kind is UnionType:
        return any(_has_type(value, each) for each in inner)
    if kind is dict:
        return type(value) is dict and all(
            _has_type(k, str) and _has_type(x, inner[1]) for k, x in value.items()
        )
    if kind is list:
        return type(value) is list and all(_has_type(x, inner[0]) for x in value)
    return hint is Any or (type(value) is hint and not (hint is str and "\0" in value))
