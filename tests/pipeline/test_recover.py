"""Kills inside DVC's own bookkeeping. What a stage does plays no part, so one copies two files."""

import re
import shutil
import signal
import sys
import time

import pytest

from samebits.scaffold.recover.repository import BACKUP
from tests.support.crashes import changes, kill_at
from tests.support.projects import CHECKOUT, Project, kill

pytestmark = pytest.mark.extended

FILES = {
    "dvc.yaml": "stages: {copy: {cmd: mkdir out && cat params.yaml code > out/both, "
    "deps: [code], params: [p], outs: [out]}}",
    "params.yaml": "p: 1\n",
    "code": "one\n",
    "old": "old\n",
    "data/catalog/empty": "",
}
EXPERIMENT = ["exp", "run", "--name", "killed", "-S", "p=2"]
COMMANDS = {"repro": ["repro"], "temp": [*EXPERIMENT, "--temp"], "workspace": EXPERIMENT}
# For the short form: the command, the signal, whether there are edits, a pattern for the change,
# and which of its matches.
MOMENTS = {
    "the lock file is empty": ("repro", "KILL", True, r"^write.*/rwlock>", 0),
    "a run-cache entry is empty": ("repro", "KILL", True, r"chmod.*/runs/\w\w/", 0),
    "params.yaml is empty": ("temp", "KILL", False, r"^write.*/params\.yaml>", 0),
    "the edits are in the stash": ("temp", "INT", True, r"^rename.*refs/stash\.lock", 0),
    "git would drop the result": ("temp", "KILL", False, r"^link.*/shallow\.lock", 0),
    "HEAD is on the experiment": ("workspace", "KILL", False, r"^rename.*/killed\.lock", 0),
    "the edits are in the snapshot": ("workspace", "INT", True, r"^rename.*/HEAD\.lock", 2),
}

needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")


@pytest.fixture(scope="module")
def template(tmp_path_factory, isolated):
    """With a stash of the user's own, which must stay."""
    toy = Project(tmp_path_factory.mktemp("toy"))
    for name, text in FILES.items():
        (toy / name).parent.mkdir(parents=True, exist_ok=True)
        (toy / name).write_text(text)
    shutil.copytree(
        CHECKOUT / ".dvc", toy / ".dvc", ignore=shutil.ignore_patterns("cache", "tmp", "*.local")
    )
    toy.git("init", "-q", "-b", "main")
    toy.dvc("repro")
    toy.commit()
    (toy / "old").write_text("put aside\n")
    toy.git("stash")
    return toy


@pytest.fixture
def toy(template, tmp_path):
    return template.copy(tmp_path / "toy")


def edit(toy):
    (toy / "code").write_text("two\n")
    (toy / "old").unlink()
    (toy / "new").write_text("new\n")
    toy.git("add", "new")


def state(toy):
    names = [*FILES, "new", "dvc.lock", "out/both"]
    return {
        "files": {name: (toy / name).read_text() for name in names if (toy / name).exists()},
        "changed": sorted(line[3:] for line in toy.git("status", "--porcelain").splitlines()),
        "branch": toy.git("branch", "--show-current"),
        "stashes": toy.git("stash", "list", "--format=%H"),
        "experiments": {name: toy.locked(commit) for name, commit in toy.experiments().items()},
    }


def check_kills(toy, tmp_path, how, name, choose):
    command = [sys.executable, "-B", "-m", "dvc", *COMMANDS[how]]
    whole = toy.copy(tmp_path / "whole")
    chosen = choose(changes(whole, command, tmp_path / "trace"))
    expected, wrong, stopped = state(whole), {}, 0
    for place, change in enumerate(chosen):
        killed = toy.copy(tmp_path / f"killed{place}")
        stopped += kill_at(change, killed, command, name)
        killed.samebits("recover")
        if not killed.experiments():
            killed.dvc(*COMMANDS[how])
        if (found := state(killed)) != expected:
            wrong[place, change] = {key: found[key] for key in found if found[key] != expected[key]}
    print(f"{stopped} of {len(chosen)} signals stopped DVC")
    assert not wrong, str(wrong)
    assert stopped > 0.8 * len(chosen)  # libgit2 swallows a Ctrl-C that comes in a callback


@needs_strace
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_run_killed_inside_dvc_ends_as_one_never_killed(toy, tmp_path, moment):
    how, name, edited, pattern, place = MOMENTS[moment]

    def the_one(found):
        return [[change for change in found if re.search(pattern, change.line)][place]]

    if edited:
        edit(toy)
    check_kills(toy, tmp_path, how, name, the_one)


@needs_strace
@pytest.mark.slow
@pytest.mark.parametrize("name", ["KILL", "INT"])
@pytest.mark.parametrize("how", COMMANDS)
def test_a_kill_at_every_change_to_the_disk(toy, tmp_path, how, name):
    def without_repeats(found):
        again = [change for change in found if ".dvc/tmp/rwlock" in change.line][2:]
        return [change for change in found if change not in again]

    edit(toy)
    check_kills(toy, tmp_path, how, name, without_repeats)


@needs_strace
def test_edits_made_after_the_kill_are_kept_in_a_ref(toy, tmp_path):
    edit(toy)
    command = [sys.executable, "-B", "-m", "dvc", *COMMANDS["temp"]]
    found = changes(toy.copy(tmp_path / "whole"), command, tmp_path / "trace")
    kill_at(next(change for change in found if "HEAD.lock" in change.line), toy, command)
    assert (toy / "code").read_text() == "one\n"
    (toy / "code").write_text("three\n")
    assert BACKUP in toy.samebits("recover")
    assert ((toy / "code").read_text(), toy.git("show", f"{BACKUP}:code")) == ("two\n", "three\n")


def test_a_cut_lock_file_is_replaced(toy):
    whole = (toy / "dvc.lock").read_text()
    (toy / "dvc.lock").write_text(whole[: whole.index("deps:") + 3])
    assert "dvc.lock" in toy.dvc("repro", fails=True)
    toy.samebits("recover")
    assert (toy / "dvc.lock").read_text() == whole


def test_the_users_own_state_is_left_alone(toy):
    toy.git("checkout", "-q", "--detach")
    assert toy.samebits("recover") == "Nothing to mend.\n"
    toy.commit()
    edit(toy)
    toy.dvc("exp", "run", "--queue", "--name", "waiting")
    before = state(toy), toy.git("for-each-ref")
    assert toy.samebits("recover") == "Nothing to mend.\n"
    assert (state(toy), toy.git("for-each-ref")) == before


def test_a_running_dvc_keeps_its_locks(toy):
    (toy / "dvc.yaml").write_text("stages: {wait: {cmd: touch started && sleep 60, outs: [out]}}")
    process = toy.start("dvc", "repro")
    try:
        while not (toy / "started").exists():
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.05)
        assert f"(process {process.pid})" in toy.samebits("recover", fails=True)
        assert str(process.pid) in (toy / ".dvc/tmp/rwlock").read_text()
    finally:
        kill(process, signal.SIGKILL)
