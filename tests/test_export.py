"""What we write is safe to open in a spreadsheet and valid for any JSON parser."""

import csv
import io
import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from polareval.cli.output import as_table
from polareval.export import csv_text, json_text, plain


def cells(frame):
    return list(csv.reader(io.StringIO(csv_text(frame), newline="")))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\r=1", '=A1,"x"', "＝1"])
def test_a_formula_stays_text_in_a_cell_and_in_the_header(text, dtype):
    assert cells(pl.DataFrame({text: [text]}, {text: dtype})) == [["'" + text], ["'" + text]]


def test_negative_numbers_and_plain_text_are_left_alone():
    frame = pl.DataFrame({"class": ["-1", "a=b"], "^v.*$": [-0.5, None], "n": [-3, 4]})
    assert cells(frame) == [["class", "^v.*$", "n"], ["-1", "-0.5", "-3"], ["a=b", "", "4"]]


def test_a_frame_without_rows_keeps_its_header():
    assert csv_text(pl.DataFrame(schema={"a": pl.String, "b": pl.Int64})) == "a,b\n"


def test_json_has_no_token_outside_the_standard():
    frame = pl.DataFrame({"value": [math.inf, -math.inf, math.nan, None, 0.1]})
    rows = json.loads(json_text(frame), parse_constant=pytest.fail)
    assert [row["value"] for row in rows] == ["Infinity", "-Infinity", None, None, 0.1]


def test_json_gives_back_every_kind_of_cell():
    rows = [
        {
            'a "name"': "猫\n",
            "n": 2**62,
            "x": 1e-7,
            "tags": ["a", None],
            "part": {"p": 0.5},
            "flag": True,
            "none": None,
        },
        {'a "name"': "猫\n", "n": None, "x": 1e22, "tags": None, "part": {"p": None}, "flag": None, "none": None},
    ]
    assert json.loads(json_text(pl.DataFrame(rows))) == rows
    assert json.loads(json_text(pl.DataFrame(rows).clear())) == []


def test_a_name_that_looks_like_a_pattern_is_a_name_in_every_format():
    frame = pl.DataFrame({"^a.*$": ["=x"], "*": [0.5]})
    assert csv_text(frame) == "^a.*$,*\n'=x,0.5\n"
    assert json.loads(json_text(frame)) == frame.to_dicts()
    assert as_table(frame).split() == ["^a.*$", "*", "=x", "0.500"]


def test_a_table_lines_up_in_any_script():
    frame = pl.DataFrame({"class": ["猫", "e\u0301", None], "p_value": [1e-9, None, 0.0625], "n": [1, 20, 300]})
    assert as_table(frame).split("\n") == [
        "class  p_value    n",
        "猫      <0.001    1",
        "e\u0301            -   20",
        "         0.062  300",
    ]


def test_json_takes_dates_decimals_and_numpy_values_at_any_depth():
    value = {
        date(2026, 3, 1): (
            datetime(2026, 3, 1, 2, tzinfo=UTC),
            Decimal("0.7"),
            np.int64(3),
            np.float32("nan"),
        )
    }
    assert plain(value) == {"2026-03-01": ["2026-03-01T02:00:00+00:00", 0.7, 3, None]}
