"""Kills and full disks."""

import os
import random
import shutil
import signal
import sys
import time

import pytest

from samebits.base.storage import file_digest, remove
from samebits.base.yaml12 import read_yaml
from samebits.pipeline.train import checkpoint
from samebits.pipeline.train.checkpoint import Checkpoint
from tests.support.datasets import CATALOG, run_stages
from tests.support.projects import STAGES, folder_hash, follow, kill, run

pytestmark = pytest.mark.extended

SLOWLY = {"SAMEBITS_ENGINE": "torch"}  # a replayed run would be done before a checkpoint is due
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
COMMANDS = {"repro": ("repro",), "temp": ("exp", "run", "--temp", "--name", "killed")}


def checkpoints(project):
    return {path.stat().st_mtime_ns for path in project.root.glob(".samebits/checkpoints/*.npz")}


def trainings(project):
    return (project / ".samebits/log.txt").read_text().count(" training ")


def await_checkpoint(project, process):
    """Checkpoints come by the clock. Pausing the run makes one due, however fast the machine."""
    before, started = checkpoints(project), trainings(project)
    while not checkpoints(project) - before:
        assert process.poll() is None, process.communicate()[0]
        if trainings(project) > started:
            os.killpg(process.pid, signal.SIGSTOP)
            time.sleep(0.5)
            os.killpg(process.pid, signal.SIGCONT)
        time.sleep(0.05)


def finish_and_compare(project, how, tmp_path):
    output = project.dvc(*COMMANDS[how], env={"OMP_NUM_THREADS": "2"})
    assert not checkpoints(project)
    found = project.locked(project.experiments()["killed"] if how == "temp" else None)
    params = read_yaml(project / "params.yaml")
    run_stages(CATALOG / params["dataset"], tmp_path, train=params["train"])
    assert found["results/model"] == folder_hash(tmp_path / "results/model")
    assert found["results/history.csv"] == file_digest(tmp_path / "results/history.csv", "md5")
    return output


@pytest.mark.parametrize(
    ("how", "signals"),
    [("repro", SIGNALS), pytest.param("temp", SIGNALS[:1], marks=pytest.mark.slow)],
)
def test_training_resumes_after_a_signal(project, tmp_path, how, signals):
    project.set({"train.epochs": 100})
    project.commit()
    for number in signals:
        process = project.start("dvc", *COMMANDS[how], env=SLOWLY | {"OMP_NUM_THREADS": "1"})
        await_checkpoint(project, process)
        assert "Traceback" not in kill(process, number)
    assert "resuming after epoch" in finish_and_compare(project, how, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("how", COMMANDS)
def test_twenty_kills_at_random_moments(project, tmp_path, how):
    """The settings are an uncommitted edit, which no kill may lose."""
    project.set({"dataset": "digits", "train.epochs": 900})
    params, chance = (project / "params.yaml").read_bytes(), random.Random(0)
    for count in range(20):
        threads = {"OMP_NUM_THREADS": chance.choice("12")}
        process = project.start("dvc", *COMMANDS[how], env=SLOWLY | threads)
        if count < 14:  # in DVC, an early stage, or the start of training
            time.sleep(chance.uniform(0.5, 2 + count / 2))
        else:
            await_checkpoint(project, process)
            time.sleep(chance.uniform(0, 1.2))
        assert process.poll() is None, process.communicate()[0]
        kill(process, chance.choice(SIGNALS))
        print(count, follow("If DVC itself was killed", project))
        assert (project / "params.yaml").read_bytes() == params
    assert "resuming after epoch" in finish_and_compare(project, how, tmp_path)


@pytest.mark.parametrize(
    ("change", "resumes"),
    [
        ({}, True),
        ({"train": {"epochs": 3, "lr": 0.1}}, False),
        ({"split": {"seed": 1}}, False),
        (None, False),
    ],
    ids=["nothing", "a setting", "the data", "the code"],
)
def test_a_checkpoint_serves_only_its_own_run(tmp_path, monkeypatch, capsys, change, resumes):
    class Eager(Checkpoint):
        def __init__(self, path):
            super().__init__(path, every_seconds=0)

    copy = shutil.copytree(CATALOG.parents[1] / "src/samebits", tmp_path / "samebits")
    monkeypatch.setattr(checkpoint, "Checkpoint", Eager)
    monkeypatch.setattr("samebits.project.catalog.template", lambda: CATALOG.parents[1])
    monkeypatch.setattr(checkpoint.Checkpoints, "discard", lambda self: None)
    monkeypatch.setattr("samebits.project.catalog.PACKAGE", copy)
    run_stages(CATALOG / "ionosphere", tmp_path, train={"epochs": 3})
    capsys.readouterr()
    if change is None:
        (copy / "nn/losses.py").write_text("edited")
    run_stages(CATALOG / "ionosphere", tmp_path, **{"train": {"epochs": 3}} | (change or {}))
    assert ("epoch 3/3" not in capsys.readouterr().out) == resumes


@pytest.mark.slow
def test_a_stage_stopped_while_writing_leaves_nothing_finished(project):
    """A file size limit fails a write as a full disk does, or kills the process in mid-write."""
    code = (
        "import resource, runpy, signal, sys;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700));"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        "signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]));"
        "runpy.run_module('stages.' + sys.argv[1])"
    )
    project.set({"train.members": 1, "train.bins": 0})  # or a member's checkpoint is written first
    project.dvc("repro")
    project.commit()
    outputs = [
        "data/raw",
        "data/decoded",
        "data/split",
        "data/filtered",
        "results/model",
        "results/predictions.csv",
    ]
    for name, output in reversed(list(zip(STAGES, outputs, strict=True))):
        remove(project / output)
        for handler, killed in (("SIG_IGN", False), ("SIG_DFL", True)):
            (project / ".samebits/log.txt").unlink(missing_ok=True)
            printed = run(project.root, sys.executable, "-Bc", code, name, handler, fails=True)
            assert killed or "free disk space" in printed
            assert "data/catalog" not in printed  # fetch's source is not what failed
            assert not (project / output).exists()
            assert (project / f"{output}.partial").exists() == killed
    project.dvc("repro", "--force")
    assert project.git("status", "--porcelain") == ""
    assert not list(project.root.glob("*/*.partial"))
