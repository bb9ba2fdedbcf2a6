"""A clinic's export: every fault at once, bounds as numbers, and each test row's source."""

import csv
import shlex

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import samebits
from samebits import SamebitsError
from samebits.base.storage import read_json
from tests.support.own_data import added, lines, trained, write


def clinic():
    rows = [
        [f"{n % 12 + 1}.{n % 11 + 1}.2020", f"{n},25", f"{n % 17},5", "ab"[n % 2]]
        for n in range(80)
    ]
    rows[3][1], rows[9][1], rows[20][2], rows[31][2], rows[40][0] = (
        "<0,02",
        "n.d.",
        "x",
        ">9",
        "tbd",
    )
    return lines("day;tsh;t3;y", map(";".join, rows))


def test_every_fault_is_named_at_once(tmp_path):
    with pytest.raises(SamebitsError) as raised:
        added(write(tmp_path, clinic()))
    for part in ("--dates dmy or", "line 5,", "line 11,", "line 22,", "line 33,", "line 42,"):
        assert part in str(raised.value)


@pytest.mark.extended
def test_the_command_that_is_offered_works(project, tmp_path):
    said = project.samebits("add", "own", write(tmp_path, clinic()), "--target", "y", fails=True)
    program, *arguments = shlex.split(said.splitlines()[-1])
    assert program == "samebits" and "rows: 80" in project.samebits(*arguments)


def test_a_bound_is_the_number_given_in_training_and_in_prediction(tmp_path):
    table = {"dates": "dmy", "missing": ["n.d.", "x", "tbd"]}
    made = added(write(tmp_path, clinic()), replacements={"<0,02": 0.01, ">9": 20}, **table)
    assert made.decoded.numbers("tsh")[2:5].tolist() == [2.25, 0.01, 4.25]
    assert made.decoded.numbers("t3")[31] == 20
    model = samebits.load_model(trained(made.folder))
    rows = [{"day": "1.2.2020", "tsh": x, "t3": "1,5"} for x in ("<0,02", "0,01", "<0,5", "3")]
    said = model.predict_proba(rows, replacements={"<0,5": 3})
    assert np.array_equal(said[::2], said[1::2]) and not np.array_equal(said[0], said[2])
    bound, empty = model.predict_proba([rows[0], rows[0] | {"tsh": ""}], missing=["<0,02"])
    assert np.array_equal(bound, empty) and not np.array_equal(bound, said[0])


def test_a_label_with_a_full_stop_gets_a_notice(tmp_path, caplog):
    labels = ["sick", "A+", "A-", "1.5", "15"] * 12 + ["Sick."]
    trained(
        added(write(tmp_path, lines("x,y", (f"{n % 7},{y}" for n, y in enumerate(labels))))).folder
    )
    assert caplog.text.count("only in punctuation") == caplog.text.count("'sick' and 'Sick.'") == 1


@pytest.mark.parametrize("space", ["\u00a0", "\u202f"])
def test_a_date_may_have_a_no_break_space(tmp_path, space):
    text = lines("day,y", (f"{n + 5}/1/2020 3:00 PM,{n % 2}" for n in range(20)))
    plain, found = (added(write(tmp_path, x)).decoded.x for x in (text, text.replace(" ", space)))
    assert plain[0, 0] == 18266.625 and np.array_equal(plain, found)


def test_predictions_name_the_rows_of_the_source(tmp_path):
    x = np.random.default_rng(0).integers(1, 99, (100, 3))
    rows = [f"{a},{b},{c},{'=no' if a < 50 else 'yes'}" for a, b, c in x]
    rows.insert(0, "{},{},{},".format(*x.sum(0)))
    path = write(tmp_path, lines("a,b,c,y", rows))
    model = trained(added(path, totals="drop").folder, 3, decode={"stride": 2})
    with (model.parent / "predictions.csv").open() as file:
        found = list(csv.DictReader(file))
    places = [int(row["row"]) for row in found]
    assert [row["target"].lstrip("'") for row in found] == [rows[n].split(",")[3] for n in places]
    said = [float(row["probability_yes"]) for row in found]
    assert said == samebits.load_model(model).predict_proba(path)[places, 1].tolist()
    area = roc_auc_score([row["target"] == "yes" for row in found], said)
    assert read_json(model.parent / "metrics.json")["test"]["roc_auc"] == pytest.approx(area)
