"""Multilabel problems against scikit-learn."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from sklearn import metrics as sk

import polareval as pe
from tests import tables
from tests.tables import CLASSES, PROBABILITIES, TAGS

FRAME = tables.tagged(0, 100)
COUNTED = {"f1": sk.f1_score, "precision": sk.precision_score, "recall": sk.recall_score, "jaccard": sk.jaccard_score}


def listed(flags):
    return pl.concat_list(pl.when(flag).then(pl.lit(tag)) for tag, flag in flags.items()).list.drop_nulls()


@settings(max_examples=8)
@given(tables.seeds, st.booleans())
def test_every_average_agrees_with_scikit_learn(seed, weighted):
    frame = tables.tagged(seed, 90)
    y, soft = frame.select(CLASSES).to_numpy(), frame.select(PROBABILITIES.values()).to_numpy()
    p, w = soft >= 0.5, {"sample_weight": frame["w"].to_numpy() if weighted else None}
    expected = {"accuracy": sk.accuracy_score(y, p, **w), "hamming_loss": sk.hamming_loss(y, p, **w)}
    expected["brier"] = sk.mean_squared_error(y, soft, **w)
    for kind in ("macro", "micro", "weighted", "samples"):
        expected |= {f"{name}_{kind}": peer(y, p, average=kind, zero_division=0, **w) for name, peer in COUNTED.items()}
        if kind != "samples":
            expected[f"roc_auc_{kind}"] = sk.roc_auc_score(y, soft, average=kind, **w)
            expected[f"average_precision_{kind}"] = sk.average_precision_score(y, soft, average=kind, **w)
    ev = pe.evaluate(frame, TAGS, probabilities=PROBABILITIES, weight="w" if weighted else None)
    assert tables.values(ev, list(expected)) == approx(expected)


@pytest.mark.parametrize("roles", [{}, {"cluster": "k"}, {"weight": "w", "threshold": 0.3}])
def test_a_tag_is_the_binary_problem_of_its_own_columns(roles):
    names = ["f1", "roc_auc", "recall@fpr=0.2", "calibration_slope", "observed_expected", "precision@threshold=0.6"]
    found = (
        pe.evaluate(FRAME, TAGS, probabilities=PROBABILITIES, **roles)
        .metrics(names, by="g")
        .filter(pl.col("class") == "b")
    )
    alone = pe.evaluate(FRAME, "b", score={"model": "p_b"}, **roles).metrics(names, by="g")
    assert_frame_equal(found.drop("class"), alone.drop("class"))


def test_lists_give_what_columns_give():
    guesses = {tag: pl.col(column) >= 0.5 for tag, column in PROBABILITIES.items()}
    frame = FRAME.with_columns(
        tags=listed({tag: pl.col(tag) == 1 for tag in CLASSES}),
        guessed=listed({t.upper(): g for t, g in guesses.items()}),
    )
    expected = pe.evaluate(FRAME, TAGS, prediction=dict(reversed(guesses.items())))
    for rows in (frame, frame.to_pandas()):
        found = pe.evaluate(rows, "tags", prediction={"model": "guessed"})
        assert_frame_equal(found.metrics(by="g"), expected.metrics(by="g"))
    scored = pe.evaluate(frame, "tags", probabilities=PROBABILITIES)
    assert_frame_equal(scored.per_class(), expected.per_class())
    matrices = sk.multilabel_confusion_matrix(FRAME.select(CLASSES), FRAME.select(guesses.values()).cast(int))
    assert scored.confusion()["count"].to_list() == matrices.ravel().tolist()


def test_many_tags_keep_their_own_influence():
    """Nine tags fill more than one byte. Hamming loss is one minus a share that the tags pool."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        random.random((200, 18)) < random.random((200, 1)), schema=[f"{s}{k}" for s in "yp" for k in range(9)]
    )
    ev = pe.evaluate(
        frame,
        {k: f"y{k}" for k in range(9)},
        prediction={"m": {k: f"p{k}" for k in range(9)}, "right": {k: f"y{k}" for k in range(9)}},
    )
    found = ev.compare(["fp_micro", "fp_samples"])
    assert found["lower"][0] == approx(200 * found["lower"][1], rel=0.03)


def test_what_needs_one_class_a_row_says_so():
    found = pe.evaluate(FRAME, TAGS, probabilities=PROBABILITIES).metrics(
        ["mcc", "ece", "top2_accuracy", "roc_auc_ovo"]
    )
    assert found["value"].count() == 0 and found["note"].str.contains("these rows have tags").all()


@pytest.mark.parametrize(
    ("label", "roles", "message"),
    [
        (TAGS, {"probabilities": {"a": "p_a"}}, "probabilities has columns for"),
        (TAGS, {"prediction": "a"}, "a column for each tag"),
        ({"a": "k"}, {"prediction": {"a": "a"}}, '"k" must say whether a row has the tag'),
        (pl.concat_list("g"), {"prediction": "g"}, "Give both in the same form"),
        (pl.concat_list("g"), {"prediction": pl.concat_list("g"), "classes": ["x", "y"]}, '"z", which is not among'),
    ],
)
def test_bad_input_names_its_cause(label, roles, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.evaluate(FRAME, label, **roles)


def test_no_false_positive_yet_still_leaves_pooled_precision_in_doubt():
    tags = pe.evaluate({"t": [["a"], ["a", "b"], [], ["b"]] * 5, "p": [["a"], ["a"], [], []] * 5}, "t", prediction="p")
    answers = pe.evaluate(
        {"t": ["y", "n"] * 10, "p": ["y", "n", "?", "?"] * 5}, "t", prediction="p", classes=["n", "y"]
    )
    for ev in (tags, answers):  # Wilson's bound for 10 of 10 is 0.72
        assert tables.only(ev.metrics("precision_micro"))["lower"] == approx(0.7, abs=0.12)


def test_tags_that_a_rival_invents_change_no_loss():
    frame = pl.DataFrame({"t": [["a"], ["b"]], "p": [["a"], ["a"]], "q": [["c"], ["d"]]})
    assert pe.evaluate(frame, "t", prediction=["p", "q"]).table("hamming_loss")["hamming_loss"].to_list() == [0.5, 0.5]
