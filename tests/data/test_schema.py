"""What a file declares, or plainly is, decides how `add` reads it."""

import io
import uuid
from datetime import date
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits import SamebitsError
from samebits.readers.encoding import detect_encoding
from tests.support.datasets import decoded, own_dataset
from tests.support.own_data import added, lines, types, write

ROWS = range(24)
SALES = [(37 * k % 23 + 10.25, 91 * k % 53 + 400) for k in ROWS]
AREA, PRICE = (sum(column) for column in zip(*SALES, strict=True))
SHOPS = [f"{'AB'[k % 2]},{area},{price}" for k, (area, price) in enumerate(SALES)]


def days(*moment):
    return (date(*moment) - date(1970, 1, 1)).days


def column(folder, values, name="v", **table):
    rows = (f"{value};{'ab'[k % 2]}" for k, value in enumerate(values))
    return added(write(folder, lines(f"{name};y", rows)), **table)


def levels(made, name):
    values = (*made.decoded.factors[name].values, None)
    return [values[index] for index in made.decoded.stored(name)]


def test_add_records_all_that_it_inferred(tmp_path):
    text = "Größe;day;y\n1.250,5;13.02.2024;TRUE\n-9;01.03.2024;FALSE\n"
    made = added(write(tmp_path, text.encode("cp1252")), missing=["-9"])
    assert made.defaults["decode"]["table"] == {
        "format_version": 2,
        "encoding": "cp1252",
        "delimiter": ";",
        "header_rows": 1,
        "decimal": ",",
        "missing": ["-9"],
        "columns": {"Größe": "number", "day": "date", "y": "category"},
        "formats": {"day": "dmy", "y": "boolean"},
    }


@given(
    st.text("aZ1,;\n-<é€£°ÃÂ©–ü", min_size=1),  # noqa: RUF001
    st.text("東я😀≥"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
)
def test_text_comes_back_in_the_usual_encodings(tmp_path, text, wider, encoding):
    text += "é," if encoding == "cp1252" else wider  # which no UTF-8 holds
    path = write(tmp_path, text.encode(encoding))
    assert path.read_text(detect_encoding(path)).removeprefix("\ufeff") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "shift_jis"])
def test_other_encodings_are_asked_for(tmp_path, encoding):
    path = write(tmp_path, "v,y\n1,東、\n2,京\n".encode(encoding))
    with pytest.raises(SamebitsError, match=r"my table.csv cannot be read.*--encoding"):
        added(path)
    assert levels(added(path, encoding=encoding), "y") == ["東、", "京"]


@pytest.mark.parametrize(
    ("values", "table", "expected"),
    [
        (["2021-11", "2022-2"], {}, [days(2021, 11, 1), days(2022, 2, 1)]),
        (["Nov 2021", "02/2022"], {}, [days(2021, 11, 1), days(2022, 2, 1)]),
        (["21-11-05", "22-02-06"], {"dates": "ymd"}, [days(2021, 11, 5), days(2022, 2, 6)]),
        (
            ["25/12/45", "1/2/01"],
            {"dates": "dmy from 1940"},
            [days(1945, 12, 25), days(2001, 2, 1)],
        ),
        (["25/12/99", "1/2/01"], {}, [days(1999, 12, 25), days(2001, 2, 1)]),
        (
            ["20211105", "20220206"],
            {"formats": {"v": "%Y%m%d"}},
            [days(2021, 11, 5), days(2022, 2, 6)],
        ),
        (["-99,0", "2,5", "-99"], {"missing": ["-99"]}, [np.nan, 2.5, np.nan]),
        (["1.250", "2.500"], {"decimal": ","}, [1250, 2500]),
    ],
)
def test_values(tmp_path, values, table, expected):
    np.testing.assert_equal(column(tmp_path, values, **table).decoded.numbers("v"), expected)


