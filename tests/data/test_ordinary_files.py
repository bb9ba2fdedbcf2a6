"""Row counters, codes, quotation marks and month names, as downloads have them."""

import numpy as np
import pytest

import samebits
from samebits import SamebitsError
from tests.support.own_data import added, lines, trained, types, write

ROWS = range(40)
SHUFFLED = np.random.default_rng(0).permutation(40)


def table(tmp_path, values, delimiter=","):
    rows = (delimiter.join(map(str, [x, k * 7 % 13, "ab"[k % 2]])) for k, x in enumerate(values))
    return write(tmp_path, lines(delimiter.join("xzy"), rows))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([k + 1 for k in ROWS], "ignore"),
        ([900 - k for k in ROWS], "ignore"),
        ([k + k // 10 for k in ROWS], "ignore"),
        (["-", *ROWS], "ignore"),
        (SHUFFLED, "ignore"),
        ([k // 2 for k in ROWS], "number"),
        ([k * k for k in ROWS], "number"),
        ([k + 0.5 for k in ROWS], "number"),
    ],
)
def test_a_column_that_counts_the_rows_is_left_out_unless_asked_for(tmp_path, caplog, values, kind):
    assert types(added(table(tmp_path, values)))["x"] == kind
    assert ("--type x=number" in caplog.text) == (kind == "ignore")
    assert types(added(table(tmp_path, values), columns={"x": "number"}))["x"] == "number"


def test_codes_of_which_most_are_digits_are_text(tmp_path):
    tickets = ["PC 17599", "A/5 21171", "STON/O2. 3101282", *(str(3470 + k) for k in range(17))]
    levels = added(table(tmp_path, tickets * 2)).decoded.factors["x"].values
    assert sorted(levels) == sorted(tickets)


@pytest.mark.parametrize("strays", [["broken"], ["About 30", "Over 90", "Ca. 12"], ["B12"]])
def test_stray_words_among_measurements_are_still_refused(tmp_path, strays):
    with pytest.raises(SamebitsError, match="line 2"):
        added(table(tmp_path, strays + [k * 3 for k in ROWS]))


@pytest.mark.parametrize(
    ("quotes", "delimiter", "cells"),
    [
        ("none", "\t", {'"so it starts': '"so it starts', 'a 5" nail': 'a 5" nail'}),
        ("backslash", ",", {r'"a 5\" nail, bent"': 'a 5" nail, bent', "plain": "plain"}),
    ],
)
def test_other_quoting_is_refused_with_the_flag_that_reads_it(tmp_path, quotes, delimiter, cells):
    path = table(tmp_path, [*cells] * 20, delimiter)
    with pytest.raises(SamebitsError, match=f"--quotes {quotes}"):
        added(path)
    made = added(path, quotes=quotes)
    assert set(made.decoded.factors["x"].values) == set(cells.values())
    assert len(samebits.load_model(trained(made.folder)).predict(path)) == 40


def test_month_names_are_dates_and_no_currency(tmp_path, caplog):
    days = [f"{month} 1 {2000 + k}" for k in range(20) for month in ("Jan", "Feb")]
    assert added(table(tmp_path, days)).decoded.numbers("x")[1] == 10957 + 31
    assert "currency" not in caplog.text
