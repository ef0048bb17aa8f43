"""Calibration, decision curves and operating points of risk models."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from pytest import approx
from scipy.special import expit, logit
from sklearn.calibration import calibration_curve

import polareval as pe
from tests import tables
from tests.tables import only

FRAME = tables.binary(4, 600)


def risks(rows, truth, seed=0, centre=-1):
    random = np.random.default_rng(seed)
    x = random.normal(centre, 1.2, rows)
    return pl.DataFrame({"y": random.random(rows) < expit(truth(x)), "s": expit(x)})


@pytest.mark.parametrize("rows", [500, 150_000])
def test_slope_and_intercept_take_the_sandwich_variance(rows):
    frame = risks(rows, lambda x: 0.3 + 0.7 * x)
    y, x = frame["y"].cast(int).to_numpy(), logit(frame["s"].to_numpy())
    slope = sm.GLM(y, sm.add_constant(x), sm.families.Binomial()).fit(cov_type="HC0", tol=1e-12)
    intercept = sm.GLM(y, x**0, sm.families.Binomial(), offset=x).fit(cov_type="HC0", tol=1e-12)
    found = pe.evaluate(frame, "y", score="s").metrics(["calibration_slope", "calibration_intercept"])
    assert found["value"].to_list() == approx([slope.params[1], intercept.params[0]])
    assert found["upper"].to_list() == approx([slope.conf_int()[1, 1], intercept.conf_int()[0, 1]], abs=3e-3)


@pytest.mark.parametrize("truth", [lambda x: x + 14, lambda x: -2 * x - 28, lambda x: 30 * (x + 14)])
def test_risks_that_are_far_off_are_still_fitted(truth):
    frame = risks(2000, truth, centre=-14)
    fit = sm.Logit(frame["y"].to_numpy(), sm.add_constant(logit(frame["s"].to_numpy()) + 14)).fit(disp=0, maxiter=99)
    ev = pe.evaluate(frame, "y", score="s")
    assert ev.value("calibration_slope") == approx(fit.params[1])
    assert expit(logit(frame["s"].to_numpy()) + ev.value("calibration_intercept")).sum() == approx(frame["y"].sum())


def test_risks_of_0_and_1_are_left_out_of_the_fit_with_a_note():
    certain = pl.concat([FRAME["y", "s"], pl.DataFrame({"y": [1, 0, 0], "s": [0.0, 0.0, 1.0]})])
    found, plain = (
        only(pe.evaluate(rows, "y", score="s").metrics("calibration_slope"))
        for rows in (certain, FRAME.filter(pl.col("s").is_between(0, 1, "none")))
    )
    assert found["value"] == approx(plain["value"]) and "exactly 0 or 1" in found["note"]


@pytest.mark.parametrize("scores", [[0.1, 0.2, 0.8, 0.9], [0.9, 0.5, 0.5, 0.1], [0.3] * 4])
def test_no_slope_fits_separated_or_equal_risks(scores):
    found = pe.evaluate({"y": [0, 0, 1, 1], "s": scores}, "y", score="s").metrics(
        ["calibration_slope", "calibration_intercept"]
    )
    assert found["value"].is_null().to_list() == [True, False]
    assert "separate the classes" in found["note"][0]


@pytest.mark.parametrize("seed", range(4))
def test_quantile_bins_are_scikit_learns_in_every_group(seed):
    frame = tables.binary(seed, 203)
    found = pe.evaluate(frame, "y", score="s").calibration(7, "quantile", by="g")
    for (group,), part in frame.filter(pl.col("g") != "z").group_by("g"):
        observed, mean = calibration_curve(part["y"], part["s"], n_bins=7, strategy="quantile")
        assert found.filter(g=group)["observed", "mean_score"].to_numpy() == approx(np.column_stack([observed, mean]))


@pytest.mark.parametrize("centre", [0, -6])
def test_the_smooth_curve_follows_a_bend_even_where_risks_are_tiny(centre):
    def truth(x):
        return x + 0.6 * np.tanh(x - centre)

    curve = pe.evaluate(risks(200_000, truth, centre=centre), "y", score="s").calibration_curve()
    expected = truth(logit(curve["score"].to_numpy()))
    assert logit(curve["observed"].to_numpy())[15:] == approx(expected[15:], abs=0.3)
    assert curve.select(((pl.col("lower") < pl.col("observed")) & (pl.col("observed") < pl.col("upper"))).all()).item()


def test_the_decision_curve_is_the_net_benefit_at_each_threshold():
    ev = pe.evaluate(FRAME, "y", score="s", weight="w")
    y, s, w = FRAME["y", "s", "w"].to_numpy().T
    for row in ev.decision_curve([0.4, 0.1, 0]).to_dicts():
        worth = y - (1 - y) * row["threshold"] / (1 - row["threshold"])
        assert row["net_benefit"] == approx(np.average(worth * (s >= row["threshold"]), weights=w))
        assert row["treat_all"] == approx(np.average(worth, weights=w))
    assert ev.with_threshold(0.4).value("net_benefit") == approx(ev.decision_curve(0.4)["net_benefit"].item())


def test_the_default_thresholds_reach_down_to_a_rare_event():
    assert pe.evaluate(FRAME, "y", score="s").decision_curve()["threshold"].to_list() == approx(np.arange(1, 100) / 100)
    assert pe.evaluate(risks(20_000, lambda x: x, centre=-7), "y", score="s").decision_curve()["threshold"][0] == 0.0001


def test_rows_tied_at_the_top_are_shared_out():
    ev = pe.evaluate({"y": [1, 1, 0, 0, 0, 1], "s": [9, 5, 5, 5, 5, 1]}, "y", score="s")
    assert ev.table(["tp@top=3", "precision@top=50%", "recall@top=99"]).row(0)[2:] == approx((1.5, 0.5, 1))
    assert "all are flagged" in only(ev.metrics("recall@top=99"))["note"]


def test_a_limit_that_the_negatives_cannot_show_leaves_recall_unbounded_below():
    found = only(pe.evaluate(FRAME[:100], "y", score="s").metrics("recall@fpr=0.001"))
    assert found["lower"] == 0 < found["value"]


def test_operating_points_serve_requirements_and_expressions():
    ev = pe.evaluate(FRAME, "y", score={"sharp": "s", "blunt": pl.col("w") / 3})
    assert ev.rank("precision@top=50", require="recall@fpr=0.2 >= 0.4")["eligible"].to_list() == [True, False]
    found = FRAME.group_by("g").agg(pe.expr.metric("recall@fpr=0.2", "y", "s")).sort("g")
    assert_frame_equal(found, ev.table("recall@fpr=0.2", by="g").filter(model="sharp").drop("model", "n"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("recall@fpr=1.5", "between 0 and 1"),
        ("roc_auc@fpr=-0.1", "between 0 and 1"),
        ("precision@top=0.1", "whole number of rows"),
        ("recall@precision=0.9", "Cannot read the operating point"),
        ("recall@fpr", "Cannot read the operating point"),
        ("brier@top=10", "does not depend on the threshold"),
    ],
)
def test_a_bad_operating_point_is_refused(name, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.evaluate(FRAME, "y", score="s").metrics(name)


def test_equal_models_do_not_differ_at_a_cut_that_one_row_places():
    random, y = np.random.default_rng(0), np.arange(60_000) % 300 < 15
    scores = {name: 1.5 * y + random.normal(size=len(y)) for name in "st"}
    ev = pe.evaluate(pl.DataFrame({"y": y, "table": np.arange(len(y)) // 300, **scores}), "y", score=["s", "t"])
    assert (ev.compare(["fpr@recall=0.95", "recall@fpr=0.001"], by="table")["p_value"] < 0.05).mean() < 0.05


def test_average_precision_allows_for_negatives_that_downsampling_missed():
    random, y = np.random.default_rng(0), np.arange(200_000) % 2
    frame = pl.DataFrame(
        {"y": y, "s": 1.5 * y + random.normal(size=len(y)), "w": 50 - 49 * y, "table": np.arange(len(y)) // 400}
    )
    ev = pe.evaluate(frame, "y", score="s", weight="w")
    found, truth = ev.metrics("average_precision", by="table"), ev.value("average_precision")
    assert ((found["lower"] < truth) & (truth < found["upper"])).mean() > 0.9


def test_a_groups_curve_of_tied_scores_is_that_of_its_rows_alone_at_any_scale_of_weights():
    random = np.random.default_rng(0)
    risk = random.beta(1, 3, 40_000).round(1).clip(0.05, 0.9)
    frame = pl.DataFrame({"y": random.random(len(risk)) < risk, "s": risk, "w": random.lognormal(size=len(risk))})
    frame = frame.with_columns(g=(pl.int_range(pl.len()) ** 0.2).cast(pl.Int64))  # from 1 row to thousands
    together = pe.evaluate(frame, "y", score="s", weight=pl.col("w") * 1e-3 ** pl.col("g")).calibration_curve("g")
    assert together["g"].n_unique() > 5
    for (group,), curve in together.group_by("g"):
        alone = pe.evaluate(frame.filter(g=group), "y", score="s", weight=pl.col("w") * 0.37).calibration_curve()
        for column in ("score", "observed", "lower", "upper"):
            np.testing.assert_allclose(curve[column], alone[column], atol=1e-5)
