"""What is ordinary is learnt from the reference nights, and evidence adds up over nights."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polareval as pe
from polareval.audit.ordinary import Excess, Series, learn
from tests.audit.streams import DAY, MONTH, changed, days_with, rule, stream

CHANGE, PSI = rule(max_drop=0.02), rule("score_psi", max=0.2)


def wobbling(days, level=0.85, by=0.025):
    return level + by * np.random.default_rng(1).normal(size=days)


def test_movement_is_what_sampling_leaves_unexplained():
    random, shape = np.random.default_rng(0), (400, 29)
    values = 5 + random.normal(0, 0.3, shape) + random.normal(0, 0.1, shape)
    series = Series.around(values, np.full(shape, 0.1), np.full(shape, 100))
    found = learn(series, np.tile(np.arange(29) < 28, (400, 1)), np.arange(29) % 7)
    assert np.sqrt(np.mean(found.movement**2)) == pytest.approx(0.3, abs=0.02)
    assert np.mean(found.error) == pytest.approx(found.level.std(), rel=0.25)


@pytest.mark.parametrize(("t", "freedom"), [(3, 3), (8, 3), (5, 6), (4, 30)])
def test_tails_are_students(t, freedom):
    excess = Excess(np.array([t]), np.ones(1), np.array([freedom]))
    assert excess.z[0] == pytest.approx(stats.norm.isf(stats.t.sf(t, freedom)), abs=0.05)
    assert excess.needed(excess.z[0])[0] == pytest.approx(t)


def test_nights_that_differ_by_far_more_than_sampling_pass_and_a_break_among_them_fails(audit):
    auc = np.where(np.arange(1, 101) > 95, 0.55, wobbling(100))
    audit.write(stream(100, auc, rows=3000), CHANGE, window=MONTH).run(100, since=29)
    assert days_with(audit, "fail") in ([96, 97, 98, 99, 100], [97, 98, 99, 100])


def test_one_stormy_night_passes_and_the_same_level_for_days_does_not(audit):
    auc = wobbling(60)
    auc[[39, *range(50, 60)]] = 0.72
    audit.write(stream(60, auc, rows=3000), CHANGE, window=MONTH).run(60, since=29)
    failed = days_with(audit, "fail")
    assert 51 < failed[0] < 58 and failed == list(range(failed[0], 61))
    assert "over the last" in audit.stored(failed[0])["checks"][0]["reason"]


def test_a_lasting_small_break_is_caught_even_by_the_first_run_and_does_not_flap(audit):
    audit.write(stream(90, np.where(np.arange(90) < 35, 0.85, 0.8)), CHANGE, window=MONTH)
    assert audit.run(44).status == "fail"
    audit.run(90, since=45)
    assert days_with(audit, "fail") == list(range(44, 91))


def test_a_slide_too_slow_for_the_rolling_reference_fails(audit):
    auc = 0.85 - 0.0007 * np.arange(140)  # 0.01 behind the last 28 days, at any time
    audit.write(stream(140, auc), CHANGE, window=MONTH).run(140, since=29)
    first, *_, last = days_with(audit, "fail")
    assert first < 110 and last == 140
    assert audit.stored(first)["checks"][0]["reference_days"]["first"] == "2026-03-01"


def test_weekends_are_held_against_weekends(audit):
    weekend = np.isin(np.arange(1, 71) % 7, (0, 1))
    auc = np.where(weekend, 0.7, 0.88)
    auc[66] = 0.7  # a Wednesday
    frame = stream(70, auc, rows=np.where(weekend, 500, 2000), shift=1.2 * weekend)
    audit.write(frame, CHANGE + PSI, window=MONTH).run(70, since=29)
    assert days_with(audit, "fail") == [67]


def test_blips_do_not_pin_the_reference(audit):
    auc = np.where(np.arange(1, 121) % 15 == 0, 0.5, 0.85)
    audit.write(stream(120, auc), CHANGE, window=MONTH).run(120, since=29)
    assert days_with(audit, "fail") == list(range(30, 121, 15))
    check = audit.stored(120)["checks"][0]
    assert check["reference_days"]["last"] == str(audit.day(119))
    assert check["reference"] == pytest.approx(0.85, abs=0.01)  # without the blips


def test_after_an_acceptance_the_movement_is_still_known(audit):
    auc = wobbling(70, np.where(np.arange(70) < 40, 0.9, 0.6), 0.02)
    audit.write(stream(70, auc, rows=5000), CHANGE, window=MONTH).run(44, since=40)
    assert audit.run(45, accept=True).status == "pass"
    audit.run(70, since=46)
    assert max(days_with(audit, "fail")) == 44


def test_too_few_reference_nights_are_remarked_on(audit):
    audit.write(stream(10), CHANGE, window=MONTH)
    assert "The reference has 3 nights, too few" in audit.run(4).notes[0]
    assert not audit.run(9, since=5).notes


def test_scores_that_wander_pass_and_scores_that_leave_fail(audit):
    shift = np.random.default_rng(2).normal(0, 0.5, 80)
    frame = changed(stream(80, shift=shift), DAY > 76, gbm=pl.col("gbm") / 50)
    audit.write(frame, PSI, window=MONTH).run(80, since=29)
    assert pe.audit_history(audit.output).filter(pl.col("value") > 0.2, status="pass").height > 10
    assert days_with(audit, "fail") in ([77, 78, 79, 80], [78, 79, 80])


@pytest.mark.parametrize("rules", [PSI, rule("selection_rate", max=0.02)])
def test_a_rare_flag_that_becomes_common_fails_without_labels(audit, rules):
    frame = changed(stream(11, shift=-5), (DAY == 11) & (pl.col("id") % 12 == 0), gbm=0.95).drop("y")
    assert audit.write(frame, rules, label=None, window=MONTH).statuses(10, 11) == ["pass", "fail"]


@pytest.mark.parametrize("metric", ["ece", "ks", "average_precision"])
def test_tiny_groups_fail_no_more_often_than_alpha(audit, metric):
    frame = stream(128, rows=1200, positives=0.15).with_columns(shop=pl.col("id") % 40)
    audit.write(frame, rule(metric, max_drop=0, by="shop", min_rows=10), window=MONTH).run(128, since=29)
    new = pe.audit_history(audit.output).filter(pl.col("since") == pl.col("date"))
    assert new["date"].n_unique() <= 2


def test_a_new_version_is_held_to_those_before_it(audit):
    new = (DAY > 30) & (pl.col("id") % 5 < 2)
    frame = stream(45).with_columns(version=pl.when(new).then(pl.lit("v2")).otherwise(pl.lit("v1")))
    audit.write(frame, CHANGE, model="version", window=MONTH).run(45, since=29)
    assert days_with(audit, "fail") == []
    audit.write(changed(frame, new, gbm=pl.col("gbm").shuffle(0)), CHANGE, model="version", window=MONTH)
    result = audit.run(31)
    assert [(check.model, round(check.reference, 2)) for check in result.failed] == [("v2", 0.85)]
    assert result.diagnosis.code == "version" and days_with(audit, "fail") == list(range(31, 46))


def test_a_metric_with_an_ideal_fails_on_either_side_of_it(audit):
    logit = (pl.col("gbm") / (1 - pl.col("gbm"))).log() * 1.466 - 0.847  # which is calibrated
    factor = pl.when(DAY == 31).then(3).when(DAY == 33).then(0.3).otherwise(1)
    frame = stream(34, rows=2000).with_columns(gbm=1 / (1 + (-logit * factor).exp()))
    audit.write(frame, rule("calibration_slope", max_drop=0.1), window=MONTH).run(34, since=29)
    assert days_with(audit, "fail") == [31, 33]


def test_an_operating_point_can_be_watched(audit):
    audit.write(stream(31, [0.9] * 30 + [0.6]), rule("recall@fpr=0.05", max_drop=0.02), window=MONTH)
    assert audit.statuses(30, 31) == ["pass", "fail"]


@pytest.mark.parametrize("role", ["id", "cluster"])
def test_copies_of_a_patient_are_no_further_evidence(audit, role):
    patients = stream(2, [0.85, 0.77], rows=60, seed=4)
    frame = pl.concat([patients] * 40)
    assert audit.write(frame, CHANGE).run(2).status == "fail"
    assert audit.write(frame, CHANGE, **{role: "id"}).run(2).status == "pass"


def test_a_backfill_and_single_nights_agree(audit):
    frame = stream(40, [*wobbling(36, by=0.01), 0.6, 0.6, 0.85, 0.85])
    audit.write(frame, CHANGE + PSI, window=MONTH, features="amount", segments="region").run(40, since=33)
    together = pe.audit_history(audit.output)
    audit.statuses(*range(33, 41))
    columns = "status", "reason", "since"
    assert pe.audit_history(audit.output).select(columns).equals(together.select(columns))


def test_a_window_of_a_week_is_held_against_earlier_weeks(audit):
    audit.write(stream(70, [0.85] * 63 + [0.65] * 7, rows=80), CHANGE, window='length = "7d"\nreference = "56d"')
    assert audit.statuses(63, 70) == ["pass", "fail"]
    assert audit.run(70, accept=True).status == "pass"
