"""The tracked files as a sweep found them. Later edits reach none of its runs."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dvc.repo import Repo

from samebits.dvc_tools.experiments import experiment_ref, list_experiments
from samebits.dvc_tools.git_and_dvc import git, git_line, git_path
from samebits.project.catalog import CATALOG


@dataclass(frozen=True)
class Snapshot:
    project: Path
    head: str
    tree: str

    @classmethod
    def take(cls, project: Path) -> "Snapshot":
        """Snapshot the tracked files, and leave them and git's index as they are."""
        with tempfile.TemporaryDirectory() as scratch:
            tree = _write_tree(project, Path(shutil.copy2(git_path(project, "index"), scratch)))
        return cls(project, git_line(project, "rev-parse", "HEAD"), tree)

    def edits(self, repo: Repo) -> bytes:
        """Return the diff of the stages' uncommitted inputs, but for settings and the catalog."""
        inputs = {f":(literal){dep.fs_path}" for dep in repo.index.deps if dep.is_in_repo}
        places = "src", "stages", "*dvc.yaml", "*.dvc", *inputs, ":!params.yaml", f":!{CATALOG}"
        return git(self.project, "diff", self.head, self.tree, "--binary", "--", *places)

    def finished_names(self) -> set[str]:
        """Return the names of the experiments that its commit has."""
        return {
            found.name for found in list_experiments(self.project) if found.baseline == self.head
        }

    def record(self, name: str, folder: Path) -> None:
        """Make the tracked files of `folder`, a checkout of the snapshot, an experiment."""
        tree = _write_tree(folder, folder / ".git/index")
        wanted = f"{tree}\n^{self.tree}\n".encode()
        pack = git(folder, "pack-objects", "--revs", "--stdout", "-q", feed=wanted)
        git(self.project, "unpack-objects", "-q", feed=pack)
        options = "--no-gpg-sign", "-p", self.head, "-m", f"dvc: commit experiment {name}"
        commit = git_line(self.project, "commit-tree", *options, tree)
        git(self.project, "update-ref", experiment_ref(self.head, name), commit)


def _write_tree(folder: Path, index: Path) -> str:
    variables = {"GIT_INDEX_FILE": str(index)}
    git(folder, "add", "--update", variables=variables)
    return git_line(folder, "write-tree", variables=variables)


@contextmanager
def data_committed(repo: Repo) -> Iterator[None]:
    """Within the block, the .dvc files name the user's data as it is now, and the cache has it."""
    sources = [Path(stage.path) for stage in repo.index.stages if stage.is_data_source]
    before = {path: path.read_bytes() for path in sources}
    try:
        if sources:
            repo.commit(force=True, allow_missing=True, data_only=True, relink=False)
        yield
    finally:
        for path, content in before.items():
            if path.read_bytes() != content:
                path.write_bytes(content)
