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

from polareval.export import csv_text, json_text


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


def test_json_takes_dates_decimals_and_numpy_values_at_any_depth():
    value = {
        date(2026, 3, 1): (
            datetime(2026, 3, 1, 2, tzinfo=UTC),
            Decimal("0.7"),
            np.int64(3),
            np.float32("nan"),
        )
    }
    assert json.loads(json_text(value)) == {"2026-03-01": ["2026-03-01T02:00:00+00:00", 0.7, 3, None]}
