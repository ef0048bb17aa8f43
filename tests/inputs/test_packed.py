"""Predictions as other tools write them: vectors, a confidence, one class of several, and tags in one cell."""

import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import metrics

import polareval as pe

random = np.random.default_rng(0)
P = random.random(300).round(3)
Y, CUT, SURE = (random.random(300) < P).astype(int), (P >= 0.5).astype(int), np.maximum(P, 1 - P)
AUC = metrics.roc_auc_score(Y, P)
SHARES = random.dirichlet([1, 1, 1], 300)
KIND = np.array([random.choice(3, p=row) for row in SHARES])
PETS = np.array(["dog", "cat", "eel"])


@pytest.mark.parametrize("role", ["score", "probabilities"])
@pytest.mark.parametrize("cell", [lambda p: [1 - p, p], lambda p: [p], lambda p: {"1": p, "0": 1 - p}])
def test_a_whole_vector_or_object_serves_as_the_answer(tmp_path, role, cell):
    frame = pl.DataFrame({"y": Y, "p": [cell(p) for p in P.tolist()]})
    frame.with_columns(p=pl.Series([json.dumps(cell(p)) for p in P])).write_csv(tmp_path / "p.csv")
    for data in (frame, tmp_path / "p.csv"):
        ev = pe.evaluate(data, label="y", **{role: "p"})
        assert (ev.models, ev.value("roc_auc")) == (["p"], approx(AUC))


def test_a_vector_beside_a_plain_score_needs_its_part_named():
    with pytest.raises(pe.PolarevalError, match=r'as in "v\[1\]"'):
        pe.evaluate(pl.DataFrame({"y": Y, "s": P, "v": np.c_[1 - P, P]}), label="y", score=["s", "v"])


@pytest.mark.parametrize("words", [np.array([0, 1]), np.array(["ham", "spam"])])
def test_the_confidence_of_one_of_two_classes_gives_a_score(words):
    ev = pe.evaluate(label=words[Y], prediction=words[CUT], prediction_score=SURE)
    assert ev.value("roc_auc_macro") == approx(AUC, abs=1e-4)
    assert ev.value("log_loss") == approx(metrics.log_loss(Y, P))


def test_the_confidence_of_one_of_many_classes_gives_only_its_calibration():
    ev = pe.evaluate(label=KIND, prediction=SHARES.argmax(axis=1), prediction_score=SHARES.max(axis=1))
    (row,) = ev.calibration(bins=1).to_dicts()
    assert (row["mean_score"], row["observed"]) == approx((SHARES.max(axis=1).mean(), ev.value("accuracy")))
    assert ev.value("roc_auc_macro") is None and ev.value("log_loss") is None


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"prediction": CUT, "score": SURE}, "--prediction-score"),
        ({"prediction": P > 0.3, "score": np.where(P > 0.3, P, 1 - P)}, "--prediction-score"),
        ({"prediction": CUT, "prediction_score": P}, "Pass it as score="),
        ({"prediction": CUT, "prediction_score": 100 * SURE}, "within 0..1"),
        ({"score": P, "prediction_score": SURE}, "one for each prediction"),
    ],
)
def test_a_confidence_and_a_score_are_not_taken_for_each_other(roles, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.evaluate(label=Y, **roles)


def test_a_score_that_is_high_throughout_is_no_contradiction():
    assert pe.evaluate(label=Y, prediction=CUT, score=0.5 + P / 2).value("roc_auc") == approx(AUC)


def test_a_score_with_a_positive_class_sets_it_against_the_rest():
    labels = ["NA", *PETS[KIND[1:]]]
    ev = pe.evaluate(
        label=labels, score=SHARES[:, 1], prediction=PETS[SHARES.argmax(axis=1)], positive="cat", missing="drop"
    )
    assert (ev.classes, ev.dropped) == (["not cat", "cat"], {"score": 1})
    assert ev.value("roc_auc") == approx(metrics.roc_auc_score(KIND[1:] == 1, SHARES[1:, 1]))
    assert ev.value("f1") == approx(metrics.f1_score(KIND[1:] == 1, SHARES[1:].argmax(axis=1) == 1))


TAGS, GUESSES = random.random((300, 3)) < SHARES, SHARES > 0.3


@pytest.mark.parametrize("names", [np.array(["a b", "it's", "c"]), np.array([1, 2, 300])])
@pytest.mark.parametrize("form", [",", "|", "; ", json.dumps, str, "jsonl"])
def test_tags_in_one_cell_are_multilabel_or_bring_a_question(tmp_path, form, names):
    lists = {role: [names[row].tolist() for row in flags] for role, flags in (("y", TAGS), ("p", GUESSES))}
    path, options = tmp_path / "p", {}
    if form == "jsonl":
        pl.DataFrame(lists).write_ndjson(path)
    else:
        write = form if callable(form) else lambda tags: form.join(map(str, tags)) or None
        pl.DataFrame({role: list(map(write, cells)) for role, cells in lists.items()}).write_csv(path)
    if form in (",", "|", "; "):
        options = {"tag_separator": form[0]}
        with pytest.raises(pe.PolarevalError, match=rf'--tag-separator "\{form[0]}"'):
            pe.evaluate(path, label="y", prediction="p")
    ev = pe.evaluate(path, label="y", prediction="p", **options)
    assert sorted(ev.classes) == sorted(map(str, names))
    assert ev.value("f1_micro") == approx(metrics.f1_score(TAGS, GUESSES, average="micro"))


@pytest.mark.parametrize(
    "classes",
    [
        ["Austin, TX", "Dallas, TX", "other"],
        ["[0,10]", "[10,20]"],
        ["red, big", "red, small", "blue, big", "blue, small"],
    ],
)
def test_classes_may_have_commas_of_their_own(classes):
    assert pe.evaluate(label=classes, prediction=classes).classes == sorted(classes)


@pytest.mark.parametrize("write", [list, str])
def test_vectors_of_0_and_1_are_not_taken_for_the_tags_0_and_1(write):
    frame = pl.DataFrame({"y": map(write, TAGS.astype(int).tolist()), "p": map(write, GUESSES.astype(int).tolist())})
    with pytest.raises(pe.PolarevalError, match=r'label={"a": "y\[0\]"'):
        pe.evaluate(frame, label="y", prediction="p")
    ev = pe.evaluate(frame, label={at: f"y[{at}]" for at in range(3)}, prediction={at: f"p[{at}]" for at in range(3)})
    assert ev.value("f1_micro") == approx(metrics.f1_score(TAGS, GUESSES, average="micro"))


def test_an_empty_separator_keeps_combinations_as_classes():
    classes = ["a", "a,b", "b"]
    assert pe.evaluate(label=classes, prediction=classes, tag_separator="").classes == classes