@pytest.mark.parametrize(
    ("values", "table", "cause"),
    [
        (["1/2/2024", "25/2/2024"], {"dates": "mdy"}, "line 3.*not a date in its column's format"),
        (["1.250", "0.5"], {"decimal": ","}, "line 3.*another decimal mark than ','"),
        (["25/12/45", "26/12/71"], {}, "line 2.*either century.*'dmy from 1930'"),
        (["21-11-05", "22-02-06"], {}, "--dates dmy or --dates ymd"),
        (["<0.5"] * 30 + [f"{k}.5" for k in range(12)], {}, "'<0.5' is not a number.*--missing"),
        (["n.d."] * 30 + [f"{k}.5" for k in range(12)], {}, "'n.d.' is not a number"),
        (["kg", *ROWS], {}, "line 2.*--header-rows 2"),
        (["2024-01-01"] * 2, {"dates": "soon"}, "not a date format"),
        ([1, 2], {"formats": {"v": "comma"}}, "it must be '.' or ','"),
    ],
)
def test_refusals_name_the_users_file_and_the_fix(tmp_path, values, table, cause):
    with pytest.raises(SamebitsError, match=cause) as caught:
        column(tmp_path, values, **table)
    assert "line" not in cause or str(caught.value).startswith("my table.csv, ")


def test_in_a_releases_folder_the_flags_only_break_ties(tmp_path):
    text = b"a;b;c;d\n02/13/1960;01/02/60;0.5;1,5\n"
    dataset = own_dataset(tmp_path / "d", "csv", {"t": text})
    found = decoded(dataset, tmp_path, table={"dates": "dmy", "decimal": ","})
    assert found.x.tolist() == [[days(1960, 2, 13), days(2060, 2, 1), 0.5, 1.5]]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("zip", ["10115", "01067"] * 12, "category"),
        ("NO", [k * 1.37 for k in ROWS], "number"),
        ("NO", [k * 191 % 499 for k in ROWS], "number"),
        ("No.", ROWS, "ignore"),
        ("key", [k % 12 for k in ROWS], "number"),
        ("pipe ID", [k + 0.5 for k in ROWS], "number"),
        ("has_id", ["yes", "no"] * 12, "category"),
        ("order_id", [k * 191 % 499 for k in ROWS], "ignore"),
        ("patient_id", [k // 3 for k in ROWS], "label"),
        ("account", [2**60 + k for k in ROWS], "ignore"),
    ],
)
def test_codes_and_ids(tmp_path, name, values, kind):
    assert types(column(tmp_path, values, name))[name] == kind


def test_one_level_may_be_written_two_ways(tmp_path):
    made = column(
        tmp_path,
        ["2", "2", "2.0", "1.1", "1.10", "-9.0"],
        columns={"v": "category"},
        missing=["-9"],
    )
    assert levels(made, "v") == ["2", "2", "2", "1.1", "1.10", None]


@pytest.mark.parametrize("rows", [SHOPS, [f"{'uv'[k % 2]},{'pqr'[k % 3]},w{k % 2}" for k in ROWS]])
def test_a_file_without_a_header(tmp_path, rows):
    path = write(tmp_path, "\n".join(rows))
    with pytest.raises(SamebitsError, match=r"no header.*--no-header"):
        added(path, rows[0].split(",")[-1])
    made = added(path, "3", header_rows=0)
    assert (len(made.decoded), made.defaults["target"]) == (24, "column_3")


@pytest.mark.parametrize("header", ["0,1,2", "shop,2023,2024"])
def test_numbers_may_be_names(tmp_path, header):
    made = added(write(tmp_path, lines(header, SHOPS)), header.split(",")[-1])
    assert list(types(made)) == header.split(",")


@pytest.mark.parametrize(
    ("text", "table", "names"),
    [
        (lines("shop,area,y", (f'"r{k}",{row}' for k, row in enumerate(SHOPS))), {}, ["area", "y"]),
        (lines("x,x,y", SHOPS), {}, ["x.1", "y"]),
        (lines("shop,area,y\n,m2,EUR", SHOPS), {"header_rows": 2}, ["area", "y"]),
        (lines(",Sale,\nshop,area,y", SHOPS), {"header_rows": 2}, ["Sale area", "Sale y"]),
        (lines("shop,area,y", [*SHOPS[:9], "shop,area,y", *SHOPS[9:]]), {}, ["area", "y"]),
    ],
)
def test_headers(tmp_path, text, table, names):
    found = added(write(tmp_path, text), names[-1], **table).decoded
    assert (found.columns, found.x.tolist()) == (names, [list(row) for row in SALES])


def test_a_twin_of_the_target_never_becomes_an_input_unasked(tmp_path):
    path = write(tmp_path, lines("shop,y,y", SHOPS))
    with pytest.raises(SamebitsError, match=r"--type y\.1=ignore"):
        added(path)
    assert added(path, columns={"y.1": "ignore"}).decoded.columns == ["y"]


