"""Labels as they really come: late, sooner for one class, for a sample only, or not at all."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import precision_score, roc_auc_score

import polareval as pe
from tests.audit.streams import DAY, MONTH, changed, days_with, rule, stream

CHANGE = rule(max_drop=0.02)


def as_of(frame, day, wait):
    """What the source holds the morning after a day, where each row's label takes `wait` days."""
    return frame.filter(day >= DAY).with_columns(y=pl.when(DAY + wait <= day).then("y"))


def nightly(audit, frame, days, wait):
    return [audit.run(day, data=as_of(frame, day, wait)) for day in days]


@pytest.mark.parametrize("sampled", [pl.lit(True), pl.col("id") % 3 == 0])
def test_a_day_is_not_judged_on_the_class_that_is_labelled_first(audit, webhook, sampled):
    frame = changed(stream(40, [0.95] * 34 + [0.5] * 6, rows=1500), ~sampled, y=None)
    audit.write(None, rule("precision", min=0.6), window=MONTH, more=webhook.config)
    results = nightly(audit, frame, range(33, 40), pl.when(pl.col("y") == 1).then(0).otherwise(pl.col("id") % 4))
    assert [result.status for result in results] == ["pending"] * 7
    assert [result.exit_code for result in results] == [0, 0, 0, 0, 0, 1, 1]
    assert (days_with(audit, "pass"), days_with(audit, "fail")) == ([33, 34], [35, 36])
    day = frame.filter(DAY == 35).drop_nulls("y")
    assert audit.stored(35)["checks"][0]["value"] == pytest.approx(precision_score(day["y"], day["gbm"] >= 0.5))
    assert [message["title"] for message in webhook.messages] == [f"Audit churn failed on {audit.day(35)}"]
    assert results[-1].unjudged[0].since == audit.day(35)


def test_a_failure_found_late_recovers_late_and_both_are_told(audit, webhook):
    audit.write(None, CHANGE, window=MONTH, more=webhook.config)
    nightly(audit, stream(38, [0.85] * 31 + [0.5] * 2 + [0.85] * 5), range(30, 39), pl.lit(3))
    assert days_with(audit, "fail") == [32, 33]
    assert [message["type"] for message in webhook.messages] == ["failure", "success"]


def test_rare_positives_that_come_late_are_waited_for(audit):
    audit.write(None, CHANGE, window=MONTH)
    (result,) = nightly(audit, stream(30, rows=4000, positives=0.02), [30], pl.col("y") * (pl.col("id") % 3))
    assert result.rows["waiting"] < 0.02 * 4000 and result.status == "pending"


@pytest.mark.parametrize("wait", [12, 40])
def test_a_long_wait_is_no_stop_and_no_sample(audit, wait):
    audit.write(None, CHANGE, window=MONTH)
    results = nightly(audit, stream(101, rows=400), range(99, 102), (1 - pl.col("y")) * wait)
    assert [result.status for result in results] == ["pending"] * 3


def test_a_source_that_labels_a_sample_gets_verdicts(audit):
    chance = np.random.default_rng(1).random(50_000)
    frame = stream(50, [0.85] * 49 + [0.5]).with_columns(y=pl.when(pl.Series(chance < 0.2)).then("y"))
    audit.write(frame, CHANGE, window=MONTH).run(50, since=29)
    assert (days_with(audit, "pass"), days_with(audit, "fail")) == (list(range(29, 50)), [50])


@pytest.mark.parametrize("lost", [pl.lit(True), pl.col("y") == 0])
def test_labels_that_stop_are_an_error_until_they_come(audit, cli, lost):
    frame = stream(41)
    audit.write(changed(frame, (DAY > 30) & lost, y=None), CHANGE, window=MONTH)
    assert audit.statuses(*range(30, 40)) == ["pass"] + ["pending"] * 6 + ["error"] * 3
    assert (
        "Labels have stopped coming. The last day with its usual labels is 2026-03-30" in audit.stored(39)["errors"][0]
    )
    done = cli("audit", audit.write(frame, CHANGE, window=MONTH).config, "--date", audit.day(40))
    assert (done.exit_code, days_with(audit, "pass")) == (0, list(range(30, 41)))


def test_labels_that_stopped_before_the_first_run_are_an_error(audit):
    assert audit.write(changed(stream(40), DAY > 25, y=None), CHANGE, window=MONTH).run(40).status == "error"


def test_labelling_fewer_rows_from_now_on_can_be_accepted(audit):
    audit.write(changed(stream(46), (DAY > 30) & (pl.col("id") % 3 > 0), y=None), CHANGE, window=MONTH)
    assert audit.statuses(*range(30, 38))[-1] == "error"
    audit.run(38, accept=True)
    assert audit.statuses(*range(39, 47))[-2:] == ["pass", "pass"]


def test_one_day_whose_labels_never_come_ends_as_an_error(audit):
    audit.write(changed(stream(39), (DAY == 30) & (pl.col("y") == 0), y=None), CHANGE, window=MONTH)
    assert [audit.run(day).exit_code for day in range(30, 40)] == [0] * 7 + [2, 0, 0]
    assert "these seem lost" in audit.stored(30)["errors"][0]


def test_an_estimate_is_shown_where_it_has_beaten_a_constant(audit):
    # Calibrated scores, on days that are easy or hard.
    random = np.random.default_rng(0)
    spread = np.repeat(random.uniform(0.7, 3, 30), 2000)
    chance = 1 / (1 + np.exp(-spread * random.normal(size=60_000)))
    frame = stream(30, rows=2000).with_columns(gbm=chance, y=random.random(60_000) < chance)
    audit.write(changed(frame, DAY == 30, y=None), CHANGE, window=MONTH).run(30)
    last = frame.filter(DAY == 30)
    expected = pe.audit_history(audit.output)["expected"].item()
    assert expected == pytest.approx(roc_auc_score(last["y"], last["gbm"]), abs=0.025)


def test_no_estimate_is_shown_where_scores_say_nothing_of_a_days_quality(audit):
    frame = stream(30, np.random.default_rng(0).uniform(0.7, 0.9, 30)).with_columns(
        pl.col("gbm").rank().over(DAY) / 1001
    )
    result = audit.write(changed(frame, DAY == 30, y=None), CHANGE, window=MONTH).run(30)
    assert result.checks.select("status", "expected").row(0) == ("pending", None)
