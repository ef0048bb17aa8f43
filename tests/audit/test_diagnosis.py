"""A failing night names its likeliest cause."""

import polars as pl
import pytest

from tests.audit.streams import DAY, MONTH, changed, rule, stream

LAST, WEST = DAY == 30, pl.col("region") == "west"
NOISE = pl.col("gbm").shuffle(0)
KEYS = {"score": ["gbm", "logit"], "segments": ["region", "plan"], "features": "amount", "window": MONTH}


def diagnosis(audit, frame, more=""):
    return audit.write(frame, rule(max_drop=0.02), more=more, **KEYS).run(30).diagnosis


@pytest.fixture(scope="module")
def healthy():
    return stream(30, rows=2000).with_columns(logit="gbm")


@pytest.mark.parametrize(
    ("columns", "code", "words"),
    [
        ({"gbm": NOISE, "amount": None}, "feature", "amount is missing in 100.0% of rows"),
        ({"gbm": NOISE, "amount": pl.col("amount") + 10}, "shift", "The feature amount has shifted"),
        ({"gbm": NOISE**3}, "scores", "The scores of gbm have moved"),
        ({"gbm": NOISE}, "scores", "Only gbm does worse"),
        ({"y": pl.col("y").shuffle(0)}, "labels", "every model does worse"),
    ],
)
def test_the_cause_is_found_and_goes_out_with_the_alert(audit, webhook, healthy, columns, code, words):
    found = diagnosis(audit, changed(healthy, LAST, **columns), webhook.config)
    assert (found.code, found.check.metric) == (code, "roc_auc") and words in found.cause
    assert f"Likeliest cause: {found.cause} {found.advice}" in webhook.messages[0]["message"]


def test_more_rows_from_a_hard_segment_are_a_change_of_mix(audit, healthy):
    hard = pl.col("id") % 10 < pl.when(LAST).then(9).otherwise(1)
    frame = healthy.with_columns(region=pl.when(hard).then(pl.lit("west")).otherwise(pl.lit("east")))
    found = diagnosis(audit, changed(frame, WEST, gbm=NOISE))
    assert found.code == "mix" and "west has 90.0% of rows, against 10.0%" in found.mix


def test_a_break_in_one_segment_is_placed_and_its_facts_are_the_rows_own(audit, healthy):
    found = diagnosis(audit, changed(healthy, LAST & WEST, gbm=NOISE))
    facts, night = {fact.name: fact for fact in found.facts}, healthy.filter(LAST)
    assert found.mix.startswith("Most of it lies in region = west")
    assert (facts["Rows"].now, facts["Prevalence"].now) == (2000, pytest.approx(night["y"].mean()))
    assert [(model.name, model.unusual) for model in found.models] == [("logit", False)]
