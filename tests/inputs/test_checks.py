"""Defaults that cannot give a wrong number, and errors that say what to do."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import polareval as pe
from tests import tables
from tests.tables import only, values

SCORES = [0.9, 0.6, 0.4, 0.1]


def evaluate(columns, **roles):
    return pe.evaluate(pl.DataFrame(columns), **{"label": "y", **roles})


@pytest.mark.parametrize(
    "labels",
    [
        [True, False, True, False],
        [1, -1, 1, -1],
        [1.0, 0.0, 1.0, 0.0],
        ["Yes", "no", "yes ", " NO"],
        ["TRUE", "false", "1", "0.0"],
        [Decimal("1.00"), Decimal("0.00")] * 2,
        pl.Series([1, 0, 1, 0], dtype=pl.Float32),
        pl.Series(["yes", "no"] * 2, dtype=pl.Categorical),
        pl.Series(["yes", "no"] * 2, dtype=pl.Enum(["yes", "maybe", "no"])),
    ],
)
def test_the_obvious_class_is_positive(labels):
    assert values(evaluate({"y": labels, "s": SCORES}, score="s"), ["roc_auc", "tp"]) == {
        "roc_auc": 0.75,
        "tp": 1,
    }


@pytest.mark.parametrize(("label", "positive"), [(0, "1"), (-1, "1"), (False, "true"), ("no", "yes")])
def test_the_obvious_class_is_positive_even_if_absent(label, positive):
    found = only(evaluate({"y": [label] * 4, "s": SCORES}, score="s").metrics("fp"))
    assert (found["class"], found["value"]) == (positive, 2)


@pytest.mark.parametrize("positive", [0, "0", 0.0, False, "false", " 0.0", np.int64(0)])
def test_the_positive_class_matches_in_any_spelling(positive):
    assert evaluate({"y": [0, 0, 0, 1], "s": SCORES}, score="s", positive=positive).value("tp") == 2


@pytest.mark.parametrize("guesses", [[True, True, False], [1.0, 1.0, 0.0], ["1", "true", "0.0"]])
def test_labels_and_predictions_match_in_any_spelling(guesses):
    assert evaluate({"y": [1, 0, 0], "p": guesses}, prediction="p").value("accuracy") == approx(2 / 3)


def test_letter_case_counts_where_it_tells_classes_apart():
    letters = evaluate({"y": ["a", "A", "b"], "p": ["A", "A", "b"]}, prediction="p")
    words = evaluate(
        {"y": ["cat", "Cat ", "cat", "dog", "emu"], "p": ["CAT", "cat", "cat", "dog", "emu"]}, prediction="p"
    )
    assert (letters.classes, letters.value("accuracy")) == (["A", "a", "b"], approx(2 / 3))
    assert (words.classes, words.value("accuracy")) == (["cat", "dog", "emu"], 1)


def test_na_is_a_class_among_regions_and_missing_among_answers():
    assert evaluate({"y": ["EU", "NA", "AS"], "p": ["EU", "NA", "NA"]}, prediction="p").classes == [
        "AS",
        "EU",
        "NA",
    ]
    ev = evaluate({"y": ["yes", "NA", "", "no"], "s": SCORES}, score="s", missing="drop")
    assert (ev.dropped, ev.value("roc_auc")) == ({"s": 2}, 1)


def test_na_that_no_model_predicts_is_a_missing_label():
    with pytest.raises(pe.PolarevalError, match='"y" is missing in 1 row'):
        evaluate({"y": ["cat", "NA", "fox"], "p": ["cat", "dog", "fox"]}, prediction="p")


def test_a_slice_may_lack_the_named_positive_class():
    assert evaluate({"y": ["Good"] * 4, "s": SCORES}, score="s", positive="Poor").value("fpr") == 0.5


def test_two_classes_without_a_positive_are_each_described():
    found = evaluate({"y": ["cat", "dog"], "p": ["cat", "cat"]}, prediction="p").metrics("recall")
    assert found.select("class", "value").rows() == [("cat", 1), ("dog", 0)]


GOOD = {"y": [1, 0, 1, 0], "s": SCORES, "p": [1, 1, 0, 0], "w": [1.0] * 4}


@pytest.mark.parametrize(
    ("changes", "roles", "message"),
    [
        ({"y": ["Good", "Poor"] * 2}, {}, 'holds "Good" and "Poor". Pass positive="Poor"'),
        ({"y": [1, 2, 1, 2]}, {}, 'holds "1" and "2"'),
        ({"y": ["a", "b", "c", "a"]}, {}, '"a", "b" and "c". Name the one that it is for with positive='),
        ({"y": ["Good", "Poor"] * 2}, {"positive": "Por"}, 'positive class "Por" is not in "y"'),
        ({"y": [0] * 4}, {"positive": "yes"}, 'positive class "yes" is not in'),
        ({"y": [1, None, None, 0]}, {}, '"y" is missing in 2 rows'),
        ({"y": [1, math.nan, 1, 0.0][::-1]}, {}, '"y" is missing in 1 row'),
        ({"y": [None] * 4}, {}, '"y" is missing in 4 rows'),
        ({"s": [0.1, math.nan, None, 0.3]}, {}, '"s" is missing in 2 rows'),
        ({"w": [0.0] * 4}, {"weight": "w"}, "every weight is 0"),
        ({"s": [None] * 4}, {"missing": "drop"}, "No rows are left"),
        (
            {"w": [1.0, -1.0, 1.0, 1.0]},
            {"weight": "w", "missing": "drop"},
            '"w" is negative or infinite in 1 row',
        ),
        ({"w": [1.0, 0.5, 1.0, 1.0]}, {"count": "w"}, "not a whole number in 1 row"),
        (
            {"p": ["x", "y"] * 2},
            {"score": None, "prediction": "p"},
            'predictions are "x" and "y" and the labels "0" and "1"',
        ),
        ({}, {"score": None, "prediction": "s"}, 'look like scores, not classes. Pass it as score="s"'),
        ({"p": [1, 4, 7, 9]}, {"score": None, "prediction": "p"}, "look like scores"),
        (
            {"y": [0, 1, 2, 2]},
            {"score": None, "probabilities": {0: "s", 1: "w"}},
            'No probability column is given for "2"',
        ),
        ({"p": [1, -1, 1, -1]}, {"score": None, "prediction": "p"}, "code two classes differently"),
        ({"y": [1, 2, 1, 2]}, {"score": None, "prediction": pl.col("s") > 0, "positive": 2}, "code two classes"),
        ({"s": [0.1, 0.2, None, None], "w": [0, 0, 1, 1]}, {"weight": "w", "missing": "drop"}, "every weight is 0"),
        ({}, {"score": pl.col("s", "w")}, "several columns"),
        ({}, {"segments": pl.col("p") > 0}, "take names of columns"),
        ({}, {"score": "ss"}, 'no column "ss". Did you mean "s"'),
        ({}, {"score": None}, "nothing to judge"),
        ({}, {"score": ["s", "s"]}, "share a name"),
        ({}, {"threshold": {"t": 0.3}}, 'no model "t"'),
        ({}, {"threshold": math.nan}, "must be a number"),
        ({}, {"score": None, "prediction": "p", "threshold": 0.3}, "needs a score"),
        ({}, {"confidence": 95}, "between 0 and 1"),
        ({}, {"time": "p", "every": "1d"}, "holds no dates"),
        ({"y": [[1], [0], [1], [0]]}, {}, "lists of tags"),
    ],
)
def test_a_fault_is_named_with_its_fix(changes, roles, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.evaluate(pl.DataFrame(GOOD | changes, strict=False), label="y", **{"score": "s", **roles})


def test_an_empty_table_is_refused():
    with pytest.raises(pe.PolarevalError, match="no rows"):
        pe.evaluate(pl.DataFrame(GOOD).clear(), label="y", score="s")


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"label": "id", "prediction": "y"}, "an id or a regression target"),
        ({"label": "s", "score": "s"}, "an id or a regression target"),
        ({"label": "y", "prediction": "s"}, "looks like a score"),
        ({"label": "y", "score": "s", "model": "id"}, "looks like an id"),
    ],
)
def test_a_column_of_all_different_values_is_refused_with_the_likely_mistake(roles, message):
    frame = pl.select(id=pl.int_range(120_000)).with_columns(y=pl.col("id") % 2, s=pl.col("id") / 120_000)
    with pytest.raises(pe.PolarevalError, match=message):
        pe.evaluate(frame, **roles)


def test_missing_rows_are_dropped_for_each_model_on_its_own():
    ev = evaluate(GOOD | {"t": [0.9, None, 0.4, math.nan]}, score=["s", "t"], missing="drop")
    assert ev.dropped == {"s": 0, "t": 2}
    assert ev.table("recall").rows() == [("s", 4, 0.5), ("t", 2, 0.5)]


def test_scores_outside_the_unit_range_rank_but_have_no_default_threshold():
    ev = evaluate(GOOD | {"t": [math.inf, 2.0, 0.4, -math.inf]}, score=["s", "t"])
    auc, f1, brier = ev.metrics(["roc_auc", "f1", "brier"]).filter(model="t").to_dicts()
    assert (auc["value"], f1["value"], brier["value"]) == (0.75, None, None)
    assert "threshold=" in f1["note"] and "not probabilities" in brier["note"]
    assert ev.confusion().filter(model="t")["count"].count() == 0
    assert ev.value("f1", "s") == ev.with_threshold({"t": 1}).value("f1", "t") == 0.5


def test_probabilities_that_do_not_add_up_have_no_loss():
    ev = evaluate({"y": [0, 1, 2], "a": [0.9] * 3}, probabilities=dict.fromkeys(range(3), "a"))
    assert only(ev.metrics("log_loss"))["note"] == "the probabilities of a row do not add up to 1"


def test_a_given_prediction_decides_until_a_threshold_is_given():
    ev = evaluate(GOOD | {"p": [1, 0, 1, 0]}, score="s", prediction="p")
    assert (ev.models, ev.value("accuracy"), ev.with_threshold(0.5).value("accuracy")) == (["s"], 1, 0.5)


@pytest.mark.parametrize("name", ["model", "value", "n", "class", "^a.*$", "*", "g", "key0", "score", "a.b"])
def test_columns_may_have_any_name(name):
    expected = evaluate(GOOD, score="s").metrics(["f1", "roc_auc"], by="p")["value"]
    for column in "ysp":
        renamed = {name if key == column else key: cells for key, cells in GOOD.items()}
        y, s, p = (name if key == column else key for key in "ysp")
        ev = evaluate(renamed, label=y, score=s, segments=[p])
        found = ev.metrics(["f1", "roc_auc"], by=p)
        assert found["value"].equals(expected) and ev.segments(["f1", "roc_auc"])["value"].equals(expected)
        assert found.columns[1] == (f"{p}_group" if p in ("model", "value", "n", "class") else p)


def test_every_kind_of_table_gives_the_same_result(tmp_path):
    frame = tables.binary(0)
    frame.write_csv(tmp_path / "rows.csv")
    for i, part in enumerate(frame.iter_slices(50)):
        part.write_parquet(tmp_path / f"part{i}.parquet")
    nullable = frame.to_pandas().astype({"y": pd.Int64Dtype(), "s": pd.Float64Dtype()})
    expected = pe.evaluate(frame, label="y", score="s").metrics(by="g")
    for data in (
        frame.lazy(),
        nullable,
        frame.to_arrow(),
        tmp_path / "rows.csv",
        str(tmp_path / "*.parquet"),
    ):
        assert_frame_equal(pe.evaluate(data, label="y", score="s").metrics(by="g"), expected)


def test_a_lazy_query_runs_only_for_the_columns_in_use():
    failing = pl.lit("x").repeat_by("p").list.first().cast(pl.Int64)
    assert pe.evaluate(pl.LazyFrame(GOOD).with_columns(unused=failing), label="y", score="s").value("roc_auc") == 0.75


def test_expressions_see_the_whole_table():
    long = {"m": ["a", "a", "b", "b"], "x": [1, 2, 3, 4], "s": SCORES}
    ev = evaluate(long, label=pl.col("x") > pl.col("x").mean(), score="s", model="m")
    found = ev.table("prevalence", by=(pl.col("x") == pl.col("x").max()).alias("top"))
    assert found.rows() == [("a", False, 2, 0), ("b", False, 1, 1), ("b", True, 1, 1)]


def test_time_is_cut_into_periods():
    days = [dt.datetime(2026, month, day, 9) for month, day in [(1, 5), (1, 30), (2, 1), (2, 2)]]
    ev = evaluate(GOOD | {"at": days}, score="s", time="at", every="1mo")
    assert ev.table("tp", by="at").drop("model").rows() == [
        (dt.datetime(2026, 1, 1), 2, 1),
        (dt.datetime(2026, 2, 1), 2, 0),
    ]
    assert evaluate(GOOD | {"at": days}, score="s", time="at").trend("tp")["period"].dt.day().to_list() == [
        5,
        30,
        1,
        2,
    ]


def test_a_file_that_changes_under_an_evaluation_is_noticed(tmp_path):
    pl.DataFrame(GOOD).write_csv(tmp_path / "rows.csv")
    ev = pe.evaluate(tmp_path / "rows.csv", label="y", score="s")
    pl.DataFrame(GOOD | {"s": SCORES[::-1]}).write_csv(tmp_path / "rows.csv")
    with pytest.raises(pe.PolarevalError, match="has changed"):
        ev.metrics(by="p")
    assert ev.value("roc_auc") == 0.75
