"""The rows behind the numbers."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import polareval as pe
from tests import tables

FRAME = pl.DataFrame(
    {
        "id": ["007", "b", "c", "d", "e"],
        "y": [1, 0, 1, 0, 1],
        "a": [0.1, 0.7, 0.9, 0.2, 0.45],
        "b": [0.8, 0.6, 0.9, 0.6, None],
        "error": list("vwxyz"),
    }
)


def test_errors_are_the_most_confident_mistakes_with_all_their_columns(tmp_path):
    FRAME.write_csv(tmp_path / "rows.csv")
    ev = pe.evaluate(tmp_path / "rows.csv", "y", score=["a", "b"], missing="drop")
    found = ev.errors(2)
    assert found.select("model", "id", "error", "actual", "predicted").rows() == [
        ("a", "007", "v", "1", "0"),
        ("a", "b", "w", "0", "1"),
        ("b", "b", "w", "0", "1"),
        ("b", "d", "y", "0", "1"),
    ]
    assert ev.errors(model="a")["error_"].to_list() == approx([0.4, 0.2, 0.05])


def test_errors_of_many_classes_and_of_tags_are_those_that_accuracy_counts():
    for frame, label in ((tables.multiclass(0, 60), "y"), (tables.tagged(0, 60), tables.TAGS)):
        ev = pe.evaluate(frame, label, probabilities=tables.PROBABILITIES)
        found = ev.errors(99)
        assert found.height == round(60 * (1 - ev.value("accuracy")))
        assert found["error"].is_sorted(descending=True) and found["error"].min() >= 0


def test_disagreements_are_the_same_in_wide_and_long_data():
    long = FRAME.unpivot(["a", "b"], index=["id", "y"]).reverse()
    for ev in (
        pe.evaluate(FRAME, "y", score=["a", "b"], missing="drop"),
        pe.evaluate(long, "y", score="value", model="variable", id="id", missing="drop"),
    ):
        found = ev.disagreements("a", "b")
        assert found.select("id", "a_predicted", "b_predicted").rows() == [
            ("007", "0", "1"),
            ("d", "0", "1"),
            ("b", "1", "1"),
        ]
        assert found["difference"].to_list() == approx([0.7, 0.4, 0.1])


def test_predictions_are_the_rows_that_are_judged():
    assert_frame_equal(pe.evaluate(FRAME, "y", score="b", missing="drop").predictions(), FRAME[:4])


def test_bad_input_names_its_cause():
    ev = pe.evaluate(FRAME, "y", score={"a": "a", "logit": pl.col("a") * 9})
    for ask, message in (
        (ev.errors, "until it has a threshold"),
        (lambda: ev.errors(0), "1 or more"),
        (lambda: ev.disagreements("a", "a"), "two different"),
    ):
        with pytest.raises(pe.PolarevalError, match=message):
            ask()
