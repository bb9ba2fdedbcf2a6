"""Against real files: SAMEBITS_MIRROR, and reference.json and samples/ if they lie beside it."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import torchvision
from PIL import Image
from scipy.io import loadmat

import samebits
from benchmarks import layouts
from samebits.pipeline.fetch.openml_api import fetch_description
from tests.evaluate.test_pitfalls import found as warnings_for
from tests.support.datasets import CATALOG, decoded, own_dataset, run_stages

pytestmark = pytest.mark.real_data


@pytest.fixture
def beside(mirror):
    def find(name):
        if not (mirror.parent / name).exists():
            pytest.skip(f"{name} does not lie beside the mirror")
        return mirror.parent / name

    return find


def test_mnist_equals_torchvisions(mirror, tmp_path):
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    for path in (mirror / "mnist").iterdir():
        (tmp_path / "MNIST/raw" / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    parts = [torchvision.datasets.MNIST(tmp_path, train) for train in (True, False)]
    found = decoded(CATALOG / "mnist", tmp_path)
    assert np.array_equal(found.x[:, 0], np.concatenate([part.data for part in parts]))
    assert np.array_equal(found.stored("digit"), np.concatenate([part.targets for part in parts]))
    val = samebits.load("mnist", "val")
    assert val.rows.tolist() == list(range(50_000, 60_000))
    assert (val[0][0] == torchvision.transforms.ToTensor()(parts[0][50_000][0])).all()


@pytest.mark.parametrize("name", ["ionosphere", "diabetes", "liver", "cholesterol", "yacht"])
def test_splits_equal_the_published_rows(beside, name):
    for split, rows in json.loads(beside("reference.json").read_text())["splits"][name].items():
        assert samebits.load(name, split).rows.tolist() == rows


@pytest.mark.parametrize("name", ["square", "spiral", "circle", "complex6"])
def test_generated_points_equal_the_published_ones(beside, tmp_path, name):
    expected = json.loads(beside("reference.json").read_text())["synthetic"][name]
    found, rows = decoded(CATALOG / name, tmp_path), expected["rows"]
    np.testing.assert_allclose(found.optional("clean")[rows], expected["clean"], atol=2e-6)
    np.testing.assert_allclose(found.x[rows], expected["noisy"], atol=2e-6)
    np.testing.assert_allclose(found.x.std(0, float), expected["noisy_std"], atol=2e-6)
    assert np.bincount(found.indices.ravel()).tolist() == expected.get("class_counts", [])


def test_openml_59_equals_the_bundled_ionosphere(beside, tmp_path):
    files = {"i.arff": beside("samples/openml/59/ionosphere.arff").read_bytes()}
    theirs = decoded(own_dataset(tmp_path / "d", "arff", files), tmp_path / "a")
    ours = decoded(CATALOG / "ionosphere", tmp_path / "b")
    assert (ours.columns, ours.factors) == (theirs.columns, theirs.factors)
    assert (ours.x.tobytes(), ours.indices.tobytes()) == (
        theirs.x.tobytes(),
        theirs.indices.tobytes(),
    )


def test_a_recorded_openml_reply(beside, server):
    server.files["/api/v1/xml/data/1480"] = beside(
        "samples/openml/1480/description.xml"
    ).read_bytes()
    found = fetch_description(1480)
    assert (found.md5, found.targets) == ("155295549a459387fb71312caf1b8360", ["Class"])


def test_real_cars(beside, tmp_path):
    paths = sorted(beside("samples/cars3d").glob("*.mat"))[:2]
    layouts.write_cars(tmp_path / "c.tgz", {path.stem: path.read_bytes() for path in paths})
    dataset = own_dataset(tmp_path / "d", "cars3d", {"c.tgz": (tmp_path / "c.tgz").read_bytes()})
    view = Image.fromarray(loadmat(paths[1])["im"][..., 5, 3])
    found = decoded(dataset, tmp_path, size=64).x[(3 * 24 + 5) * 2 + 1].transpose(1, 2, 0)
    assert np.array_equal(found, view.resize((64, 64), Image.Resampling.LANCZOS))


def test_real_norb_labels_cover_every_combination_once(beside, tmp_path):
    cat, info = sorted(beside("samples/norb").glob("*testing*"))
    layouts.write_norb_matrix(tmp_path / "dat", np.zeros((24_300, 2, 96, 96), np.uint8))
    contents = [path.read_bytes() for path in (tmp_path / "dat", cat, info)] * 2
    dataset = own_dataset(tmp_path / "d", "norb", dict(zip("abcdef", contents, strict=True)))
    labels = decoded(dataset, tmp_path, size=1).indices[24_300:]
    assert len(np.unique(labels, axis=0)) == 5 * 5 * 9 * 18 * 6
    assert np.unique(labels[:, 1]).tolist() == [0, 1, 2, 3, 5]


@pytest.mark.parametrize(
    "name",
    [
        "liver",
        "yacht",
        *(
            pytest.param(n, marks=pytest.mark.slow)
            for n in ("ionosphere", "diabetes", "cholesterol")
        ),
    ],
)
@pytest.mark.extended
def test_over_five_folds_a_table_beats_the_constant(mirror, tmp_path, caplog, name):
    runs = [run_stages(CATALOG / name, tmp_path, split={"fold": fold}) for fold in range(5)]
    metric = "roc_auc" if "roc_auc" in runs[0]["test"] else "rmse"
    ours, constant = np.mean([(r["test"][metric], r["constant"]["test"][metric]) for r in runs], 0)
    assert ours > constant + 0.2 if metric == "roc_auc" else ours < constant
    assert "add the data with" not in caplog.text


@pytest.mark.extended
def test_the_ten_public_tables_get_no_warning(beside, tmp_path):
    for path in beside("tables").glob("*.csv"):
        assert not warnings_for(pd.read_csv(path).drop(columns="split"), tmp_path, target="target")


@pytest.mark.slow
def test_the_mnist_recipe(mirror, tmp_path):
    assert run_stages(CATALOG / "mnist", tmp_path)["test"]["accuracy"] >= 0.984
