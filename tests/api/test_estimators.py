"""`Classifier` and `Regressor` are scikit-learn's kind, and the pipeline's models."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import samebits
from samebits import Classifier, Regressor, SamebitsError
from samebits.base.yaml12 import read_yaml
from samebits.ingest.recipes import table_recipe
from samebits.predict.to_csv import predict_to_csv
from tests.support.datasets import CATALOG, run_stages
from tests.support.model_files import Workshop
from tests.support.own_data import added

SMALL = {"hidden": [16], "dropout": 0.0, "members": 2, "bins": 3, "epochs": 8, "lr": 0.03}
ROWS = 150


def table():
    random = np.random.default_rng(0)
    size, days = random.lognormal(size=ROWS).round(2), random.integers(700, size=ROWS)
    town = random.choice(["Köln", "York", "Oslo", None], ROWS)
    x = pd.DataFrame(
        {
            "size": np.where(np.arange(ROWS) % 11, size, np.nan),
            "town": town,
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"),
            "new": days % 2 == 0,
        }
    )
    return x, pd.Series((np.log(size) + days / 300 + (town == "York")).round(2), name="y")


@parametrize_with_checks(
    [Classifier(**SMALL), Regressor(**SMALL)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "batches differ, as in scikit-learn's SGD"
    },
)
@pytest.mark.extended
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("group", [None, "owner"])
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_the_pipelines_rows_give_the_pipelines_weights(tmp_path, kind, group):
    x, y = table()
    y = y if kind is Regressor else pd.Series(np.array(["b", "C", "10", "9"])[y.astype(int) % 4])
    owners = np.arange(ROWS) // 3
    x.assign(y=y, **{group: owners} if group else {}).to_csv(tmp_path / "t.csv", index=False)
    run_stages(
        added(tmp_path / "t.csv", group=group).folder, tmp_path, train={"epochs": 2, "seed": 3}
    )
    rows = np.setdiff1d(range(ROWS), np.load(tmp_path / "filtered/test.npy"))
    fitted = kind(3, epochs=2).fit(x.iloc[rows], y.iloc[rows], owners[rows] if group else None)
    fitted.save(tmp_path / "model")
    ours, theirs = (tmp_path / folder / "weights.npz" for folder in ("model", "results/model"))
    assert ours.read_bytes() == theirs.read_bytes()

    expected = fitted.predict(x).tolist()
    assert samebits.load_model(tmp_path / "results/model").predict(x).tolist() == expected
    assert samebits.load_model(tmp_path / "model").predict(x).tolist() == expected
    assert fitted.predict(x.iloc[:, ::-1]).tolist() == expected
    assert fitted.predict(x.to_numpy()).tolist() == expected
    predict_to_csv(tmp_path / "model", tmp_path / "t.csv", tmp_path / "out.csv", {})
    written = pd.read_csv(tmp_path / "out.csv", dtype=str).prediction
    assert written.astype(type(expected[0])).tolist() == expected


@pytest.mark.parametrize(
    "names", [["b", "C", "a"], [10, 9, -1], ["none", "NA", "na"], [2.0, 1.0, 0.0]]
)
def test_probabilities_follow_classes_whatever_their_names(names):
    places = np.arange(90) % 3
    x, y = np.eye(3)[places], np.array(names)[places]
    fitted = Classifier(**SMALL | {"epochs": 40}, class_weight={names[0]: 2}).fit(x, y)
    assert fitted.classes_[fitted.predict_proba(x).argmax(1)].tolist() == y.tolist()


@pytest.mark.extended
def test_in_scikit_learns_tools_with_parallel_jobs():
    x, y = table()
    alone, shared = (cross_val_score(Regressor(**SMALL), x, y, cv=2, n_jobs=n) for n in (1, 2))
    assert alone.tolist() == shared.tolist() and alone.min() > 0.5
    steps = make_pipeline(StandardScaler(), Classifier(**SMALL))
    search = GridSearchCV(steps, {"classifier__lr": [1e-9, 0.03]}, cv=2, scoring="neg_log_loss")
    assert search.fit(x[["size"]], x["size"] > 1).best_params_ == {"classifier__lr": 0.03}


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({"lr": -1}, "ab", "^lr is -1"),
        ({"types": {"sise": "ignore"}}, "ab", "Did you mean size"),
        ({"class_weight": {"c": 2}}, "ab", "class_weight names 'c'"),
        ({}, "a?", "means missing"),
        ({}, ["a", None], "no label in 75 rows"),
        ({}, "aa", "one class"),
    ],
)
def test_bad_input_is_named_in_the_callers_terms(settings, labels, message):
    with pytest.raises(SamebitsError, match=message):
        Classifier(**settings).fit(table()[0], list(labels) * (ROWS // 2))


def test_advice_on_reading_a_table_works_when_followed():
    frame = pd.DataFrame({"d": ["01/02/2020", "03/04/2020"] * 15, "f": ["02/13/2020"] * 30})
    frame["n"], y = [f"{n % 7}.5" for n in range(30)], np.arange(30.0)
    small = partial(Regressor, epochs=1, members=1, bins=0, dates="dmy")
    with pytest.raises(SamebitsError, match=r"formats=\{'f': 'mdy'\}"):
        small().fit(frame, y)
    model = small(formats={"f": "mdy"}).fit(frame, y)
    days = {column.name: column.span for column in model.model_.preprocessing.columns}
    since_1970 = np.array(["2020-02-01", "2020-04-03", "2020-02-13"], "datetime64[D]").astype(int)
    assert [*days["d"], days["f"][0]] == since_1970.tolist()

    new = frame[:2].assign(n=["1.5", "tbd"])
    with pytest.raises(SamebitsError, match=r"(?s)`missing`.*`model_.predict`"):
        model.predict(new)
    gap = model.predict(new.assign(n=["1.5", None]))
    assert model.model_.predict(new, missing=["tbd"]).tolist() == gap.tolist()


def test_any_column_labels_and_any_unit_of_time(caplog):
    x, y = table()
    odd = pd.DataFrame({0: pd.to_timedelta(y.round(), "h"), 1: pd.cut(x["size"], 3), 2: x.town})
    fitted = Regressor(**SMALL, missing=-999).fit(odd, y)
    assert fitted.score(odd, y) > 0.8
    other = odd.astype({0: "timedelta64[ms]"})[[2, 1, 0]]
    assert fitted.predict(other).tolist() == fitted.predict(odd).tolist()

    x = x.assign(class_id=x.index % 3, gene=np.where(x.new, "Aa", "aa"), double=2 * y)
    Regressor(**SMALL).fit(x, y)
    for words in ("class_id is taken for an id", "count as one level", "{'double': 'ignore'}"):
        assert words in caplog.text


def test_labels_in_another_order_than_the_rows_are_refused():
    x, y = table()
    with pytest.raises(SamebitsError, match="different orders"):
        Regressor().fit(x, y[::-1])


def test_save_replaces_only_a_model(tmp_path):
    fitted = Regressor(**SMALL).fit(*table())
    for _ in range(2):
        fitted.save(tmp_path / "model")
    with pytest.raises(SamebitsError, match="is not a model"):
        fitted.save(tmp_path)
    (tmp_path / "model/notes.txt").touch()
    with pytest.raises(SamebitsError, match="is not a model"):
        fitted.save(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "rows", "numbers"),
    [
        *(("ionosphere", 280, 34), ("diabetes", 514, 8), ("liver", 466, 9)),
        *(("cholesterol", 242, 6), ("yacht", 246, 6)),
    ],
)
def test_the_catalogs_tables_have_the_one_recipe(name, rows, numbers):
    defaults = read_yaml(CATALOG / name / "defaults.yaml")
    assert defaults["train"] == table_recipe(
        rows, numbers, classifies=defaults["task"] == "classify"
    )


def test_the_recipes_work_grows_slower_than_the_rows():
    def passes(rows):
        recipe = table_recipe(rows, 50, classifies=True)
        return recipe["members"] * (1 + recipe["blend"]) * recipe["epochs"]

    assert passes(1_000_000) <= passes(10_000) / 20


@pytest.mark.parametrize("engine", ["torch", ""])
def test_weights_move_a_prediction_to_the_weighted_mean_or_share(monkeypatch, engine):
    monkeypatch.setenv("SAMEBITS_ENGINE", engine)
    x, y = np.tile([[0.0], [0.0], [1.0], [1.0]], (20, 1)), np.tile([0, 1], 40)
    weights = np.tile([1, 3, 4, 1], 20)
    plain = {"members": 1, "bins": 0, "blend": False, "val": 0, "patience": 0, "hidden": []}
    plain |= {"dropout": 0, "weight_decay": 0, "batch_size": 80, "epochs": 150, "lr": 0.1}
    found = Regressor(**plain).fit(x, y, sample_weight=weights).predict(x[1:3])
    assert found == pytest.approx([3 / 4, 1 / 5], abs=2e-3)
    model = Classifier(label_smoothing=0, class_weight={1: 2}, **plain)
    found = model.fit(x, y, sample_weight=weights).predict_proba(x[1:3])[:, 1]
    assert found == pytest.approx([6 / 7, 2 / 6], abs=2e-3)


OWN_LOSS = """
def build(inputs, outputs): return nn.Linear(inputs[0], outputs)
def loss(outputs, targets, reduction):
    return nn.functional.mse_loss(outputs, targets, reduction=reduction)