def test_unquoted_decimal_commas_are_not_row_names(tmp_path):
    with pytest.raises(SamebitsError, match="line 2 has 3 cells"):
        added(write(tmp_path, lines("v,y", (f"{k + 5},25,a" for k in ROWS))))


def subtotal(rows):
    return ",{},{}".format(*map(sum, zip(*rows, strict=True)))


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ([*SHOPS, f",{AREA},{PRICE}"], 26),
        ([*SHOPS, f"Summe,,{PRICE}"], 26),
        ([*SHOPS, f"All,{AREA},{PRICE}", f"Mean,{AREA / 24:.1f},{PRICE / 24:.0f}"], 26),
        ([*SHOPS, f"Mean,{AREA / 24:.2f},{PRICE / 24:.0f}", f"All,{AREA},{PRICE}"], 26),
        ([*SHOPS, f"Stale,{AREA - 50},{PRICE - 900}"], 26),
        ([f"World,{AREA},{PRICE}", *SHOPS], 2),
        ([*SHOPS[:9], subtotal(SALES[:9]), *SHOPS[9:], subtotal(SALES[9:]), subtotal(SALES)], 11),
    ],
)
def test_totals_are_known_by_their_arithmetic(tmp_path, rows, line):
    path = write(tmp_path, lines("shop,area,y", rows))
    with pytest.raises(SamebitsError, match=f"line {line} is a row of totals.*--totals drop"):
        added(path)
    assert added(path, totals="drop").decoded.x.tolist() == [list(row) for row in SALES]
    assert len(added(path, totals="keep").decoded) == len(rows)


def test_totals_below_a_long_table_and_a_shop_named_total(tmp_path):
    with pytest.raises(SamebitsError, match="line 2402 is a row of totals"):
        added(write(tmp_path, lines("shop,area,y", [*SHOPS * 100, f",{AREA * 100},"])))
    assert len(added(write(tmp_path, lines("shop,area,y", [*SHOPS, "Total,20,410"]))).decoded) == 25


ARFF = """\
% Größen
@relation r
@attribute 'a b' real [0,1] % a share
@attribute c{é,è, '5 %',5%}
@attribute ticket string
@attribute day date "dd.MM.yy'T'HH"
@attribute y\t{p,q}
@data % rows follow
"""


@pytest.mark.parametrize(
    "rows",
    [
        "0.5,é,17,02.01.99T12,p\n?,è,'PC 17',03.01.01T00,q\n1,'5 %',017,?,p\n0,5%,17,?,q",
        '0.5\té\t17\t02.01.99T12\tp% one\n? è "PC 17" 03.01.01T00 q % it\'s two\n'
        "1, '5 \\%', 017, ?, p\n{1 5%, 2 17, 3 ?, 4 q}",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_arff_declarations_rule(tmp_path, rows, encoding):
    made = added(write(tmp_path, (ARFF + rows).encode(encoding), "t.arff"))
    expected = [[0.5, np.nan, 1, 0], [days(1999, 1, 2) + 0.5, days(2001, 1, 3), np.nan, np.nan]]
    np.testing.assert_equal(made.decoded.x.T, expected)
    assert levels(made, "c") == ["é", "è", "5 %", "5%"]
    assert levels(made, "ticket") == ["17", "PC 17", "017", "17"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ARFF + "0,é,1,?,p, {5}", "line 9 ends in a row weight"),
        (ARFF + "{0 1}, {5}", "row weight"),
        (ARFF + "\n0,e,1,?,p", "line 10: 'e' is not among the declared levels"),
        (ARFF + "0,é,1,p", "line 9: it has 4 values for 5"),
        (ARFF.replace("string", "relational"), "line 5: a relational"),
    ],
)
def test_arff_refusals(tmp_path, text, cause):
    with pytest.raises(SamebitsError, match=cause):
        added(write(tmp_path, text, "t.arff"))


