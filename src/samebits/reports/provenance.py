"""The commands that recompute and check the workspace's results."""

import json
import shlex
from itertools import compress
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.dvc_tools.experiments import list_experiments
from samebits.dvc_tools.git_and_dvc import dvc, git, git_line


def require_up_to_date(project: Path) -> None:
    if stale := json.loads(dvc(project, "status", "--json", "--with-deps", "evaluate")):
        raise SamebitsError(
            f"the results are missing or out of date (changed: {', '.join(stale)}). "
            "Run `dvc repro` first."
        )


def list_audit_commands(project: Path) -> tuple[list[str], bool]:
    """Return the commands, and whether they need changes that no commit holds yet.

    They name a commit only if its dvc.lock is the workspace's, since that is what an audit checks.
    """
    lock = git_line(project, "hash-object", "dvc.lock")
    head, known = git_line(project, "rev-parse", "HEAD"), list_experiments(project)
    asked = "".join(f"{commit}:./dvc.lock\n" for commit in (head, *(e.commit for e in known)))
    locks = git(project, "cat-file", "--batch-check=%(objectname)", feed=asked.encode())
    at_head, *in_experiments = (found == lock for found in locks.decode().splitlines())
    inputs = "src", "stages", "data/catalog", "dvc.yaml", "params.yaml"
    if at_head and not git(project, "status", "--porcelain", "--", *inputs):
        return [f"samebits audit {head}"], False
    for found in compress(known, in_experiments):
        pull = f"dvc exp pull origin {shlex.quote(found.name)}"
        return [f"{pull}  # once it is pushed", f"samebits audit {found.commit}"], False
    return ["samebits audit"], True
