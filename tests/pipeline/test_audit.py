"""`samebits audit` passes an honest commit, and catches and names each kind of false one."""

import hashlib
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support.machines import ALL_AT_ONCE, OTHER_MACHINES
from tests.support.projects import CHECKOUT, STAGES, stages_run

pytestmark = pytest.mark.extended

WEIGHTS, METRICS = "results/model/weights.npz", "results/metrics.json"
RELEASE = "583f6a2"


def audit(project, *arguments, env=None):
    """The exit code, and what `--json` printed."""
    process = project.start(
        "samebits", "audit", "--json", *arguments, env=env, stderr=subprocess.PIPE
    )
    printed, progress = process.communicate(timeout=600)
    assert "Traceback" not in progress
    return process.returncode, json.loads(printed)


def record(project):
    """What a forger does after an edit. DVC then calls everything up to date."""
    project.dvc("commit", "--force")
    project.commit()


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.unlink()
    path.write_text(text.replace(old, new, 1))


def files_of(project):
    paths = (path for path in project.root.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if "__pycache__" not in path.parts}


@pytest.mark.parametrize(
    "machine",
    [pytest.param(m, marks=[pytest.mark.slow] * (m != "scalar kernels")) for m in OTHER_MACHINES],
)
def test_an_honest_commit_passes_in_a_bare_clone(project, tmp_path, machine):
    clone = project.clone(tmp_path / "dépôt de Zoë", "--depth=1", "--no-local")
    code, found = audit(clone, env=OTHER_MACHINES[machine])
    assert (code, found["verdict"], found["matched"]) == (0, "match", ["check", *STAGES])
    assert found["scores"] == project.json(METRICS)
    assert found["weights_sha256"] == hashlib.sha256((project / WEIGHTS).read_bytes()).hexdigest()
    assert ("DEFAULT" in found["machine"]["device"]) == (machine == "scalar kernels")
    assert not (clone / "results").exists()
    assert (found["library"]["differing"], found["outside"]) == ([], [])


def test_an_edited_metric_is_named_in_a_fresh_clone(project, tmp_path):
    true = project.json(METRICS)["test"]["accuracy"]
    metrics = project.json(METRICS)
    metrics["test"]["accuracy"] = 0.9718
    (project / METRICS).unlink()
    (project / METRICS).write_text(json.dumps(metrics))
    project.dvc("remote", "add", "-d", "storage", tmp_path / "remote")
    record(project)
    project.dvc("push")
    printed = project.clone(tmp_path / "clone").samebits("audit", fails=True)
    assert f"first differs in stage evaluate, at {METRICS}" in printed
    assert f"test.accuracy: claimed 0.9718, recomputed {true} ({0.9718 - true:+.3g})" in printed
    assert "may have been edited" in printed


def test_swapped_weights_are_named_and_the_workspace_is_left_alone(project):
    arrays = dict(np.load(project / WEIGHTS))
    name = next(name for name, values in arrays.items() if values.ndim == 2)
    arrays[name][0, 1:4] += 0.25
    (project / WEIGHTS).unlink()
    np.savez(project / WEIGHTS, **arrays)
    record(project)
    project.set({"train.lr": 0.5})
    before = files_of(project)
    code, found = audit(project)
    assert (code, found["stage"], found["file"], found["first_epoch"]) == (
        1,
        "train",
        WEIGHTS,
        None,
    )
    assert found["differences"][0]["details"] == [
        f"{name}: 3 of {arrays[name].size:,} values differ, by up to 0.25; first at [0, 1]"
    ]
    assert "changed after training" in found["causes"][-1]
    after = files_of(project)
    assert [path for path in before | after if before.get(path) != after.get(path)] in (
        [],
        [project / ".git/index"],  # git refreshes the times in it
    )


