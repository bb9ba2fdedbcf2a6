"""Kills, full disks, and experiments that run at the same time."""

import os
import random
import shutil
import signal
import sys
import time
from contextlib import suppress

import pytest

from samebits.storage import file_digest, read_yaml
from samebits.train import stage
from samebits.train.checkpoint import Checkpoint
from tests.support.datasets import CATALOG, run_stages, small_copy
from tests.support.projects import STAGES, folder_hash, follow, run

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
COMMANDS = {"repro": ("repro",), "temp": ("exp", "run", "--temp", "--name", "killed")}


def checkpoints(project):
    return {path.stat().st_mtime_ns for path in project.root.glob(".samebits/checkpoints/*.npz")}


def await_checkpoint(project, process):
    before = checkpoints(project)
    while not checkpoints(project) - before:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)


def kill(process, number):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)
    return process.communicate(timeout=60)[0]


def finish_and_compare(project, how, tmp_path):
    output = project.dvc(*COMMANDS[how], env={"OMP_NUM_THREADS": "2"})
    assert not checkpoints(project)
    found = project.locked(project.experiments()["killed"] if how == "temp" else None)
    params = read_yaml(project / "params.yaml")
    run_stages(CATALOG / params["dataset"], tmp_path, train=params["train"])
    assert found["results/model"] == folder_hash(tmp_path / "results/model")
    assert found["results/history.csv"] == file_digest(tmp_path / "results/history.csv", "md5")
    return output


@pytest.mark.parametrize(("how", "signals"), [("repro", SIGNALS), ("temp", SIGNALS[:1])])
def test_training_resumes_after_a_signal(project, tmp_path, how, signals):
    project.set({"train.epochs": 700 if how == "repro" else 350})
    project.commit()
    for number in signals:
        process = project.start("dvc", *COMMANDS[how], env={"OMP_NUM_THREADS": "1"})
        await_checkpoint(project, process)
        assert "Traceback" not in kill(process, number)
    assert "resuming after epoch" in finish_and_compare(project, how, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("how", COMMANDS)
def test_twenty_kills_at_random_moments(project, tmp_path, how):
    project.set({"dataset": "digits", "train.epochs": 900})
    project.commit()
    chance = random.Random(0)
    for count in range(20):
        threads = {"OMP_NUM_THREADS": chance.choice("12")}
        process = project.start("dvc", *COMMANDS[how], env=threads)
        if count < 12:  # in DVC or a stage before training
            time.sleep(chance.uniform(1, 5))
        else:
            await_checkpoint(project, process)
            time.sleep(chance.uniform(0, 1.2))
        assert process.poll() is None, process.communicate()[0]
        kill(process, chance.choice(SIGNALS))
        follow("If DVC itself was killed", project, BRANCH="main")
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
    class Kept(Checkpoint):
        def __init__(self, path):
            super().__init__(path, every_seconds=0)

        def discard(self):
            pass

    code = shutil.copytree(CATALOG.parents[1] / "src/samebits", tmp_path / "samebits")
    monkeypatch.setattr(stage, "Checkpoint", Kept)
    monkeypatch.setattr(stage, "__file__", str(code / "train/stage.py"))
    run_stages(CATALOG / "ionosphere", tmp_path, train={"epochs": 3})
    capsys.readouterr()
    if change is None:
        (code / "train/model.py").write_text("edited")
    run_stages(CATALOG / "ionosphere", tmp_path, **{"train": {"epochs": 3}} | (change or {}))
    assert ("epoch 1/3" not in capsys.readouterr().out) == resumes


@pytest.mark.parametrize("how", ["full", "killed"])
def test_a_stage_stopped_while_writing_leaves_nothing_finished(project, how):
    """A file size limit fails a write as a full disk does, or kills the process in mid-write."""
    code = (
        "import resource, runpy, signal, sys;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700));"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        f"signal.signal(signal.SIGXFSZ, signal.SIG_{'IGN' if how == 'full' else 'DFL'});"
        "runpy.run_module('stages.' + sys.argv[1])"
    )
    outputs = [
        "data/raw",
        "data/decoded",
        "data/split",
        "data/filtered",
        "results/model",
        "results/plots",
    ]
    for name, output in reversed(list(zip(STAGES, outputs, strict=True))):
        shutil.rmtree(project / output)
        (project / ".samebits/log.txt").unlink(missing_ok=True)
        printed = run(project.root, sys.executable, "-Bc", code, name, fails=True)
        assert how == "killed" or "free disk space" in printed
        assert not (project / output).exists()
    assert len(list(project.root.glob("*/*.partial"))) == (6 if how == "killed" else 0)
    project.dvc("repro", "--force")
    assert project.git("status", "--porcelain") == ""
    assert not list(project.root.glob("*/*.partial"))


@pytest.mark.slow  # not yet reliable: one of the four is sometimes missing afterwards
def test_four_experiments_at_once_from_a_cold_store(project, server, tmp_path):
    small = small_copy("mnist", tmp_path / "small", server)
    shutil.copy(small / "source/source.yaml", project / "data/catalog/mnist/source")
    project.set({"dataset": "mnist", "train.hidden": [8]})
    project.commit()
    for seed in range(4):
        project.dvc("exp", "run", "--queue", "--name", f"seed{seed}", "-S", f"train.seed={seed}")
    project.dvc("exp", "run", "--run-all", "--jobs", "4")
    assert len(server.requests) == 4  # one for each file
    for seed in range(4):
        run_stages(small, tmp_path, train={"epochs": 2, "hidden": [8], "seed": seed})
        commit = project.experiments()[f"seed{seed}"]
        assert project.locked(commit)["results/model"] == folder_hash(tmp_path / "results/model")
