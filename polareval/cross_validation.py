"""Fit scikit-learn estimators fold by fold, and evaluate their out-of-fold predictions."""

import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polareval.errors import PolarevalError
from polareval.estimators import Answers, answers_of, classifiers, judged
from polareval.evaluation import Evaluation, evaluate
from polareval.inputs.formats.cells import NA_WORDS
from polareval.inputs.frames.arrays import by_position, is_table, with_arrays
from polareval.inputs.roles import Column, Threshold, as_list, kinds_of, name_of
from polareval.inputs.sources import open_source
from polareval.inputs.table import Table

_PATIENCE = 2.0
_ROW, _SHARE = "source_row", "share_of_row"
Split = tuple[Any, Any]  # the numbers of the training rows, and of the test rows


def cross_validate(
    estimators: Any,
    data: Any,
    label: Any,
    *,
    features: Sequence[str] | None = None,
    cv: Any = 5,
    segments: Any = (),
    seed: int | None = 0,
    groups: Any = None,
    positive: object = None,
    threshold: Threshold | None = None,
    confidence: float | None = 0.95,
    progress: bool | None = None,
) -> Evaluation:
    """Evaluate estimators on the same folds, each refitted from scratch in every fold.

    Args:
        estimators: A scikit-learn classifier or pipeline, or several by name. None of them is changed.
        data, label: A table and the name of its label, with `features`; or `X` and `y` as scikit-learn takes them.
        cv: A number of shuffled, stratified folds; a scikit-learn splitter; or (train, test) index pairs.
        seed: Shuffles the folds, and seeds any estimator whose `random_state` is None.
        groups: A column or an array whose values must not straddle folds, such as a patient. Intervals allow for it.
        progress: Report each fit on standard error. By default that starts once fitting proves slow.
    """
    try:
        import sklearn  # noqa: F401
    except ImportError as error:
        raise PolarevalError("cross_validate needs scikit-learn: pip install scikit-learn") from error
    models, names = classifiers(estimators), as_list(features)
    is_named = isinstance(label, str | pl.Expr)
    if is_named and not names:
        raise PolarevalError("Name the columns to fit on with features=, or pass X and y.")
    if isinstance(label, str) and label in names:
        raise PolarevalError(f'The label "{label}" is among the features, so every model would see the answer.')
    given = {"label": by_position(label), "segments": segments, "cluster": by_position(groups)}
    table, roles = with_arrays(data if names or is_table(data) else None, given)
    if isinstance(roles["label"], Mapping):
        raise PolarevalError("cross_validate takes one class for each row. For tags, use from_estimators.")
    keys = [*map(str, names), *as_list(roles["segments"])]
    kinds = kinds_of([(roles["label"], "label"), (roles["cluster"], "id"), *((column, "key") for column in keys)])
    source = open_source(table, list(kinds))
    frame = source.read(kinds)
    labelled, target = _labels(frame, roles["label"], positive)
    inputs = data.tocsr() if hasattr(data, "tocsr") else data
    if names:
        inputs = data[names] if hasattr(data, "iloc") else pl.DataFrame([frame[name] for name in names])
    inputs = _with_known_names(inputs)
    members = None if groups is None else frame[roles["cluster"]].rank("dense").fill_null(0).to_numpy()
    splits = _splits(cv, inputs, target, members, seed)

    started, answers = time.monotonic(), {}
    for name, estimator in models.items():
        parts = []
        for number, (train, test) in enumerate(splits, 1):
            if progress or (progress is None and time.monotonic() - started > _PATIENCE):
                print(f"Fitting {name}: fold {number} of {len(splits)}", file=sys.stderr)
            model = _fitted(estimator, _take(inputs, train), target[train], _take(members, train), seed)
            parts.append(answers_of(model, _take(inputs, test), np.unique(target).tolist()))
        answers[name] = _joined(parts)

    if isinstance(data, pl.DataFrame):  # its other columns cost nothing to keep, and can be grouped by
        frame = frame.hstack([column for column in data if column.name not in frame.columns])
    tested = np.concatenate([test for _, test in splits])
    fold, times = "fold_number" if "fold" in frame.columns else "fold", np.bincount(tested)
    folds = np.repeat(np.arange(1, len(splits) + 1), [len(test) for _, test in splits])
    rows = frame[tested].hstack([pl.Series(fold, folds)])
    if times.max() > 1:
        rows = rows.hstack([pl.Series(_ROW, tested), pl.Series(_SHARE, 1 / times[tested])])
    if isinstance(label, pl.Expr):  # it may look beyond its own row, and rows may now be repeated
        roles["label"] = target[tested]
    options = {"positive": positive, "threshold": threshold, "confidence": confidence, "fold": fold}
    checked = judged(rows, answers=answers, **roles, **options).checked
    if times.max() > 1:
        checked = _counted_once(checked, times)
    ratio = len(tested) / sum(len(train) for train, _ in splits)
    return Evaluation(replace(checked, label=labelled.label, source_name=source.name, test_to_train=ratio))


