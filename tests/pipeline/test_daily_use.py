"""Mistakes are caught early, and nothing reruns without need."""

import json
import re
import shlex

import pytest

from samebits.pipeline.train.progress import epoch_reporter
from tests.support.projects import stages_run

pytestmark = pytest.mark.extended


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+lr=0.5"], "unknown key lr in params.yaml"),
        (["dataset=ionosfere"], "Did you mean ionosphere?"),
        (["dataset=digits", "train.epochs=many"], "train.epochs is 'many'"),
        (["dataset=digits", "train.dropout=[0.1,0.2]"], "train.dropout has 2 rates"),
    ],
)
def test_a_wrong_setting_stops_before_any_work(project, overrides, message):
    output = project.dvc("exp", "run", *(f"-S{text}" for text in overrides), fails=True)
    assert message in output
    assert stages_run(output) == []


def test_a_stray_key_is_not_up_to_date(project):
    project.set({"epochs": 2})
    assert "unknown key epochs in params.yaml" in project.dvc("repro", fails=True)


def test_a_setting_left_over_is_named_with_a_fix_that_works(project):
    project.dvc("exp", "run", "-S", "filter.classes=[b,g]", "filter")
    output = project.dvc("exp", "run", "-S", "dataset=digits", "filter", fails=True)
    assert "params.yaml has filter.classes=[b,g]" in output
    fix = re.search(r"clear it with (.*), or", output)[1]
    project.dvc("exp", "run", *shlex.split(fix), "filter")


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("src/models/cnn.py", "ReLU", "Tanh", "src/models/cnn.py"),
        ("params.yaml", "epochs: 3", "epochs: 4", "train in params.yaml"),
    ],
)
def test_an_edit_during_training_is_not_recorded_as_its_cause(project, name, old, new, named):
    stage, line = project / "src/samebits/pipeline/train/stage.py", "    config = resolve("
    editing = f"p = Path({name!r}); p.write_text(p.read_text().replace({old!r}, {new!r}))"
    stage.write_text(stage.read_text().replace(line, f"    {editing}\n{line}"))
    project.set({"train.epochs": 3})
    before = project.locked()
    assert f"error: {named} changed while train ran" in project.dvc("repro", fails=True)
    assert project.locked() == before
    assert list(project.root.glob(".samebits/checkpoints/*.npz"))


def test_clutter_makes_no_stage_stale(project):
    for folder in (
        "src/samebits/pipeline/train",
        "src/samebits/base",
        "data/catalog/ionosphere/source",
    ):
        (project / folder / ".ipynb_checkpoints").mkdir()
        for name in (".ipynb_checkpoints/a-checkpoint.py", ".a.py.swp", "a.py~", "a.bak", "#a.py#"):
            (project / folder / name).write_text("clutter")
    assert json.loads(project.dvc("status", "--json")) == {}
    assert project.git("status", "--porcelain") == ""


def test_a_new_train_key_reruns_only_training(project):
    schema = project / "src/samebits/pipeline/train/settings.py"
    recipe = project / "src/samebits/pipeline/train/recipe.py"
    for path in (schema, recipe):
        path.write_text(
            path.read_text().replace("    patience:", "    novel: int = 0\n    patience:")
        )
    project.set({"train.novel": 1})
    assert stages_run(project.dvc("repro")) == ["train", "evaluate"]


@pytest.mark.parametrize(("epochs", "stop"), [(3, 3), (60, 60), (999, 999), (100, 47)])
def test_piped_training_prints_about_ten_lines(capsys, epochs, stop):
    with epoch_reporter(epochs) as report:
        for epoch in range(1, stop + 1):
            report({"epoch": epoch, "lr": 1, "train_loss": 0.5, "weights_digest": 7})
    lines = capsys.readouterr().out.splitlines()
    assert min(stop, 5) <= len(lines) == len(set(lines)) <= 11
    assert lines[-1] == f"epoch {stop}/{epochs}  train_loss 0.5"


def test_the_version(project):
    assert project.samebits("--version") == "samebits 0.4.0\n"