def test_altered_decoded_data_is_named_with_or_without_the_claimed_file(project):
    path = project / "data/decoded/x.npy"
    x = np.load(path)
    x[7, 2] += 2
    path.unlink()
    np.save(path, x)
    record(project)
    code, found = audit(project)
    assert (code, found["stage"], found["file"]) == (1, "decode", "data/decoded/x.npy")
    assert (
        "1 of 11,934 values differ, by up to 2; first at [7, 2]"
        in found["differences"][0]["details"]
    )
    shutil.rmtree(project / ".dvc/cache")
    code, found = audit(project)
    assert (code, found["file"]) == (1, "data/decoded")
    assert "the project has no remote" in found["differences"][0]["details"][1]


def test_an_altered_source_file_is_named(project):
    name = "data/catalog/ionosphere/source/ionosphere.csv"
    edit(project / name, "0.99539", "0.19539")
    record(project)
    code, found = audit(project)
    assert (code, found["stage"], found["file"]) == (1, "fetch", name)


def test_a_poisoned_run_cache_is_named_with_its_first_epoch(project):
    """The entry of three epochs at a constant rate gives a run that decayed its rate."""
    project.set({"train.epochs": 3, "train.schedule": "linear"})
    project.dvc("repro", "train")
    project.set({"train.schedule": "constant"})
    project.dvc("commit", "--force", "train")
    project.git("checkout", "dvc.lock")
    assert stages_run(project.dvc("exp", "run", "--name", "poisoned")) == ["evaluate"]
    project.git("checkout", "HEAD", "--", ".")

    code, found = audit(project, "poisoned")
    assert (code, found["stage"], found["file"], found["first_epoch"]) == (1, "train", WEIGHTS, 2)
    assert "run cache holds the claimed outputs" in found["causes"][0]
    assert "epoch 2 is the first that differs" in found["differences"][-1]["details"]


def test_a_stale_lock_stops_early_and_lists_what_it_can_see(project):
    """A million epochs would outlast the test."""
    project.set({"train.epochs": 10**6, "train.patience": 0, "train.device": "cuda"})
    edit(project / "requirements.lock", "\nnumpy==", "\nnumpy==0.")
    edit(project / "src/samebits/verify/digests.json", '": "', '": "0')
    project.commit()
    code, found = audit(project, "--stop-early")
    assert (code, found["file"], found["first_epoch"]) == (1, "results/history.csv", 2)
    stale, verify, versions = found["causes"]
    assert stale.endswith("since it recorded train, these have changed: params.yaml:train.")
    assert "fails the revision's `samebits verify`" in verify
    assert f"numpy is {np.__version__}, not 0." in versions


@pytest.mark.slow
def test_native_arithmetic_is_given_as_a_cause(project):
    project.dvc("exp", "run", "-S", "train.arithmetic=native", "--name", "native")
    code, found = audit(project, "native", env=ALL_AT_ONCE)
    assert (code, found["stage"]) == (1, "train")
    assert "train.arithmetic is native" in found["causes"][0]


def test_what_cannot_be_checked_has_its_own_code(project):
    code, found = audit(project, "no-such-thing")
    assert (code, found["verdict"]) == (3, "could not check")
    assert "no commit or experiment 'no-such-thing'" in found["reason"]
    project.set({"dataset": "mnist"})
    project.commit()
    code, found = audit(project)
    assert (code, found["stage"]) == (3, "fetch")
    assert "could not get train-images" in found["reason"]


def test_a_result_that_no_stage_makes_is_no_match(project):
    text = (project / "dvc.yaml").read_text()
    (project / "dvc.yaml").write_text(text.replace("    metrics: [results/metrics.json]\n", ""))
    project.commit()
    code, found = audit(project)
    assert (code, found["stage"], found["file"]) == (1, "evaluate", METRICS)


def test_frozen_stages_and_committed_bytecode_do_not_stand_in_for_the_source(project):
    source = project / "src/samebits/pipeline/split/stage.py"
    honest = source.read_text()
    source.write_text(f"{honest}\nraise SystemExit('error: the bytecode ran')\n")
    compiling = "-m", "compileall", "--invalidation-mode", "unchecked-hash", "-f", source
    subprocess.run([sys.executable, *compiling], check=True)
    source.write_text(honest)
    project.git("add", "--force", source.with_name("__pycache__"))
    edit(project / "dvc.yaml", "  split:\n", "  split:\n    frozen: true\n")
    project.set({"split.seed": 1})
    project.commit()
    code, found = audit(project)
    assert (code, found["stage"]) == (1, "split")


