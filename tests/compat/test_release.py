"""What users stored with a release, or wrote against it, gives what it gave. See record.py."""

import json
import pickle
import re
import shutil
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import samebits
from samebits import SamebitsError
from samebits.base.yaml12 import read_yaml
from samebits.data.history import read_history
from samebits.pipeline.train.stage import train
from samebits.project.settings import Settings
from tests.compat.record import DRAWN_MODEL, PLAIN_MODEL, RUNS
from tests.support.datasets import run_stages
from tests.support.model_files import Workshop
from tests.support.projects import CHECKOUT, run

HERE = Path(__file__).parent
WEIGHTS = "results/model/weights.npz"
# The last bits of these have changed. program_23fa9ac.py holds the models' values within 1e-4.
OF_EDITION_1 = re.compile(
    "exact_mode|estimators|stored_runs: (.* outputs|\\w+)$|commands: (predict|audit)"
    "|predictions: (regress|probabilities|denoise|reconstruct|images)"
)
EVERY_RUN = [(release, name) for release, runs in RUNS.items() for name in runs]


@pytest.fixture(scope="module")
def files_of(tmp_path_factory):
    @cache
    def unpacked(release):
        shutil.unpack_archive(HERE / f"{release}.zip", folder := tmp_path_factory.mktemp(release))
        return folder

    return unpacked


@pytest.fixture
def stored_run(files_of, release, name, tmp_path, monkeypatch):
    """The run's folder, its catalog folder, and its params.yaml."""
    stored = files_of(release) / "runs" / name
    params = read_yaml(stored / "params.yaml")
    (Workshop(tmp_path).root / "src/models/own.py").write_text(PLAIN_MODEL)
    monkeypatch.chdir(tmp_path)
    return stored, stored / "data/catalog" / params["dataset"], params


@pytest.mark.parametrize(("release", "name"), EVERY_RUN)
def test_a_catalog_folder_trains(stored_run, tmp_path, release, name):
    """A model file in edition 2 ends as it did. The others have the same tensors, of new values."""
    stored, dataset, params = stored_run
    if name == "drawn":
        (tmp_path / "src/models/drawn.py").write_text(DRAWN_MODEL)
        with pytest.raises(SamebitsError, match=r"install samebits 0\.3"):
            run_stages(dataset, tmp_path, **params)
        return
    run_stages(dataset, tmp_path, **params)
    ours, theirs = (
        {k: v.shape for k, v in np.load(f / WEIGHTS).items()} for f in (tmp_path, stored)
    )
    assert ours == theirs
    if release == "23fa9ac" and params["train"]["model"]:
        assert (tmp_path / WEIGHTS).read_bytes() == (stored / WEIGHTS).read_bytes()
        now, then = (read_history(f / "results/history.csv") for f in (tmp_path, stored))
        assert all(old.items() <= new.items() for new, old in zip(now, then, strict=True))


@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("583f6a2", "classify"),
        ("583f6a2", "images"),
        ("b688904", "fold"),
        ("b688904", "mlp"),
        ("23fa9ac", "resmlp"),
    ],
)
def test_decoded_data_trains_as_its_source_does(stored_run, tmp_path):
    stored, dataset, params = stored_run
    inputs = stored / "data/decoded", stored / "data/filtered", Settings.read(dataset, params)
    train(*inputs, tmp_path / "results", tmp_path / "checkpoints")
    run_stages(dataset, tmp_path / "anew", **params)
    assert (tmp_path / WEIGHTS).read_bytes() == (tmp_path / "anew" / WEIGHTS).read_bytes()


def assert_close(found, expected):
    assert np.shape(found) == np.shape(expected)
    assert np.abs(np.subtract(found, expected)).max() <= 1e-4