"""


def test_weights_reach_a_model_files_own_loss(tmp_path, monkeypatch):
    Workshop(tmp_path).write(OWN_LOSS)
    monkeypatch.chdir(tmp_path)
    x, y = np.tile([[0.0], [0.0], [1.0], [1.0]], (20, 1)), np.tile([0, 1], 40)
    weights = np.tile([1, 3, 4, 1], 20)
    own = partial(Regressor, model="own", val=0, patience=0, weight_decay=0, batch_size=80, lr=0.1)
    model = own(options={"reduction": "none"}, epochs=150).fit(x, y, sample_weight=weights)
    assert model.predict(x[1:3]) == pytest.approx([3 / 4, 1 / 5], abs=2e-3)
    with pytest.raises(ValueError, match="Return each row's loss"):
        own(options={"reduction": "mean"}).fit(x, y, sample_weight=weights)


def test_the_mlp_leaves_the_global_generators_alone(monkeypatch):
    monkeypatch.setattr("samebits.nn.seeding.seeded", None)  # as other threads may be using them
    x, y = table()
    assert np.isfinite(Regressor(**SMALL).fit(x, y).predict(x)).all()


def test_equal_weights_change_nothing_and_a_weight_of_zero_removes_a_row():
    (x, y), kept = table(), np.arange(ROWS) % 5 > 0
    weighted = Regressor(**SMALL).fit(x, y, sample_weight=2.5 * kept)
    assert np.array_equal(weighted.predict(x), Regressor(**SMALL).fit(x[kept], y[kept]).predict(x))


@pytest.mark.parametrize("values", [[0.5, 1.5, 2], [1], [1, 5], [1, 3, 2]])
def test_weights_in_the_place_of_groups_are_refused(values):
    with pytest.raises(ValueError, match="sample_weight="):
        Regressor(**SMALL).fit(*table(), np.resize(values, ROWS))


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["York", "unused", "Oslo", "Köln"])])
def test_polars_gives_the_model_that_pandas_gives(kind):
    x, y = table()
    x, y = x.astype({"town": "category"}), np.where(y > y.median(), "high", "low")
    frame = pl.from_pandas(x.astype({"town": object})).cast({"town": kind})
    ours = Classifier(**SMALL).fit(frame, pl.Series(y, dtype=pl.Categorical))
    theirs = Classifier(**SMALL).fit(x, y)
    assert ours.model_.preprocessing.target == "target"
    assert np.array_equal(ours.predict_proba(frame), theirs.predict_proba(x))
    assert np.array_equal(ours.predict(frame.to_dict()), theirs.predict(x))
