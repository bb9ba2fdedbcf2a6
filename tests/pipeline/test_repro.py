"""The same bytes from a fresh clone, and no stage run without need."""

import csv
import json
import re

import numpy as np
import pytest

import samebits
from tests.support.machines import ALL_AT_ONCE, OTHER_MACHINES
from tests.support.projects import STAGES, Project, stages_run

WEIGHTS = "results/model/weights.npz"


@pytest.mark.parametrize(
    "machine",
    [
        pytest.param({}, id="this one"),
        pytest.param(ALL_AT_ONCE, id="all at once"),
        *(pytest.param(env, id=id, marks=pytest.mark.slow) for id, env in OTHER_MACHINES.items()),
    ],
)
def test_a_fresh_clone_rebuilds_the_committed_lock(tmp_path, machine):
    clone = Project.from_checkout(tmp_path / "clone")
    env = {"OMP_NUM_THREADS": "2"} | machine
    assert stages_run(clone.dvc("repro", "--force", env=env)) == STAGES
    assert clone.git("status", "--porcelain") == "", clone.git("diff")


@pytest.mark.extended
def test_native_is_the_control_that_differs(project):
    project.set({"train.arithmetic": "native"})
    found = []
    for env in ({}, {}, ALL_AT_ONCE):
        project.dvc("repro", "--force", "--single-item", "train", env=env)
        found.append((project / WEIGHTS).read_bytes())
    assert found[0] == found[1] != found[2]


@pytest.mark.extended
def test_only_what_changed_runs(project):
    start = project.locked()
    assert stages_run(project.dvc("repro")) == []
    for name in ("data/catalog/mnist/defaults.yaml", "data/catalog/digits/source/source.yaml"):
        (project / name).write_text((project / name).read_text() + "# edited\n")
    assert stages_run(project.dvc("repro")) == []

    output = project.dvc("exp", "run", "-S", "train.lr=1e-6", "--name", "slow")
    assert stages_run(output) == ["train", "evaluate"]
    assert "overrides: train.lr=1e-06 train.epochs=2" in output
    shown = {
        row["Experiment"]: row
        for row in csv.DictReader(project.dvc("exp", "show", "--csv").splitlines())
    }
    assert float(shown["slow"]["used.train.lr"]) == 1e-6
    assert shown["slow"]["used.train.optimizer"] == "adamw"  # blank in params.yaml

    assert stages_run(project.dvc("exp", "run", "-S", "dataset=digits")) == STAGES
    back = project.dvc("exp", "run", "-S", "dataset=ionosphere", "-S", "train.lr=null")
    assert stages_run(back) == []
    assert project.locked() == start


@pytest.mark.extended
def test_results_reach_dvc_and_the_python_api(project):
    project.set({"split.val": 0})
    project.dvc("repro")
    assert "test.accuracy" in project.dvc("metrics", "show")
    plots = json.loads(project.dvc("plots", "show", "--json"))
    names = "confusion", "samples", "roc", "calibration", "learning"
    pictures = {f"results/plots/{name}.svg" for name in names}
    assert set(plots["data"]) == {"Training loss", "Validation loss", *pictures}
    assert not plots.get("errors")
    current = samebits.load_outputs("test", project=project.root)
    assert np.array_equal(current.x, samebits.load("ionosphere", "test", val=0).x)


@pytest.mark.extended
def test_a_queued_experiment_runs_its_own_snapshot_of_the_code(project):
    code = project / "src/samebits/pipeline/split/stage.py"
    code.write_text(code.read_text() + "print('the snapshot was imported')\n")
    project.dvc("exp", "run", "--queue", "split")
    code.write_text("raise SystemExit('the live code was imported')\n")
    printed = project.dvc("exp", "run", "--run-all", env={"PYTHONPATH": str(project / "src")})
    assert "the snapshot was imported" in printed
    assert len(project.experiments()) == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+train.lrr=1", r"unknown key train\.lrr"),
        ("split.test=lots", r"split\.test is 'lots'"),
        ("train.lr=1e30", "NaN"),
        ("dataset=mnist", "could not get train-images"),
    ],
)
@pytest.mark.extended
def test_a_failure_is_one_message(project, override, message):
    output = project.dvc("exp", "run", "-S", override, fails=True)
    (line,) = re.findall(r"^error: .*", output, re.MULTILINE)
    assert re.search(message, line)
