"""Each finding appears where the data supports it, with its evidence, and nowhere else."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import polareval as pe


def broken_where(rows, condition):
    return rows.with_columns(s=pl.when(condition).then("noise").otherwise("s"))


def test_a_healthy_model_gets_no_warning(healthy):
    found = pe.evaluate(healthy(), "y", score="s", fold="fold", segments="region", time="day").findings()
    assert found.columns == ["code", "severity", "model", "text"]
    assert found["code"].to_list() == ["performance", "calibrated", "no_threshold"]
    assert set(found["severity"]) == {"info"}


def test_the_accuracy_trap_is_named(said, tallied):
    found = said(tallied(lazy=(0, 0, 10, 90)))
    assert found["no_gain"]["severity"] == "critical"
    assert "“lazy” is no better than guessing the commonest class" in found["no_gain"]["text"]
    assert "balanced accuracy (0.500)" in found["accuracy_misleads"]["text"]


def test_giving_up_accuracy_to_catch_a_rare_class_is_not_critical(said, tallied):
    found = said(tallied(eager=(90, 200, 10, 700)))
    assert found["no_gain"]["severity"] == "warning"
    assert "accuracy_misleads" not in found


def test_the_gain_over_the_baseline_is_stated(said, tallied):
    text = said(tallied(m=(120, 70, 40, 170)))["beats_baseline"]["text"]
    assert "accuracy is 0.725, against 0.600 for always answering “0”: a gain of 0.125" in text


def test_a_gain_on_ten_rows_is_uncertain(said, tallied):
    assert {"uncertain_gain", "few_rows"} <= said(tallied(m=(4, 1, 1, 4))).keys()


def test_recall_alone_is_not_improved_by_flagging_everyone(said, healthy):
    assert "better_threshold" not in said(pe.evaluate(healthy(), "y", score="s"), metric="recall")


def test_a_users_costs_choose_the_threshold(said, healthy):
    savings = pe.Metric("savings", lambda c: 90 * c.tp - 10 * c.fp)
    found = said(pe.evaluate(healthy(), "y", score="s"), metric=savings)
    assert "takes savings from" in found["better_threshold"]["text"]


@pytest.mark.parametrize(
    ("score", "code", "severity"),
    [
        (pl.col("y") * 0.9 + pl.col("noise") * 0.1, "possible_leakage", "warning"),
        (1 - pl.col("s"), "inverted_scores", "critical"),
        (pl.lit(0.5), "chance_level", "warning"),
        (pl.col("s") ** 3, "miscalibrated", "warning"),
        (pl.col("s") * 100, "no_threshold", "warning"),
    ],
)
def test_faulty_scores_are_named(said, healthy, score, code, severity):
    assert said(pe.evaluate(healthy().with_columns(s=score), "y", score="s"))[code]["severity"] == severity


def test_risks_of_a_rare_event_that_are_twice_too_high_are_miscalibrated(said, healthy):
    rows = healthy(40_000, prevalence=0.01)
    assert "miscalibrated" not in said(pe.evaluate(rows, "y", score="s"))
    assert "miscalibrated" in said(pe.evaluate(rows.with_columns((pl.col("s") * 2).clip(0, 1)), "y", score="s"))


@pytest.mark.parametrize(
    ("condition", "code", "words"),
    [
        (pl.col("region") == "west", "weak_segment", "weak where region = west"),
        (pl.col("fold") == 3, "unstable_folds", "in fold 3 and"),
        (pl.col("day").dt.day() == 4, "unstable_over_time", "in the period of 2026-03-04 and"),
    ],
)
def test_a_planted_break_is_found_where_it_was_planted(said, healthy, condition, code, words):
    rows = broken_where(healthy(), condition)
    found = said(pe.evaluate(rows, "y", score="s", fold="fold", segments="region", time="day"))
    assert words in found[code]["text"]
    assert found.keys() & {"weak_segment", "unstable_folds", "unstable_over_time"} == {code}


def test_a_gap_is_stated_for_the_large_groups_and_not_a_small_extreme(said):
    """The cells of the two large groups are ProPublica's for COMPAS (Larson et al. 2016)."""
    cells = {"Black": [1369, 805, 532, 990], "White": [505, 349, 461, 1139], "Few": [6, 2, 3, 21]}
    rows = pl.DataFrame(
        {
            "race": np.repeat(list(cells), 4),
            "y": [1, 0] * 6,
            "p": [1, 1, 0, 0] * 3,
            "n": np.ravel([*cells.values()]),
        }
    )
    text = said(pe.evaluate(rows, "y", prediction="p", count="n", segments="race"))["group_gap"]["text"]
    assert "it flags 44.8% for “Black” against 23.5% for “White”" in text
    assert "it misses 47.7% for “White” against 28.0% for “Black”" in text


