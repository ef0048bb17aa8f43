"""Fit scikit-learn estimators fold by fold, and evaluate their out-of-fold predictions."""

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polareval.errors import PolarevalError, listing
from polareval.evaluation import Evaluation, evaluate
from polareval.inputs.formats.cells import NA_WORDS
from polareval.inputs.roles import Column, Threshold, as_list, kinds_of, name_of
from polareval.inputs.sources import open_source

_PATIENCE = 2.0


def cross_validate(
    estimators: Mapping[str, Any],
    data: object,
    *,
    label: Column,
    features: Sequence[str],
    cv: Any = 5,
    segments: str | Sequence[str] = (),
    seed: int | None = 0,
    groups: str | None = None,
    positive: object = None,
    threshold: Threshold | None = None,
    confidence: float | None = 0.95,
    progress: bool | None = None,
) -> Evaluation:
    """Evaluate estimators on the same folds, each refitted from scratch in every fold.

    Args:
        estimators: {name: a scikit-learn classifier or pipeline}. None of them is changed.
        cv: A number of shuffled, stratified folds; a scikit-learn splitter; or (train, test) index pairs.
        seed: Shuffles the folds, and seeds any estimator whose `random_state` is None.
        groups: A column whose values must not straddle folds, such as a patient.
        progress: Report each fit on standard error. By default that starts once fitting proves slow.
    """
    try:
        from sklearn.base import is_regressor
    except ImportError as error:
        raise PolarevalError("cross_validate needs scikit-learn: pip install scikit-learn") from error
    if not isinstance(estimators, Mapping) or not estimators:
        raise PolarevalError('Give the estimators by name, as in {"forest": RandomForestClassifier()}.')
    if others := [name for name, estimator in estimators.items() if is_regressor(estimator)]:
        raise PolarevalError(f"cross_validate judges classifiers, and {listing(others)} predicts numbers.")
    features, segments = as_list(features), as_list(segments)
    if isinstance(label, str) and label in features:
        raise PolarevalError(f'The label "{label}" is among the features, so every model would see the answer.')
    kinds = kinds_of([(label, "label"), *((column, "key") for column in [*features, *segments, groups])])
    source = open_source(data, list(kinds))
    frame = source.read(kinds)
    # The labels pass the usual checks first, so that spellings of one class are fitted as one.
    labelled = evaluate(frame, label, prediction=label, positive=positive).checked
    if len(labelled.classes) == 3:  # as its own prediction, a word for "missing" has passed for a class
        evaluate(frame, label, prediction=pl.lit(next(c for c in labelled.classes if c.casefold() not in NA_WORDS)))
    classes = np.array(labelled.classes)
    codes = labelled.rows.collect(labelled.rows.lazy.select(labelled.actual)).to_series().to_numpy().astype(int)
    spelt = frame.select(labelled.rows.column(label) if isinstance(label, pl.Expr) else frame[label]).to_series()
    target = spelt.to_numpy()[np.unique(codes, return_index=True)[1]][np.unique(codes, return_inverse=True)[1]]
    inputs = data[features] if hasattr(data, "iloc") else pl.DataFrame([frame[name] for name in features])  # type: ignore[index]
    splits = _splits(cv, inputs, target, None if groups is None else frame[groups].to_numpy(), seed)

    started, answers = time.monotonic(), {}
    for name, estimator in estimators.items():
        parts = []
        for number, (train, test) in enumerate(splits, 1):
            if progress or (progress is None and time.monotonic() - started > _PATIENCE):
                print(f"Fitting {name}: fold {number} of {len(splits)}", file=sys.stderr)
            model = _prepared(estimator, seed).fit(_take(inputs, train), target[train])
            parts.append(_answers(model, _take(inputs, test), dict(zip(target, codes, strict=True)), len(classes)))
        answers[name] = [None if part[0] is None else np.concatenate(part) for part in zip(*parts, strict=True)]

    if isinstance(data, pl.DataFrame):  # its other columns cost nothing to keep, and can be grouped by
        frame = frame.hstack([column for column in data if column.name not in frame.columns])
    tested = np.concatenate([test for _, test in splits])
    fold = "fold_number" if "fold" in frame.columns else "fold"
    columns = {
        "__label": classes[codes[tested]],
        fold: np.repeat(np.arange(1, len(splits) + 1), [len(test) for _, test in splits]),
    }
    predictions, scores, probabilities = dict[str, str](), dict[str, str](), {}
    for i, (name, (predicted, soft)) in enumerate(answers.items()):
        assert predicted is not None
        columns[predictions.setdefault(name, f"__prediction{i}")] = classes[predicted]
        if soft is not None and labelled.binary:
            columns[scores.setdefault(name, f"__score{i}")] = soft[:, 1]
        elif soft is not None:
            probabilities[name] = {text: f"__score{i}_{code}" for code, text in enumerate(labelled.classes)}
            columns |= dict(zip(probabilities[name].values(), soft.T, strict=True))
    times = np.bincount(tested)
    repeated, columns["__share"] = bool(times.max() > 1), 1 / times[tested]
    table = evaluate(
        frame[tested].hstack(pl.DataFrame(columns)),
        "__label",
        score=scores or None,
        prediction=predictions,
        probabilities=probabilities or None,
        positive=labelled.positive,
        threshold=threshold,
        fold=fold,
        segments=segments,
        confidence=confidence,
    ).checked
    table = table.including({"__share": "number"})
    note = f"Rows are predicted up to {times.max()} times, and each counts once in all, so counts are averages."
    return Evaluation(
        replace(
            table,
            models=tuple(replace(table.find(name), rows=int(np.count_nonzero(times))) for name in estimators),
            row_count=table.rows.column("__share") if repeated else None,
            label=name_of(label),
            source_name=source.name,
            notes=(*labelled.notes, *[note] * repeated),
            repeated=repeated,
            test_to_train=len(tested) / sum(len(train) for train, _ in splits),
        )
    )


