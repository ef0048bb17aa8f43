"""Arrays and series serve in place of columns."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from pytest import approx
from sklearn import metrics

import polareval as pe
from tests import tables

FRAME = tables.binary(0, 200)
Y, S, T, G = (FRAME[name].to_numpy() for name in "ystg")
random = np.random.default_rng(0)
SHARES = random.dirichlet([1, 1, 1], 200)
KIND = np.array([random.choice(3, p=row) for row in SHARES])
PETS = np.array(["dog", "cat", "eel"])


@pytest.mark.parametrize(
    "form", [np.asarray, np.ndarray.tolist, pd.Series, pl.Series, pa.array, tuple, lambda values: values[:, None]]
)
def test_two_arrays_are_enough(form):
    for ev in (
        pe.evaluate(form(Y), form(S)),
        pe.evaluate(form(Y), score=form(S)),
        pe.evaluate(label=form(Y), score=form(S)),
    ):
        assert ev.value("roc_auc") == approx(metrics.roc_auc_score(Y, S))
    guesses = PETS[SHARES.argmax(axis=1)]
    assert pe.evaluate(form(PETS[KIND]), form(guesses)).value("accuracy") == approx((PETS[KIND] == guesses).mean())


def test_every_role_takes_an_array():
    roles = {"label": "y", "weight": "w", "fold": "k", "cluster": "k"}
    named = pe.evaluate(FRAME, score=["s", "t"], segments="g", **roles)
    arrays = {role: FRAME[name].to_numpy() for role, name in roles.items()}
    for scores, segments in [
        ({"s": S, "t": T}, {"g": G}),
        (FRAME["s", "t"], FRAME["g"]),
        ([FRAME["s"], FRAME["t"]], [FRAME["g"]]),
    ]:
        assert_frame_equal(pe.evaluate(score=scores, segments=segments, **arrays).segments(), named.segments())


@pytest.mark.parametrize("form", [pl.DataFrame, pl.DataFrame.lazy, pl.DataFrame.to_pandas, "csv"])
def test_an_array_may_stand_beside_a_table(form, tmp_path):
    FRAME.write_csv(tmp_path / "p.csv")
    ev = pe.evaluate(tmp_path / "p.csv" if form == "csv" else form(FRAME), label="y", score={"s": T, "old": "s"})
    expected = pe.evaluate(FRAME, label="y", score={"s": "t", "old": "s"}).metrics(by="g")
    assert_frame_equal(pickle.loads(pickle.dumps(ev)).metrics(by="g"), expected)


@pytest.mark.parametrize(
    "roles",
    [
        {"label": KIND, "probabilities": SHARES},
        {"label": KIND, "probabilities": SHARES.tolist()},
        {"label": KIND, "probabilities": {"mine": SHARES}},
        {"label": np.eye(3)[KIND], "probabilities": SHARES},
        {"label": np.eye(3, dtype=int)[KIND].tolist(), "probabilities": SHARES.tolist()},
        {"label": PETS[KIND], "probabilities": SHARES, "classes": PETS},
        {"label": PETS[KIND], "probabilities": pd.DataFrame(SHARES, columns=PETS)},
        {"data": KIND, "label": SHARES},
    ],
)
def test_a_matrix_has_a_column_for_each_class(roles):
    assert pe.evaluate(**roles).value("log_loss") == approx(metrics.log_loss(KIND, SHARES))


def test_a_matrix_of_labels_has_a_column_for_each_tag():
    tags = (random.random(SHARES.shape) < SHARES).astype(int)
    ev = pe.evaluate(label=tags, probabilities=SHARES, classes=PETS)
    assert ev.classes == list(PETS)
    assert ev.value("roc_auc_macro") == approx(metrics.roc_auc_score(tags, SHARES))
    assert pe.evaluate(tags, SHARES > 0.4).value("hamming_loss") == approx(metrics.hamming_loss(tags, SHARES > 0.4))


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame])
def test_the_second_array_may_be_several_models(form):
    assert pe.evaluate(Y, form({"s": S, "t": T})).value("roc_auc", "t") == approx(metrics.roc_auc_score(Y, T))


def test_masked_values_are_missing():
    assert pe.evaluate(Y, np.ma.masked_less(S, 0.3), missing="drop").dropped == {"score": (S < 0.3).sum()}


def test_a_tables_own_series_keeps_its_name():
    assert pe.evaluate(FRAME, label=FRAME["y"], score=FRAME["s"]).models == ["s"]


def test_pandas_columns_may_go_by_their_numbers():
    frame = pd.DataFrame({0: Y, 1: S, 2: T})
    assert pe.evaluate(frame, label=0, score=1).value("roc_auc") == approx(metrics.roc_auc_score(Y, S))
    assert pe.evaluate(frame, label=0, score=[1, 2]).models == ["1", "2"]


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"label": Y, "score": S[1:]}, '"label" has 200 rows, but "score" has 199'),
        ({"data": FRAME, "label": "y", "score": S[1:]}, "table has 200 rows, but the arrays have 199"),
        ({"label": PETS[KIND], "probabilities": SHARES}, "Which class is each of the 3 values .* classes="),
        ({"label": KIND + 1, "probabilities": SHARES}, "Which class is each"),
        ({"label": KIND, "probabilities": SHARES, "classes": [0, 1]}, "3 values a row, but classes lists 2"),
        ({"label": pd.Series(Y), "score": pd.Series(S).sort_values()}, "same index in different orders"),
        ({"data": S, "label": Y}, "label=y, score=p"),
        ({"data": Y, "label": "y", "score": S}, "label=y, score=p"),
        ({"label": "y", "score": "s"}, "Give a table"),
        ({"score": S}, "label="),
    ],
)
def test_arrays_that_cannot_be_matched_are_refused(roles, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.evaluate(**roles)
