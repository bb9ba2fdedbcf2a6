"""Model files, and edits to the MLP, through real DVC."""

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


def test_an_edit_to_the_mlp_that_has_no_exact_form_is_refused_with_its_line(project):
    edit(
        project / "src/models/mlp.py",
        "torch.relu(x)",
        "x + torch.special.airy_ai(x.detach().abs())",
    )
    before = (project / "results/model/weights.npz").read_bytes()
    output = run(project.root, sys.executable, "-m", "stages.train", fails=True)
    assert "refuses aten.special_airy_ai" in output
    assert "mlp.py:22" in output
    assert (project / "results/model/weights.npz").read_bytes() == before
