"""A three-way merge of a project, the release that made it, and the installed release."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from packaging.version import Version

from samebits import __version__
from samebits.base.errors import SamebitsError
from samebits.base.storage import read_versioned, remove, write_files
from samebits.dvc_tools.git_and_dvc import git
from samebits.project.catalog import PACKAGE
from samebits.scaffold.merging import ConflictError, add_new_keys, merge_file
from samebits.scaffold.project_files import RECORD, blob_id, build_project_files

# These decide the weights or record them, so they stay as they are even if never edited.
_USER_OWNED = ("data/catalog/", "src/models/", "dvc.lock", "params.yaml")
_LIBRARY = ("src/samebits/", "stages/")
_MLP = "src/models/mlp.py"
# Where 0.3, 0.2 and 0.1 had it, and invited users to edit it.
_FORMER_MLPS = [f"src/samebits/{name}.py" for name in ("mlp/network", "nn/mlp", "train/model")]

Files = Mapping[str, bytes | None]  # None for a file that is absent


def upgrade_project(project: Path) -> list[str]:
    """Stage the changes in git, and return what to tell the user. An error changes nothing."""
    if PACKAGE.resolve().is_relative_to(project / "src"):
        raise SamebitsError(
            "this samebits is the project's own copy. Install the release that you want with pip, "
            "and run its `samebits upgrade` here."
        )
    if dirty := git(project, "status", "--porcelain", "--untracked-files=no", ".").splitlines():
        raise SamebitsError(f"{dirty[0][3:].decode()} has uncommitted changes. Commit them first.")
    record = _read_record(project)
    release, base = record["release"], record["files"]
    if Version(release) > Version(__version__):
        raise SamebitsError(
            f"this project is from samebits {release}, and {__version__} is installed. "
            "Install a newer release."
        )
    theirs = build_project_files(_read_project_name(project))
    mine = {path: _read_if_exists(project / path) for path in sorted({*base, *theirs})}
    planned = _plan_files(project, record, mine, theirs)
    changes = {path: new for path, new in planned.items() if new != mine[path]}
    removed = [path for path, new in changes.items() if new is None]
    if not changes:
        return [f"This project is at samebits {__version__} already."]
    try:
        _apply_changes(project, changes)
        listed = "\n".join(changes).encode()
        git(project, "update-index", "--add", "--remove", "--stdin", feed=listed)
    except BaseException:
        _apply_changes(project, {path: mine[path] for path in changes})
        git(project, "checkout-index", "--force", "--all")  # for the files' modes
        raise
    return [
        f"Upgraded from samebits {release} to {__version__}. The changes are staged in git.",
        *_report_kept_edits(record, mine, theirs),
        *_report_broken_references(project, removed, theirs),
        *_report_retired_settings(project),
        "Run `make repro`, which installs what is new and refreshes dvc.lock, and then commit.",
    ]


def _read_record(project: Path) -> dict[str, Any]:
    """Return samebits.lock. Releases before 0.3 wrote none, and are known by their files."""
    if (project / RECORD).exists():
        record = read_versioned(project / RECORD)
        if not {"release", "files"} <= record.keys():
            raise SamebitsError(f"{RECORD} is damaged. Restore it from git's history.")
        return record

    def matching_share(record: dict[str, Any]) -> float:
        library = {p: id for p, id in record["files"].items() if p.startswith(_LIBRARY)}
        same = [p for p in library if _content_id(_read_if_exists(project / p)) == library[p]]
        return len(same) / len(library)

    releases = Path(__file__).parent.glob("releases/0.[12].json")
    best = max(map(read_versioned, releases), key=matching_share)
    if matching_share(best) < 0.5:
        raise SamebitsError(
            f"this project has no {RECORD}, and its library is not that of 0.1 or 0.2. Restore "
            "that file from git's history. In a clone of samebits itself, use `git pull`."
        )
    return best


def _former_mlp(record: dict[str, Any]) -> str:
    return next((path for path in _FORMER_MLPS if path in record["files"]), "")


def _plan_files(project: Path, record: dict[str, Any], mine: Files, theirs: Files) -> Files:
    """Return what each path is to hold."""
    base, mine = dict(record["files"]), dict(mine)
    if (moved := _former_mlp(record)) and mine[_MLP] is None:
        base[_MLP], mine[_MLP], mine[moved] = base.pop(moved), mine[moved], None
    # The datasets and models that the user has, or has deleted.
    known = {Path(path).parts[:3] for path in base}
    known |= {folder.relative_to(project).parts for folder in project.glob("data/catalog/*")}
    planned: dict[str, bytes | None] = {}
    conflicts = []
    for path, own in mine.items():
        old, new = base.get(path), theirs.get(path)
        if path == "params.yaml" and own and new:
            planned[path] = add_new_keys(own, new)
        elif path.startswith(_USER_OWNED) and not (moved and path == _MLP):
            # Only a whole new dataset or model is added.
            planned[path] = own if own is not None or Path(path).parts[:3] in known else new
        elif _content_id(own) in (old, _content_id(new)) or path == RECORD:
            planned[path] = new
        elif _content_id(new) == old or path == "README.md":
            planned[path] = own
        elif (own is None or new is None) and not path.startswith(_LIBRARY):
            planned[path] = own  # a file of an old project's tests or manual, say
        else:
            try:
                planned[path] = merge_file(project, path, old, own, new)
            except ConflictError as error:
                added = [p for p in theirs.keys() - base.keys() if Path(p).name == Path(path).name]
                similar = get_close_matches(path, added, 1)
                hint = f"; see {similar[0]}" if similar and not new else ""
                if path == _MLP and old:
                    path, hint = moved, f"; it is now {_MLP}, in ordinary PyTorch"
                conflicts.append(f"\n  {path}: {error}{hint}")
    if conflicts:
        raise SamebitsError(
            f"nothing was changed, because your work conflicts with samebits {__version__}:"
            f"{''.join(conflicts)}\nSave those edits, undo them in a commit, upgrade, and then "
            "make them again."
        )
    return planned


def _apply_changes(project: Path, changes: Files) -> None:
    write_files(project, {path: new for path, new in changes.items() if new is not None})
    for path in [project / path for path, new in changes.items() if new is None]:
        remove(path)
        for folder in filter(Path.is_dir, path.parents):
            if any(entry.name != "__pycache__" for entry in folder.iterdir()):
                break
            remove(folder)


def _report_kept_edits(record: dict[str, Any], mine: Files, theirs: Files) -> Iterator[str]:
    for path, old in record["files"].items():
        now = _MLP if path == _former_mlp(record) else path
        if path.startswith(_LIBRARY) and now in theirs and _content_id(mine[path]) != old:
            done = "left out your deleted" if mine[path] is None else "kept your edits to"
            yield f"{done} {path}" if now == path else f"{done} {path}, now {now}"


def _report_broken_references(project: Path, removed: list[str], theirs: Files) -> Iterator[str]:
    """Yield a line for each of the user's files that names a module that has gone."""
    stems = [re.sub(r"(/__init__)?\.py$", "", p) for p in removed if p.endswith(".py")]
    gone = [s for s in stems if not {f"{s}.py", f"{s}/__init__.py"} & theirs.keys() and "/" in s]
    names = [*gone, *(stem.removeprefix("src/").replace("/", ".") for stem in gone)]
    if not names:
        return
    listed = git(project, "ls-files", "-z", "*.py", "*dvc.yaml").decode().split("\0")
    for path in filter(None, listed):
        content = (project / path).read_bytes()
        text = "" if content == theirs.get(path) else content.decode(errors="replace")
        if found := re.search(rf"\b({'|'.join(map(re.escape, names))})\b", text):
            yield f"{path} uses {found[0]}, which has moved or gone. Update it."


def _report_retired_settings(project: Path) -> Iterator[str]:
    for file in [project / "params.yaml", *project.glob("data/catalog/*/defaults.yaml")]:
        if re.search(rb"\bedition: *1\b", _read_if_exists(file) or b""):
            yield f"{file.relative_to(project)} asks for edition 1, which has gone. Remove it."


def _read_project_name(project: Path) -> str:
    pyproject = _read_if_exists(project / "pyproject.toml") or b""
    given = re.search(rb'^name = "(.*)"', pyproject, re.MULTILINE)
    return given[1].decode() if given and given[1] != b"samebits" else project.name


def _read_if_exists(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _content_id(content: bytes | None) -> str | None:
    return None if content is None else blob_id(content)
