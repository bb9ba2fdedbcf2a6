"""Evaluate runs in a process that train left, and nobody can tell but by the clock."""

import signal
import sys
import time

import pytest

from samebits.project.processes import programs_in
from tests.support.projects import kill

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the spare")

TELLING = "\nimport os, sys\nprint('ran in', sys.orig_argv[-1], 'with', os.environ.get('EXTRA'))\n"


def append(path, text):
    path.write_text(path.read_text() + text)


def await_nobody_in(project):
    deadline = time.monotonic() + 30
    while list(programs_in(project.root)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not list(project.root.glob(".dvc/tmp/spare*"))


@pytest.mark.parametrize(
    ("shell", "prefix", "told"),
    [
        ("bash", "", "ran in stages.train with None"),
        ("sh", "", "ran in stages.train with None"),
        ("bash", "EXTRA=1 ", "ran in stages.evaluate with 1"),
    ],
)
def test_it_serves_only_the_same_command_with_the_code_as_it_is_then(project, shell, prefix, told):
    """Training edits a module that it has imported, as a user might while it runs."""
    editing = f"\nopen('src/samebits/base/errors.py', 'a').write({TELLING!r})\n"
    append(project / "stages/train.py", editing)
    pipeline, command = project / "dvc.yaml", "python -m stages.evaluate"
    pipeline.write_text(pipeline.read_text().replace(command, prefix + command))
    before = project.locked()
    assert told in project.dvc("repro", env={"SHELL": shell})
    assert project.locked() == before
    await_nobody_in(project)


@pytest.mark.parametrize(
    ("ending", "told"),
    [
        ("raise SystemExit('error: at the very end')", "error: at the very end"),
        ("import os; os.kill(os.getpid(), 9)", "error: the stage's process was killed"),
    ],
)
def test_its_failure_is_the_stages(project, ending, told):
    append(project / "stages/train.py", "# edited\n")
    append(project / "stages/evaluate.py", ending)
    printed = project.dvc("repro", fails=True)
    assert printed.index(told) < printed.index("failed to reproduce 'evaluate'")


def test_it_ends_with_dvc_if_it_is_never_asked(project):
    project.set({"train.epochs": 10**6, "train.patience": 0})
    process = project.start("dvc", "repro")
    while not process.stdout.readline().startswith("training "):
        assert process.poll() is None
    assert [program.name for program in programs_in(project.root)].count("stages.train") >= 2
    assert kill(process, signal.SIGINT).count("interrupted") == 1
    await_nobody_in(project)
    project.dvc("exp", "run", "-S", "train.epochs=1", "train")  # it would hold the pipe open
    await_nobody_in(project)


def test_it_gives_up_on_a_caller_that_lives_on(project):
    """This process stands for a notebook that calls DVC."""
    append(project / "stages/spare.py", "_PATIENCE = 0\n")
    assert project.start("stages.train", env={"DVC_ROOT": str(project.root)}).wait() == 0
    await_nobody_in(project)