def test_the_class_that_is_missed_is_named(said, party):
    assert "misses class “independent”" in said(party)["weak_class"]["text"]


def test_dropped_rows_are_counted(said, healthy):
    rows = healthy(1000).with_columns(s=pl.when(pl.col("fold") > 0).then("s"))
    assert "200 of 1,000" in said(pe.evaluate(rows, "y", score="s", missing="drop"))["rows_dropped"]["text"]


def test_an_approximate_evaluation_gives_a_bound_that_holds(said, healthy):
    rows = healthy()
    evaluation = pe.evaluate(rows, "y", score="s", approximate=True)
    bound = float(said(evaluation)["approximate"]["text"].split("within ")[1].split()[0])
    assert abs(evaluation.value("roc_auc") - roc_auc_score(rows["y"], rows["s"])) <= bound < 1e-3


def test_without_intervals_nothing_is_claimed_that_needs_them(said, healthy):
    found = said(pe.evaluate(healthy().with_columns(pl.col("s") ** 3), "y", score="s", confidence=None))
    assert "no_intervals" in found
    assert not found.keys() & {"miscalibrated", "better_threshold"}


def test_a_useful_model_of_a_rare_event_is_not_blamed_for_what_it_does_at_a_half(said, healthy):
    rows = healthy(20_000, prevalence=0.011, separation=0.9)
    found = said(pe.evaluate(rows, "y", score="s"))
    assert {row["severity"] for row in found.values()} == {"info"}
    assert "At 0.5 it would flag 0% of all rows and miss 100% of those where y = " in found["no_threshold"]["text"]
    assert said(pe.evaluate(rows, "y", score="s", threshold=0.5))["no_gain"]["severity"] == "critical"


def test_probabilities_for_two_classes_are_risks_too(said, healthy):
    rows = healthy(prevalence=0.02).with_columns(y=pl.col("y").cast(int), rest=1 - pl.col("s"))
    found = said(pe.evaluate(rows, "y", probabilities={0: "rest", 1: "s"}))
    assert "At 0.5 it would flag" in found["no_threshold"]["text"]
    assert {row["severity"] for row in found.values()} == {"info"}


def test_a_chosen_threshold_is_judged_at_the_costs_that_it_states(said, healthy):
    rows = healthy()
    found = said(pe.evaluate(rows, "y", score="s", threshold=0.2))
    spared = rows.filter(pl.col("s") < 0.2)["y"]
    saved = 1000 * ((~spared).sum() - 4 * spared.sum()) / rows.height
    assert "a miss is as bad as 4 false alarms" in found["net_benefit"]["text"]
    assert f"false alarms saved per 1,000 rows is {saved:.1f} (" in found["net_benefit"]["text"]
    assert not found.keys() & {"better_threshold", "no_gain", "accuracy_misleads"}


def test_a_threshold_at_which_the_model_does_harm_is_critical(said, healthy):
    rows = healthy(prevalence=0.05).with_columns(pl.col("s") ** 0.2)
    found = said(pe.evaluate(rows, "y", score="s", threshold=0.4))["no_net_benefit"]
    assert found["severity"] == "critical"
    assert "does worse than flagging no one" in found["text"]


def test_a_users_own_recall_formula_is_treated_as_the_built_in_one(healthy):
    evaluation = pe.evaluate(healthy(), "y", score="s", threshold=0.5)
    own = pe.Metric("caught", lambda c: c.tp / (c.tp + c.fn))
    assert evaluation.findings(own)["code"].to_list() == evaluation.findings("recall")["code"].to_list()
    assert "better_threshold" not in evaluation.findings(own)["code"]


def test_a_missed_requirement_at_a_chosen_threshold_gets_one_that_meets_it(said, healthy):
    evaluation = pe.evaluate(healthy(), "y", score="s", threshold=0.5)
    found = said(evaluation, metric="recall", require="precision >= 0.9")
    assert found["requirements_unmet"]["severity"] == "critical"
    offered = float(found["better_threshold"]["text"].split("Cutting at ")[1].split()[0])
    assert evaluation.with_threshold(offered).value("precision") >= 0.9