def test_a_second_pipeline_runs_on_the_revisions_code_and_its_copy_in_git_counts(project):
    code = "import json, helper; print(json.dumps(dict(x=helper.X)))"
    table = {
        "cmd": f"python -c '{code}' > table.json",
        "metrics": [{"table.json": {"cache": False}}],
    }
    (project / "paper").mkdir()
    (project / "paper/dvc.yaml").write_text(json.dumps({"stages": {"table": table}}))
    (project / "src/helper.py").write_text("X = 1.5")
    editable = {"PYTHONPATH": str(project / "src")}
    project.dvc("repro", "paper/dvc.yaml", env=editable)
    edit(project / "paper/table.json", "1.5", "2.5")
    project.commit()
    (project / "src/helper.py").write_text("X = 2.5  # as in git's copy")
    code, found = audit(project, env=editable)
    assert (code, found["stage"], found["file"]) == (1, "paper/dvc.yaml:table", "paper/table.json")
    assert found["differences"][0]["details"][1] == "x: claimed 2.5, recomputed 1.5 (+1)"
    assert "run cache holds" not in "".join(found["causes"])

    project.git("rm", "-q", "--cached", "src/helper.py")
    project.git("commit", "-qm", "Only the workspace has the helper")
    code, found = audit(project, env=editable)
    assert (code, "No module named 'helper'" in found["reason"]) == (3, True)


def test_a_false_copy_of_a_true_result_gets_a_notice(project):
    md5 = project.locked()[METRICS]
    edit(project / f".dvc/cache/files/md5/{md5[:2]}/{md5[2:]}", '"accuracy": 0.', '"accuracy": 0.9')
    edit(project / "dvc.yaml", "\nplots:", "\nmetrics: [paper.json]\nplots:")
    project.commit()
    printed = project.samebits("audit")
    assert "no stage makes the metrics in paper.json" in printed
    assert re.search(rf"^notice: .*{md5[2:]} is not the {METRICS}", printed, re.MULTILINE)
    assert f"test: accuracy {project.json(METRICS)['test']['accuracy']:.4g}," in printed


@pytest.mark.slow
def test_a_git_hook_can_audit_and_sweep_without_touching_the_commit(project, tmp_path):
    """Git names the index to a hook and, in a linked worktree, the repository too."""
    linked = type(project)(tmp_path / "linked")
    project.git("worktree", "add", "-q", linked.root)
    hook = project / ".git/hooks/pre-commit"
    commands = "audit", "sweep -S train.epochs=1"
    hook.write_text("#!/bin/sh -e\n" + "".join(f"python -m samebits {c}\n" for c in commands))
    hook.chmod(0o755)
    edit(linked / "README.md", "samebits", "Samebits")
    linked.git("commit", "-am", "A word")
    assert linked.git("diff", "--name-only", "HEAD~", "HEAD") == "README.md\n"
    assert project.git("config", "core.bare") == "false\n"
    (run,) = linked.experiments().values()
    changed = linked.git("diff", "--name-only", "HEAD", run).split()
    assert changed == ["dvc.lock", "params.yaml"]


def test_the_first_release_is_audited_with_its_own_code(project):
    if subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=CHECKOUT).returncode:
        pytest.skip("this repository's history does not reach the release")
    commit = type(project)(CHECKOUT).git("rev-parse", RELEASE).strip()
    project.git(
        "fetch",
        "-q",
        "--depth=1",
        "--upload-pack=git -c uploadpack.allowAnySHA1InWant=true upload-pack",
        CHECKOUT,
        commit,
    )
    code, found = audit(project, RELEASE)
    assert (code, found["matched"]) == (0, STAGES)
    assert found["library"] == {"release": "0.1", "differing": [], "is_independent": True}
    assert set(found["scores"]["test"]) == {"accuracy", "loss"}  # today's code gives more