def _labels(frame: pl.DataFrame, label: Column, positive: object) -> tuple[Table, Any]:
    """The labels after the usual checks, with one spelling for each class so that it is fitted as one."""
    table = evaluate(frame, label, prediction=label, positive=positive).checked
    if len(table.classes) == 3:  # as its own prediction, a word for "missing" has passed for a class
        evaluate(frame, label, prediction=pl.lit(next(c for c in table.classes if c.casefold() not in NA_WORDS)))
    spelt, codes = table.rows.collect(table.rows.lazy.select(spelt=table.rows.column(label), code=table.actual))
    _, first, places = np.unique(codes.to_numpy(), return_index=True, return_inverse=True)
    return replace(table, label=name_of(label)), spelt.to_numpy()[first][places]


def _with_known_names(inputs: Any) -> Any:
    """Older releases of scikit-learn see no column names in a Polars frame, but do in a pandas one."""
    from sklearn.preprocessing import FunctionTransformer

    if isinstance(inputs, pl.DataFrame) and not hasattr(FunctionTransformer().fit(inputs), "feature_names_in_"):
        with suppress(ImportError):
            return inputs.to_pandas()
    return inputs


def _splits(cv: Any, inputs: Any, target: Any, groups: Any, seed: int | None) -> list[Split]:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv

    rows = np.arange(len(target))  # indexing it turns masks into row numbers
    try:
        if cv is None or isinstance(cv, int | np.integer):
            cv = (StratifiedKFold if groups is None else StratifiedGroupKFold)(cv or 5, shuffle=True, random_state=seed)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            splits = [(rows[train], rows[test]) for train, test in check_cv(cv).split(inputs, target, groups)]
    except (ValueError, IndexError) as error:
        raise PolarevalError(f"Cannot split the rows into folds: {error}") from error
    if groups is not None and any(np.isin(groups[test], groups[train]).any() for train, test in splits):
        raise PolarevalError(
            "These folds put rows of one group among both the training and the test rows, which flatters a model. "
            "Pass a number as cv=, or a splitter that keeps groups whole, such as StratifiedGroupKFold."
        )
    return splits


def _fitted(estimator: Any, inputs: Any, target: Any, groups: Any, seed: int | None) -> Any:
    """A fresh, seeded copy, whose decision values are one for each class, and whose own folds know the groups."""
    from sklearn.base import clone

    model = clone(estimator)
    given = model.get_params()
    changes: dict[str, Any] = {key: seed for key in given if key.endswith("random_state") and given[key] is None}
    changes |= {key: "ovr" for key in given if key.endswith("decision_function_shape")}
    owners = [key.removesuffix("cv") for key in given if key.rpartition("__")[2] == "cv"]
    for owner in owners:
        splitter = given[f"{owner}cv"]
        is_outermost = not any(owner.startswith(other) for other in owners if other != owner)
        if groups is not None and is_outermost and "Group" in type(splitter).__name__:
            changes[f"{owner}cv"] = list(splitter.split(inputs, target, groups))
    return model.set_params(**changes).fit(inputs, target)


def _take(inputs: Any, rows: Any) -> Any:
    if isinstance(inputs, list | tuple):
        return [inputs[row] for row in rows]
    return None if inputs is None else getattr(inputs, "iloc", inputs)[rows]


def _joined(parts: Sequence[Answers]) -> Answers:
    scores = {name: np.concatenate([part.scores[name] for part in parts]) for name in parts[0].scores}
    return Answers(np.concatenate([part.predicted for part in parts]), scores, all(part.unchosen for part in parts))


def _counted_once(table: Table, times: Any) -> Table:
    """Give each of a row's predictions a share of it."""
    table = table.including({_ROW: "id", _SHARE: "number"})
    note = f"Rows are predicted up to {times.max()} times, and each counts once in all, so counts are averages."
    return replace(
        table,
        models=tuple(replace(model, rows=int(np.count_nonzero(times))) for model in table.models),
        row_count=table.rows.column(_SHARE),
        notes=(*table.notes, note),
        repeated=True,
        id=_ROW,
    )
