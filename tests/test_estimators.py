"""Fitted models, and metrics as the goal of a search, against scikit-learn's own."""

import pickle

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics
from sklearn.datasets import make_multilabel_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import polareval as pe
from tests import tables

FRAME = tables.binary(0, 300)
X, Y = FRAME["s", "t"].to_numpy(), FRAME["y"].to_numpy()
WORDS = np.where(Y, "bad", "good")


def test_scores_follow_each_models_own_order_of_classes():
    models = {"logistic": LogisticRegression().fit(X, WORDS), "ridge": RidgeClassifier().fit(X, WORDS)}
    ev = pe.from_estimators(models, X, WORDS, positive="bad")
    for name, model in models.items():
        assert ev.value("roc_auc", name) == approx(metrics.roc_auc_score(Y, -model.decision_function(X)))
        assert ev.value("f1", name) == approx(metrics.f1_score(WORDS, model.predict(X), pos_label="bad"))
    assert ev.value("brier", "ridge") is None


def test_a_frame_may_hold_the_label_and_segments_beside_the_features():
    frame = FRAME.to_pandas()
    model = LogisticRegression().fit(frame[["t", "s"]], frame["y"])
    found = pe.from_estimators(model, frame, "y", segments=["g"]).segments("accuracy")
    assert found["value"].to_list() == approx(
        [model.score(rows[["t", "s"]], rows["y"]) for _, rows in frame.groupby("g")]
    )


def test_rows_are_paired_by_position_as_scikit_learn_pairs_them():
    frame = FRAME.to_pandas().sample(frac=1, random_state=0)
    features = frame[["s", "t"]].reset_index(drop=True)
    model = LogisticRegression().fit(features, frame["y"])
    assert pe.from_estimators(model, features, frame["y"]).value("accuracy") == approx(
        model.score(features, frame["y"])
    )


def test_a_class_that_the_model_never_saw_is_always_missed():
    ev = pe.from_estimators(LogisticRegression().fit(X, Y), X, np.r_[2, Y[1:]])
    assert ev.classes == ["0", "1", "2"] and ev.per_class()["recall"][2] == 0


def test_any_object_that_predicts_will_do():
    class Rule:
        def predict(self, rows):
            return rows[:, 0] > 0.5

    assert pe.from_estimators(Rule(), X, Y).value("accuracy") == approx(((X[:, 0] > 0.5) == Y).mean())


def test_decision_values_for_pairs_are_not_taken_for_classes():
    ev = pe.from_estimators(SVC(decision_function_shape="ovo").fit(X, FRAME["g"]), X, FRAME["g"])
    assert ev.value("roc_auc_macro") is None


@pytest.mark.parametrize(
    "model", [OneVsRestClassifier(LogisticRegression()), RandomForestClassifier(5, random_state=0)]
)
def test_tags_come_as_a_matrix(model):
    rows, tags = make_multilabel_classification(200, random_state=0)
    ev = pe.from_estimators(model.fit(rows[:100], tags[:100]), rows[100:], tags[100:])
    assert ev.value("f1_micro") == approx(metrics.f1_score(tags[100:], model.predict(rows[100:]), average="micro"))
    assert ev.value("roc_auc_macro") > 0.6


def test_only_a_threshold_that_somebody_chose_is_judged():
    def is_risk_model(model, **options):
        return "no_threshold" in pe.from_estimators(model.fit(X, Y), X, Y, **options).findings()["code"]

    assert is_risk_model(LogisticRegression())
    assert not is_risk_model(LogisticRegression(), threshold=0.3)
    assert not is_risk_model(FixedThresholdClassifier(LogisticRegression(), threshold=0.3))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearRegression().fit(X, Y), "predicts numbers"),
        (LogisticRegression(), "not fitted"),
        ({}, "Give a classifier"),
    ],
)
def test_what_is_no_fitted_classifier_is_refused(model, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.from_estimators(model, X, Y)


@pytest.mark.parametrize(("ours", "theirs"), [("roc_auc", "roc_auc"), ("f1", "f1"), ("log_loss", "neg_log_loss")])
def test_a_scorer_gives_what_scikit_learns_gives(ours, theirs):
    scorer = pickle.loads(pickle.dumps(pe.scorer(ours)))
    found, expected = (cross_val_score(LogisticRegression(), X, Y, scoring=each) for each in (scorer, theirs))
    assert found == approx(expected)


def test_a_search_finds_the_slope_nearest_to_one_beside_an_operating_point():
    scoring = {"slope": pe.scorer("calibration_slope"), "recall": pe.scorer("recall@fpr=0.1")}
    search = GridSearchCV(LogisticRegression(), {"C": [0.001, 10]}, scoring=scoring, refit="slope").fit(X, Y)
    assert search.best_params_ == {"C": 10} and (search.cv_results_["mean_test_recall"] > 0).all()


@pytest.mark.parametrize(("name", "message"), [("recal", "Did you mean"), ("prevalence", "better")])
def test_a_scorer_that_cannot_work_is_refused_before_the_search(name, message):
    with pytest.raises(pe.PolarevalError, match=message):
        pe.scorer(name)