def _splits(cv: Any, inputs: Any, target: Any, groups: Any, seed: int | None) -> list[tuple[Any, Any]]:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv

    try:
        if cv is None or isinstance(cv, int | np.integer):
            cv = (StratifiedKFold if groups is None else StratifiedGroupKFold)(cv or 5, shuffle=True, random_state=seed)
        rows = np.arange(len(target))  # indexing it turns masks into row numbers
        return [(rows[train], rows[test]) for train, test in check_cv(cv).split(inputs, target, groups)]
    except (ValueError, IndexError) as error:
        raise PolarevalError(f"Cannot split the rows into folds: {error}") from error


def _prepared(estimator: Any, seed: int | None) -> Any:
    """A fresh copy that is seeded, and whose decision values are one for each class, not each pair."""
    from sklearn.base import clone

    model = clone(estimator)
    given = model.get_params()
    changes: dict[str, Any] = {key: seed for key in given if key.endswith("random_state") and given[key] is None}
    return model.set_params(**changes, **{key: "ovr" for key in given if key.endswith("decision_function_shape")})


def _take(inputs: Any, rows: Any) -> Any:
    return inputs[rows] if isinstance(inputs, pl.DataFrame) else inputs.iloc[rows]


def _answers(model: Any, inputs: Any, codes: Mapping[Any, int], size: int) -> tuple[Any, Any]:
    """Predicted class numbers, and a score for each class, matched through the model's own `classes_`."""
    predicted = np.array([codes[value] for value in model.predict(inputs)])
    if hasattr(model, "predict_proba"):
        given, absent = model.predict_proba(inputs), 0.0
    elif hasattr(model, "decision_function"):
        given, absent = model.decision_function(inputs), -np.inf
        given = np.column_stack([-given, given]) if given.ndim == 1 else given
    else:
        return predicted, None
    soft = np.full((len(predicted), size), absent)  # a class may be absent from a fold's training rows
    soft[:, [codes[value] for value in model.classes_]] = given
    return predicted, soft
