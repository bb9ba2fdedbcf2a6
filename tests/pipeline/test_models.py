"""Model files, and edits to the built-in MLP, through real DVC."""

import shutil
import sys

import pytest

from tests.support.machines import ALL_AT_ONCE
from tests.support.projects import run, stages_run

pytestmark = pytest.mark.extended


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def test_a_model_file_from_experiment_to_report(project, tmp_path):
    edit(project / "src/models/resmlp.py", "ReLU", "GELU")  # a release's own source is trusted
    options = ("-S", "train.model=resmlp", "-S", "++train.options.width=16")
    assert stages_run(project.dvc("exp", "run", *options)) == ["train", "evaluate"]
    assert project.json("results/settings.json")["used"]["train"]["options"] == {"width": 16}
    first = project.locked()
    project.dvc("repro", "--force", "--downstream", "train", env=ALL_AT_ONCE)
    assert project.locked() == first
    project.samebits("report", "-o", "report.html")
    assert "Model resmlp" in (project / "report.html").read_text()

    kept = shutil.copytree(project / "results/model", tmp_path / "kept")
    edit(project / "src/models/resmlp.py", "GELU", "Tanh")
    assert stages_run(project.dvc("repro")) == ["train", "evaluate"]
    assert project.locked() != first
    export = ("export", kept, "--onnx", tmp_path / "kept.onnx")
    assert "--trust-code" in project.samebits(*export, fails=True, env={"PYTHONPATH": "src"})
    project.samebits(*export, "--trust-code", env={"PYTHONPATH": "src"})


def test_a_sweep_sets_a_models_options(project):
    project.samebits("sweep", "-S", "train.model=resmlp", "-S", "train.options.width=4,8")
    models = {project.locked(commit)["results/model"] for commit in project.experiments().values()}
    assert len(models) == 2


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("nn.functional.gelu(nn.functional.layer_norm(x, x.shape[1:]))", "layer_norm"),
        ("x.tanh()", "tanh"),
        ("torch.relu(x).detach()", "no gradient reaches layers.0.weight"),
    ],
)
def test_an_edit_to_the_mlp_cannot_break_the_promise_unseen(project, new, message):
    edit(project / "src/samebits/mlp/network.py", "torch.relu(x)", new)
    before = (project / "results/model/weights.npz").read_bytes()
    assert message in run(project.root, sys.executable, "-m", "stages.train", fails=True)
    assert (project / "results/model/weights.npz").read_bytes() == before
