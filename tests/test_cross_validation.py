"""`pe.cross_validate` with real estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from polars.testing import assert_frame_equal
from pytest import approx
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedStratifiedKFold,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeClassifier

import polareval as pe
from tests import tables
from tests.tables import only

FRAME = tables.binary(0, 300)


def validate(estimator, data=FRAME, features=("s", "t"), **options):
    return pe.cross_validate({"m": estimator}, data, label="y", features=features, **options)


def test_pipelines_are_refitted_so_that_selection_cannot_leak():
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(100, 500)))
    pipeline = make_pipeline(SelectKBest(k=10), LogisticRegression())
    ev = validate(pipeline, noise.with_columns(y=np.arange(100) % 2), noise.columns)
    assert ev.value("roc_auc") < 0.65
    assert not hasattr(pipeline[-1], "coef_")


@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier()])
def test_scores_point_at_the_named_positive_class(estimator):
    words = FRAME.with_columns(pl.col("y").replace_strict({1: "bad", 0: "good"}))
    ev = validate(estimator, words, positive="bad", cv=GroupKFold(4), groups="k", segments="g")
    scores = cross_val_predict(
        estimator,
        FRAME["s", "t"],
        FRAME["y"],
        cv=GroupKFold(4),
        groups=FRAME["k"],
        method="decision_function",
    )
    assert ev.value("roc_auc") == approx(roc_auc_score(FRAME["y"], scores))
    assert ev.segments("f1")["level"].to_list() == ["x", "y", "z"]


@pytest.mark.parametrize("data", [FRAME, FRAME.to_pandas()])
def test_pipelines_can_pick_columns_by_name(data):
    pipeline = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["g"]), remainder="passthrough"), LogisticRegression()
    )
    assert validate(pipeline, data, ["s", "g"]).value("roc_auc") > 0.7


def test_the_seed_fixes_the_folds_and_the_estimators(capsys):
    first, second = (validate(ExtraTreeClassifier(), progress=True).metrics() for _ in range(2))
    assert_frame_equal(first, second)
    assert "Fitting m: fold 5 of 5" in capsys.readouterr().err


def test_repeating_the_folds_does_not_narrow_the_intervals():
    def width(cv):
        found = validate(LogisticRegression(), cv=cv).metrics(["accuracy", "f1", "roc_auc", "brier"])
        return (found["upper"] - found["lower"]).to_list()

    assert width(RepeatedStratifiedKFold(n_repeats=4, random_state=0)) == approx(width(5), rel=0.08)


def test_a_class_that_a_fold_never_saw_gets_no_probability():
    frame = pl.DataFrame({"y": ["a", "b", "c"] + ["b", "c"] * 9, "x": [5, 0, 1] + [0, 1] * 9})
    found = validate(LogisticRegression(), frame, ["x"], cv=KFold(3)).per_class()
    assert found["recall"].to_list() == [0, 1, 1]


def test_a_label_among_the_features_is_refused():
    with pytest.raises(pe.PolarevalError, match="among the features"):
        validate(LogisticRegression(), features=["s", "y"])


def test_a_label_may_be_an_expression():
    ev = pe.cross_validate({"m": LogisticRegression()}, FRAME, label=pl.col("k") > 1, features=["w"])
    assert only(ev.metrics("tp"))["positives"] == (FRAME["k"] > 1).sum()


def test_pairwise_decision_values_are_not_taken_for_classes():
    features, label = load_iris(return_X_y=True)
    frame = pl.DataFrame(features)
    ev = validate(SVC(decision_function_shape="ovo"), frame.with_columns(y=label), frame.columns, cv=np.int64(5))
    assert ev.value("roc_auc_macro") > 0.95


def test_repeated_rows_count_once_overall_and_fully_within_a_fold():
    ev = validate(LogisticRegression(), cv=RepeatedStratifiedKFold(n_repeats=3, random_state=0))
    assert ev.table("f1", by="g")["n"].to_list() == FRAME.group_by("g").len().sort("g")["len"].to_list()
    assert ev.table("f1", by="fold")["n"].to_list() == [60] * 15
    assert ev.findings().height


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, scipy.sparse.coo_matrix, np.ndarray.tolist])
def test_features_and_labels_may_be_arrays(form):
    X, y, folds = FRAME["s", "t"].to_numpy(), FRAME["y"].to_numpy(), GroupKFold(4)
    ev = pe.cross_validate(
        LogisticRegression(), form(X), y, cv=folds, groups=FRAME["k"].to_numpy(), segments=FRAME["g"]
    )
    scores = cross_val_predict(LogisticRegression(), X, y, cv=folds, groups=FRAME["k"], method="predict_proba")
    assert ev.value("roc_auc") == approx(roc_auc_score(y, scores[:, 1]), abs=1e-3)
    assert ev.models == ["LogisticRegression"] and ev.segments("f1")["level"].to_list() == ["x", "y", "z"]


def test_predictions_are_the_rows_with_their_folds_and_answers():
    rows = validate(LogisticRegression(), FRAME["y", "s", "t"]).predictions()
    assert rows.columns == ["y", "s", "t", "fold", "probabilities_m_0", "probabilities_m_1", "prediction_m"]
    assert_frame_equal(rows["y", "s", "t"], FRAME["y", "s", "t"], check_row_order=False)


PATIENTS = FRAME.head(60).with_row_index("patient").join(pl.DataFrame({"visit": range(5)}), how="cross")


def test_groups_are_clusters():
    def width(ev):
        return only(ev.metrics("accuracy").select(width=pl.col("upper") - pl.col("lower")))["width"]

    grouped, naive = (
        validate(LogisticRegression(), PATIENTS, groups="patient"),
        validate(LogisticRegression(), PATIENTS),
    )
    assert width(grouped) / width(naive) == approx(5**0.5, rel=0.2)


def test_folds_that_split_a_group_are_refused():
    with pytest.raises(pe.PolarevalError, match="one group among both"):
        validate(LogisticRegression(), PATIENTS, groups="patient", cv=StratifiedKFold(shuffle=True, random_state=0))


@pytest.mark.parametrize("wrap", [lambda search: search, lambda search: make_pipeline(StandardScaler(), search)])
def test_a_nested_search_gets_the_groups(wrap):
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 50]}, cv=GroupKFold(3))
    rows = validate(wrap(search), PATIENTS, groups="patient").predictions()
    # With a patient on both sides of the inner folds, one neighbour would win, and give only 0 and 1.
    assert rows["probabilities_m_1"].n_unique() > 2


def test_a_held_out_threshold_sees_no_repeat_of_its_own_rows():
    def held_out(cv):
        return only(validate(LogisticRegression(), cv=cv).best_threshold("f1"))["held_out"]

    folds = list(KFold(5).split(FRAME))
    assert held_out(folds * 3) == approx(held_out(folds))


def test_a_missing_label_is_not_fitted_as_a_class():
    with pytest.raises(pe.PolarevalError, match="is missing in"):
        validate(LogisticRegression(), FRAME.with_columns(pl.col("g").replace("z", "NA").alias("y")))
