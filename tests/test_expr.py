"""`pe.expr` inside the user's own queries."""

import os
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from sklearn.metrics import accuracy_score, f1_score

import polareval as pe
from polareval.engine.metrics.registry import resolve
from tests import tables

NAMES = [*(name for name in tables.METRICS if name != "net_benefit"), "f1_macro", "sensitivity"]


def expression(name, label="y", prediction="p", **options):
    return pe.expr.metric(name, label, "s" if resolve(name).needs_scores else prediction, **options)


@settings(max_examples=6)
@given(tables.seeds, st.sampled_from([None, "w"]))
def test_the_whole_registry_agrees_with_evaluate_in_every_kind_of_query(seed, weight):
    frame = tables.binary(seed).with_columns(p=pl.col("s") >= 0.5)
    ev = pe.evaluate(frame, label="y", score="s", weight=weight)
    columns = [expression(name, weight=weight) for name in NAMES]
    whole, grouped = ev.table(NAMES).drop("model", "n"), ev.table(NAMES, by="g").drop("model", "n")
    assert_frame_equal(frame.select(columns), whole)
    assert_frame_equal(frame.lazy().select(columns).collect(), whole)
    assert_frame_equal(frame.group_by("g").agg(columns).sort("g"), grouped)
    assert_frame_equal(frame.lazy().group_by("g").agg(columns).sort("g").collect(), grouped)
    assert_frame_equal(frame.select("g", *(column.over("g") for column in columns)).unique("g").sort("g"), grouped)


def test_count_metrics_run_no_python():
    query = pl.LazyFrame({"y": [1], "p": [1], "g": [1]}).group_by("g").agg(pe.expr.f1("y", "p"), pe.expr.mcc("y", "p"))
    assert "python" not in query.explain().lower()


@pytest.mark.parametrize(
    ("label", "prediction", "positive"),
    [
        (["Yes", "no", "yes ", "no"], ["yes", "YES", "No", "no"], None),
        ([1, -1, 1, -1], [True, True, False, False], None),
        (["1.0", "0", "true", "False"], [1.0, 1.0, 0.0, 0.0], None),
        (["a.b", "axb", "a.b", "axb"], ["A.B", "a.b", "axb", "axb"], "a.b"),
        (["+1", "0", "+1", "0"], ["1", "1", "0", "0"], None),
        (["A", "B", "A", "B"], ["a", "a", "b", "b"], "A"),
        (["yes", "no", "yes", "no"], [True, True, False, False], None),
        ([0, 1, 0, 1], [0, 0, 1, 1], 0),
        ([False, True, False, True], [0, 0, 1, 1], False),
    ],
)
def test_labels_are_read_as_evaluate_reads_them(label, prediction, positive):
    frame = pl.DataFrame({"y": label, "p": prediction, "s": [0.9, 0.6, 0.4, 0.1]})
    assert frame.select(expression(name, positive=positive) for name in ("tp", "fp", "mcc", "roc_auc")).row(0) == (
        1,
        1,
        0,
        0.75,
    )


def test_many_classes_and_a_metric_of_ones_own():
    frame = tables.multiclass(0).with_columns(p=pl.col("y").shuffle(1))
    own = pe.Metric("double", lambda c: 2 * c.tp)
    found = frame.select(
        pe.expr.accuracy("y", "p"),
        pe.expr.f1_macro("y", prediction="p"),
        pe.expr.metric(own, "y", "p", positive="b"),
    )
    y, p = frame["y"], frame["p"]
    assert found.row(0) == approx(
        (accuracy_score(y, p), f1_score(y, p, average="macro"), 2 * ((y == "b") & (p == "b")).sum())
    )


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pe.expr.f1("word", "word"), "which class is positive"),
        (pe.expr.f1("three", "y"), "which class is positive"),
        (pe.expr.f1("y", "s", positive=1), "look like scores"),
        (pe.expr.f1("y", "y", positive="cat"), '"cat" is not in'),
        (pe.expr.accuracy("word", pl.col("word") + "s"), "share no value"),
        (pe.expr.specificity("word", "word", positive="cats"), '"cats" is not in'),
        (pe.expr.accuracy("y", pl.col("y") + 1), "code two classes differently"),
        (pe.expr.f1("holed", "y"), "missing"),
        (pe.expr.f1("y", "y", weight="three"), "negative"),
        (pe.expr.accuracy("y", "word"), "share no value"),
        (pe.expr.roc_auc("word", "s"), "which class"),
        (pe.expr.roc_auc("holed", "s"), "missing in 1 row"),
    ],
)
def test_what_would_give_a_wrong_number_fails(column, message):
    frame = pl.DataFrame(
        {
            "y": [0, 1, 1],
            "s": [0.2, 0.4, 0.9],
            "word": ["cat", "dog", "cat"],
            "three": [-1, 0, 1],
            "holed": [0, None, 1],
        }
    )
    with pytest.raises((pe.PolarevalError, pl.exceptions.PolarsError), match=message):
        frame.select(column)


def test_missing_rows_can_be_dropped_and_no_rows_give_null():
    frame = pl.DataFrame({"y": [0, None, 1, 1], "p": [0, 1, 1, 0], "s": [0.2, 0.4, 0.9, None]})
    columns = [expression(name, missing="drop") for name in ("accuracy", "recall", "roc_auc")]
    assert frame.select(columns).row(0) == approx((2 / 3, 0.5, 1))
    assert frame.clear().select(columns).row(0) == (None, None, None)


def test_a_misspelt_name_suggests_the_right_one():
    with pytest.raises(AttributeError, match='Did you mean "precision"'):
        pe.expr.precison("y", "p")


@pytest.mark.parametrize("name", ["roc_auc", "roc_auc_macro"])
def test_long_aucs_in_all_of_polars_threads_at_once_do_not_wait_for_each_other(name):
    script = f"""
import numpy as np, polars as pl, polareval as pe
score = np.arange(700_000) * 7919 % 700_000
rows = pl.DataFrame(dict(y=score >= 350_000, s=score))
print(*rows.select(pe.expr.{name}("y", pl.col("s") * k).alias(str(k)) for k in (1, -1, 2, -2)).row(0))
"""
    environment = os.environ | {"POLARS_MAX_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, timeout=120)
    assert printed.split() == ["1.0", "0.0", "1.0", "0.0"]