def test_every_stored_model_and_pickle_predicts_what_it_did(files_of, tmp_path):
    files = files_of("23fa9ac")
    printed = run(tmp_path, sys.executable, HERE / "program_23fa9ac.py", files, "seen.json")
    assert "not the same bits" not in printed
    seen, expected = (json.loads((f / "seen.json").read_text()) for f in (tmp_path, files))
    assert seen.pop("exact_mode") == expected.pop("exact_mode")
    for part, answers in expected.items():
        for name, values in answers.items():
            assert_close(seen[part][name], values)
    for name in ("cnn", "transformer", "resmlp", "resnet", "vae"):
        assert seen["stored_runs"][f"23fa9ac {name}"] == expected["stored_runs"][f"23fa9ac {name}"]


@pytest.mark.parametrize("name", ["edited", "ensemble"])
def test_an_old_pickle_can_be_pickled_saved_and_cloned_again(files_of, tmp_path, name):
    files = files_of("23fa9ac")
    x = pd.read_csv(files / "raw/homes.csv")[["area", "town", "built", "rooms"]]
    expected = json.loads((files / f"{name}.json").read_text())
    estimator = pickle.loads((files / f"{name}.pickle").read_bytes())
    assert_close(estimator.predict_proba(x), expected)
    assert_close(pickle.loads(pickle.dumps(estimator)).predict_proba(x), expected)
    estimator.save(tmp_path / "model")
    model = samebits.load_model(tmp_path / "model", trust_code=name == "edited")
    assert_close(model.predict_proba(x), expected)
    assert clone(estimator).get_params()["model"] is None


def test_a_model_of_0_1_is_never_taken_for_an_edited_mlp(files_of, tmp_path, monkeypatch, caplog):
    folder = shutil.copytree(files_of("583f6a2") / "runs/denoise/results/model", tmp_path / "model")
    shop, x = Workshop(tmp_path), torch.linspace(-2, 2, 10).view(5, 2)
    monkeypatch.chdir(tmp_path)
    plain = samebits.load_model(folder)(x)
    assert "taken for its unedited MLP" in caplog.text
    shop.write((CHECKOUT / "src/models/mlp.py").read_text().replace("relu", "abs"), "mlp")
    with pytest.raises(SamebitsError, match="Copy src/samebits/train/model"):
        samebits.load_model(folder, trust_code=True)

    source = (files_of("b688904") / "runs/mlp/results/model/model.py").read_text()
    (folder / "model.py").write_text(
        source.replace("nn.layers", "train.layers").replace("relu", "abs")
    )
    w0, b0, w1, b1 = np.load(folder / "weights.npz").values()
    expected = np.abs(x.numpy() @ w0.T + b0) @ w1.T + b1
    assert_close(samebits.load_model(folder, trust_code=True)(x).detach(), expected)
    assert np.abs(plain.detach().numpy() - expected).max() > 0.01


@pytest.mark.parametrize("release", ["583f6a2", "b688904"])
@pytest.mark.extended
def test_a_program_sees_what_it_saw(files_of, release, project, tmp_path):
    files, program = files_of(release), HERE / f"program_{release}.py"
    run(project.root, sys.executable, program, files, tmp_path / "seen.json")
    seen, expected = (json.loads((f / "seen.json").read_text()) for f in (tmp_path, files))
    for part, found in seen.items():
        for name in found:
            if not OF_EDITION_1.match(f"{part}: {name}"):
                assert found[name] == expected[part][name], (part, name)


@pytest.mark.extended
def test_a_releases_own_sources_stay_trusted_after_ours_change(files_of, project):
    for path in project.root.glob("src/models/*.py"):
        path.write_text(path.read_text() + "EDITED = True\n")
    runs = files_of("b688904") / "runs"
    code = "import samebits, sys\nfor run in sys.argv[1:]: samebits.load_model(run)"
    models = [runs / name / "results/model" for name in RUNS["b688904"] if name != "own"]
    env = {"PYTHONPATH": str(project / "src")}
    assert run(project.root, sys.executable, "-c", code, *models, env=env) == ""
    own = "predict", runs / "own/results/model", files_of("b688904") / "raw/homes.csv"
    assert "--trust-code" in project.samebits(*own, "-o", "out.csv", env=env, fails=True)
