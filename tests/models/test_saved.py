import copy
import hashlib
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import samebits
from samebits.export.onnx_graph import export_onnx
from samebits.nn.trust import RELEASED_SOURCES
from tests.support.model_files import SMALL
from tests.support.projects import CHECKOUT

RELU = "nn.Linear(n, 8), nn.ReLU(), nn.Linear(8, outputs)"
ROWS = torch.from_numpy(np.random.default_rng(0).standard_normal((5, 34), np.float32))


def outputs(folder, **options):
    model = samebits.load_model(folder, **options)
    return model(ROWS[:, : model.saved.architecture.inputs[0]])


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.extended
def test_an_example_learns_predicts_and_exports(shop, name):
    rate = {"lr": 0.01, "batch_size": 64, "shift": 0}
    metrics = shop.train("digits", model=name, options=SMALL[name], epochs=3, **rate)
    assert metrics["val"]["accuracy"] > 2 * metrics["constant"]["val"]["accuracy"]
    assert (shop.model / "model.py").read_text() == (CHECKOUT / f"src/models/{name}.py").read_text()

    model = samebits.load_model(shop.model)
    pixels = np.random.default_rng(0).integers(17, size=(5, 1, 8, 8), dtype=np.uint8)
    together = model.predict_proba(pixels)
    assert together[3:4].tobytes() == model.predict_proba(pixels[3:4]).tobytes()
    export_onnx(shop.model, shop.root / "model.onnx")
    session = onnxruntime.InferenceSession(shop.root / "model.onnx")
    (exported,) = session.run(None, {"input": pixels.astype(np.float32)})
    np.testing.assert_allclose(exported, together, atol=1e-4)


def test_the_weights_load_into_the_plain_module(shop):
    shop.layers(RELU)
    shop.train()
    namespace = {}
    exec((shop.model / "model.py").read_text(), namespace)
    plain = namespace["build"](tuple(shop.about()["architecture"]["inputs"]), 2)
    plain.load_state_dict({name: torch.from_numpy(v) for name, v in shop.weights().items()})
    torch.testing.assert_close(outputs(shop.model), plain(ROWS[:, : plain[1].in_features]))


def test_after_an_edit_a_model_runs_its_own_code_or_none(shop):
    shop.layers(RELU)
    shop.train()
    before = outputs(shop.model)
    shop.layers(RELU, "# Only a comment.")
    assert torch.equal(outputs(shop.model), before)
    shop.layers(RELU.replace("ReLU", "Tanh"))
    with pytest.raises(samebits.SamebitsError, match="trust_code=True or --trust-code"):
        outputs(shop.model)
    assert torch.equal(outputs(shop.model, trust_code=True), before)


def test_a_strangers_code_runs_only_when_trusted(shop, tmp_path, monkeypatch):
    shop.layers(RELU, "open('ran', 'w').close()")
    shop.train()
    shutil.copytree(shop.root, tmp_path / "elsewhere/gift")  # a whole project cannot vouch for it
    monkeypatch.chdir(tmp_path / "elsewhere")
    with pytest.raises(samebits.SamebitsError, match="trust_code"):
        outputs("gift/out/results/model")
    assert not (tmp_path / "elsewhere/ran").exists()
    outputs("gift/out/results/model", trust_code=True)
    assert (tmp_path / "elsewhere/ran").exists()


def test_an_edited_model_folder_is_refused_even_when_trusted(shop):
    shop.layers(RELU)
    shop.train()
    source = (shop.model / "model.py").read_text().replace("ReLU", "Tanh")
    (shop.model / "model.py").write_text(source)
    with pytest.raises(samebits.SamebitsError, match="not the file that it was trained with"):
        outputs(shop.model, trust_code=True)
    about = shop.about()
    about["architecture"]["source_sha256"] = hashlib.sha256(source.encode()).hexdigest()
    (shop.model / "model.json").write_text(json.dumps(about))
    with pytest.raises(samebits.SamebitsError, match="no longer gives the outputs"):
        outputs(shop.model, trust_code=True)


def test_a_change_in_a_library_is_noticed(shop, monkeypatch):
    shop.layers(RELU)
    shop.train()
    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda self, x: x.tanh())
    with pytest.raises(samebits.SamebitsError, match="no longer gives the outputs"):
        outputs(shop.model)


def test_a_projects_edited_mlp_is_trained_and_trusted_there_alone(shop):
    shop.train(model="mlp", members=1, bins=0)
    unedited, path = outputs(shop.model), shop.root / "src/models/mlp.py"
    path.write_text((CHECKOUT / "src/models/mlp.py").read_text().replace(".relu(", ".tanh("))
    shop.train(model="mlp", members=1, bins=0)
    assert not torch.allclose(outputs(shop.model), unedited)
    path.unlink()
    with pytest.raises(samebits.SamebitsError, match="trust_code"):
        outputs(shop.model)


@pytest.mark.parametrize("model", ["mlp", "own"])
def test_a_model_survives_pickling_and_copying(shop, model):
    shop.layers(f"Own(), {RELU}", "class Own(nn.Identity): pass")
    shop.train(model=model, members=2, bins=3, blend=True)
    loaded = samebits.load_model(shop.model)
    pickled, copied = pickle.dumps(loaded), copy.deepcopy(loaded)
    assert b"samebits_model_" not in pickled  # a module that no other process could import
    for other in (pickle.loads(pickled), copied):
        assert torch.equal(other(ROWS), outputs(shop.model))
    copied.network.shares.zero_()
    assert loaded.network.shares.any() and copied.saved.network is copied.network


@pytest.mark.parametrize("saved_as", ["utf-8-sig", "crlf"])
def test_how_the_file_was_saved_changes_no_byte(shop, saved_as):
    shop.layers(RELU, "# Größe")
    shop.train()
    clean = {path.name: path.read_bytes() for path in shop.model.iterdir()}
    path = shop.root / "src/models/own.py"
    text = path.read_text()
    path.write_bytes(
        text.replace("\n", "\r\n").encode() if saved_as == "crlf" else text.encode(saved_as)
    )
    shop.train()
    assert {path.name: path.read_bytes() for path in shop.model.iterdir()} == clean


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("src/models/*.py")))
def test_every_shipped_source_is_listed_as_released(path):
    assert hashlib.sha256(Path(path).read_bytes()).hexdigest() in RELEASED_SOURCES
