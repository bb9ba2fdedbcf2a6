"""New rows mean what the training rows meant, in whatever form they come."""

import csv
import io
import json
from datetime import date, timedelta

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import samebits
from samebits import SamebitsError
from samebits.export.onnx_graph import export_onnx
from samebits.predict.to_csv import predict_to_csv
from tests.support.own_data import added, lines, model_of, trained, write

ROWS = range(40)


@pytest.fixture(scope="module")
def german(tmp_path_factory):
    """The folder of a model trained on decimal commas and dates with the day first."""
    rows = (f"{k % 3};{k * 50},5;{k % 28 + 1}.03.2024;5000;Köln;;{k}" for k in ROWS)
    text = lines("code;weight;day;fee;town;unused;y", rows).encode("cp1252")
    path = write(tmp_path_factory.mktemp("german"), text)
    return trained(added(path, columns={"code": "category"}, missing=["-1"]).folder)


@pytest.fixture(scope="module")
def model(german):
    return samebits.load_model(german)


ROW = {"code": 2, "weight": 1250, "day": "2024-02-01", "fee": 5000, "town": "Köln", "unused": None}
HEADER = ";".join(ROW)


def same(model, *forms, **reading):
    expected = model.predict(ROW).tolist()
    return all(model.predict(form, **reading).tolist() == expected for form in forms)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_the_schema_settles_what_a_new_file_leaves_open(model, tmp_path, encoding, caplog):
    path = write(tmp_path, f"{HEADER}\n2.0;1.250;01.02.2024;5000;Köln;\n".encode(encoding))
    assert same(model, path)
    assert "town" not in caplog.text
    assert not same(model, path, decimal=".")
    assert not same(model, path, dates="mdy")


def test_every_form_of_a_row(model, tmp_path):
    frame, values = pd.DataFrame([ROW]), list(ROW.values())
    typed = frame.assign(day=pd.Timestamp("2024-02-01"), code=2.0, extra=[[1, 2]])
    assert same(model, frame, frame.convert_dtypes(), frame.astype("category"), typed)
    assert same(model, frame.iloc[0], frame.to_dict(), pa.Table.from_pandas(frame), [frame.iloc[0]])
    assert same(model, values, [values], frame.to_numpy(), pd.DataFrame([values]), [[*values, 7]])
    assert same(model, write(tmp_path, "2;1.250;01.02.2024;5000;Köln;\n"), header_rows=0)
    assert not same(model, ROW | {"code": 1})


def test_one_row_never_changes_how_another_is_read(model):
    assert model.predict(ROW | {"weight": "2.5"}) == model.predict(ROW | {"weight": 2.5})
    with pytest.raises(SamebitsError, match=r"row 2.*'2.5' has another decimal.*decimal='\.'"):
        model.predict([ROW | {"weight": "1.250"}, ROW | {"weight": "2.5"}])
    with pytest.raises(SamebitsError, match=r"row 2.*not a date in its column's format, dmy"):
        model.predict([ROW | {"day": "01/02/2024"}, ROW | {"day": "01/13/2024"}])


def test_a_mark_that_training_never_showed_is_asked_for(tmp_path):
    model = model_of(write(tmp_path, lines("v,y", (f"{k * 50},{k}" for k in ROWS))))
    with pytest.raises(SamebitsError, match="decimals or thousands"):
        model.predict({"v": ["1,250", "2,5"]})
    assert (
        model.predict(pd.Series(["1.250", "2.5"])).tolist() == model.predict([1.25, 2.5]).tolist()
    )


def test_what_was_constant_in_training_has_no_effect(model, caplog):
    assert same(model, ROW | {"fee": 5100}, ROW | {"fee": None}, ROW | {"town": "Bonn"})
    assert same(model, ROW | {"unused": 3})
    assert "fee: 1 rows differ from the one value that it had in training" in caplog.text


def test_missing_and_far_values(model, caplog):
    assert model.predict(ROW | {"weight": -1.0}) == model.predict(ROW | {"weight": pd.NA})
    assert "outside the training range, so their predictions are doubtful ('-1" not in caplog.text
    model.predict(ROW | {"weight": 90_000})
    assert "weight: 1 rows lie far outside the training range" in caplog.text