def test_risks_that_are_a_little_high_everywhere_are_counted(said, healthy):
    odds = pl.col("s") / (1 - pl.col("s")) * np.exp(0.3)
    rows = healthy(20_000, prevalence=0.07).with_columns(s=odds / (1 + odds))
    text = said(pe.evaluate(rows, "y", score="s"))["miscalibrated"]["text"]
    assert "are too high" in text
    assert f"expects {rows['s'].sum():,.0f} rows where y = true, and there are {rows['y'].sum():,}" in text


def test_a_segment_whose_risks_alone_are_wrong_is_named(said, healthy):
    rows = healthy(20_000, prevalence=0.1).with_columns(s=pl.when(region="west").then(pl.col("s") / 2).otherwise("s"))
    found = said(pe.evaluate(rows, "y", score="s", segments="region"))
    assert "too low where region = west" in found["miscalibrated_segment"]["text"]
    assert "weak_segment" not in found


def test_risks_that_go_stale_are_named_though_they_rank_as_well_as_ever(said, healthy):
    day = pl.int_range(pl.len()) // 1000
    rows = healthy(30_000, prevalence=0.1).with_columns(
        day=pl.date(2026, 1, 1) + pl.duration(days=day), s=pl.col("s") * (1 - day / 60)
    )
    found = said(pe.evaluate(rows, "y", score="s", time="day"))
    assert "have become too low" in found["calibration_drift"]["text"]
    assert "decline_over_time" not in found


@pytest.mark.parametrize("threshold", [None, 0.5])
def test_a_score_of_only_zero_and_one_is_a_prediction(said, healthy, threshold):
    rows = healthy().with_columns((pl.col("s") > 0.5).cast(float))
    found = said(pe.evaluate(rows, "y", score="s", threshold=threshold))
    assert found.keys() == {"performance", "beats_baseline"}


def test_an_easy_task_is_not_critical(said, healthy):
    found = said(pe.evaluate(healthy(separation=3.6), "y", score="s"))
    assert found["possible_leakage"]["severity"] == "info"


def test_a_close_rival_is_searched_for_weak_segments_too(healthy):
    rows = healthy(30_000).with_columns(shop=pl.int_range(pl.len()) % 20)
    rows = rows.with_columns(rival=pl.when(shop=3).then("noise").otherwise("s"))
    found = pe.evaluate(rows, "y", score=["s", "rival"], segments="shop").findings()
    assert found["model"][0] == "s"
    assert found.filter(code="weak_segment")["model"].to_list() == ["rival"]


def test_a_level_named_train_is_never_pooled_unremarked(said, healthy):
    rows = healthy().with_columns(travel=pl.col("region").replace({"east": "train", "north": "bus", "west": "car"}))
    evaluation = pe.evaluate(rows, "y", score="s", segments="travel")
    assert "travel = train are pooled" in said(evaluation)["training_rows"]["text"]
    assert evaluation.rank()["value"][0] == pytest.approx(roc_auc_score(rows["y"], rows["s"]))


def test_a_later_sample_on_which_the_model_fails_is_named(said, healthy):
    rows = broken_where(healthy(), pl.col("region") == "west")
    rows = rows.with_columns(part=pl.col("region").replace({"east": "train", "north": "test", "west": "out of time"}))
    found = said(pe.evaluate(rows, "y", score="s", sample="part"))
    assert "on the sample out of time and" in found["sample_gap"]["text"]
    assert "overfit" not in found


def test_the_tag_that_is_guessed_and_the_tag_that_is_overrated_are_named(said, healthy):
    rows = healthy().with_columns(high=pl.col("s").sqrt())
    probabilities = {"sound": "s", "guessed": "noise", "overrated": "high"}
    rows = rows.with_columns(pl.col("y").alias(tag) for tag in probabilities)
    found = said(pe.evaluate(rows, {tag: tag for tag in probabilities}, probabilities=probabilities))
    assert "1 of the 3 tags. For “guessed”" in found["weak_class"]["text"]
    assert f"is {rows['y'].sum() / rows['high'].sum():.3f} for “overrated”;" in found["miscalibrated"]["text"]


def test_inverted_scores_are_not_sent_for_recalibration(said, healthy):
    found = said(pe.evaluate(healthy().with_columns(s=1 - pl.col("s")), "y", score="s"))
    assert "inverted_scores" in found and "miscalibrated" not in found


@pytest.mark.parametrize(("threshold", "words"), [(None, "on average in the other such groups"), (0.3, "on the rest")])
def test_a_weak_segment_says_what_it_is_set_against(said, healthy, threshold, words):
    rows = broken_where(healthy(), pl.col("region") == "west")
    found = said(pe.evaluate(rows, "y", score="s", segments="region", threshold=threshold))
    assert words in found["weak_segment"]["text"]
