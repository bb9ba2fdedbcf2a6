"""A clinic's export: every fault at once, bounds as numbers, and each test row's source."""

import csv
import shlex

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import samebits
from samebits import SamebitsError
from samebits.base.storage import read_json
from samebits.commands.add import command as add_command
from tests.support.own_data import added, lines, model_of, trained, write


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


def offered_flags(path):
    """The flags that `add` appends in its command to paste."""
    with pytest.raises(SamebitsError, match="This would work") as raised:
        add_command("own", str(path), target="y")
    return shlex.split(str(raised.value).splitlines()[-1])[1:]


@pytest.mark.parametrize(
    ("first", "flags"),
    [
        ("kg;cm;class", ["--header-rows", "2"]),
        ("kg;cm;", ["--header-rows", "2"]),
        ("n.d.;170;c", ["--missing", "n.d."]),
        ("n.d.;n.d.;a", ["--missing", "n.d."]),
    ],
)
def test_a_row_of_units_is_offered_as_a_header_and_not_as_missing(
    tmp_path, monkeypatch, first, flags
):
    monkeypatch.setattr("sys.argv", ["samebits"])
    rows = [f"{60 + n % 17};{150 + n * 7 % 41};{'ab'[n % 2]}" for n in range(60)]
    assert offered_flags(write(tmp_path, lines("mass;height;y", [first, *rows]))) == flags


