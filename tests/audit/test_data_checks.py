"""Faults in the data fail without a rule, and what merely drifts does not."""

import numpy as np
import polars as pl
import pytest

from tests.audit.streams import DAY, MONTH, changed, days_with, rule, stream

FLOOR = rule(min=0.6)
WEST, LAST = pl.col("region") == "west", DAY == 30
FEATURES = {"features": ["amount", "plan"], "segments": "region", "window": MONTH}


def faults(result):
    return [(check.metric, check.feature, check.where) for check in result.failed]


@pytest.mark.parametrize(("rows", "status"), [(500, "fail"), (700, "pass"), (1400, "pass"), (2000, "fail")])
def test_rows_that_halve_or_double_fail_and_a_holiday_does_not(audit, rows, status):
    result = audit.write(stream(30, rows=[1000] * 29 + [rows]), FLOOR, window=MONTH).run(30)
    assert result.status == status
    assert [(check.value, round(check.reference)) for check in result.failed] in ([], [(rows, 1000)])


def test_a_weekday_with_a_weekends_rows_fails(audit):
    rows = np.where(np.isin(np.arange(1, 41) % 7, (0, 1)), 200, 1000)
    rows[38] = 200
    audit.write(stream(40, rows=rows), FLOOR, window=MONTH).run(40, since=9)
    assert days_with(audit, "fail") == [39]


def test_a_source_that_rests_on_sundays_passes_then_and_on_no_other_day(audit):
    audit.write(stream(30).filter(DAY % 7 != 1, DAY != 30), FLOOR, window=MONTH)
    assert audit.statuses(28, 29, 30) == ["pass", "pass", "error"]


@pytest.mark.parametrize(("keys", "share"), [({"id": "id"}, 0.05), ({}, 0.6)])
def test_rows_loaded_twice_fail(audit, keys, share):
    frame = stream(31)
    again = frame.filter(LAST).sample(fraction=share, seed=0)
    result = audit.write(pl.concat([frame, again]), FLOOR, window=MONTH, **keys).run(30)
    assert [(check.kind, check.value) for check in result.failed] == [("repeats", pytest.approx(share))]
    assert audit.run(31).recovered[0].kind == "repeats"


def test_ids_that_always_repeat_are_clusters_and_no_fault(audit):
    frame = stream(30).with_columns(id=pl.col("id") // 3)
    assert audit.write(frame, FLOOR, window=MONTH, id="id").run(30).status == "pass"


@pytest.mark.parametrize(
    ("where", "columns", "fault"),
    [
        (LAST, {"amount": None}, ("nulls", "amount", "")),
        (LAST & WEST, {"amount": float("nan")}, ("nulls", "amount", "region = west")),
        (LAST, {"plan": pl.lit(" ")}, ("nulls", "plan", "")),
        (LAST & WEST, {"amount": pl.col("amount") / 100}, ("unit", "amount", "region = west")),
        (LAST, {"amount": pl.col("amount") * 2.2}, ("unit", "amount", "")),
        (LAST, {"plan": pl.col("plan").replace("plus", "PLUS")}, ("unseen", "plan", "")),
        (LAST & (pl.col("id") % 4 == 0), {"amount": -9999}, ("unseen", "amount", "")),
        (LAST & WEST, {"plan": pl.lit("basic")}, ("constant", "plan", "region = west")),
        (LAST, {"amount": 0}, ("constant", "amount", "")),
    ],
)
def test_a_features_fault_is_named_where_it_is_and_recovers(audit, where, columns, fault):
    audit.write(changed(stream(31), where, **columns), FLOOR, **FEATURES)
    assert faults(audit.run(30, since=29)) == [fault]
    assert audit.run(31).recovered and days_with(audit, "fail") == [30]


@pytest.mark.parametrize(
    "columns", [{"amount": None}, {"amount": pl.col("amount") / 100}, {"plan": pl.col("plan") + "!"}, {"amount": 0}]
)
def test_a_features_fault_outlasts_its_reference_until_it_is_accepted(audit, columns):
    audit.write(changed(stream(22), DAY > 8, **columns), FLOOR, **FEATURES | {"window": 'reference = "7d"'})
    audit.run(19, since=8)
    assert days_with(audit, "fail") == list(range(9, 20))
    assert [audit.run(20, accept=True).status, *audit.statuses(21, 22)] == ["pass"] * 3


def test_a_feature_that_drifts_or_follows_the_calendar_fails_nothing(audit):
    frame = stream(34).with_columns(month=pl.col("at").dt.strftime("%B"), date=pl.col("at").dt.day())
    frame = changed(frame, DAY > 29, amount=pl.col("amount") + 8, plan=pl.col("plan").replace("plus", "basic"))
    keys = FEATURES | {"features": ["amount", "plan", "month", "date"]}
    audit.write(frame, FLOOR, **keys).run(34, since=28)
    assert days_with(audit, "pass") == list(range(28, 35))


def test_a_model_that_stops_flagging_in_a_segment_fails(audit):
    frame = changed(stream(30), LAST & WEST, gbm=pl.col("gbm") / 3)
    result = audit.write(frame, rule("precision", min=0.3, by="region"), window=MONTH).run(30)
    assert result.failed[0].reason.startswith("Rows predicted positive by gbm in region = west are gone")


def test_a_segment_that_comes_and_goes_may_be_absent(audit):
    away = DAY.is_in([3, 4, 11, 16, 17, 18, 24, 30])
    audit.write(stream(30).filter(~(away & (pl.col("plan") == "plus"))), FLOOR, segments="plan", window=MONTH)
    assert audit.run(30).status == "pass"


@pytest.mark.parametrize(("switch", "statuses"), [("warn", ["warn", "pass"]), ("off", ["pass"])])
def test_a_data_check_can_be_turned_down(audit, switch, statuses):
    frame = stream(30, rows=[1000] * 29 + [300])
    result = audit.write(frame, FLOOR, window=MONTH, more=f'[checks]\nvolume = "{switch}"').run(30)
    assert (result.status, result.checks["status"].to_list()) == ("pass", statuses)


def test_one_day_of_labels_that_cannot_be_read_costs_only_that_day(audit):
    frame = changed(stream(31), LAST & WEST, y=7)
    audit.write(frame, rule(max_drop=0.02), window=MONTH).run(31, since=29)
    assert (days_with(audit, "error"), days_with(audit, "pass")) == ([30], [29, 31])


def test_one_day_of_scores_in_percent_costs_only_that_day(audit):
    frame = changed(stream(31), LAST, gbm=pl.col("gbm") * 100)
    audit.write(frame, rule("recall", min=0.5), window=MONTH).statuses(29, 30, 31)
    assert (days_with(audit, "error"), days_with(audit, "pass")) == ([30], [29, 31])
    assert "scores lie outside 0..1" in audit.stored(30)["errors"][0]
