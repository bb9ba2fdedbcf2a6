"""The git calls that `samebits recover` makes."""

import re
from dataclasses import dataclass
from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.dvc_tools.git_and_dvc import git, git_path

BACKUP = "refs/samebits/before-recover"


@dataclass(frozen=True)
class LogEntry:
    time: int
    commit: str
    message: str


class Repository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def git(self, *arguments: str) -> str:
        return git(self.folder, *arguments).decode(errors="replace").strip()

    def path(self, name: str) -> Path:
        return git_path(self.folder, name)

    def resolve(self, name: str) -> str | None:
        try:
            return self.git("rev-parse", "--verify", "--quiet", name)
        except SamebitsError:
            return None

    def locks(self) -> list[Path]:
        folders = {self.path("HEAD").parent, self.path("config").parent}
        patterns = ("*.lock", "refs/**/*.lock", "logs/**/*.lock")
        return [path for folder in folders for pattern in patterns for path in folder.glob(pattern)]

    def reflog(self, ref: str) -> list[LogEntry]:
        """Return the entries, newest first."""
        if not self.resolve(ref):
            return []
        lines = self.git("log", "--walk-reflogs", "--date=unix", "--format=%gd %H %gs", ref, "--")
        found = re.findall(r"^\S+@\{(\d+)\} (\w+) ?(.*)", lines, re.MULTILINE)
        return [LogEntry(int(time), commit, message) for time, commit, message in found]

    def restore(self, files: str, index: str) -> None:
        """Make the tracked files those of one commit, and the index that of another.

        The user may have edited them since the kill, so they go to `BACKUP` first.
        """
        top = self.folder / self.git("rev-parse", "--show-cdup")
        changed = git(top, "diff", "--name-only", "--no-renames", "-z", "HEAD", files, "--")
        git(top, "update-index", "--add", "--remove", "-z", "--stdin", feed=changed)
        if present := self.git("stash", "create"):
            self.git("update-ref", "--create-reflog", BACKUP, present)
        self.git("read-tree", "--reset", "-u", files)
        self.git("read-tree", index)
