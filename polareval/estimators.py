"""Evaluate fitted scikit-learn-style classifiers, and score them in a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polareval.engine.metrics import registry
from polareval.engine.metrics.registry import Name
from polareval.errors import PolarevalError, listing
from polareval.evaluation import Evaluation, evaluate
from polareval.inputs.frames.arrays import by_position, is_table
from polareval.inputs.labels import fold, spelling
from polareval.inputs.roles import Threshold


@dataclass(frozen=True)
class Answers:
    """What a fitted model says of some rows."""

    predicted: Any
    scores: dict[Any, Any]
    """An array for each class or tag. Empty if the model gives only classes."""
    unchosen: bool
    """Whether the predictions are merely the likeliest class, at a threshold that nobody chose."""


def from_estimators(
    estimators: Any,
    X: Any,
    y: Any,
    segments: Any = (),
    *,
    positive: object = None,
    threshold: Threshold | None = None,
    weight: Any = None,
    cluster: Any = None,
    confidence: float | None = 0.95,
) -> Evaluation:
    """Evaluate classifiers that are already fitted, on rows that they were not fitted on.

    Args:
        estimators: A model with `predict`, and perhaps `predict_proba` or `decision_function`; or {name: model}.
        X: The features. Of a frame, a model gets the columns that it was fitted on.
        y: The true classes, or the name of their column in `X`.
        segments, weight, cluster: Names of columns in `X`, or arrays, as for `evaluate`.
    """
    labels = X[y] if isinstance(y, str) else y
    classes = [] if np.ndim(labels) > 1 else list(dict.fromkeys(np.asarray(labels).tolist()))
    answers = {}
    for name, model in classifiers(estimators).items():
        known = list(getattr(model, "feature_names_in_", []))
        features = X[known] if known and is_table(X) and set(known) <= set(X.columns) else X
        answers[name] = answers_of(model, features, classes)
    roles = {"positive": positive, "threshold": threshold, "weight": weight, "cluster": cluster}
    return judged(
        X if is_table(X) else None, by_position(y), answers, segments=segments, confidence=confidence, **roles
    )


def classifiers(estimators: Any) -> dict[str, Any]:
    """One estimator or several, by name."""
    if not isinstance(estimators, Mapping):
        last = estimators.steps[-1][1] if hasattr(estimators, "steps") else estimators
        estimators = {type(last).__name__: estimators}
    if not estimators or not all(hasattr(model, "fit") or hasattr(model, "predict") for model in estimators.values()):
        raise PolarevalError('Give a classifier, or several by name, as in {"forest": RandomForestClassifier()}.')
    if others := [name for name, model in estimators.items() if _is_regressor(model)]:
        raise PolarevalError(f"Only classifiers can be judged, and {listing(others)} predicts numbers.")
    return {str(name): model for name, model in estimators.items()}


def _is_regressor(model: Any) -> bool:
    if not hasattr(model, "get_metadata_routing"):  # not built on scikit-learn, which may not be installed
        return False
    from sklearn.base import is_regressor

    return bool(is_regressor(model))


def answers_of(model: Any, features: Any, classes: Sequence[Any]) -> Answers:
    """Scores are matched through the model's own `classes_`. Any of `classes` that it never saw gets the least."""
    try:
        predicted = np.asarray(model.predict(features))
    except AttributeError as error:  # as scikit-learn's NotFittedError is
        raise PolarevalError(f"{type(model).__name__} cannot predict: {error}") from error
    if hasattr(model, "predict_proba"):
        given, least = model.predict_proba(features), 0.0
    elif hasattr(model, "decision_function") and not _scores_pairs(model):
        given, least = model.decision_function(features), -np.inf
    else:
        return Answers(predicted, {}, unchosen=False)
    if predicted.shape[1:] not in ((), (1,)):  # tags; some models give both sides of each
        columns = [each[:, -1] for each in given] if isinstance(given, list) else np.asarray(given).T
        return Answers(predicted, dict(enumerate(columns)), unchosen=False)
    given, predicted = np.asarray(given).reshape(len(predicted), -1), predicted.ravel()
    if given.shape[1] == 1 and len(getattr(model, "classes_", "two")) > 1:
        given = np.column_stack([1 - given if least == 0 else -given, given])
    own = np.asarray(getattr(model, "classes_", range(given.shape[1])))
    seen = {fold(spelling(name)) for name in own.tolist()} | {""}
    scores = dict(zip(own.tolist(), given.T, strict=True))
    scores |= {name: np.full(len(given), least) for name in classes if fold(spelling(name)) not in seen}
    return Answers(predicted, scores, unchosen=least == 0 and bool((own[given.argmax(axis=1)] == predicted).all()))


def _scores_pairs(model: Any) -> bool:
    """An SVC can give a decision value for each pair of classes, and with three classes there are as many."""
    settings = model.get_params() if hasattr(model, "get_params") else {}
    is_ovo = any(key.endswith("decision_function_shape") and value == "ovo" for key, value in settings.items())
    return is_ovo and len(model.classes_) > 2


def judged(data: Any, label: Any, answers: Mapping[str, Answers], **roles: Any) -> Evaluation:
    scores: dict[str, Any] = {name: found.scores for name, found in answers.items() if found.scores}
    if np.ndim(next(iter(answers.values())).predicted) > 1:
        scores = {name: np.column_stack(list(by_tag.values())) for name, by_tag in scores.items()}
    predictions = {name: found.predicted for name, found in answers.items()}
    table = evaluate(data, label, prediction=predictions, probabilities=scores or None, **roles).checked
    models = [table.find(name) for name in answers]
    if table.binary:
        models = [replace(m, chosen=m.threshold is not None or not answers[m.name].unchosen) for m in models]
    return Evaluation(replace(table, models=tuple(models)))


@dataclass(frozen=True)
class Scorer:
    """A metric as scikit-learn calls one: higher is better, and undefined is NaN."""

    name: Name
    positive: object = None

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        ev = from_estimators({"model": estimator}, X, y, positive=self.positive, weight=sample_weight, confidence=None)
        value = ev.value(self.name)
        return np.nan if value is None else float(registry.resolve(self.name).merit(value))


def scorer(name: Name, *, positive: object = None) -> Scorer:
    """Any metric as the `scoring` of GridSearchCV and its like.

    As there, a loss is negated. So is the distance of a metric from its ideal, such as that of a slope from 1.
    """
    registry.resolve(name).merit(0.0)  # a search would hide this error behind a NaN for each fit
    return Scorer(name, positive)
