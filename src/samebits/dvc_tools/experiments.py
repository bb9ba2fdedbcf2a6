"""Where git keeps DVC's experiments: a ref for each, under the commit that it started from."""

from dataclasses import dataclass
from pathlib import Path

from samebits.dvc_tools.git_and_dvc import git


@dataclass(frozen=True)
class ExperimentRef:
    name: str
    commit: str
    baseline: str


def experiment_ref(baseline: str, name: str) -> str:
    return f"refs/exps/{baseline[:2]}/{baseline[2:]}/{name}"


def list_experiments(project: Path) -> list[ExperimentRef]:
    """Return the project's experiments, newest first."""
    form = "--format=%(objectname)/%(refname:lstrip=2)"
    lines = git(project, "for-each-ref", "--sort=-committerdate", form, "refs/exps/??/*/*")
    parts = (line.split("/") for line in lines.decode().splitlines())
    return [ExperimentRef(name, commit, start + rest) for commit, start, rest, name in parts]
