import io
import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import samebits
from samebits.base.source import read_source
from samebits.data.decoded import SPLITS, Decoded
from tests.support.datasets import CATALOG, NAMES, run_stages, small_copy
from tests.support.machines import ALL_AT_ONCE
from tests.support.projects import CHECKOUT, run

QUICK = {"epochs": 1, "hidden": [8]}


@pytest.mark.parametrize("name", NAMES)
def test_entry_runs_from_fetch_to_evaluate(name, server, tmp_path):
    dataset = small_copy(name, tmp_path, server)
    found = run_stages(dataset, tmp_path, train=QUICK)

    source, decoded = read_source(dataset / "source"), Decoded(tmp_path / "decoded")
    assert list(decoded.factors) == source.factors
    if decoded.is_images:
        assert [*decoded.x.shape[1:], decoded.x.dtype] == [*source.shape, np.uint8]
    else:
        assert len(decoded) == source.rows
    rows = {split: np.load(tmp_path / f"filtered/{split}.npy") for split in SPLITS}
    assert sorted(np.concatenate(list(rows.values()))) == list(range(len(decoded)))

    # The Python API gives the same rows, and scikit-learn the same scores for them.
    test, model = samebits.load(dataset, "test"), samebits.load_model(tmp_path / "results/model")
    assert test.rows.tolist() == rows["test"].tolist()
    outputs = model(test.x).detach()
    if model.classes:
        labels, probabilities = range(len(model.classes)), outputs.double().softmax(1)
        expected = {
            "accuracy": metrics.accuracy_score(test.y, outputs.argmax(1)),
            "loss": metrics.log_loss(test.y, probabilities, labels=labels),
        }
    else:
        true = decoded.x[rows["test"]] if name == "multivariatenormal" else test.y
        predicted = model.preprocessing.own_units(outputs.numpy())
        expected = {
            "rmse": metrics.mean_squared_error(true, predicted) ** 0.5,
            "mae": metrics.mean_absolute_error(true, predicted),
            "r2": metrics.r2_score(true, predicted, multioutput="variance_weighted"),
        }
    assert {key: found["test"][key] for key in expected} == pytest.approx(
        expected, rel=1e-5, abs=1e-6
    )

    plots = {path.stem: path for path in (tmp_path / "results/plots").iterdir()}
    wanted = {"confusion", "roc", "calibration"} if model.classes else {"predicted"}
    assert set(plots) - {"points"} == wanted | {"samples", "learning"}
    assert ("points" in plots) == (source.shape == [2])
    for path in plots.values():
        ElementTree.parse(path) if path.suffix == ".svg" else Image.open(path).load()


@pytest.mark.parametrize(
    ("params", "widths"),
    [
        ({"target": "object_hue"}, [2352, 8, 10]),
        ({"target": "scale", "train": {"task": "regress"}}, [2352, 8, 1]),
        ({"decode": {"size": 4}, "train": {"task": "reconstruct", "hidden": []}}, [48, 48]),
    ],
)
def test_any_factor_is_a_target_and_images_can_be_reconstructed(tmp_path, params, widths):
    params = params | {"train": QUICK | params.get("train", {})}
    run_stages(small_copy("3dshapes", tmp_path), tmp_path, **params)
    assert json.loads((tmp_path / "results/model/model.json").read_text())["widths"] == widths


@pytest.mark.extended
def test_every_stage_gives_the_same_bytes_on_an_imitated_machine(tmp_path):
    datasets = [str(small_copy(name, tmp_path)) for name in NAMES]
    code = (
        "import sys; from pathlib import Path; from tests.support.datasets import run_stages\n"
        "for d in map(Path, sys.argv[2:]):\n"
        f"    run_stages(d, Path(sys.argv[1], d.name), train={QUICK})"
    )
    files = []
    for place, env in enumerate(({"OMP_NUM_THREADS": "2"}, ALL_AT_ONCE)):
        out = tmp_path / str(place)
        run(CHECKOUT, sys.executable, "-c", code, out, *datasets, env=env)
        files.append({p.relative_to(out): p.read_bytes() for p in out.rglob("*") if p.is_file()})
    assert len(files[0]) == len(files[1]) > 15 * len(NAMES)
    assert [name for name in files[0] if files[0][name] != files[1][name]] == []


def test_the_sample_sheet_is_an_uncompressed_png_of_the_test_images(tmp_path):
    run_stages(CATALOG / "digits", tmp_path, train=QUICK)
    content = (tmp_path / "results/plots/samples.png").read_bytes()
    sheet = np.asarray(Image.open(io.BytesIO(content)))
    assert len(content) > sheet.size
    first = np.rint(sheet[8:120:14, 8:120:14, 0] / 255 * 16) / 16
    assert (samebits.load("digits", "test").x.numpy() == first).all((1, 2, 3)).any()


@pytest.mark.parametrize(("name", "least"), [("digits", 0.97), ("ionosphere", 0.90)])
@pytest.mark.extended
def test_defaults_reach_their_accuracy(tmp_path, name, least):
    runs = [run_stages(CATALOG / name, tmp_path, train={"seed": seed}) for seed in range(5)]
    assert np.mean([found["test"]["accuracy"] for found in runs]) >= least


def test_datasets_command_lists_every_entry():
    listed = run(CHECKOUT, sys.executable, "-m", "samebits", "datasets")
    assert all(f"{name}: " in listed for name in NAMES)
    assert "48,600 rows of 1x28x28; classify category" in listed
    assert "for research, not for sale" in listed
