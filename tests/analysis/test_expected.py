"""Metrics of rows without labels."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import metrics as sk
from sklearn.isotonic import IsotonicRegression

import polareval as pe
from tests import tables


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("weight", [None, "w"])
def test_each_row_counts_by_its_isotonically_calibrated_score(seed, weight):
    known, fresh = tables.binary(seed, 300), tables.binary(seed + 9, 200).drop("y")
    words = known.with_columns(pl.col("y").replace_strict({1: "bad", 0: "good"}))
    ev = pe.evaluate(words, "y", score="s", weight=weight, positive="bad").with_threshold(0.4)
    found = ev.expected(fresh, ["roc_auc", "f1", "brier"], by="g").filter(g="x")
    fit = IsotonicRegression(out_of_bounds="clip").fit(known["s"], known["y"], sample_weight=weight and known["w"])
    part = fresh.filter(g="x")
    chance, scores = fit.predict(part["s"]), np.tile(part["s"], 2)
    y, w = np.repeat([1, 0], part.height), np.append(chance, 1 - chance) * (np.tile(part["w"], 2) if weight else 1)
    peers = sk.roc_auc_score(y, scores, sample_weight=w), sk.f1_score(y, scores >= 0.4, sample_weight=w)
    assert found["value"].to_list() == approx([*peers, sk.brier_score_loss(y, scores, sample_weight=w)])
    assert set(found["n"]) == {part.height} and found["note"].str.contains("assumes").all()


def test_a_harder_mix_of_rows_is_foreseen_among_many_classes():
    frame = tables.multiclass(0, 20_000)
    harder = frame[10_000:].filter(pl.max_horizontal(tables.PROBABILITIES.values()) < 0.45)
    ev = pe.evaluate(frame[:10_000], "y", probabilities=tables.PROBABILITIES)
    truth = pe.evaluate(harder, "y", probabilities=tables.PROBABILITIES).value("accuracy")
    found = tables.only(ev.expected(harder.drop("y"), "accuracy"))
    assert found["lower"] < truth < found["upper"] < ev.value("accuracy") - 0.05


def test_predictions_alone_count_as_they_turned_out():
    ev = pe.evaluate(tables.from_counts(tp=6, fp=4, fn=1, tn=9), "y", prediction="p")
    assert ev.expected({"p": [1, 1, 1, 0]}, ["tp", "fn"])["value"].to_list() == approx([1.8, 0.1])


def test_few_labelled_rows_widen_the_interval():
    frame = tables.binary(4, 5000)
    few, many = (tables.only(pe.evaluate(frame[:n], "y", score="s").expected(frame, "accuracy")) for n in (100, 5000))
    assert few["upper"] - few["lower"] > 4 * (many["upper"] - many["lower"])


def test_copies_of_the_new_rows_clusters_add_no_certainty():
    frame = tables.binary(4, 2000).with_row_index("patient")
    ev = pe.evaluate(frame, "y", score="s", cluster="patient")
    once, copied = (tables.only(ev.expected(pl.concat([frame[:40]] * times), "accuracy")) for times in (1, 25))
    assert (copied["lower"], copied["upper"]) == approx((once["lower"], once["upper"]))


def test_scores_on_another_scale_are_refused():
    with pytest.raises(pe.PolarevalError, match=r"in the new rows scores lie outside 0\.\.1"):
        pe.evaluate(tables.binary(4), "y", score="s").expected({"s": [20, 90]})
