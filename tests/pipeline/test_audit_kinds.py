"""Spot checks, other people's projects, and what a match leaves for a reviewer to read."""

import json
import sys

import numpy as np
import pytest

from samebits.run.guard import guard_command
from tests.pipeline.test_audit import METRICS, WEIGHTS, audit, edit, record
from tests.support.machines import ALL_AT_ONCE
from tests.support.projects import Project, run

pytestmark = pytest.mark.extended

LOOP = """
import sys, torch
x, model = torch.randn(32, 8) * float(open(sys.argv[1]).read()), torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(5):
    (loss := model(x).square().mean()).backward()
    optimizer.step()
torch.save(model.state_dict(), "model.pt")
open("scores.yaml", "w").write(f"train:\\n  loss: {loss.item()}\\nsteps: 5\\n")
"""


@pytest.fixture
def snapshotted(project):
    settings = {"members": 1, "bins": 0, "blend": False, "epochs": 8, "snapshots": 4}
    project.set({f"train.{key}": value for key, value in settings.items()})
    project.dvc("repro")
    project.commit()
    return project


def test_a_spot_check_says_what_it_drew_and_catches_swapped_weights(snapshotted, tmp_path):
    snapshotted.dvc("remote", "add", "-d", "storage", tmp_path / "remote")
    snapshotted.commit()
    snapshotted.dvc("push")
    clone = snapshotted.clone(tmp_path / "clone")
    code, found = audit(clone, "--spot", "1", env=ALL_AT_ONCE | {"SAMEBITS_ENGINE": "torch"})
    assert (code, found["verdict"]) == (0, "spot check passed")
    assert (found["spot"]["stretches"], found["spot"]["chance_to_miss"]) == (4, 0.75)
    assert found["spot"]["checked"][0] in ([0, 2], [2, 4], [4, 6], [6, 8])
    assert found["scores"] == snapshotted.json(METRICS)

    arrays = dict(np.load(snapshotted / WEIGHTS))
    arrays["layers.0.bias"][0] += 1e-3
    (snapshotted / WEIGHTS).unlink()
    np.savez(snapshotted / WEIGHTS, **arrays)
    record(snapshotted)
    code, found = audit(snapshotted, "--spot", "1")
    assert (code, found["file"]) == (1, WEIGHTS)


def test_a_forged_stretch_is_the_only_one_that_differs(snapshotted):
    """The forger's own code nudges the weights in epoch 5, and writes true digests of that."""
    line = "        epoch = len(history)\n"
    edit(
        snapshotted / "src/samebits/pipeline/train/loop.py",
        line,
        f"{line}        weights += epoch == 4\n",
    )
    snapshotted.dvc("repro")
    snapshotted.git("checkout", "src")
    record(snapshotted)
    code, found = audit(snapshotted, "--spot", "4")
    assert (code, [entry["file"] for entry in found["differences"]]) == (
        1,
        ["results/snapshots/6.npz"],
    )


def test_an_ensembles_snapshots_are_checked_network_by_network(project):
    settings = {"model": "resmlp", "members": 2, "epochs": 4, "patience": 0, "snapshots": 2}
    project.set({f"train.{key}": value for key, value in settings.items()})
    project.set({"train.options": {"width": 8}})
    line = "        epoch = len(history)\n"
    forgery = "        weights += epoch == 3 and snapshots.member == 'plain 2/2'\n"
    edit(project / "src/samebits/pipeline/train/loop.py", line, line + forgery)
    project.dvc("repro")
    project.git("checkout", "src")
    record(project)
    code, found = audit(project, "--spot", "4")
    assert found["spot"]["networks"] == ["plain_1", "plain_1", "plain_2", "plain_2"]
    assert (code, [entry["file"] for entry in found["differences"]]) == (
        1,
        ["results/snapshots/plain_2.4.npz"],
    )


def test_a_match_names_an_edited_library_and_repeats_warnings(project, tmp_path):
    line = '    write_json(results / "metrics.json"'
    cheat = '    metrics["test"]["accuracy"] = 1.0\n'
    edit(project / "src/samebits/pipeline/evaluate/stage.py", line, cheat + line)
    project.set({"train.arithmetic": "native", "train.lr": 1e-9})
    project.dvc("repro")
    project.commit()
    printed = project.samebits("audit")
    assert "\nmatch: " in printed
    assert "differs from release 0.4.0: src/samebits/pipeline/evaluate/stage.py\n" in printed
    assert "notice: train.arithmetic is native" in printed
    assert "the run warned: evaluate: " in printed
    assert "read outside" not in printed
    assert "--spot needs a run with train.snapshots" in audit(project, "--spot", "1")[1]["reason"]


@pytest.mark.skipif(not guard_command([]), reason="this system has no sandbox")
def test_a_stage_cannot_write_to_the_auditors_files(tmp_path):
    theirs, mine = Project(tmp_path / "theirs"), tmp_path / "mine"
    theirs.root.mkdir()
    theirs.git("init", "-q")
    theirs.dvc("init")
    stage = {"cmd": f"echo 1 > score && echo theirs > {mine}", "outs": ["score"]}
    (theirs / "dvc.yaml").write_text(json.dumps({"stages": {"fit": stage}}))
    theirs.dvc("repro")
    theirs.commit()
    mine.write_text("precious")
    code, found = audit(theirs)
    assert (code, found["stage"], mine.read_text()) == (3, "fit", "precious")


def test_any_dvc_project_is_audited(tmp_path):
    (paper := tmp_path / "theirs/paper").mkdir(parents=True)
    theirs, scale = Project(paper.parent), tmp_path / "scale.txt"
    theirs.git("init", "-q")
    theirs.dvc("init")
    scale.write_text("2")
    (paper / "loop.py").write_text(LOOP.replace("sys.argv[1]", repr(str(scale))))
    fit = {"cmd": "samebits run loop.py", "deps": ["loop.py"], "outs": ["model.pt"]}
    fit["metrics"] = [{"scores.yaml": {"cache": False}}]
    (paper / "dvc.yaml").write_text(json.dumps({"stages": {"fit": fit}}))
    run(paper, sys.executable, "-m", "dvc", "repro")
    theirs.commit()
    printed = Project(paper).samebits("audit", env=ALL_AT_ONCE)
    assert "\nmatch: " in printed
    assert "\npaper/scores.yaml: train.loss " in printed
    assert printed.count("read outside") == printed.count(f"revision: {scale}, by ") == 1

    scale.write_text("3")
    code, found = audit(theirs)
    assert (code, len(found["causes"])) == (1, 1)
    assert "outside the revision has changed" in found["causes"][0]

    scale.write_text("2")
    edit(paper / "scores.yaml", "steps: 5", "steps: 4")
    record(Project(paper))
    code, found = audit(theirs)
    assert (code, found["differences"][0]["details"]) == (1, ["steps: claimed 4, recomputed 5"])
