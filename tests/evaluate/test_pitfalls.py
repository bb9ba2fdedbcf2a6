"""Each flaw planted in a clean table is named, and nothing else is."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import datasets

from samebits.pipeline.evaluate.pitfalls import find_pitfalls
from samebits.pipeline.filter.stage import filter_splits
from samebits.pipeline.split.stage import split_rows
from samebits.project.settings import Settings
from tests.support.datasets import run_stages
from tests.support.own_data import added

ROWS = 600


def clean(classifies=True):
    random = np.random.default_rng(0)
    age, dose = random.integers(18, 100, ROWS), random.lognormal(size=ROWS).round(3)
    y = (age / 30 + np.log(dose) + random.normal(size=ROWS)).round(2)
    return pd.DataFrame(
        {
            "age": age,
            "dose": dose,
            "change": random.integers(-1, 4, ROWS),
            "ward": random.choice([f"w{k}" for k in range(30)], ROWS),
            "y": np.where(y > 2, "yes", "no") if classifies else y,
        }
    )


def found(frame, folder, **options):
    frame.to_csv(folder / "table.csv", index=False)
    made = added(folder / "table.csv", **options)
    settings = Settings(made.defaults, {})
    splits, used = split_rows(made.decoded, settings)
    kept = filter_splits(made.decoded, splits, settings, used)
    return find_pitfalls(made.decoded, kept.preprocessing, kept.rows, kept.use)


def sometimes(column, value):
    return column.where(np.arange(ROWS) % 40 > 0, value)


def with_people(frame, name):
    who = np.arange(ROWS) // 4
    return frame.assign(**{name: who + 7000}, age=frame.age[who].array, ward=frame.ward[who].array)


@pytest.mark.parametrize("classifies", [True, False])
@pytest.mark.parametrize(
    ("plant", "words"),
    [
        (lambda t: t.assign(user_id=np.arange(ROWS) // 3), "share their user_id.*--group user_id"),
        (lambda t: t.assign(Subject=[f"S{k % 9}" for k in range(ROWS)]), "--group Subject"),
        (lambda t: with_people(t, "chart"), "--group chart"),
        (lambda t: t.assign(age=sometimes(t.age, -999)), "age is -999 in 15 rows.*--missing=-999"),
        (lambda t: t.assign(age=sometimes(t.age, 999)), "age is 999"),
        (lambda t: t.assign(dose=sometimes(t.dose, -1)), "dose is -1"),
        (lambda t: t.assign(copy=t.y.where(t.index % 7 > 0)), "copy alone all but gives y away"),
        (lambda t: t.assign(dose=sometimes(t.dose, 999), n=t.index * 3), "also take it out of n"),
        (lambda t: t.assign(bill=t.y.rank() ** 3), "bill alone all but gives y away"),
    ],
)
def test_a_planted_flaw_is_named(tmp_path, classifies, plant, words):
    (message,) = found(plant(clean(classifies)), tmp_path)
    assert re.search(words, message)


def test_a_giveaway_with_a_few_errors(tmp_path):
    frame = clean()
    form = (frame.y == "yes") ^ (np.arange(ROWS) % 120 == 0)
    (message,) = found(frame.assign(form=form), tmp_path)
    assert "--type form=ignore" in message


def test_subtler_flaws(tmp_path):
    frame, row = clean(), np.arange(ROWS)
    rare = frame.assign(y=row % 33 == 0, flag=(row % 33 == 0) ^ (row % 300 == 7))
    assert "flag alone" in found(rare, tmp_path)[0]
    people = frame.assign(who=[f"p{k // 6}" for k in row], y=frame.y[row // 6].array)
    assert "--group who" in found(people, tmp_path)[0]
    survey = frame.assign(age=np.where(row % 20, frame.age, -8 - row % 3 % 2))
    assert [message[:9] for message in found(survey, tmp_path)] == ["age is -9", "age is -8"]
    assert "y is -999" in found(frame.assign(y=np.where(row % 20, row % 2, -999)), tmp_path)[0]
    assert not found(frame.assign(price=np.array([99, 199, 299, 999])[row % 4]), tmp_path)


def test_one_test_group_gives_no_interval(tmp_path):
    clean().assign(site=np.arange(ROWS) % 3).to_csv(tmp_path / "table.csv", index=False)
    dataset = added(tmp_path / "table.csv", group="site").folder
    assert "test_interval" not in run_stages(dataset, tmp_path, train={"epochs": 1})


def test_the_mends_end_the_warnings(tmp_path):
    frame = with_people(clean(), "patient_id")
    frame["dose"] = sometimes(frame.dose, -999)
    assert len(found(frame, tmp_path)) == 2
    assert not found(frame, tmp_path, group="patient_id", missing=["-999"])


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits"])
def test_scikit_learns_tables_get_none(tmp_path, name):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    assert not found(frame, tmp_path, target="target")


@pytest.mark.parametrize("is_noise", [False, True])
def test_evaluate_warns_of_a_model_that_learnt_nothing(tmp_path, caplog, is_noise):
    frame = clean().assign(id=range(ROWS))
    frame["y"] = frame.y.to_numpy()[:: -1 if is_noise else 1]
    frame.to_csv(tmp_path / "table.csv", index=False)
    run_stages(added(tmp_path / "table.csv").folder, tmp_path, train={"epochs": 5, "members": 2})
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert ["no better than a constant" in text for text in warnings] == [True] * is_noise


def test_folders_of_images_that_differ_only_in_case_are_named(tmp_path):
    for part, name in [("train", "Cat"), ("train", "dog"), ("test", "cat"), ("test", "dog")]:
        (folder := tmp_path / "images" / part / name).mkdir(parents=True)
        for n in range(8):
            Image.new("L", (8, 8), n).save(folder / f"{n}.png")
    made = added(tmp_path / "images", target=None)
    settings = Settings(made.defaults, {})
    splits, used = split_rows(made.decoded, settings)
    kept = filter_splits(made.decoded, splits, settings, used)
    (message,) = find_pitfalls(made.decoded, kept.preprocessing, kept.rows, kept.use)
    assert "'Cat' and 'cat', which differ only in case" in message