def test_parquet_types(tmp_path):
    texts = [f"{k * 7919 % 1000}.{k * 37 % 100:02}" for k in ROWS]
    table = {
        "user": [2**62 + k // 2 for k in ROWS],
        "price": pa.array(map(Decimal, texts), pa.decimal128(9, 2)),
        "blob": [bytes([255, k]) for k in ROWS],
        "token": pa.array([uuid.UUID(int=k << 100).bytes for k in ROWS], pa.uuid()),
        "tags": [[k] for k in ROWS],
        "gap": [-999, 1] * 12,
        "y": [True, False] * 12,
    }
    pq.write_table(pa.table(table), tmp_path / "t.parquet")
    made = added(tmp_path / "t.parquet", group="user", missing=["-999"])
    assert levels(made, "user") == list(map(str, table["user"]))
    assert made.decoded.columns == ["price", "gap"]
    np.testing.assert_equal(made.decoded.x.T, [list(map(float, texts)), [np.nan, 1] * 12])
    assert [types(made)[name] for name in ("blob", "token", "tags")] == ["ignore"] * 3
    with pytest.raises(SamebitsError, match="'tags' holds list"):
        added(tmp_path / "t.parquet", columns={"tags": "number"})


def test_a_folder_of_parquet_parts(tmp_path):
    for part in (2, 10, 1):
        (folder := tmp_path / "sales" / f"month={part}").mkdir(parents=True)
        pq.write_table(pa.table({"y": [part + 0.5]}), folder / "part-0.parquet")
    (tmp_path / "sales/_SUCCESS").touch()
    assert added(tmp_path / "sales").decoded.x.tolist() == [[1.5, 1], [2.5, 2], [10.5, 10]]


def workbook(folder, rows, *merged):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(content)
    return write(folder, content.getvalue(), "t.xlsx")


def test_merged_cells_hold_their_value(tmp_path):
    rows = [
        ["Title"],
        ["site", "v", "y"],
        ["north", 7, 1],
        [None, None, 2],
        ["south", 5],
        [None, 1, 3],
    ]
    made = added(workbook(tmp_path, rows, "A1:C1", "A3:A4", "B3:B4", "B5:C5"))
    assert levels(made, "site") == ["north", "north", "south", None]
    assert made.decoded.x.tolist() == [[7, 1], [7, 2], [5, 5], [1, 3]]


def test_formulas_without_a_value(tmp_path):
    path = workbook(tmp_path, [["v", "twice", "y"], [1, "=A2*2", 3], [2, "=A3*2", 4]])
    with pytest.raises(SamebitsError, match=r"cell B2 holds a formula.*save it"):
        added(path)
    assert added(path, columns={"twice": "ignore"}).decoded.columns == ["v", "y"]


def test_a_decimal_mark_applies_to_text_and_not_to_stored_numbers(tmp_path):
    path = workbook(tmp_path, [["v", "y"], [1.125, 0.5], ["1.125", 1], ["2,5", 2]])
    assert added(path, decimal=",").decoded.numbers("v").tolist() == [1.125, 1125, 2.5]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2.550 €", "721 €", "4.752 €"], "may hold decimals or thousands"),
        (["1", '"', "2", '"', "3"], "line 3: .* ditto marks"),
        (["1", "2", "#DIV/0!", "#DIV/0!", "2"], "'#DIV/0!' is not a number"),
    ],
)
def test_what_would_be_misread_in_a_file_of_commas_stops(tmp_path, cells, message):
    rows = (f"{k},{cell},{k % 2}" for k, cell in enumerate(cells))
    with pytest.raises(SamebitsError, match=message):
        added(write(tmp_path, lines("n,v,y", rows)))


def test_a_code_for_missing_matches_float32(tmp_path):
    values = pa.array([-999.9, 1.5, 2.5, -999.9], pa.float32())
    pq.write_table(pa.table({"v": values, "y": [0, 1, 0, 1]}), tmp_path / "t.parquet")
    assert (
        np.isnan(added(tmp_path / "t.parquet", missing=["-999.9"]).decoded.stored("v")).sum() == 2
    )


def test_what_is_passed_over_or_new_gets_a_notice(tmp_path, caplog):
    made = column(tmp_path, [f"{k},5 kr" for k in ROWS])
    assert "v is read as text (ignore)" in caplog.text
    (made.folder / "source" / made.local_file).write_text("v;y;leak\n1;a;0\n2;b;1\n")
    decoded(made.folder, tmp_path / "out")
    assert "They are read as: leak (number)" in caplog.text
    book = openpyxl.Workbook()
    for sheet, rows in ((book.active, ["vy", (1, 2), (3, 5)]), (book.create_sheet("new"), ["v"])):
        for row in rows:
            sheet.append(list(row))
    book.save(tmp_path / "two.xlsx")
    added(tmp_path / "two.xlsx")
    assert caplog.text.count("read the sheet 'Sheet', and not 'new'") == 1