def test_a_line_for_each_row_with_its_id(german, model, tmp_path):
    row = "2;1.250;01.02.2024;5000;Köln;"
    path = write(tmp_path, f"id;{HEADER}\n007;{row}\n;;;;;;\n\n=1+1;{row}\n\n")
    predict_to_csv(german, path, tmp_path / "out.csv", {}, keep=["ID"])
    found = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [line["id"] for line in found] == ["007", "", "'=1+1"]
    expected = model.predict([ROW, dict.fromkeys(ROW), ROW]).tolist()
    assert [float(line["prediction"]) for line in found] == expected
    with pytest.raises(SamebitsError, match=r"--keep: my table.csv has no column 'key'"):
        predict_to_csv(german, path, tmp_path / "out.csv", {}, keep=["key"])


@pytest.mark.parametrize(
    ("table", "header"), [({"header_rows": 2}, "v,y\nkg,EUR\n"), ({"header_rows": 0}, "")]
)
def test_new_files_lose_no_row_to_the_training_files_header(tmp_path, table, header):
    path = write(tmp_path, header + "".join(f"{k * 7 % 11},{k}\n" for k in ROWS))
    model = model_of(path, "y" if header else "2", **table)
    expected = model.predict([3, 4]).tolist()
    named = "v\n3\n4\n" if header else "column_1\n3\n4\n"
    for text in (f"{header}3,0\n4,0\n", named):
        assert model.predict(write(tmp_path, text, "new.csv")).tolist() == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["TRUE", "FALSE"], {True, False}), (["010", "020"], {"010", "020"}), (["3", "-1"], {3, -1})],
)
def test_labels_keep_their_type(tmp_path, labels, expected):
    path = write(tmp_path, lines("v,y", (f"{k % 2},{labels[k % 2]}" for k in ROWS)))
    found = model_of(path, epochs=60).predict([0, 1]).tolist()
    assert {(type(label), label) for label in found} == {(type(e), e) for e in expected}


def test_labels_that_are_stored_as_text_stay_text(tmp_path):
    pd.DataFrame({"v": ROWS, "y": ["1", "2"] * 20}).to_parquet(tmp_path / "t.parquet")
    assert model_of(tmp_path / "t.parquet").predict([0]).item() in ("1", "2")


@pytest.mark.parametrize(
    "raw", [None, 5, [], {}, [[1, 2]], [[1], [1, 2]], pd.DataFrame(), ROW | {"code": [1, 2]}]
)
def test_what_is_no_table_is_refused(model, raw):
    with pytest.raises(SamebitsError):
        model.predict(raw)


def test_a_frame_is_for_predict(model):
    with pytest.raises(SamebitsError, match=r"use model.predict"):
        model(pd.DataFrame([ROW]))
    with pytest.raises(SamebitsError, match="two columns named 'fee'"):
        model.predict(pd.DataFrame([[*ROW.values(), 1]], columns=[*ROW, "fee"]))


def test_a_model_without_a_schema_infers_as_it_did(german, tmp_path):
    content = json.loads((german / "model.json").read_text())
    fitted = content["preprocessing"]
    fitted["reading"] = {"columns": fitted["reading"]["columns"], "decimal": None, "dates": None}
    for name in ("model.py", "weights.npz"):
        write(tmp_path, (german / name).read_bytes(), name)
    write(tmp_path, json.dumps(content), "model.json")
    older, american = samebits.load_model(tmp_path), ROW | {"day": "02/13/2024"}
    assert older.predict(american) == older.predict(ROW | {"day": "2024-02-13"})
    assert same(older, [[1250, "2024-02-01", 5000, None, 2, "Köln"]])  # numbers first


CELLS = {
    "number": st.floats(-1e6, 1e6) | st.integers(-(10**6), 10**6).map(lambda n: n / 1000),
    "whole": st.integers(-2000, 2000),
    "code": st.sampled_from(["007", "010", "120"]),
    "level": st.sampled_from([1, 2, 30]),
    "word": st.sampled_from(["Bern", "São Paulo", "a;b", 'say "x"']),
    "flag": st.sampled_from(["TRUE", "FALSE"]),
    "day": st.integers(0, 9000).map(lambda n: f"{date(2000, 1, 1) + timedelta(n):%d/%m/%Y}"),
}


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4, unique=True))
    old = st.tuples(*(CELLS[kind] for kind in kinds))
    new = st.tuples(*(CELLS[kind] | st.none() for kind in kinds))
    return (
        kinds,
        draw(st.lists(old, min_size=8, max_size=8)),
        draw(st.lists(new, min_size=1, max_size=5)),
    )