def test_one_date_format_is_offered_for_all_columns(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["samebits"])
    rows = [f"{n % 9 + 1}.{n % 7 + 1}.45;{n % 5 + 1}.2.2020;{'ab'[n % 2]}" for n in range(60)]
    path = write(tmp_path, lines("born;seen;y", rows))
    assert offered_flags(path) == ["--dates", "dmy from 1930"]


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("t.csv", {"sheet": "2024"}, "`sheet` cannot apply: t.csv is read as csv"),
        ("t.parquet", {"header_rows": 2}, "`header_rows` cannot apply: t.parquet"),
        ("t.xlsx", {"quotes": "none"}, "`quotes` cannot apply: t.xlsx"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(tmp_path, name, option, message):
    table = pd.DataFrame({"v": [n * 7 % 41 for n in range(60)], "y": ["a", "b"] * 30})
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    table.to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(SamebitsError, match=message):
        samebits.load(tmp_path / name, target="y", **option)
    with pytest.raises(SamebitsError, match=message):
        model_of(tmp_path / "t.csv").predict(tmp_path / name, **option)


def test_images_take_no_table_option(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (40, 8, 8), np.uint8)
    np.savez(tmp_path / "bare.npz", x=images)
    with pytest.raises(SamebitsError, match=r"`missing` cannot apply: bare\.npz holds no table"):
        samebits.load(tmp_path / "bare.npz", task="reconstruct", missing="0")
    np.savez(tmp_path / "own.npz", x=images, y=np.arange(40) % 2)
    model = model_of(tmp_path / "own.npz")
    with pytest.raises(SamebitsError, match="`missing` cannot apply"):
        model.predict(images, missing="0")
    with pytest.raises(SamebitsError, match="no argument 'size'"):
        model.predict(images, size=4)


def test_a_wrong_type_is_named_as_it_was_given(tmp_path):
    with pytest.raises(SamebitsError, match="`types` for 'tsh': Input should be 'number'"):
        samebits.load(write(tmp_path, clinic()), target="y", types={"tsh": "float"})


def test_prediction_names_the_bad_cells_of_every_column(tmp_path):
    rows = [f"{60 + n % 17};{150 + n * 7 % 41};{'ab'[n % 2]}" for n in range(60)]
    model = model_of(write(tmp_path, lines("mass;height;y", rows)))
    new = write(tmp_path, lines("mass;height", ["heavy;170", "61;tall"]), "new.csv")
    with pytest.raises(SamebitsError, match=r"line 2, column 'mass'.*\n.*line 3, column 'height'"):
        model.predict(new)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_a_date_is_missing_however_the_file_stores_it(tmp_path, name):
    days = pd.to_datetime(["1970-01-01", "2024-03-05", "2024-07-19"] * 20)
    table = pd.DataFrame({"day": days, "y": ["a", "b"] * 30})
    save = {"t.csv": table.to_csv, "t.xlsx": table.to_excel, "t.parquet": table.to_parquet}
    save[name](tmp_path / name, index=False)
    found = added(tmp_path / name, missing=["1970-01-01"]).decoded.numbers("day")
    np.testing.assert_array_equal(found, [np.nan, 19787, 19923] * 20)


def test_a_date_pattern_needs_a_column_of_dates(tmp_path):
    rows = [f"2019{n % 9 + 1:02}{n % 7 + 10};{'ab'[n % 2]}" for n in range(60)]
    path = write(tmp_path, lines("v;y", rows))
    with pytest.raises(SamebitsError, match=r"no column .* --type COLUMN=date"):
        added(path, dates="%Y%m%d")
    assert added(path, dates="%Y%m%d", columns={"v": "date"}).decoded.numbers("v")[0] == 17906


def test_classes_that_differ_only_in_case_are_named(tmp_path, caplog):
    rows = [f"{n * 7 % 41};{'aa' if n == 50 else ('AA', 'B')[n % 2]}" for n in range(60)]
    added(write(tmp_path, lines("v;y", rows)))
    assert "'AA' and 'aa' count as one level" in caplog.text
    assert "--type y=cased_category" in caplog.text


def test_signals_with_a_code_for_missing_are_refused(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(40, 1, 16)), np.arange(40) % 2
    x[30, 0, 3] = -999
    np.savez(tmp_path / "s.npz", x=x, y=y)
    with pytest.raises(SamebitsError, match="only to their labels"):
        added(tmp_path / "s.npz", missing=["-999"])
    assert len(added(tmp_path / "s.npz", missing=["-1"]).decoded) == 40
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.create_dataset("x", data=x).attrs["_FillValue"] = -999
        file["y"] = y
    with pytest.raises(SamebitsError, match="signals can have no gaps"):
        added(tmp_path / "s.h5")


def test_stratifying_by_default_gives_way_to_a_numeric_target(tmp_path):
    rows = [f"{n * 1.37 % 11};{n * 7 % 41};{'ab'[n % 2]}" for n in range(60)]
    made = added(write(tmp_path, lines("mass;v;y", rows)))
    assert made.defaults["split"]["stratify"]
    _, held = train_test_split(np.arange(60), test_size=0.2, random_state=42)
    assert sorted(samebits.load(made.folder, "test", target="mass").rows) == sorted(held)
    with pytest.raises(SamebitsError, match="needs a target with classes"):
        samebits.load(made.folder, target="mass", stratify=True)


def test_new_rows_may_spell_their_units_otherwise(tmp_path):
    rows = [f"{60 + n % 17};{150 + n * 7 % 41};{'ab'[n % 2]}" for n in range(60)]
    model = model_of(write(tmp_path, lines("mass;height;y", ["kg;cm;", *rows])), header_rows=2)
    plain = write(tmp_path, lines("mass;height;y", rows), "plain.csv")
    other = write(tmp_path, lines("mass;height;y", ["[kg];[cm];", *rows]), "other.csv")
    with pytest.raises(SamebitsError, match="header_rows=2"):
        model.predict(other)
    found = model.predict_proba(other, header_rows=2)
    np.testing.assert_array_equal(found, model.predict_proba(plain))


def test_a_date_pattern_that_would_lose_a_part_is_refused(tmp_path):
    table = pd.DataFrame({"w": [2020.09, 2020.10, 2020.11] * 20, "y": ["a", "b"] * 30})
    table.to_parquet(tmp_path / "t.parquet")
    with pytest.raises(SamebitsError, match=r"row 2.*may have lost a last 0"):
        added(tmp_path / "t.parquet", formats={"w": "%Y.%m"})
    weeks = write(tmp_path, lines("w;y", ["2020-W05;a", "2020-W20;b"] * 20))
    with pytest.raises(SamebitsError, match="a week but no day"):
        added(weeks, formats={"w": "%Y-W%W"})
    mondays = write(tmp_path, lines("w;y", ["2020-W05-1;a", "2020-W20-1;b"] * 20))
    assert added(mondays, formats={"w": "%Y-W%W-%w"}).decoded.numbers("w")[0] == 18295  # 3 February
