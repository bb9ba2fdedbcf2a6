"""An ensemble is one model, and none of its figures comes from rows that it has seen."""

import json
import tempfile
from functools import partial
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import RobustScaler
from sklearn.utils.class_weight import compute_sample_weight

import samebits
from samebits import SamebitsError
from samebits.export.onnx_graph import export_onnx
from samebits.mode.replay import Replay
from samebits.nn.ensemble import PiecewiseLinearEmbedding
from samebits.pipeline.train import checkpoint, loop
from samebits.pipeline.train.checkpoint import Checkpoint
from samebits.pipeline.train.trainer import Trainer
from tests.support import training
from tests.support.datasets import CATALOG, run_stages
from tests.support.own_data import added

ROWS = 300
SMALL = {"hidden": [16], "dropout": 0.1, "members": 3, "bins": 4, "epochs": 3}
WEIGHTS = "results/model/weights.npz"


def table(classifies=True):
    random = np.random.default_rng(0)
    a, b = random.normal(size=ROWS).round(3), random.lognormal(3, 2, ROWS).round(3)
    y = a + np.log(b) / 2 + random.normal(size=ROWS)
    return pd.DataFrame(
        {
            "a": np.where(np.arange(ROWS) % 9, a, np.nan),
            "b": b,
            "kind": random.choice(["p", "q", "r"], ROWS),
            "y": np.where(y > 2.5, "rare", "usual") if classifies else y.round(3),
        }
    )


def run(frame, folder, group=None, train=(), **params):
    """The folder of the stages' outputs, and the metrics."""
    out = Path(tempfile.mkdtemp(dir=folder))
    frame.to_csv(out / "table.csv", index=False)
    dataset = added(out / "table.csv", group=group).folder
    return out, run_stages(dataset, out, train=SMALL | dict(train), **params)


def rows_of(out, split):
    return np.load(out / f"filtered/{split}.npy")


@given(st.lists(st.integers(-50, 50), min_size=1, max_size=80), st.integers(0, 20))
def test_the_embedding_is_a_centred_piecewise_linear_encoding(values, bins):
    x = np.array(values, np.float32)[:, None] / 8
    ramps = PiecewiseLinearEmbedding.fit(x, [0], bins)
    edges = np.unique(
        np.quantile(x, (np.linspace(0, 1, bins + 1) + 1e-9).clip(0, 1), method="lower")
    )
    pairs = list(pairwise(edges)) if len(edges) > 2 else []
    expected = np.array([np.interp(x[:, 0], pair, [0, 1]) for pair in pairs]).reshape(-1, len(x)).T
    assert ramps(torch.from_numpy(x)).numpy() == pytest.approx(
        np.hstack([x, expected - expected.mean(0)]), abs=1e-6
    )


def test_robust_scaling_is_scikit_learns_and_then_squashed(tmp_path):
    table().to_csv(path := tmp_path / "table.csv", index=False)
    train, val, test = (
        samebits.load(path, split, target="y") for split in ("train", "val", "test")
    )
    numbers = table()[["a", "b"]].to_numpy()
    scaler = RobustScaler().fit(numbers[torch.cat([train.rows, val.rows])])
    z = np.nan_to_num(scaler.transform(numbers[test.rows]))
    assert test.x[:, [0, 2]].numpy() == pytest.approx(z / np.sqrt(1 + (z / 3) ** 2), abs=1e-6)


def test_test_rows_threads_and_replay_change_no_weight(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)  # so members train side by side
    frame = table(classifies=False)
    first, scores = run(frame, tmp_path)
    frame.loc[rows_of(first, "test"), ["a", "b", "y"]] *= 3
    monkeypatch.setenv("SAMEBITS_ENGINE", "torch")
    second, others = run(frame, tmp_path)
    assert (first / WEIGHTS).read_bytes() == (second / WEIGHTS).read_bytes()
    assert scores["val"] == others["val"] and scores["test"] != others["test"]