@settings(max_examples=25)
@given(tables(), st.sampled_from([(",", "."), (";", ","), ("\t", ".")]))
@pytest.mark.extended
def test_a_file_its_frame_and_its_rows_give_the_same_bits(tmp_path, table, style):
    (kinds, old, new), (delimiter, mark) = table, style

    def saved(header, rows):
        text = io.StringIO()
        spelled = ([repr(v).replace(".", mark) if type(v) is float else v for v in r] for r in rows)
        csv.writer(text, delimiter=delimiter).writerows([header, *spelled])
        return write(tmp_path, text.getvalue())

    columns = {kind: "category" for kind in kinds if kind in ("code", "level")}
    training = saved([*kinds, "y"], [(*row, k + 0.5) for k, row in enumerate(old)])
    model = model_of(training, columns=columns, dates="dmy", totals="keep")
    path = saved(kinds, new)
    expected = model.predict(path).tobytes()
    frame = pd.read_csv(path, sep=delimiter, decimal=mark)
    assert model.predict(frame).tobytes() == expected
    assert b"".join(model.predict(row).tobytes() for row in frame.to_dict("records")) == expected
    assert b"".join(model.predict(saved(kinds, [row])).tobytes() for row in new) == expected


@pytest.mark.extended
def test_onnx_keeps_its_accuracy_on_timestamps(tmp_path):
    start = np.arange(60) * 13.0 + 1.7e9
    frame = pd.DataFrame({"start": start, "fee": 5000, "y": start + np.arange(60) % 7})
    folder = trained(added(write(tmp_path, frame.to_csv(index=False))).folder)
    assert export_onnx(folder, tmp_path / "m.onnx") == "float64"
    onnxruntime.disable_telemetry_events()
    new = frame.assign(fee=5100)[["start", "fee"]]
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"input": new.to_numpy()}
    )
    error = np.abs(found[:, 0] - samebits.load_model(folder).predict(new)).max()
    assert error < 1e-4 * frame["y"].std()


def test_a_file_from_the_other_locale_is_not_read_by_the_training_files_mark(model, tmp_path):
    row = '2,"4,095",2024-02-01,5000,Köln,'
    with pytest.raises(SamebitsError, match="'4,095' may hold decimals or thousands"):
        model.predict(write(tmp_path, lines(",".join(ROW), [row])))
    pointed = model_of(write(tmp_path, lines("a,b,y", (f"{k}.25,1,{k}" for k in ROWS))))
    path = write(tmp_path, "a;b\n2.500;1\n")
    with pytest.raises(SamebitsError, match=r"'2\.500' may hold decimals or thousands"):
        pointed.predict(path)
    assert pointed.predict(path, decimal=",") == pointed.predict({"a": 2500, "b": 1})
    assert pointed.predict(write(tmp_path, "a;b\n2.500;1\n2.5;1\n")).std() == 0


def test_rows_that_spell_a_name_in_two_ways_or_lack_it(model, caplog):
    other = {name.upper(): value for name, value in ROW.items()}
    assert model.predict([ROW, other]).tolist() == model.predict(ROW).tolist() * 2
    assert "weight is missing" not in caplog.text
    model.predict([ROW, {name: ROW[name] for name in ROW if name != "weight"}])
    assert "weight is missing in 1 rows (the input, row 2)" in caplog.text


def test_a_mask_and_an_index_are_not_passed_over(model):
    values = np.array([list(ROW.values())], object)
    masked = np.ma.array(values, mask=[[name == "weight" for name in ROW]])
    assert model.predict(masked) == model.predict(ROW | {"weight": None})
    columns = dict(pd.DataFrame([ROW, ROW | {"weight": 3}]).items())
    with pytest.raises(SamebitsError, match="in different orders"):
        model.predict(columns | {"weight": columns["weight"][::-1]})


def test_a_time_that_lost_its_zone_gets_a_notice(tmp_path, caplog):
    rows = (f"2024-01-01 {k % 24:02}:00:00+09:00,{k}" for k in ROWS)
    zoned = model_of(write(tmp_path, lines("at,y", rows)))
    zoned.predict([{"at": "2024-01-01 03:00:00+09:00"}, {"at": "2024-01-01T03:00:00Z"}])
    assert "time zones" not in caplog.text
    zoned.predict({"at": "2024-01-01 03:00:00"})
    assert "at had time zones in training" in caplog.text
