"""Whether a revision's copy of samebits is a release, as far as the auditor's own copy can tell."""

import json
from pathlib import Path

from samebits.audit.finding import Library
from samebits.base.storage import is_clutter
from samebits.project.catalog import PACKAGE
from samebits.scaffold.project_files import RECORD, blob_id, build_project_files, build_record

_LIBRARY = ("src/samebits/", "stages/", "dvc.yaml")
_HARMLESS = ("tests/", "benchmarks/")  # packages of a clone that no stage imports
_RELEASES = PACKAGE / "scaffold/releases"
_IMPORTABLE = ("*.py", "*.pyc", "*.so", "*/__init__.*")


def judge_library(project: Path, copy: Path) -> Library:
    """Compare the copy's library with the release from which it differs least."""
    is_independent = not PACKAGE.resolve().is_relative_to(project)
    records = [path.read_bytes() for path in sorted(_RELEASES.glob("*.json"))]
    if is_independent or not (copy / RECORD).is_file():
        records.insert(0, build_record(build_project_files("study")))
    else:
        records.insert(0, (copy / RECORD).read_bytes())
    files = [*(copy / "src/samebits").rglob("*"), *(copy / "stages").rglob("*"), copy / "dvc.yaml"]
    # A module in these folders would be imported in place of an installed one.
    files += [
        p for folder in ("", "src") for kind in _IMPORTABLE for p in (copy / folder).glob(kind)
    ]
    found = {
        path.relative_to(copy).as_posix(): blob_id(path.read_bytes())
        for path in files
        if path.is_file() and not any(map(is_clutter, path.relative_to(copy).parts))
    }

    def compare_with(known: bytes) -> Library:
        content = json.loads(known)
        ids = {path: id for path, id in content["files"].items() if path.startswith(_LIBRARY)}
        differing = [path for path in sorted({*ids, *found}) if ids.get(path) != found.get(path)]
        differing = [path for path in differing if not path.startswith(_HARMLESS)]
        return Library(content["release"], differing, is_independent)

    return min(map(compare_with, records), key=lambda library: len(library.differing))
