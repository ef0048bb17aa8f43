"""Cells of text become numbers, labels and keys without loss, or the read stops and names the cell."""

import math
from datetime import date

import polars as pl
import pytest

from polareval.errors import PolarevalError
from polareval.inputs.formats.columns import EVIDENCE_ROWS
from polareval.inputs.sources import open_source

LATE = EVIDENCE_ROWS + 500


@pytest.fixture(params=["read", "scan"])
def column(request, tmp_path):
    """Save cells beside a column of scores, and read them back as the given kind."""

    def read(cells, kind, score="0.5"):
        path = tmp_path / "p.csv"
        pl.DataFrame({"x": cells, "score": score}).write_csv(path, separator=";")
        frame = getattr(open_source(path, ["x"]), request.param)({"x": kind})
        return frame.lazy().collect().to_series()

    return read


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0.25", " .5 ", "+1", "1E-3", "\u00a02"], [0.25, 0.5, 1, 0.001, 2]),
        (["0,25", "1,234", "-1,5e-3"], [0.25, 1.234, -0.0015]),
        (["56.7%", "7 %", "100%"], [0.567, 0.07, 1]),
        (["56,7\u00a0%"], [0.567]),
        (["1,234.5", "12,34,567.5", "1'234.5", "12"], [1234.5, 1234567.5, 1234.5, 12]),
        (["1.234,5", "1\u202f234,5", "1.234"], [1234.5, 1234.5, 1234]),
        (["−0.5", "０．２５"], [-0.5, 0.25]),
        (["0.5", "0,25"], [0.5, 0.25]),
        (["inf", "-Inf", "Infinity"], [math.inf, -math.inf, math.inf]),
        (["TRUE", "false"], [1, 0]),
        (["1", "NA", "n/a", "NULL", "#N/A", "\\N", " ", None], [1, *[None] * 7]),
        (["1", "NaN"], [1, None]),
    ],
)
def test_numbers_are_read_as_people_write_them(column, cells, expected):
    assert column(cells, "number", score="1").to_list() == expected


@pytest.mark.parametrize("cell", ["about 0.5", "#DIV/0!", "-", "<0.01", "1.2.3", "1,2,3", "0 5", "%", "10²"])
def test_a_cell_that_is_no_number_is_named_however_late_it_comes(column, cell):
    with pytest.raises(PolarevalError) as error:
        column(["0.5"] * LATE + [cell, "0.5"], "number")
    assert str(error.value) == f'p.csv, line {LATE + 2}, column "x": "{cell}" is not a number.'


@pytest.mark.parametrize(
    ("cell", "score", "expected"),
    [("1,234", "0.5", 1234), ("1,234", "0,5", 1.234), ("1.234", "0.5", 1.234), ("1.234", "0,5", 1234)],
)
def test_the_other_columns_settle_a_mark_before_three_digits(column, cell, score, expected):
    assert column([cell], "number", score=score).to_list() == [expected]


def test_a_late_cell_settles_a_mark_before_three_digits(column):
    assert column(["1,234"] * LATE + ["0,5"], "number", score="1")[0] == 1.234
    assert column(["1.234"] * LATE + ["1.234,5"], "number", score="1")[0] == 1234


@pytest.mark.parametrize("cells", [["1,234", "12"], ["0.5", "0,5", "1,234"]])
def test_a_mark_that_nothing_settles_is_refused(column, cells):
    with pytest.raises(PolarevalError, match='"1,234" could have a decimal mark or a thousands separator'):
        column(cells, "number", score="1")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["10", "-2", None], [10, -2, None]),
        (["1.0", " 2", "NA"], [1, 2, None]),
        (["0.5", "12", "1,234.25"], [0.5, 12.0, 1234.25]),
        (["0.50", "0.25"], [0.5, 0.25]),
        (["0.50", "1.255", ".5", "-inf", "1e-07"], [0.5, 1.255, 0.5, -math.inf, 1e-07]),
        (["True", "FALSE"], [True, False]),
        (["2026-03-01"], [date(2026, 3, 1)]),
        (["31/03/2026"], [date(2026, 3, 31)]),
        ([" north ", "Zu\u0308rich", "  "], ["north", "Zürich", None]),
    ],
)
def test_keys_get_the_type_that_their_cells_show(column, cells, expected):
    result = column(cells, "key")
    assert (result.to_list(), result.dtype) == (expected, pl.Series(expected).dtype)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "7"],
        ["NA", "DE"],
        ["NA"],
        ["1.1", "1.10"],
        ["1.2.10"],
        ["+49", "49"],
        ["1e5", "12E3"],
        ["1,2", "3"],
        ["10%"],
        ["2026-03"],
        ["03/04/2026"],
        ["12345678901234567890", "12345678901234567891"],
    ],
)
def test_keys_stay_as_written_where_a_type_would_lose_something(column, cells):
    assert column(cells, "key").to_list() == cells


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [("7", "007", ["7", "007"]), ("7", "7.5", [7, 7.5]), ("NA", "7", [None, 7]), ("NA", "DE", ["NA", "DE"])],
)
def test_a_late_cell_changes_the_type_of_the_whole_key(column, early, late, expected):
    assert column([early] * LATE + [late], "key").unique(maintain_order=True).to_list() == expected


def test_labels_are_integers_whatever_the_decimal_mark(column):
    assert column(["1,0", "0", "0,00"], "label", score="0,5").to_list() == [1, 0, 0]
    assert column(["1"] * LATE + ["0.0"], "label").tail(2).to_list() == [1, 0]


def test_labels_that_are_words_are_only_stripped(column):
    assert column(["Yes ", "NA", " ", "1"], "label").to_list() == ["Yes", "NA", None, "1"]


@pytest.mark.parametrize("slip", ["it's.", "it’s", "ｉｔ's"])
def test_keys_that_look_alike_stay_apart_with_a_warning(column, caplog, slip):
    assert column(["it's"] * LATE + [slip], "key").n_unique() == 2
    (warning,) = caplog.messages
    assert slip in warning


@pytest.mark.parametrize("slip", ["NEW YORK", "new york", "New\u00a0York", "New  York"])
def test_keys_that_differ_in_case_or_kind_of_space_take_their_commonest_spelling(column, caplog, slip):
    cells = [slip, *["New York"] * LATE, slip, "Oslo"]
    assert column(cells, "key").unique(maintain_order=True).to_list() == ["New York", "Oslo"]
    assert column(cells, "id").to_list() == cells
    assert not caplog.messages


def test_the_case_of_a_single_letter_counts_unless_it_is_an_answer(column):
    assert column(["a", "A", "b"], "key").to_list() == ["a", "A", "b"]
    assert column(["Y", "y", "Y", "N"], "key").to_list() == ["Y", "Y", "Y", "N"]


def test_wekas_unknown_class_is_missing(column):
    assert column(["1:?", "2:no", "1:yes"], "label").to_list() == [None, "2:no", "1:yes"]


def test_keys_that_differ_bring_no_warning(column, caplog):
    column(["A+", "A-", "A", " A"], "key")
    assert not caplog.messages