def test_members_side_by_side_do_not_disturb_each_others_recording(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    with caplog.at_level("INFO"):
        run(table(classifies=True), tmp_path, None, {"members": 5, "batch_size": 8})
    assert "replaying the step" in caplog.text
    assert "not replayed" not in caplog.text


@pytest.mark.parametrize("copies", [1, 3])
def test_val_comes_only_from_members_that_never_saw_the_row_or_its_group(tmp_path, copies):
    random, who = np.random.default_rng(0), np.arange(ROWS) // copies
    frame = pd.DataFrame(random.normal(size=(ROWS, 12))[who]).add_prefix("x")
    frame = frame.assign(who=who, y=random.choice(list("abcdef"), ROWS)[who])
    by_heart = {"hidden": [128], "dropout": 0, "members": 5, "blend": False, "epochs": 60}
    by_heart |= {"lr": 0.02, "weight_decay": 0, "patience": 0}
    out, scores = run(frame, tmp_path, "who" if copies > 1 else None, by_heart)
    val = frame.iloc[rows_of(out, "val")]
    assert (samebits.load_model(out / "results/model").predict(val) == val.y).mean() > 0.9
    assert scores["val"]["accuracy"] < 0.4


@pytest.mark.parametrize("chosen", [{"pool": False}, {"n_train": 100}])
def test_unpooled_val_rows_change_no_weight(tmp_path, chosen):
    frame = table(classifies=False)
    first, _ = run(frame, tmp_path, filter=chosen)
    frame.loc[rows_of(first, "val"), ["a", "b", "y"]] *= 3
    second, _ = run(frame, tmp_path, filter=chosen)
    assert (first / WEIGHTS).read_bytes() == (second / WEIGHTS).read_bytes()


@pytest.mark.parametrize("engine", ["torch", ""])
def test_a_stopped_run_repeats_no_epoch_and_ends_the_same(tmp_path, monkeypatch, engine):
    monkeypatch.setenv("SAMEBITS_ENGINE", engine)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(checkpoint, "Checkpoint", partial(Checkpoint, every_seconds=0))
    stages = partial(run_stages, CATALOG / "ionosphere", train=SMALL)
    stages(tmp_path / "whole")
    train, done = loop.train, []

    def stop_once(row):
        done.append(row["epoch"])
        if len(done) == 11:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "train", lambda t, c, _, **more: train(t, c, stop_once, **more))
    with pytest.raises(KeyboardInterrupt):
        stages(tmp_path / "broken")
    stages(tmp_path / "broken")
    assert done == [1, 2, 3] * 6
    for name in (WEIGHTS, "results/history.csv", "results/metrics.json"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert not list((tmp_path / "broken/checkpoints").iterdir())


def test_one_members_failure_stops_those_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    train, calls = loop.train, count()

    def second_fails(*arguments, **more):
        if next(calls) == 1:
            raise SamebitsError("the second failed")
        return train(*arguments, **more)

    monkeypatch.setattr(loop, "train", second_fails)
    with pytest.raises(SamebitsError, match="the second failed"):
        run(table(), tmp_path, train={"epochs": 10**9, "patience": 0})


@pytest.mark.parametrize("classifies", [True, False])
@pytest.mark.parametrize("settings", [{}, {"members": 1, "blend": False}, {"bins": 0}])
@pytest.mark.extended
def test_it_predicts_what_its_stored_arrays_say(tmp_path, classifies, settings):
    out, _ = run(frame := table(classifies), tmp_path, train=settings)
    model, stored = samebits.load_model(out / "results/model"), dict(np.load(out / WEIGHTS))
    x = np.random.default_rng(0).normal(size=(50, *model.preprocessing.shape)).astype(np.float32)
    risen = (x[:, stored["ramps.place"]] - stored["ramps.low"]) / stored["ramps.width"]
    inputs = {"plain": x, "ramped": np.hstack([x, risen.clip(0, 1) - stored["ramps.centre"]])}
    expected, members = 0, (SMALL | settings)["members"]
    for (kind, values), share in zip(inputs.items(), stored["shares"], strict=True):
        for member in range(members * (f"{kind}.0.layers.0.bias" in stored)):
            w0, b0, w1, b1 = (v for k, v in stored.items() if k.startswith(f"{kind}.{member}."))
            hidden = np.maximum(values.astype(float) @ w0.T + b0, 0)
            expected += (hidden @ w1.T + b1) * share / members
    assert model(torch.from_numpy(x)).detach().numpy() == pytest.approx(expected, abs=1e-5)

    if not settings:
        assert sum(stored["shares"]) == 1
        export_onnx(out / "results/model", out / "model.onnx")
        raw = frame[["a", "b"]].assign(kind=frame.kind.map("pqr".index)).to_numpy(np.float32)
        (exported,) = onnxruntime.InferenceSession(out / "model.onnx").run(None, {"input": raw})
        ours = model.predict_proba(frame) if classifies else model.predict(frame)[:, None]
        assert exported == pytest.approx(ours, abs=1e-4)


def test_a_model_file_is_single_unless_it_is_given_members(tmp_path):
    own = {"model": "resmlp", "options": {"width": 8}, "epochs": 3}
    stages = partial(run_stages, CATALOG / "ionosphere")
    stages(tmp_path / "one", train=own)
    assert "1.weight" in np.load(tmp_path / "one" / WEIGHTS)
    stages(tmp_path / "many", train=own | {"members": 2, "bins": 3, "blend": True, "shards": 2})
    model, x = samebits.load_model(tmp_path / "many/results/model"), torch.randn(5, 34)
    ensemble = model.network
    plain, ramped = (
        sum(network(inputs) for network in networks) / 2
        for networks, inputs in ((ensemble.plain, x), (ensemble.ramped, ensemble.ramps(x)))
    )
    torch.testing.assert_close(model(x), plain * ensemble.shares[0] + ramped * ensemble.shares[1])
    assert not torch.equal(ensemble.plain[0][1].weight, ensemble.plain[1][1].weight)


def test_members_record_each_step_once(tmp_path, monkeypatch):
    recorded, record = [], Replay._record
    monkeypatch.setattr(
        Replay, "_record", lambda r, shapes, *a: recorded.append(shapes) or record(r, shapes, *a)
    )
    run(table(), tmp_path, train={"epochs": 9, "bins": 0, "blend": False, "members": 5})
    assert len(recorded) == len(set(recorded)) == 2  # the step, and validation


def test_balanced_weights_are_scikit_learns_and_the_loss_is_torchs(tmp_path, monkeypatch):
    made, init = [], Trainer.__init__
    monkeypatch.setattr(
        Trainer, "__init__", lambda t, *a, **k: (init(t, *a, **k), made.append(t))[0]
    )
    out, scores = run(table(), tmp_path, train={"members": 1, "class_weight": "balanced"})
    labels = (table().y == "usual").to_numpy(int)[rows_of(out, "train")]
    weights = np.array(made[-1].recipe.loss_weights)
    assert weights[labels] == pytest.approx(compute_sample_weight("balanced", labels))

    trainer = training.trainer(loss_weights=(0.5, 1.0, 4.0))
    logits, y = torch.linspace(-3, 3, 12).view(4, 3).requires_grad_(), torch.tensor([0, 2, 1, 2])
    weight = torch.tensor([0.5, 1, 4]).double()
    expected = torch.nn.functional.cross_entropy(logits.double(), y, weight, reduction="none")
    assert trainer._loss("val", logits, y, None)[0].item() == pytest.approx(expected.mean().item())
    assert scores["test"]["balanced_accuracy"] > 0.55


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"train": {"members": 100}, "filter": {"n_train": 20}}, "only 20 rows"),
        ({"train": {"bins": 0, "blend": True}}, "needs train.bins"),
        ({"train": {"task": "reconstruct", "members": 2}}, "needs a target"),
        (
            {"train": {"task": "reconstruct"}, "filter": {"normalize": "robust"}},
            "needs a table, and",
        ),
        ({"train": {"class_weight": {"c": 2}}}, "names 'c'.*b, g"),
        ({"train": {"class_weight": "balance"}}, "none, balanced"),
        ({"train": {"model": "resmlp", "hidden": [2]}}, "is for the MLP"),
        ({"train": {"options": {"hidden": [2]}}}, "takes train.hidden"),
        ({"train": {"edition": 1}}, r"install samebits 0\.3"),
    ],
)
def test_a_users_setting_that_cannot_apply_is_refused(tmp_path, params, message):
    with pytest.raises(SamebitsError, match=message):
        run_stages(CATALOG / "ionosphere", tmp_path, **params)


def test_the_tables_defaults_give_way_to_another_task(tmp_path):
    run_stages(CATALOG / "ionosphere", tmp_path, train={"task": "reconstruct", "epochs": 1})
    used = json.loads((tmp_path / "results/settings.json").read_text())["used"]
    assert (used["filter"]["normalize"], used["train"]["members"]) == ("standard", 1)
