"""Levels, gaps and the search for weak segments."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import balanced_accuracy_score

import polareval as pe
from tests import tables
from tests.tables import from_counts, only


def population(weak, rows=20_000):
    """Scores that tell nothing in the weak rows. Prevalence runs from 5% to 60% with the region."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "region": random.choice(["east", "north", "south", "west"], rows),
            "plan": random.choice(["basic", "plus", "pro"], rows),
            "age": random.integers(18, 88, rows),
        }
    )
    y = (
        random.random(rows)
        < frame["region"].replace_strict({"east": 0.05, "north": 0.2, "south": 0.6, "west": 0.3}).to_numpy()
    )
    signal = np.where(frame.with_columns(weak=weak)["weak"].to_numpy(), 0.4, 2) * (y - 0.5)
    return frame.with_columns(y=y, s=1 / (1 + np.exp(-signal - random.normal(size=rows))))


def segmented(frame):
    return pe.evaluate(frame, label="y", score="s", segments=["region", "plan", "age"])


@pytest.mark.parametrize("name", ["balanced_accuracy", "roc_auc", "log_loss"])
def test_a_weak_pair_comes_first_and_explains_its_parents(name):
    frame = population((pl.col("region") == "west") & (pl.col("plan") == "basic"))
    assert segmented(frame).weak_segments(name)["segment"].to_list() == ["region = west and plan = basic"]


def test_a_weak_segment_is_set_against_the_rest_of_the_rows():
    weak = (pl.col("region") == "west") & (pl.col("plan") == "basic")
    frame = population(weak)
    inside, outside = (
        balanced_accuracy_score(part["y"], part["s"] >= 0.5) for part in (frame.filter(weak), frame.filter(~weak))
    )
    found = only(segmented(frame).with_threshold(0.5).weak_segments())
    assert (found["n"], found["value"], found["rest"]) == approx((frame.filter(weak).height, inside, outside))
    alone = only(segmented(frame.filter(weak)).metrics("balanced_accuracy"))
    assert (found["lower"], found["upper"]) == approx((alone["lower"], alone["upper"]))
    assert segmented(frame).weak_segments(depth=1)["segment"][0] == "region = west"
    assert "and" not in "".join(segmented(frame).weak_segments(min_rows=2000)["segment"])


def test_differences_in_prevalence_alone_are_no_weakness():
    assert segmented(population(pl.lit(False))).weak_segments().is_empty()


def test_true_risks_are_searched_on_their_ranking_and_have_no_weak_segment():
    random = np.random.default_rng(0)
    group = random.integers(3, size=150_000)
    risk = 1 / (1 + np.exp(2 * group - 1.5 * random.normal(size=len(group))))
    ev = pe.evaluate({"y": random.random(len(group)) < risk, "s": risk, "g": group}, "y", score="s", segments="g")
    assert ev.weak_segments().is_empty()
    assert "g = 2" in ev.weak_segments("balanced_accuracy")["segment"]


def test_two_rare_classes_missed_once_each_are_no_weakness():
    """At a recall of 0.8, two misses in two rows happen once in 25 times."""
    everywhere = [(g, y, y if right else 0, rows) for g in "abc" for y in (1, 2) for right, rows in ((1, 80), (0, 20))]
    rows = [*everywhere, *((g, 0, 0, 100) for g in "abcd"), ("d", 1, 0, 1), ("d", 2, 0, 1)]
    frame = pl.DataFrame(rows, schema=["g", "y", "p", "k"], orient="row")
    assert pe.evaluate(frame, label="y", prediction="p", count="k", segments="g").weak_segments().is_empty()


def levels(column):
    frame = tables.binary(0, len(column)).with_columns(x=pl.Series(column))
    return pe.evaluate(frame, label="y", score="s", segments="x").segments("accuracy")


def test_many_numbers_fall_into_bands_of_equal_size():
    found = levels([*range(1, 201), None])
    assert found["level"].to_list() == ["1 to 40", "41 to 80", "81 to 120", "121 to 160", "161 to 200", None]
    assert found["n"].to_list() == [40] * 5 + [1]
    assert found["note"].to_list() == [None] * 5 + ["small group: under 30 rows"]


