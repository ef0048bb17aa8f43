"""Each finding appears where the data supports it, with its evidence, and nowhere else."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import polareval as pe
from polareval.analysis import comparison
from polareval.errors import NeedsRows


def said(evaluation, **options):
    """The first finding under each code."""
    return {row["code"]: row for row in reversed(evaluation.findings(**options).to_dicts())}


def broken_where(rows, condition):
    return rows.with_columns(s=pl.when(condition).then("noise").otherwise("s"))


def test_a_healthy_model_gets_no_warning(healthy):
    found = pe.evaluate(healthy(), "y", score="s", fold="fold", segments="region", time="day").findings()
    assert found.columns == ["code", "severity", "model", "text"]
    assert found.select("code", "severity").rows() == [("performance", "info"), ("beats_baseline", "info")]


def test_the_verdict_comes_first_and_quotes_the_leader_and_its_margin(visits, samples):
    rows = pl.read_csv(samples / "visits.csv")
    best, second = (roc_auc_score(rows["frequent"], rows[name]) for name in ("boosting", "logistic"))
    verdict = visits.findings().row(0, named=True)
    assert (verdict["code"], verdict["model"]) == ("clear_lead", "boosting")
    assert f"at {best:.3f} (" in verdict["text"]
    assert f"margin over “logistic” is {best - second:.3f} (0." in verdict["text"]


def test_a_lead_is_a_positive_margin_where_lower_is_better(visits, samples):
    rows = pl.read_csv(samples / "visits.csv")
    best, second = (((rows[name] - rows["frequent"]) ** 2).mean() for name in ("boosting", "logistic"))
    assert f"margin over “logistic” is {second - best:.3f} (" in visits.findings("brier")["text"][0]


def test_a_lead_within_noise_is_not_called_real(party):
    assert party.findings()["code"][0] == "no_clear_lead"


def test_equal_models_tie(tallied):
    assert "“a” and “b” tie on F1" in tallied(a=(40, 10, 10, 40), b=(40, 10, 10, 40)).findings()["text"][0]


def test_the_accuracy_trap_is_named(tallied):
    found = said(tallied(lazy=(0, 0, 10, 90)))
    assert found["no_gain"]["severity"] == "critical"
    assert "“lazy” is no better than guessing the commonest class" in found["no_gain"]["text"]
    assert "balanced accuracy (0.500)" in found["accuracy_misleads"]["text"]


def test_giving_up_accuracy_to_catch_a_rare_class_is_not_critical(tallied):
    found = said(tallied(eager=(90, 200, 10, 700)))
    assert found["no_gain"]["severity"] == "warning"
    assert "accuracy_misleads" not in found


def test_the_gain_over_the_baseline_is_stated(tallied):
    text = said(tallied(m=(120, 70, 40, 170)))["beats_baseline"]["text"]
    assert "accuracy is 0.725, against 0.600 for always answering “0”: a gain of 0.125" in text


def test_a_gain_on_ten_rows_is_uncertain(tallied):
    assert {"uncertain_gain", "few_rows"} <= said(tallied(m=(4, 1, 1, 4))).keys()


def test_a_requirement_changes_the_verdict(tallied):
    evaluation = tallied(A=(15, 10, 5, 70), B=(5, 0, 15, 80))
    assert evaluation.findings()["model"][0] == "A"
    found = said(evaluation, require=["precision >= 0.9"])
    assert found["performance"]["text"].startswith("“B” alone meets precision >= 0.9")
    assert "it is 0.600" in found["ruled_out"]["text"]
    assert found["requirement_uncertain"]["model"] == "B"


def test_an_unmet_requirement_is_critical_and_a_threshold_that_meets_it_is_offered(healthy):
    evaluation = pe.evaluate(healthy(), "y", score="s")
    found = said(evaluation, metric="recall", require="precision >= 0.9")
    assert found["requirements_unmet"]["severity"] == "critical"
    offered = float(found["better_threshold"]["text"].split("Cutting at ")[1].split()[0])
    assert evaluation.with_threshold(offered).value("precision") >= 0.9


def test_a_requirement_that_no_threshold_meets_says_so(healthy):
    assert "threshold_unreachable" in said(pe.evaluate(healthy(), "y", score="noise"), require="precision > 0.9")


def test_a_rare_class_gets_a_better_threshold_tried_on_held_out_folds(healthy):
    text = said(pe.evaluate(healthy(prevalence=0.1), "y", score="s", fold="fold"))["better_threshold"]["text"]
    # For calibrated scores, Youden's J is highest at the prevalence.
    assert float(text.split("Cutting at ")[1].split()[0]) == pytest.approx(0.1, abs=0.03)
    assert "held-out" in text


def test_recall_alone_is_not_improved_by_flagging_everyone(healthy):
    assert "better_threshold" not in said(pe.evaluate(healthy(), "y", score="s"), metric="recall")


def test_a_users_costs_choose_the_threshold(healthy):
    savings = pe.Metric("savings", lambda c: 90 * c.tp - 10 * c.fp)
    found = said(pe.evaluate(healthy(), "y", score="s"), metric=savings)
    assert "takes savings from" in found["better_threshold"]["text"]


@pytest.mark.parametrize(
    ("score", "code", "severity"),
    [
        (pl.col("y") * 0.9 + pl.col("noise") * 0.1, "possible_leakage", "critical"),
        (1 - pl.col("s"), "inverted_scores", "critical"),
        (pl.lit(0.5), "chance_level", "warning"),
        (pl.col("s") ** 3, "miscalibrated", "warning"),
        (pl.col("s") * 100, "no_threshold", "warning"),
    ],
)
def test_faulty_scores_are_named(healthy, score, code, severity):
    assert said(pe.evaluate(healthy().with_columns(s=score), "y", score="s"))[code]["severity"] == severity


def test_risks_of_a_rare_event_that_are_twice_too_high_are_miscalibrated(healthy):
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
def test_a_planted_break_is_found_where_it_was_planted(healthy, condition, code, words):
    rows = broken_where(healthy(), condition)
    found = said(pe.evaluate(rows, "y", score="s", fold="fold", segments="region", time="day"))
    assert words in found[code]["text"]
    assert found.keys() & {"weak_segment", "unstable_folds", "unstable_over_time"} == {code}


def test_a_gap_is_stated_for_the_large_groups_and_not_a_small_extreme():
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
    assert "false positive rate is 44.8% for “Black” against 23.5% for “White”" in text


def test_the_class_that_is_missed_is_named(party):
    assert "misses class “independent”" in said(party)["weak_class"]["text"]


def test_dropped_rows_are_counted(healthy):
    rows = healthy(1000).with_columns(s=pl.when(pl.col("fold") > 0).then("s"))
    assert "200 of 1,000" in said(pe.evaluate(rows, "y", score="s", missing="drop"))["rows_dropped"]["text"]


def test_an_approximate_evaluation_gives_a_bound_that_holds(healthy):
    rows = healthy()
    evaluation = pe.evaluate(rows, "y", score="s", approximate=True)
    bound = float(said(evaluation)["approximate"]["text"].split("within ")[1].split()[0])
    assert abs(evaluation.value("roc_auc") - roc_auc_score(rows["y"], rows["s"])) <= bound < 1e-3


def test_without_intervals_nothing_is_claimed_that_needs_them(healthy):
    found = said(pe.evaluate(healthy().with_columns(pl.col("s") ** 3), "y", score="s", confidence=None))
    assert "no_intervals" in found
    assert not found.keys() & {"miscalibrated", "better_threshold"}


def test_a_metric_that_no_model_can_have_is_the_verdict(tallied):
    assert tallied(m=(4, 1, 1, 4)).findings("roc_auc").row(0)[:2] == ("metric_undefined", "critical")


def test_a_comparison_that_needs_rows_is_left_out_and_said_to_be(party, monkeypatch):
    def refuse(*_):
        raise NeedsRows("The rows are on a cluster.")

    monkeypatch.setattr(comparison, "compare", refuse)
    found = said(party)
    assert "untested_lead" in found
    assert "The rows are on a cluster." in found["left_out"]["text"]


def test_no_threshold_is_offered_for_a_requirement_that_a_threshold_cannot_change(healthy):
    found = said(pe.evaluate(healthy(), "y", score="s"), require=["accuracy > 0.1", "roc_auc > 0.99"])
    assert "It needs roc_auc > 0.99, but it is 0.8" in found["requirements_unmet"]["text"]
    assert not any("At another threshold" in row["text"] for row in found.values())
