"""Cases small enough to work out on paper."""

import math

import polars as pl
import pytest
from pytest import approx

import polareval as pe
from tests.tables import from_counts, only, values


def counted(*cells):
    return pe.evaluate(from_counts(*cells), label="y", prediction="p")


def test_ten_rows_give_point_eight_throughout(capsys):
    rows = {"y": [1, 0, 1, 1, 0, 1, 0, 0, 1, 0], "p": [1, 0, 1, 0, 0, 1, 1, 0, 1, 0]}
    ev = pe.evaluate(pl.DataFrame(rows), label="y", prediction="p")
    assert values(ev, ["tp", "fp", "fn", "tn"]) == {"tp": 4, "fp": 1, "fn": 1, "tn": 4}
    names = [rate + kind for rate in ("precision", "recall", "f1") for kind in ("", "_macro", "_weighted")]
    assert list(values(ev, ["accuracy", *names]).values()) == approx([0.8] * 10)
    assert ev.per_class().drop("model").rows() == [("0", 0.8, 0.8, 0.8, 5), ("1", 0.8, 0.8, 0.8, 5)]
    ev.summary()
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["accuracy", "0.800", "10"] in lines
    assert ["weighted", "0.800", "0.800", "0.800", "10"] in lines


def test_predicting_the_commonest_class_gains_nothing():
    expected = {"accuracy": 0.9, "baseline_accuracy": 0.9, "accuracy_gain": 0, "recall": 0, "f1": 0}
    expected |= {"precision": None, "balanced_accuracy": 0.5}
    ev = counted(0, 0, 10, 90)
    assert values(ev, list(expected)) == expected
    assert only(ev.metrics("precision"))["note"] == "nothing was predicted positive"


def test_the_report_says_when_a_model_is_no_better_than_guessing(tmp_path):
    page = counted(0, 0, 10, 90).report(tmp_path / "trap.html").read_text()
    assert "no better than" in page
    assert "commonest class" in page


def test_spam_filter():
    expected = {"accuracy": 0.7, "ppv": 0.6875, "sensitivity": 0.916667, "specificity": 0.375, "npv": 0.75}
    expected |= {"lr_positive": 1.466667, "lr_negative": 0.222222, "f1": 0.785714}
    assert values(counted(55, 25, 5, 15), list(expected)) == approx(expected, abs=1e-6)


def test_models_of_equal_accuracy_rank_by_what_matters():
    both = pl.concat(
        [
            from_counts(15, 10, 5, 70).with_columns(m=pl.lit("A")),
            from_counts(5, 0, 15, 80).with_columns(m=pl.lit("B")),
        ]
    )
    ev = pe.evaluate(both, label="y", prediction="p", model="m")
    a, b = ev.table(["accuracy", "precision", "recall", "f1", "f2", "lr_positive"]).drop("model", "n").rows()
    assert a == approx((0.85, 0.6, 0.75, 0.666667, 0.714286, 6), abs=1e-6)
    assert b == approx((0.85, 1, 0.25, 0.4, 0.294118, math.inf), abs=1e-6)
    assert ev.rank().select("model", "rank").rows() == [("A", 1), ("B", 2)]
    strict = ev.rank(require=["precision >= 0.9"])
    assert strict.select("model", "rank", "eligible").rows() == [("B", 1, True), ("A", None, False)]
    assert strict["note"][1] == "needs precision >= 0.9, but it is 0.600"


def test_gain_over_the_baseline():
    expected = {
        "accuracy": 0.725,
        "baseline_accuracy": 0.6,
        "accuracy_gain": 0.125,
        "balanced_accuracy": 0.729167,
    }
    assert values(counted(120, 70, 40, 170), list(expected)) == approx(expected, abs=1e-6)


def test_a_constant_score_traces_the_diagonal():
    ev = pe.evaluate(pl.DataFrame({"y": [0, 1, 1, 0, 0], "s": [0] * 5}), label="y", score="s")
    assert ev.value("roc_auc") == 0.5
    assert ev.curve().select("fpr", "recall").rows() == [(0, 0), (1, 1)]


def test_youdens_threshold_takes_the_higher_of_a_tie():
    rows = {"y": [0, 0, 0, 1, 0, 1, 1, 1], "s": [0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.6, 0.9]}
    ev = pe.evaluate(pl.DataFrame(rows), label="y", score="s")
    best = only(ev.best_threshold())
    assert (ev.value("roc_auc"), best["threshold"], best["value"]) == (0.9375, 0.45, 0.75)
    assert (ev.value("recall"), ev.with_threshold(0.45).value("recall")) == (0.5, 0.75)


@pytest.mark.parametrize("load", ["load_breast_cancer", "load_wine"])
def test_folds_agree_with_cross_val_score(load):
    from sklearn import datasets
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    features, label = getattr(datasets, load)(return_X_y=True)
    frame = pl.DataFrame(features)
    forest = RandomForestClassifier(10, random_state=1)  # an even number of trees, so that votes tie
    ev = pe.cross_validate({"forest": forest}, frame.with_columns(y=label), label="y", features=frame.columns)
    expected = cross_val_score(forest, features, label, cv=StratifiedKFold(5, shuffle=True, random_state=0))
    assert ev.metrics("accuracy", by="fold")["value"].to_list() == approx(expected)
    summary = only(ev.cv_summary("accuracy"))
    assert (summary["mean"], summary["std"]) == approx((expected.mean(), expected.std(ddof=1)))
