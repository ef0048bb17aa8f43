"""Thresholds, against trying every score by brute force."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import f1_score
from statsmodels.stats.proportion import proportion_confint

import polareval as pe
from polareval.analysis.distribution import histogram
from polareval.analysis.thresholds import at_thresholds
from polareval.engine.reduce import sides
from tests import tables
from tests.tables import only

COST = pe.Metric("cost", lambda c: 5 * c.fn + c.fp, higher_is_better=False)


def brute_force(frame, merit, allowed=lambda tp, fp, fn: True):
    y, s, found = frame["y"].to_numpy() == 1, frame["s"].to_numpy(), []
    for threshold in np.unique(s):
        cells = (y & (s >= threshold)).sum(), (~y & (s >= threshold)).sum(), (y & (s < threshold)).sum()
        if allowed(*cells):
            found.append((round(merit(*cells), 11), threshold))
    if found and allowed(0, 0, y.sum()) and merit(0, 0, y.sum()) > max(found)[0]:
        return np.inf
    return max(found)[1] if found else None


def f1(tp, fp, fn):
    return 2 * tp / max(2 * tp + fp + fn, 1)


@given(tables.seeds, st.sampled_from([5, 1000]))
def test_the_best_of_every_group_is_found(seed, block):
    frame = tables.binary(seed)
    ev, parts = pe.evaluate(frame, label="y", score="s"), frame.sort("g").partition_by("g")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sides, "BLOCK", block)
        for name, merit in (("f1", f1), (COST, lambda tp, fp, fn: -5 * fn - fp)):
            assert ev.best_threshold(name, by="g")["threshold"].to_list() == [brute_force(p, merit) for p in parts]


@pytest.mark.parametrize("confidence", [0.95, None])
def test_requirements_are_judged_on_the_bound_unless_intervals_are_off(confidence):
    def allowed(tp, fp, fn):
        return (
            tp + fp and (proportion_confint(tp, tp + fp, method="wilson")[0] if confidence else tp / (tp + fp)) >= 0.5
        )

    frame = tables.binary(4, 600)
    ev = pe.evaluate(frame, label="y", score="s", confidence=confidence)
    best = only(ev.best_threshold("recall", ["precision >= 50%"]))
    assert best["threshold"] == brute_force(frame, lambda tp, fp, fn: tp, allowed) is not None
    assert best["note"].startswith("in-sample")
    assert ev.with_threshold(best["threshold"]).value("recall") == best["value"]


def test_no_one_is_flagged_where_that_is_strictly_best():
    ev = pe.evaluate(pl.DataFrame({"y": [0, 0, 0, 1, 0], "s": [0.9, 0.8, 0.7, 0.2, 0.1]}), label="y", score="s")
    savings, even = (pe.Metric("savings", lambda c, gain=gain: gain * c.tp - 30 * c.fp) for gain in (10, 90))
    assert ev.best_threshold(savings).select("threshold", "value", "fp").row(0) == (np.inf, 0, 0)
    assert ev.best_threshold(even).select("threshold", "value").row(0) == (0.2, 0)
    assert "no threshold lets “s” beat flagging no one" in ev.findings(savings).filter(code="no_net_benefit")["text"][0]


def test_the_note_gives_a_budgets_margin_and_its_price():
    frame = pl.DataFrame({"s": np.linspace(1, 0, 3900), "y": np.arange(3900) < 100})
    best = only(pe.evaluate(frame, label="y", score="s").best_threshold("recall", "selection_rate <= 1%"))
    assert best["tp"] == max(n for n in range(40) if proportion_confint(n, 3900, method="wilson")[1] <= 0.01) == 26
    assert "selection_rate is 0.00667, so that" in best["note"]
    assert "recall would be 0.390; for a fixed budget, use recall@top=1%" in best["note"]


def test_an_impossible_requirement_names_the_nearest_threshold():
    ev = pe.evaluate(pl.DataFrame({"y": [0, 0, 1, 1, 1], "s": [0.1, 0.2, 0.6, 0.7, 0.8]}), label="y", score="s")
    best = only(ev.best_threshold("recall", "precision >= 0.9"))
    assert best["threshold"] is best["value"] is best["tp"] is None
    assert (
        best["note"]
        == "not achievable: the nearest threshold is 0.6, where precision is 1.000, lower bound 0.439 (needs >= 0.9)"
    )
    with pytest.raises(pe.PolarevalError, match="no threshold for"):
        ev.with_threshold(ev.best_threshold("recall", "precision >= 0.9"))


def test_each_fold_is_cut_where_the_other_folds_would_cut_it():
    frame = tables.binary(7, 400).filter(pl.col("g") != "z")
    found = pe.evaluate(frame, label="y", score="s", fold="k").best_threshold("f1", by="g")
    for part, held_out in zip(frame.sort("g").partition_by("g"), found["held_out"], strict=True):
        cuts = {fold: brute_force(part.filter(pl.col("k") != fold), f1) for fold in range(4)}
        assert held_out == approx(f1_score(part["y"], part["s"] >= part["k"].replace_strict(cuts)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["roc_auc"], "does not depend on the threshold"),
        (["prevalence"], "describes the data"),
        (["f1", "precison >= 0.9"], 'Did you mean "precision"'),
        (["f1", "precision >= 90"], "may mean 0.9"),
        (["f1", "print(1) or precision"], "Cannot read the requirement"),
        ([pe.Metric("odd", lambda c: 1 if c.tp else 0)], "use pl.when"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.evaluate(tables.binary(0), label="y", score="s").best_threshold(*arguments)


@pytest.mark.parametrize("weight", [None, "w"])
def test_thinned_curves_are_rows_of_the_exact_one_with_both_ends(weight):
    frame = tables.binary(0, 3000).with_columns(s=pl.col("s") + pl.col("w") / 100)
    ev = pe.evaluate(frame, label="y", score="s", weight=weight)
    thin, exact = at_thresholds(ev.checked, ["recall", "fpr"], 60), ev.curve()
    assert 20 < thin.height < 70
    assert thin.equals(exact.select(thin.columns).filter(pl.col("threshold").is_in(thin["threshold"].implode())))
    assert thin.select("fpr", "recall")[[0, -1]].rows() == [(0, 0), (1, 1)]


def test_histograms_count_every_row():
    frame = tables.binary(0, 300).with_columns(s=pl.col("s") * 7 + pl.col("w"))
    found = histogram(pe.evaluate(frame, label="y", score="s").checked, 8).filter(actual=True)
    edges = [*found["start"], found["end"][-1]]
    assert edges == [0, 2, 4, 6, 8, 10]
    assert found["count"].to_list() == np.histogram(frame.filter(y=1)["s"], edges)[0].tolist()


def test_gains_share_out_tied_rows():
    frame = pl.DataFrame({"y": [1, 1, 0, 0, 0, 1, 0, 0], "s": [9, 5, 5, 5, 5, 2, 1, 1]})
    found = pe.evaluate(frame, label="y", score="s").gains(4)
    caught = [1.25 / 3, 1.75 / 3, 1, 1]
    assert found["share_of_positives"].to_list() == approx(caught)
    assert found["lift"].to_list() == approx(np.divide(caught, [0.25, 0.5, 0.75, 1]))
