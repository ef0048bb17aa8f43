"""Training rows are compared, and never judged."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from sklearn.metrics import roc_auc_score

import polareval as pe
from tests import tables

FRAME = tables.binary(4, 900).with_columns(part=pl.Series(["Train", "test", "later"] * 300))
FRAME = FRAME.with_columns(s=pl.when(part="Train").then(pl.col("s") ** (1.3 - 0.6 * pl.col("y"))).otherwise("s"))


def test_training_rows_enter_no_pooled_result():
    roles = {"label": "y", "score": ["s", "t"], "segments": "g"}
    ev, unseen = (
        pe.evaluate(FRAME, sample="part", **roles),
        pe.evaluate(FRAME.filter(pl.col("part") != "Train"), **roles),
    )
    for question in (
        "metrics",
        "compare",
        "curve",
        "segments",
        "best_threshold",
        "calibration",
        "predictions",
        "errors",
    ):
        found = getattr(ev, question)()
        assert_frame_equal(found, getattr(unseen, question)().select(found.columns))
    assert ev.table("f1", by=pl.col("part") == "later")["n"].to_list() == [300] * 4
    assert ev.table("f1", by=["part", "y"])["n"].sum() == 2 * 900


def test_each_sample_stands_beside_training():
    found = pe.evaluate(FRAME, "y", score="s", sample="part").samples("roc_auc")
    parts = {name: part for (name,), part in FRAME.group_by("part")}
    aucs = [roc_auc_score(parts[name]["y"], parts[name]["s"]) for name in found["part"]]
    assert found["part"].to_list() == ["Train", "later", "test"]
    assert found["value"].to_list() == approx(aucs)
    assert found["change"].to_list() == [None, approx(aucs[1] - aucs[0]), approx(aucs[2] - aucs[0])]
    assert found["change_upper"].max() < 0
    found = pe.evaluate(FRAME, "y", score="w", sample="part").samples("roc_auc")
    edges = np.sort(parts["Train"]["w"])[30::30]
    then, now = (np.bincount(edges.searchsorted(parts[name]["w"], "right")) / 300 for name in ("Train", "test"))
    assert found["psi"][2] == approx((now - then) @ np.log(now / then))


def test_other_levels_can_be_named_as_training():
    ev = pe.evaluate(FRAME, "y", score="s", sample="k", training=[0, "1"])
    assert ev.table("f1")["n"].item() == (FRAME["k"] > 1).sum()


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"sample": "g"}, "has no training level"),
        ({"sample": "part", "training": "dev"}, 'no level "dev"'),
        ({"sample": "g", "training": ["x", "y", "z"]}, "marks them all as training"),
        ({"training": "dev"}, "sample="),
        ({}, "There are no samples"),
    ],
)
def test_bad_input_names_its_cause(roles, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.evaluate(FRAME, "y", score="s", **roles).samples()
