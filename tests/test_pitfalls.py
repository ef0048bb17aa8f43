"""Mistakes that evaluation tools are known to make, each on a table worked out on paper."""

import math

import polars as pl
from pytest import approx

import polareval as pe
from tests.tables import only, values


def scored(y, s, **roles):
    return pe.evaluate(pl.DataFrame({"y": y, "s": s}), label="y", score="s", **roles)


def predicted(y, p, **roles):
    return pe.evaluate(pl.DataFrame({"y": y, "p": p}), label="y", prediction="p", **roles)


def test_the_positive_class_is_not_picked_by_sort_order():
    assert scored(["bad", "good", "bad", "good"], [0.9, 0.6, 0.4, 0.1], positive="bad").value("roc_auc") == 0.75


def test_one_is_the_event_whichever_label_comes_first():
    assert scored([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]).value("roc_auc") == 0.75


def test_a_backwards_score_is_reported_as_it_is_with_a_hint():
    found = only(scored([1] * 10 + [0] * 10, [i / 20 for i in range(20)]).metrics("roc_auc"))
    assert found["value"] == 0
    assert "wrong class" in found["note"]


def test_a_constant_score_has_chance_auc_and_the_prevalence_as_average_precision():
    assert values(scored([1, 0, 0, 0], [0.8] * 4), ["roc_auc", "average_precision"]) == {
        "roc_auc": 0.5,
        "average_precision": 0.25,
    }


def test_tied_rows_enter_the_curve_together():
    for labels in ([1, 1, 0, 0], [0, 1, 1, 0]):
        curve = scored(labels, [0.6, 0.6, 0.6, 0.2]).curve()
        assert curve.select("threshold", "tp", "fp").rows() == [(math.inf, 0, 0), (0.6, 2, 1), (0.2, 2, 2)]


def test_large_logits_keep_their_order():
    assert scored([0, 1, 0, 1], [800.0, 801.0, 802.0, 803.0]).value("roc_auc") == 0.75


def test_no_invented_point_inflates_the_precision_recall_area():
    assert scored([1] + [0] * 49, [0.5] * 50).value("average_precision") == approx(0.02)


def test_without_positives_ranking_is_undefined_and_losses_are_not():
    found = scored([0, 0], [0.1, 0.3]).metrics(["roc_auc", "average_precision", "brier"])
    assert found["value"].to_list() == [None, None, approx(0.05)]
    assert found["note"].to_list() == ["the labels hold only one class", "no row is positive", None]


def test_a_group_of_one_class_does_not_stop_the_others():
    frame = pl.DataFrame({"y": [1, 1, 0, 1], "s": [0.9, 0.2, 0.3, 0.8], "g": ["a", "a", "b", "b"]})
    assert pe.evaluate(frame, label="y", score="s").metrics("roc_auc", by="g")["value"].to_list() == [None, 1]


def test_one_row_still_has_a_whole_confusion_matrix():
    cells = predicted([1], [1]).confusion().drop("model").rows()
    assert cells == [("0", "0", 0), ("0", "1", 0), ("1", "0", 0), ("1", "1", 1)]


def test_a_certain_and_wrong_float32_score_has_a_finite_loss():
    ev = scored([0, 1], pl.Series([1, 1], dtype=pl.Float32))
    assert ev.value("log_loss") == approx(52 * math.log(2) / 2)


def test_a_float32_score_meets_the_threshold_that_it_was_written_as():
    ev = scored([1, 0], pl.Series([0.7, 0.1], dtype=pl.Float32), threshold=0.7)
    assert ev.value("tp") == ev.with_threshold(ev.best_threshold()).value("tp") == 1


def test_probability_columns_are_matched_by_name():
    frame = pl.DataFrame({"y": ["z", "m", "a"], "z": [0.8, 0.1, 0.1], "m": [0.1, 0.8, 0.1], "a": [0.1, 0.1, 0.8]})
    ev = pe.evaluate(frame, label="y", probabilities={"z": "z", "m": "m", "a": "a"})
    assert values(ev, ["accuracy", "log_loss"]) == approx({"accuracy": 1, "log_loss": -math.log(0.8)})


def test_a_class_that_is_never_predicted_stays_in_the_average():
    found = only(predicted(["x", "y", "z"], ["x", "y", "y"]).metrics("precision_macro"))
    assert found["value"] == approx((1 + 0.5 + 0) / 3)
    assert "count as 0" in found["note"]


def test_a_class_that_is_only_declared_stays_out_of_the_average():
    column = pl.Series(["x", "y", "z"], dtype=pl.Enum(["w", "x", "y", "z"]))
    assert predicted(column, column).value("f1_macro") == 1


def test_products_of_counts_do_not_overflow():
    frame = pl.DataFrame({"y": [1, 1, 0, 0], "p": [1, 0, 1, 0], "k": [3 * 10**9, 10**9, 10**9, 3 * 10**9]})
    ev = pe.evaluate(frame, label="y", prediction="p", count="k")
    assert values(ev, ["mcc", "kappa"]) == approx({"mcc": 0.5, "kappa": 0.5})
    assert ev.table("mcc")["n"][0] == 8 * 10**9


def test_a_single_positive_gives_an_auc_without_an_interval():
    found = only(scored([0, 1, 0], [0.1, 0.5, 0.9]).metrics("roc_auc"))
    assert (found["value"], found["lower"], found["upper"]) == (0.5, None, None)
    assert "two rows" in found["note"]


def test_a_row_of_no_weight_is_counted_but_adds_no_threshold():
    frame = pl.DataFrame({"y": [0, 1, 0], "s": [0.9, 0.6, 0.2], "w": [0, 3, 1]})
    ev = pe.evaluate(frame, label="y", score="s", weight="w")
    assert ev.curve()["threshold"].to_list() == [math.inf, 0.6, 0.2]
    assert ev.table("roc_auc").drop("model").row(0) == (3, 1)


def test_a_probability_of_one_falls_in_the_last_bin():
    ev = scored([1, 0], [0.9, 1.0])
    assert ev.calibration().select("bin", "n").rows() == [(10, 2)]
    assert ev.value("ece") == approx(0.45)


def test_rows_without_a_segment_are_a_group_of_their_own_and_come_last():
    frame = pl.DataFrame({"y": [1, 0, 1], "p": [0, 0, 1], "g": [None, "a", None]})
    found = pe.evaluate(frame, label="y", prediction="p").table("accuracy", by="g")
    assert found.drop("model").rows() == [("a", 1, 1), (None, 2, 0.5)]


def test_rounded_probabilities_need_not_add_up_to_one():
    frame = pl.DataFrame({"y": [0, 1, 2], "0": [0.5, 0.33, 0.2], "1": [0.26, 0.33, 0.2], "2": [0.26, 0.33, 0.6]})
    ev = pe.evaluate(frame, label="y", probabilities={k: str(k) for k in range(3)})
    assert ev.value("roc_auc_macro") == 1
    assert ev.value("log_loss") == approx(-math.log(0.5 * 0.33 * 0.6) / 3)
