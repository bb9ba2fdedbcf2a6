"""Images with no labels, signals and token ids, from `add` to predictions."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import samebits
from samebits import SamebitsError
from samebits.export.onnx_graph import export_onnx
from samebits.ingest.infer import Roles
from tests.support.datasets import added, decoded, noise, run_stages

RANDOM = np.random.default_rng(0)
LABELS = np.arange(200) % 2
SIGNALS = RANDOM.normal([[1000], [0]], [[50], [0.01]], (200, 2, 12)) + LABELS[:, None, None] * 0.02
TOKENS = np.column_stack([RANDOM.integers(5, 40, (200, 7)), LABELS])


def trained(shop, train, target=None, task=None, **arrays):
    np.savez(shop.root / "data.npz", **arrays)
    dataset = added(shop.root / "data.npz", shop.root / "added", roles=Roles(target), task=task)
    return run_stages(dataset, shop.root / "out", train={"epochs": 8} | train)


def test_images_with_no_labels_are_reconstructed(shop):
    assert "rmse" in trained(shop, {"hidden": [4]}, images=noise(40, 6, 6))["test"]


@pytest.mark.parametrize(
    ("folders", "classes", "parts"),
    [
        ([""], None, None),
        (["photos/all"], None, None),
        (["train", "test"], None, [2, 0]),
        (["train/images", "test/images"], None, [2, 0]),
        (["train", "bus"], ("bus", "train"), None),
        (["train/train/a", "train/train/b", "test/test/a"], ("a", "b"), [2, 0, 0]),
        (["seg_train/seg_train/a", "seg_train/seg_train/b", "seg_test/b"], ("a", "b"), [2, 0, 0]),
        (["a/test", "a/train", "b/train"], ("a", "b"), [2, 0, 0]),
        (["train/all/a", "train/all/b", "test/all/a"], ("a", "b"), [2, 0, 0]),
    ],
)
def test_only_folders_that_tell_images_apart_are_classes(tmp_path, folders, classes, parts):
    for folder in folders:
        (tmp_path / "in" / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(4, 4)).save(tmp_path / "in" / folder / "1.png")
    task = "reconstruct" if folders == ["train", "test"] else None  # they could be classes
    found = decoded(added(tmp_path / "in", tmp_path / "added", task=task), tmp_path)
    assert [factor.values for factor in found.factors.values()] == ([classes] if classes else [])
    assert np.array_equal(found.optional("parts"), parts)


def test_signals_are_standardised_by_channel(shop):
    assert trained(shop, {}, "y", x=SIGNALS, y=LABELS)["test"]["accuracy"] > 0.9
    model, rows = samebits.load_model(shop.model), np.load(shop.root / "out/filtered/train.npy")
    expected = [SIGNALS[rows].mean((0, 2)), SIGNALS[rows].std((0, 2))]
    np.testing.assert_allclose(np.transpose(model.preprocessing.channels), expected, rtol=1e-5)
    assert (model.predict(shop.root / "data.npz") == LABELS).mean() > 0.9
    with pytest.raises(SamebitsError, match="of shape"):
        model.predict(SIGNALS.transpose(0, 2, 1))


def test_token_ids_reach_an_embedding_unscaled(shop):
    scores = trained(shop, {}, "y", input_ids=TOKENS, attention_mask=TOKENS > 0, y=LABELS)["test"]
    assert scores["accuracy"] > 0.9
    model = samebits.load_model(shop.model)
    assert model.network.embedding.num_embeddings == TOKENS.max() + 1
    assert np.array_equal(samebits.load(shop.root / "data.npz", "all", target="y").x, TOKENS)
    assert (model.predict(shop.root / "data.npz") == LABELS).mean() > 0.9
    with pytest.raises(SamebitsError, match="token ids, which the MLP"):
        run_stages(shop.root / "added/catalog/own", shop.root / "out", train={"model": "mlp"})


@pytest.mark.extended
@pytest.mark.parametrize("arrays", [{"x": SIGNALS.astype(np.float32)}, {"tokens": TOKENS}])
def test_an_exported_model_takes_them_raw(shop, arrays):
    trained(shop, {"epochs": 1}, "y", y=LABELS, **arrays)
    export_onnx(shop.model, shop.root / "model.onnx")
    (raw,) = arrays.values()
    (found,) = onnxruntime.InferenceSession(shop.root / "model.onnx").run(None, {"input": raw})
    np.testing.assert_allclose(found, samebits.load_model(shop.model).predict_proba(raw), atol=1e-4)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"x": SIGNALS * np.nan}, "has a NaN"), ({"tokens": TOKENS - 100}, "integers from 0")],
)
def test_values_that_cannot_be_inputs_are_refused(shop, arrays, message):
    with pytest.raises(SamebitsError, match=message):
        trained(shop, {}, "y", y=LABELS, **arrays)


@pytest.mark.parametrize("kind", [float, int])
def test_a_factor_with_many_values_is_binned_in_a_small_split_too(shop, kind):
    levels = RANDOM.permutation(200)
    shop.layers("nn.Linear(n, outputs)", "def encode(model, x): return x[:, 0, :2]")
    x = SIGNALS.copy()
    x[:, 0, 0] = levels
    factor = levels + (0.5 if kind is float else 0)
    scores = trained(shop, {"model": "own", "epochs": 1}, None, "reconstruct", x=x, level=factor)
    assert min(scores["val"]["mig"], scores["test"]["mig"]) > 0.2
    assert scores["val"]["linear_level"] == pytest.approx(1)
