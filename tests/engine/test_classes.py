"""Declared and ordered classes, and answers that are no class."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from pytest import approx
from sklearn import metrics as sk

import polareval as pe
from tests import tables

SCALE = ["low", "mid", "high", "top"]


def graded(seed):
    random = np.random.default_rng(seed)
    y = random.integers(4, size=80)
    return y, (y + random.integers(-2, 2, size=80)).clip(0, 3), random.uniform(0.2, 3, 80)


@settings(max_examples=10)
@given(tables.seeds)
def test_weighted_kappa_follows_the_order_given_by_a_list_or_an_enum(seed):
    y, p, w = graded(seed)
    frame = pl.DataFrame({"y": np.take(SCALE, y), "p": np.take(SCALE, p), "w": w})
    expected = {
        "kappa_linear": sk.cohen_kappa_score(y, p, weights="linear", sample_weight=w),
        "kappa_quadratic": sk.cohen_kappa_score(y, p, weights="quadratic", sample_weight=w),
        "class_distance": sk.mean_absolute_error(y, p, sample_weight=w),
    }
    for rows, roles in ((frame, {"classes": SCALE}), (frame.cast({"y": pl.Enum(SCALE)}), {})):
        ev = pe.evaluate(rows, "y", prediction="p", weight="w", **roles)
        assert ev.classes == SCALE
        assert tables.values(ev, list(expected)) == approx(expected)
    assert frame.select(pe.expr.kappa_linear("y", "p", weight="w", classes=SCALE)).item() == approx(
        expected["kappa_linear"]
    )


def test_a_level_that_no_row_has_still_counts_as_a_step():
    frame = pl.DataFrame({"y": ["low", "top", "mid"], "p": ["top", "top", "mid"]}).cast(pl.Enum(SCALE))
    assert pe.evaluate(frame, "y", prediction="p").value("class_distance") == 1


@settings(max_examples=10)
@given(tables.seeds)
def test_an_answer_that_is_no_class_is_wrong_and_adds_no_class(seed):
    y, p, w = graded(seed)
    p[::7] = 4
    answers = [None if i == 0 else [*SCALE, f"As a model I cannot say {i}"][code] for i, code in enumerate(p)]
    ev = pe.evaluate({"y": np.take(SCALE, y), "p": answers, "w": w}, "y", prediction="p", weight="w", classes=SCALE)
    expected = {
        "accuracy": sk.accuracy_score(y, p, sample_weight=w),
        "answer_rate": np.average(p < 4, weights=w),
        "mcc": sk.matthews_corrcoef(y, p, sample_weight=w),
        "kappa": sk.cohen_kappa_score(y, p, sample_weight=w),
        **{
            f"f1_{kind}": sk.f1_score(y, p, labels=range(4), average=kind, sample_weight=w)
            for kind in ("macro", "micro")
        },
    }
    assert tables.values(ev, list(expected)) == approx(expected)
    assert ev.confusion().filter(pl.col("predicted").is_null())["count"].sum() == approx(w[::7].sum())
    assert ev.classes == ev.per_class()["class"].to_list() == SCALE


def test_no_answer_to_a_question_of_yes_or_no():
    rows = {"y": ["yes", "yes", "no", "no"], "a": ["Yes ", "maybe", "no", None], "b": ["yes", "yes", "no", "no"]}
    ev = pe.evaluate(rows, "y", prediction=["a", "b"], classes=["no", "yes"])
    names = ["accuracy", "balanced_accuracy", "precision", "recall", "answer_rate"]
    assert ev.table(names).rows() == [("a", 4, 0.5, 0.5, 1, 0.5, 0.5), ("b", 4, 1, 1, 1, 1, 1)]
    assert ev.compare("accuracy").select("difference", "p_value").row(0) == approx((0.5, 0.5))


@pytest.mark.parametrize(
    ("roles", "name", "message"),
    [
        ({"classes": ["low", "mid"]}, "f1", '"high", which is not among the classes'),
        ({"classes": ["low", "low", "high"]}, "f1", "each once"),
        ({"classes": "low"}, "f1", "a list of the classes"),
        ({"classes": SCALE, "positive": "lo"}, "f1", '"lo" is not among'),
        ({}, "kappa_linear", "classes in an order"),
        ({}, "f1_samples", "for multilabel problems"),
    ],
)
def test_bad_input_names_its_cause(roles, name, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.evaluate({"y": ["low", "mid", "high"]}, "y", prediction="y", **roles).metrics(name)
