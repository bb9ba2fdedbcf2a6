import io

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import samebits
from samebits import SamebitsError
from samebits.base.spreadsheet import write_csv
from samebits.export.onnx_graph import export_onnx
from samebits.predict.to_csv import predict_to_csv
from tests.support.datasets import CATALOG, noise, own_dataset, run_stages


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    """A regression on numbers with gaps and a category: the folder, the table and the metrics."""
    folder = tmp_path_factory.mktemp("homes")
    table = pd.DataFrame(
        {"area": noise(120) * 1.1, "town": np.array(["Bern", "Oslo", None])[noise(120, seed=1) % 3]}
    )
    table["price"] = table["area"] / 50 + (table["town"] == "Oslo")
    table.loc[::9, "area"] = np.nan
    own_dataset(folder, "csv", {"t.csv": table.to_csv(index=False).encode()}, target="price")
    return folder, table, run_stages(folder, folder, train={"epochs": 20})


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    return folder, run_stages(
        CATALOG / "digits", folder, train={"epochs": 2}, filter={"normalize": "standard"}
    )


def test_weights_load_into_plain_linear_layers(digits):
    plain = nn.ModuleDict(
        {"layers": nn.ModuleList(nn.Linear(*s) for s in ((64, 128), (128, 128), (128, 10)))}
    )
    with np.load(digits[0] / "results/model/weights.npz") as weights:
        plain.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    first, second, third = plain["layers"]
    x = samebits.load("digits", "test", normalize="standard").x
    expected = third(second(first(x.flatten(1)).relu()).relu())
    assert torch.allclose(samebits.load_model(digits[0] / "results/model")(x), expected, atol=1e-5)


def test_raw_images_reproduce_the_score(digits):
    folder, metrics = digits
    rows, model = (
        np.load(folder / "filtered/test.npy"),
        samebits.load_model(folder / "results/model"),
    )
    images, labels = load_digits().images[rows], load_digits().target[rows]
    assert (model.predict(images) == labels).mean() == metrics["test"]["accuracy"]
    assert np.array_equal(model.predict_proba(images[7]), model.predict_proba(images)[7:8])


def test_raw_rows_reproduce_the_score_in_any_form_alone_or_together(homes):
    folder, table, metrics = homes
    model, test = (
        samebits.load_model(folder / "results/model"),
        table.iloc[np.load(folder / "filtered/test.npy")],
    )
    found = model.predict(test[["town", "area"]])
    assert np.abs(found - test["price"]).mean() == pytest.approx(metrics["test"]["mae"], rel=1e-14)
    assert found.tolist() == [model.predict(row).item() for row in test.to_dict("records")]
    assert np.array_equal(model.predict(folder / "source/t.csv")[test.index], found)


def test_unseen_categories_are_reported_and_missing_columns_refused(homes, caplog):
    model = samebits.load_model(homes[0] / "results/model")
    known, respelled, unseen = model.predict({" AREA": [9] * 3, "town": ["Oslo", " oslo", "Lima"]})
    assert known == respelled != unseen
    assert "1 rows hold a category that the model has no input for ('Lima')" in caplog.text
    with pytest.raises(SamebitsError, match="lacks columns that the model needs: town"):
        model.predict({"area": [1]})


def test_predict_never_writes_over_its_input(homes):
    table = homes[0] / "source/t.csv"
    with pytest.raises(SamebitsError, match="is the input"):
        predict_to_csv(homes[0] / "results/model", table, table, {})


def test_formulas_stay_text_and_numbers_stay_numbers():
    file = io.StringIO()
    write_csv(file, [["=1+1", "@x", "-a", " +b", "-1", "+", -2.5]])
    assert file.getvalue() == "'=1+1,'@x,'-a,' +b,-1,+,-2.5\n"


@pytest.mark.extended
def test_onnxruntime_agrees(homes, digits, tmp_path):
    def both(folder, raw):
        export_onnx(folder / "results/model", tmp_path / "m.onnx")
        assert str(CATALOG.parents[1]).encode() not in (tmp_path / "m.onnx").read_bytes()
        session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
        return session.run(None, {"input": np.float32(raw)})[0], samebits.load_model(
            folder / "results/model"
        )

    onnxruntime.disable_telemetry_events()
    table, images = homes[1], load_digits().images[:99, None]
    found, model = both(
        homes[0], np.column_stack([table["area"], table["town"].map({"Bern": 0, "Oslo": 1})])
    )
    np.testing.assert_allclose(found[:, 0], model.predict(table), atol=1e-4, rtol=0)
    found, model = both(digits[0], images)
    np.testing.assert_allclose(found, model.predict_proba(images), atol=1e-4, rtol=0)
