"""Rows that are not independent."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import polareval as pe
from tests import tables
from tests.tables import only

ONCE = tables.binary(4, 400).with_row_index("patient")
COPIED = pl.concat([ONCE] * 8)
NAMES = [name for name in tables.METRICS if name not in ("tp", "fp", "fn", "tn", "baseline_accuracy")]


def widths(found):
    return (found["upper"] - found["lower"]).to_numpy()


def patients(random, tables, count, visits):
    """Two equal models whose errors belong to the patient."""
    patient = np.repeat(np.arange(tables * count), visits)
    y = (random.random(tables * count) < 0.4)[patient]
    scores = {name: y + random.normal(size=tables * count)[patient] + random.normal(size=len(y)) / 2 for name in "st"}
    frame = pl.DataFrame({"y": y, "patient": patient, "table": patient // count, **scores})
    return frame.with_columns((1 + (0.5 - pl.col(name)).exp()).pow(-1).alias(name) for name in "st")


@pytest.mark.parametrize("role", ["cluster", "id"])
@pytest.mark.parametrize("approximate", [False, True])
def test_copies_of_a_row_add_no_certainty(role, approximate):
    once = pe.evaluate(ONCE, "y", score=["s", "t"], approximate=approximate)
    copied = pe.evaluate(COPIED, "y", score=["s", "t"], approximate=approximate, **{role: "patient"})
    questions = [
        lambda ev: ev.metrics(NAMES),
        lambda ev: ev.compare(["roc_auc", "f1", "brier", "accuracy"]),
        lambda ev: ev.gaps("k", "recall"),
        lambda ev: ev.gains(4),
        lambda ev: ev.calibration(3),
        lambda ev: ev.decision_curve([0.2, 0.4]),
    ]
    for ask in questions:
        assert widths(ask(copied)) == approx(widths(ask(once)), rel=0.15)


def test_a_proportion_takes_the_cluster_robust_variance():
    frame = patients(np.random.default_rng(0), 1, 500, 6)
    right = ((frame["s"] >= 0.5) == frame["y"]).cast(float).to_numpy()
    fit = sm.OLS(right, np.ones(len(right))).fit(cov_type="cluster", cov_kwds={"groups": frame["patient"].to_numpy()})
    size = right.mean() * (1 - right.mean()) / fit.bse[0] ** 2
    found = only(pe.evaluate(frame, "y", score="s", cluster="patient").metrics("accuracy"))
    assert (found["lower"], found["upper"]) == approx(
        proportion_confint(right.mean() * size, size, method="wilson"), abs=2e-4
    )


def test_equal_models_differ_in_one_table_in_twenty():
    frame = patients(np.random.default_rng(1), 400, 40, 25)
    alarms = {}
    for cluster in (None, "patient"):
        found = pe.evaluate(frame, "y", score=["s", "t"], cluster=cluster).compare(["roc_auc", "accuracy"], by="table")
        alarms[cluster] = (found["p_value"] < 0.05).mean()
    assert alarms[None] > 0.5 and 0.02 < alarms["patient"] < 0.07


def test_few_clusters_take_students_quantile():
    """Five patients, each all right or all wrong, are five rows and four degrees of freedom."""
    frame = pl.DataFrame({"y": 1, "p": [1, 1, 1, 1, 1], "patient": range(5), "k": 100})
    found = only(pe.evaluate(frame, "y", prediction="p", count="k", cluster="patient").metrics("recall"))
    assert found["lower"] == approx(5 / (5 + stats.t.ppf(0.975, 4) ** 2), abs=0.07)


def test_positives_of_one_cluster_are_not_taken_for_many():
    frame = pl.DataFrame({"y": [1] * 50 + [0] * 500, "p": [1] * 40 + [0] * 510, "patient": [0] * 50 + [*range(1, 501)]})
    found = only(pe.evaluate(frame, "y", prediction="p", cluster="patient").metrics("recall"))
    assert found["upper"] - found["lower"] > 0.7


def test_a_perfect_recall_rests_on_the_clusters_that_hold_positives():
    frame = pl.DataFrame({"patient": np.arange(5000) // 100}).with_columns(y=pl.col("patient").is_first_distinct())
    found = only(pe.evaluate(frame, "y", prediction="y", cluster="patient").metrics("recall"))
    assert found["lower"] == approx(proportion_confint(50, 50, method="wilson")[0], abs=0.01)


def test_one_cluster_gives_no_interval_and_says_why():
    found = pe.evaluate(ONCE, "y", score="s", cluster="g").metrics(["f1", "roc_auc", "brier"], by="g")
    assert found["lower"].count() == 0
    assert set(found["note"]) == {"an interval needs two clusters"}


def test_an_id_that_never_repeats_changes_nothing_and_rows_without_one_stand_alone():
    plain = pe.evaluate(ONCE, "y", score="s").metrics()
    assert_frame_equal(pe.evaluate(ONCE, "y", score="s", id="patient").metrics(), plain)
    holed = ONCE.with_columns(patient=pl.when(pl.col("patient") < 2).then(0))
    assert widths(pe.evaluate(holed, "y", score="s", id="patient").metrics()) == approx(widths(plain), rel=0.03)
    with pytest.raises(pe.PolarevalError, match='cluster "patient" is missing in 398 rows'):
        pe.evaluate(holed, "y", score="s", cluster="patient")


@pytest.mark.parametrize("fold", ["repeat", None])
def test_long_data_with_repeats_pairs_as_wide_data_does(fold):
    wide = patients(np.random.default_rng(2), 2, 30, 4).with_columns(repeat=pl.int_range(pl.len()) % 4)
    long = wide.unpivot(["s", "t"], index=["y", "patient", "repeat", "table"]).sample(fraction=1, shuffle=True, seed=0)
    expected = pe.evaluate(wide, "y", score=["s", "t"], id="patient").compare(by="table")
    found = pe.evaluate(long, "y", score="value", model="variable", id="patient", fold=fold).compare(by="table")
    assert_frame_equal(found, expected, abs_tol=1e-8 if fold else 0.02)


def test_a_requirement_is_met_no_more_easily_by_copied_rows():
    def recall(frame, **roles):
        return only(pe.evaluate(frame, "y", score="s", **roles).best_threshold("recall", "precision >= 0.7"))["value"]

    assert recall(COPIED, cluster="patient") == approx(recall(ONCE), abs=0.02)
    assert recall(COPIED) > recall(ONCE) + 0.04


@pytest.mark.parametrize("name", ["balanced_accuracy", "roc_auc"])
def test_a_segment_is_not_weak_for_holding_a_few_hard_patients(name):
    frame = patients(np.random.default_rng(3), 12, 25, 30)
    assert pe.evaluate(frame, "y", score="s", segments="table").weak_segments(name).height > 0
    assert pe.evaluate(frame, "y", score="s", segments="table", cluster="patient").weak_segments(name).height == 0
    broken = patients(np.random.default_rng(3), 4, 200, 4).with_columns(
        s=pl.when(table=2).then(1 - pl.col("s")).otherwise("s")
    )
    found = pe.evaluate(broken, "y", score="s", segments="table", cluster="patient").weak_segments(name)
    assert found["segment"].to_list() == ["table = 2"]


@pytest.mark.parametrize("ill", [1, 2])
def test_a_few_positive_patients_are_few_however_many_rows_they_have(ill):
    random, patient = np.random.default_rng(0), np.arange(200 * 320) // 8
    y = patient % 40 < ill
    scores = {
        name: 1.5 * y + 0.8 * random.normal(size=8000)[patient] + 0.6 * random.normal(size=len(y)) for name in "st"
    }
    ev = pe.evaluate(
        pl.DataFrame({"y": y, "patient": patient, "table": patient // 40, **scores}),
        "y",
        score=["s", "t"],
        cluster="patient",
    )
    found, truth = ev.metrics("roc_auc", by="table"), float(stats.norm.cdf(1.5 / 2**0.5))
    assert ((found["lower"] < truth) & (truth < found["upper"])).mean() > 0.9
    assert (ev.compare(["roc_auc", "ks"], by="table")["p_value"] < 0.05).mean() < 0.07


def test_one_cluster_gives_curves_no_band():
    ev = pe.evaluate(ONCE.with_columns(patient=1), "y", score="s", cluster="patient")
    bands = [ev.decision_curve([0.2]), ev.gains(2)[:1], ev.calibration(2), ev.calibration_curve()]
    assert [band["lower"].count() for band in bands] == [0] * 4


def test_repeated_cross_validation_in_a_table_is_not_more_folds_or_more_rows():
    random, noise = np.random.default_rng(0), ONCE[:60].with_columns(s=pl.col("w") / 3)
    frame = pl.concat(noise.with_columns(fold=random.permutation(60) % 3 + 3 * repeat) for repeat in range(6))
    ev = pe.evaluate(frame, "y", score="s", id="patient", fold="fold")
    found = only(ev.cv_summary("accuracy"))
    assert found["upper"] - found["mean"] == approx(stats.t.ppf(0.975, 17) * found["std"] * np.sqrt(1 / 18 + 1 / 2))
    cells = np.zeros(4)
    for fold in range(18):
        held = frame.filter(fold=fold)
        cut = pe.evaluate(noise.join(held, "patient", "anti"), "y", score="s").best_threshold()["threshold"].item()
        cells += pe.evaluate(held, "y", score="s", threshold=cut).table(["tp", "fp", "fn", "tn"]).row(0)[2:]
    assert ev.best_threshold()["held_out"].item() == approx(cells[0] / cells[::2].sum() - cells[1] / cells[1::2].sum())