@pytest.mark.parametrize("form", [lambda day: day, str])
def test_dates_fall_into_bands_where_they_would_be_pooled(form):
    days = [form(date(2026, 1, 1) + timedelta(day)) for day in range(120)]
    assert levels(days[:24] * 30).height == 24
    found = levels(days)
    assert found.select("level", "n").row(0) == ("2026-01-01 to 2026-01-24", 24)


@pytest.mark.parametrize(("minutes", "periods"), [(40, 40), (150, 15), (23 * 60, 23), (10 * 24 * 60, 10)])
def test_a_trend_takes_periods_that_suit_its_span(minutes, periods):
    times = [datetime(2026, 1, 1) + timedelta(minutes=minute) for minute in range(minutes)]
    frame = tables.binary(0, minutes).with_columns(at=pl.Series(times))
    assert pe.evaluate(frame, label="y", score="s", time="at").trend("accuracy").height == periods


def test_a_group_that_the_report_marks_as_small_is_in_no_gap():
    groups = {"a": (30, 20, 10, 20), "b": (30, 5, 10, 35), "nine positives": (6, 0, 3, 23), "rare": (2, 150, 2, 50)}
    frame = pl.concat(from_counts(*cells).with_columns(g=pl.lit(name)) for name, cells in groups.items())
    gap = only(pe.evaluate(frame, label="y", prediction="p").gaps("g", "fpr"))
    assert (gap["lowest"], gap["highest"]) == ("b", "rare")


def test_rare_levels_are_pooled_only_where_there_are_many():
    assert levels(["b"] * 40 + ["a"] * 35 + [f"id{i}" for i in range(50)]).select("level", "n").rows() == [
        ("a", 35),
        ("b", 40),
        ("(other)", 50),
    ]
    assert levels([10, 2, 2, 10, 7])["level"].to_list() == ["2", "7", "10"]


def test_gaps_give_the_extremes_and_leave_out_small_and_undefined_groups():
    groups = {
        "a": (30, 20, 10, 20),
        "b": (30, 5, 10, 35),
        "tiny": (1, 2, 0, 0),
        "no negatives": (40, 0, 0, 0),
    }
    frame = pl.concat(from_counts(*cells).with_columns(g=pl.lit(name)) for name, cells in groups.items())
    found = pe.evaluate(frame, label="y", prediction="p").gaps("g")
    assert found["metric"].to_list() == ["selection_rate", "recall", "fpr", "precision"]
    gap = only(found.filter(metric="fpr"))
    assert (gap["lowest"], gap["highest"], gap["difference"], gap["ratio"]) == ("b", "a", 0.375, 0.25)
    assert 0 < gap["lower"] < 0.375 < gap["upper"] and gap["p_adjusted"] < 0.01
    assert gap["note"] == 'left out as small or undefined: "no negatives" and "tiny"'


def test_a_ranking_of_two_positives_is_not_tested():
    frame = population(pl.lit(False), 2000).with_row_index()
    rare = frame.head(40).with_columns(region=pl.lit("rare"), y=pl.col("index") < 2, s=(pl.col("index") + 1) / 50)
    assert segmented(pl.concat([frame, rare])).weak_segments("roc_auc", depth=1).is_empty()


def test_totals_and_biased_metrics_compare_no_groups():
    ev = segmented(population(pl.lit(False), 500))
    savings = pe.Metric("savings", lambda c: 90 * c.tp - 10 * c.fp)
    for call in (lambda: ev.weak_segments(savings), lambda: ev.gaps("plan", "tp"), lambda: ev.weak_segments("ks")):
        with pytest.raises(pe.PolarevalError, match=r"a total|by chance"):
            call()


def test_gaps_in_decisions_ask_for_the_threshold_that_they_lack():
    frame = pl.DataFrame({"y": [0, 1] * 40, "s": range(80), "g": ["a", "a", "b", "b"] * 20})
    assert "give threshold=" in pe.evaluate(frame, "y", score="s").gaps("g")["note"][0]
