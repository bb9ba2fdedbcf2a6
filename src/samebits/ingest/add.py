"""`samebits add`: put a user's data in the project's catalog."""

import logging
import re
import shutil
import tempfile
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import remove
from samebits.dvc_tools.git_and_dvc import dvc, git
from samebits.ingest.draft import AddOptions, draft_entry
from samebits.ingest.summary import summarise
from samebits.pipeline.evaluate.pitfalls import find_pitfalls
from samebits.pipeline.filter.stage import filter_splits
from samebits.pipeline.split.stage import split_rows
from samebits.project.catalog import CATALOG
from samebits.project.settings import Settings

log = logging.getLogger(__name__)

# It must stay text in `-S dataset=NAME`, and be one folder on every system.
_NAME = re.compile(
    r"(?!(?i:true|false|null|nan|inf|[\d_e-]+|0[xob].*)$)[A-Za-z0-9][\w-]{0,63}", re.A
)


def add(project: Path, name: str, origin: str, asked: AddOptions, *, force: bool = False) -> str:
    """Return a summary of what was inferred. On any error, the catalog stays as it was."""
    if not _NAME.fullmatch(name):
        raise SamebitsError(
            f"{name!r} cannot name a dataset. Use a word of letters, digits, - and _, like my_data."
        )
    final = project / CATALOG / name
    if final.exists() and not force:
        raise SamebitsError(
            f"{CATALOG / name} exists. Choose another name, or replace it with --force."
        )
    (project / ".samebits").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=project / ".samebits") as scratch:
        made = draft_entry(name, origin, asked, Path(scratch))
        settings = Settings(made.defaults, {})
        splits, used = split_rows(made.decoded, settings)
        found = filter_splits(made.decoded, splits, settings, used)
        said = "\n".join(summarise(made.decoded, found, made.defaults))
        warnings = find_pitfalls(made.decoded, found.preprocessing, found.rows, found.use)
        _install(project, made.folder, final, made.local_file)
    for message in warnings:
        log.warning("%s", message)
    return (
        f"{said}\n\nCorrect any of this in {CATALOG / name}/defaults.yaml, "
        "or add it again with --force.\n"
        "Commit that folder before you queue or sweep runs. To train now:\n"
        f"  dvc exp run -S dataset={name}"
    )


def _install(project: Path, made: Path, final: Path, data: str | None) -> None:
    """Add the data to DVC, and the rest to git's index. On failure, restore the old entry."""
    old = made.with_name(".replaced")
    if final.exists():
        shutil.move(final, old)
    try:
        shutil.move(made, final)
        if data:
            file = str(final / "source" / data)
            # DVC refuses a file that git tracks, as it does a bundled dataset's.
            git(project, "rm", "--cached", "--quiet", "--ignore-unmatch", file)
            dvc(project, "add", "--quiet", file)
        git(project, "add", "--", str(final))
    except BaseException:
        remove(final)
        if old.exists():
            shutil.move(old, final)
        raise
