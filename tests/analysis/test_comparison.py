"""Comparing and ranking models, and summarising folds."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep

import polareval as pe
from tests import tables
from tests.tables import only

FRAME = tables.binary(2, 150).with_row_index("id")
LONG = FRAME.unpivot(["s", "t"], index=["id", "y", "w"], variable_name="m").rename({"value": "s"})


def long(frame, **roles):
    return pe.evaluate(frame, label="y", score="s", model="m", **roles)


def test_accuracy_takes_the_exact_mcnemar_test_whatever_the_scale_of_weights():
    right = [((FRAME[name] >= 0.5) == FRAME["y"]).to_numpy() for name in "st"]
    expected = mcnemar(stats.contingency.crosstab(*right).count).pvalue
    for weight in (None, pl.col("w") * 0 + 7):
        found = only(pe.evaluate(FRAME, label="y", score=["s", "t"], weight=weight).compare("accuracy"))
        assert (found["difference"], found["p_value"]) == approx((right[1].mean() - right[0].mean(), expected))
        assert "McNemar" in found["method"]


def test_holm_adjusts_over_the_models_within_each_metric():
    scores = {"s": "s", "t": "t", "mean": (pl.col("s") + pl.col("t")) / 2, "noise": pl.col("w") / 3}
    found = pe.evaluate(FRAME, label="y", score=scores).compare(["roc_auc", "f1"], baseline="t")
    assert found["model"].unique(maintain_order=True).to_list() == ["s", "mean", "noise"]
    for part in found.partition_by("metric"):
        assert part["p_adjusted"].to_list() == approx(multipletests(part["p_value"], method="holm")[1])


def test_a_model_does_not_differ_from_itself():
    found = pe.evaluate(FRAME, label="y", score={"a": "s", "b": "s"}).compare()
    assert found.select("difference", "lower", "upper", "p_value").unique().rows() == [(0, 0, 0, 1)]


def test_only_the_rows_that_both_have_are_compared_and_the_rest_are_counted():
    expected = pe.evaluate(FRAME[10:], label="y", score=["s", "t"]).compare().drop("method")
    holed = FRAME.with_columns(t=pl.when(pl.col("id") >= 10).then("t"))
    wide = pe.evaluate(holed, label="y", score=["s", "t"], missing="drop")
    for ev in (wide, long(LONG.filter((pl.col("id") >= 10) | (pl.col("m") == "s")), id="id")):
        assert_frame_equal(ev.compare().drop("method"), expected)
        assert ev.compare()["method"].str.ends_with("10 unmatched rows left out").all()


def test_without_an_id_long_data_is_compared_unpaired():
    first, second = (((FRAME[name] >= 0.5) == FRAME["y"]).sum() for name in "st")
    found = only(long(LONG).compare("accuracy"))
    assert found["method"].startswith("unpaired")
    assert (found["lower"], found["upper"]) == approx(
        confint_proportions_2indep(second, 150, first, 150, method="newcomb")
    )


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pl.concat([LONG, LONG[3]]), 'such as "3", occur more than once for the model "s"'),
        (LONG.with_columns(y=pl.when(id=5, m="t").then(1 - pl.col("y")).otherwise("y")), "different label"),
    ],
)
def test_ids_that_cannot_pair_rows_are_refused(frame, message):
    with pytest.raises(pe.PolarevalError, match=message):
        long(frame, id="id").compare()


def test_each_group_is_compared_on_its_own_rows():
    found = pe.evaluate(FRAME, label="y", score=["s", "t"]).compare(by="g")
    assert_frame_equal(
        found.filter(g="y").drop("g"), pe.evaluate(FRAME.filter(g="y"), label="y", score=["s", "t"]).compare()
    )


def test_a_model_without_the_metric_gives_a_reason_not_a_number():
    ev = pe.evaluate(FRAME, label="y", score={"s": "s", "logit": pl.col("t") * 9})
    found = only(ev.compare("f1"))
    assert found["difference"] is found["p_value"] is None
    assert "threshold" in found["method"]


def test_a_loss_ranks_lowest_first_and_equals_share_a_rank():
    ev = pe.evaluate(FRAME, label="y", score={"backwards": 1 - pl.col("s"), "a": "s", "b": "s"})
    assert ev.rank("brier").select("model", "rank").rows() == [("a", 1), ("b", 1), ("backwards", 3)]


def test_a_metric_for_each_class_cannot_pick_a_winner():
    with pytest.raises(pe.PolarevalError, match="recall_macro"):
        pe.evaluate(tables.multiclass(0), label="y", probabilities=tables.PROBABILITIES).rank("recall")


def test_fold_intervals_allow_for_overlapping_training_sets():
    by_fold = FRAME.group_by("k").agg(((pl.col("s") >= 0.5) == pl.col("y")).mean())["s"].to_numpy()
    half = stats.t.ppf(0.975, 3) * np.sqrt((1 / 4 + 1 / 3) * by_fold.var(ddof=1))
    found = only(pe.evaluate(FRAME, label="y", score="s", fold="k").cv_summary("accuracy"))
    assert (found["folds"], found["lower"], found["upper"]) == approx((4, by_fold.mean() - half, by_fold.mean() + half))


def test_a_fold_without_a_value_is_left_out_and_counted():
    frame = pl.DataFrame({"y": [0, 1, 0, 0], "s": [0.2, 0.8, 0.3, 0.4], "fold": [1, 1, 2, 2]})
    found = only(pe.evaluate(frame, label="y", score="s", fold="fold").cv_summary("roc_auc"))
    assert (found["mean"], found["folds"], found["std"], found["lower"]) == (1, 1, None, None)


@pytest.mark.parametrize(("caught", "exact"), [(1, 0.125), (0, 0.0625)])
def test_a_few_discordant_rows_prove_nothing(caught, exact):
    frame = pl.DataFrame({"y": [1] * 5 + [0] * 5, "b": [1] * caught + [0] * (10 - caught)})
    found = pe.evaluate(frame, label="y", prediction=["y", "b"]).compare(["recall", "f1", "balanced_accuracy"])
    assert found["p_value"].to_list() == approx([exact] * 3, rel=1e-4)


def test_two_rows_prove_nothing_about_scores_and_no_rows_give_no_test():
    frame = pl.DataFrame({"y": [1, 0], "a": [0.9, 0.1], "b": [0.6, 0.4], "c": [0.9, None], "d": [None, 0.3]})
    assert only(pe.evaluate(frame, label="y", score=["a", "b"]).compare("brier"))["p_value"] == 0.5
    found = only(pe.evaluate(frame, label="y", score=["c", "d"], missing="drop").compare("tp"))
    assert (found["p_value"], found["method"]) == (None, "undefined: the models share no rows")


@pytest.mark.filterwarnings("error")
def test_two_infinite_values_have_no_difference_and_say_so():
    ev = pe.evaluate({"y": [0, 0, 1, 1]}, "y", prediction={"a": "y", "b": "y"})
    assert only(ev.compare("diagnostic_odds_ratio"))["method"] == "undefined: a value is infinite"


@pytest.mark.parametrize("shape", ["wide", "long", "unpaired"])
def test_a_group_that_one_model_lacks_leaves_the_others_in_their_places(shape):
    roles = {"label": "y", "missing": "drop"}
    roles |= {"score": ["s", "t"]} if shape == "wide" else {"score": "value", "model": "variable"}

    def compared(frame):
        frame = frame if shape == "wide" else frame.unpivot(["s", "t"], index=["id", "y", "k"])
        return pe.evaluate(frame, **roles, id="id" if shape == "long" else None).compare(["f1", "roc_auc"], by="k")

    found = compared(FRAME.with_columns(t=pl.when(pl.col("k") != 1).then("t")))
    assert_frame_equal(found.filter(pl.col("k") != 1), compared(FRAME.filter(pl.col("k") != 1)))
    assert found.filter(k=1).select("n", "method").unique().rows() == [(0, "undefined: the models share no rows")]
