"""Tables as people save them decode like the clean file, or name the cause."""

import csv
import io
from datetime import date, datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits import SamebitsError
from samebits.readers.schema.dates import DateFormat
from tests.support.datasets import decoded, noise, own_dataset

CLEAN = """\
id,day,city,price,sold
1,2024-01-15,Zürich,1250.5,yes
2,2024-02-03,Bern,,no
3,2024-03-05,Zürich,-0.25,yes
4,2024-04-28,Zürich,1200000,yes
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
TARGET = {"columns": {"sold": "category"}}


def read(folder, content, kind="csv", **table):
    files = {"t": content.encode() if isinstance(content, str) else content}
    return decoded(own_dataset(folder / "d", kind, files), folder, table=table)


def assert_is_clean(found):
    assert (found.columns, list(found.factors)) == (["day", "price"], ["sold", "city"])
    since_1970 = [
        (date(2024, *d) - date(1970, 1, 1)).days for d in ((1, 15), (2, 3), (3, 5), (4, 28))
    ]
    np.testing.assert_equal(found.x.T, [since_1970, [1250.5, np.nan, -0.25, 1.2e6]])
    assert [factor.values for factor in found.factors.values()] == [
        ("no", "yes"),
        ("Bern", "Zürich"),
    ]
    assert found.indices.T.tolist() == [[1, 0, 1, 1]] * 2


def with_days(*texts):
    lines = CLEAN.splitlines()
    return "\n".join(
        [lines[0], *(f"{x[:2]}{t}{x[12:]}" for x, t in zip(lines[1:], texts, strict=True))]
    )


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "points between thousands": SEMICOLONS.replace("1250,", "1.250,").replace(
        "1200000", "1.200.000"
    ),
    "spaces between thousands": SEMICOLONS.replace("1200000", "1\u202f200 000 €"),
    "commas between thousands": CLEAN.replace("1250.5", '"$1,250.50"'),
    "accounting": CLEAN.replace("-0.25", "(25%)"),
    "padded with NUL": CLEAN.replace("Bern", "Bern\0"),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "title rows": f"Sales, 2024\nby town,,,,\n\n{CLEAN}",
    "Excel's hint": f"sep=;\n{SEMICOLONS}",
    "empty rows": CLEAN.replace("\n3", "\n\n,,,,\n \n3"),
    "trailing commas": CLEAN.replace("yes\n", "yes,\n"),
    "stray spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("sold", "SOLD").replace("Zürich,-0.25,yes", "ZÜRICH,-0.25,Yes"),
    "day first": with_days("15.01.2024", "3.2.2024", "05.03.2024", "28.04.2024"),
    "month first": with_days("1/15/24", "2/3/24", "3/5/24", "4/28/24"),
    "month names": with_days(
        "15 Jan 2024", '"February 3, 2024"', "05-Mar-24", "2024-04-28T02:00+02:00"
    ),
    **{
        f"missing as {word}": CLEAN.replace(",,", f",{word},")
        for word in ("NA", "n/a", "?", "NULL", "-")
    },
}


@pytest.mark.parametrize("name", VARIANTS)
def test_csv_variants(tmp_path, name):
    assert_is_clean(read(tmp_path, VARIANTS[name], **TARGET))


def test_a_workbook_with_a_cover_sheet_a_title_and_numbers_as_text(tmp_path):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["About this file"])
    sheet = book.create_sheet("data")
    header, *rows = csv.reader(CLEAN.splitlines())
    for row in [["Sales"], [], [None, *header]]:
        sheet.append(row)
    for row, price in zip(rows, (1250.5, None, "-0.25", 1_200_000), strict=True):
        sheet.append([None, int(row[0]), datetime.fromisoformat(row[1]), row[2], price, row[4]])
    book.save(content)
    assert_is_clean(read(tmp_path, content.getvalue(), "xlsx", **TARGET))
    with pytest.raises(SamebitsError, match="--sheet"):
        read(tmp_path, content.getvalue(), "xlsx")


def test_parquet_and_npz(tmp_path):
    table, content = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]), io.BytesIO()
    assert_is_clean(read(tmp_path, table.to_parquet(), "parquet", **TARGET))
    np.savez(content, **{k: np.array(v.tolist()) for k, v in table.astype({"day": str}).items()})
    assert_is_clean(read(tmp_path, content.getvalue(), "npz", **TARGET))


def test_npz_images_take_the_other_arrays_as_labels(tmp_path):
    content = io.BytesIO()
    np.savez_compressed(content, x=noise(4, 6, 5, 3), y=[7, 3, 7, 3])
    found = read(tmp_path, content.getvalue(), "npz")
    assert np.array_equal(found.x, noise(4, 6, 5, 3).transpose(0, 3, 1, 2))
    assert found.numbers("y").tolist() == [7, 3, 7, 3]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("-0.25", "ask"), "line 4, column 'price': 'ask' is not a number"),
        (CLEAN.replace("-0.25", "inf"), "line 4, column 'price': 'inf'"),
        (CLEAN.replace("-0.25", '"0,25"'), "another decimal mark"),
        (CLEAN.replace("1250.5", "1,250.5"), "line 2 has 6 cells"),
        (CLEAN.replace("Bern,,no", "Bern"), "line 3 has 3 cells"),
        (CLEAN.replace(",no", ',"no'), "line 3.*quotation marks"),
        (CLEAN.replace("city", "day"), "two columns named 'day'"),
        (CLEAN.replace("02-03", "02-30"), "line 3.*not a date"),
        (CLEAN + "Total,,,1201250.25,\n", "line 6 is a row of totals"),
        (with_days("01/02/2024", "03/02/2024", "05/03/2024", "04/04/2024"), "--dates dmy"),
        ('x,sold\n"1,250",a\n7,b\n', "line 2.*--decimal"),
        ("x;sold\n1.250;a\n7;b\n", "line 2.*--decimal"),
        ("x,sold\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, content, cause):
    with pytest.raises(SamebitsError, match=cause):
        read(tmp_path, content, **TARGET)


def test_settings_settle_what_a_file_leaves_open(tmp_path):
    text = "x;day\n1.250;02/01/1970\n-999;03/01/1970\n"
    found = read(tmp_path, text, decimal=",", dates="dmy", missing=[-999])
    np.testing.assert_equal(found.x, [[1250, 1], [np.nan, 2]])


def test_numbered_levels_with_a_common_word_are_a_category(tmp_path):
    found = read(tmp_path, "doors,y\n" + "2,a\n3,a\n10,b\n5more,b\n" * 9)
    assert found.factors["doors"].values == ("2", "3", "10", "5more")


@given(st.lists(st.floats(-1e99, 1e99), min_size=1, max_size=9), st.sampled_from(".,"))
def test_numbers_come_back_exactly(tmp_path, numbers, mark):
    text = "x;y\n" + "".join(f"{number!r};0.5\n".replace(".", mark) for number in numbers)
    assert read(tmp_path, text, totals="keep").numbers("x").tolist() == numbers


@given(
    st.datetimes(datetime(1000, 1, 1)),
    st.sampled_from(["%F %T", "%d/%m/%Y %T", "%b %d, %Y %I:%M:%S %p"]),
)
def test_dates_agree_with_strftime(moment, layout):
    expected = (moment.replace(microsecond=0) - datetime(1970, 1, 1)).total_seconds() / 86_400
    (found,) = DateFormat("dmy").possible_days(moment.strftime(layout))
    assert found == pytest.approx(expected, abs=1e-9)
