"""Every built-in metric, and the names that are made from them."""

import math
import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeAlias, cast

import polars as pl

from polareval.engine.metric import CELLS, AnyMetric, Average, Counts, Formula, Metric, ScoreMetric, pooled
from polareval.errors import PolarevalError, unknown
from polareval.inputs.roles import as_list
from polareval.inputs.table import Table

Name: TypeAlias = str | AnyMetric
Names: TypeAlias = Name | Iterable[Name] | None

TP, FP, FN, TN = (operator.attrgetter(cell) for cell in CELLS)
POSITIVES, NEGATIVES = operator.attrgetter("positives"), operator.attrgetter("negatives")
SELECTED, REJECTED, TOTAL = map(operator.attrgetter, ("selected", "rejected", "total"))
NO_POSITIVES, NO_NEGATIVES = "no row is positive", "no row is negative"
ONE_CLASS, EMPTY = "the labels hold only one class", "there are no rows of any weight"
UNIT, SIGNED, UNBOUNDED = (0, 1), (-1, 1), (0, math.inf)


def _count(name: str, title: str, definition: str, higher_is_better: bool) -> Metric:
    cell = operator.attrgetter(name)
    return Metric(name, cell, higher_is_better, title=title, definition=definition, limits=UNBOUNDED)


def _proportion(name: str, hits: Formula, out_of: Formula, **fields: Any) -> Metric:
    return Metric(name, lambda c: hits(c) / out_of(c), limits=UNIT, interval="wilson", parts=(hits, out_of), **fields)


def _likelihood_ratio(name: str, if_positive: Formula, if_negative: Formula, **fields: Any) -> Metric:
    return Metric(
        name,
        lambda c: (if_positive(c) / c.positives) / (if_negative(c) / c.negatives),
        limits=UNBOUNDED,
        interval="log",
        parts=(if_positive, POSITIVES, if_negative, NEGATIVES),
        **fields,
    )


def _f_beta(name: str, beta: float) -> Metric:
    square = beta * beta
    leaning = "" if beta == 1 else f", with recall counting {beta:g} times as much"
    return Metric(
        name,
        lambda c: (1 + square) * c.tp / ((1 + square) * c.tp + square * c.fn + c.fp),
        title=name.upper(),
        definition=f"The harmonic mean of precision and recall{leaning}.",
        undefined="no row is positive or predicted positive",
        limits=UNIT,
    )


def _only(condition: pl.Expr, term: pl.Expr | float) -> pl.Expr:
    return pl.when(condition).then(term).otherwise(0.0)


def _covariance(c: Counts) -> pl.Expr:
    return c.tp * c.tn - c.fp * c.fn


def _guessed(c: Counts) -> pl.Expr:
    return _only(c.commonest, c.positives)


def _mean_recall(recalls: pl.Expr, labelled: pl.Expr, classes: pl.Expr) -> pl.Expr:
    # With one of two classes absent, the mean would be plain recall or specificity under another name.
    return pl.when((classes > 2.5) | (labelled > 1.5)).then(recalls / labelled).otherwise(math.nan)


_AUC = ScoreMetric(
    name="roc_auc",
    kernel="auc",
    title="ROC AUC",
    definition="The chance that a random positive scores above a random negative, a tie counting half.",
    method="DeLong's variance on the logit scale",
    undefined=ONE_CLASS,
)

# fmt: off
_ENTRIES: list[AnyMetric] = [
    _count("tp", "True positives", "Positives predicted positive.", True),
    _count("fp", "False positives", "Negatives predicted positive.", False),
    _count("fn", "False negatives", "Positives predicted negative.", False),
    _count("tn", "True negatives", "Negatives predicted negative.", True),
    pooled("accuracy", TP, POSITIVES, interval="wilson", limits=UNIT, undefined=EMPTY,
           title="Accuracy", definition="The share of rows predicted correctly."),
    _proportion("precision", TP, SELECTED, undefined="nothing was predicted positive",
                title="Precision", definition="The share of predicted positives that are positive."),
    _proportion("recall", TP, POSITIVES, undefined=NO_POSITIVES,
                title="Recall", definition="The share of positives that are predicted positive."),
    _proportion("specificity", TN, NEGATIVES, undefined=NO_NEGATIVES,
                title="Specificity", definition="The share of negatives that are predicted negative."),
    _proportion("npv", TN, REJECTED, undefined="nothing was predicted negative",
                title="Negative predictive value", definition="The share of predicted negatives that are negative."),
    _proportion("fpr", FP, NEGATIVES, higher_is_better=False, undefined=NO_NEGATIVES,
                title="False positive rate", definition="The share of negatives that are predicted positive."),
    _proportion("fnr", FN, POSITIVES, higher_is_better=False, undefined=NO_POSITIVES,
                title="False negative rate", definition="The share of positives that are predicted negative."),
    *(_f_beta(f"f{beta}", beta) for beta in (1, 2, 0.5)),
    pooled("balanced_accuracy",
           lambda c: (c.tp / c.positives).fill_nan(0), lambda c: _only(c.positives > 0, 1.0), lambda c: 0 * c.tp + 1,
           combine=_mean_recall,
           limits=UNIT, undefined=ONE_CLASS,
           title="Balanced accuracy", definition="The mean recall of the classes that occur as a label."),
    pooled("mcc", _covariance, lambda c: c.selected * c.rejected, lambda c: c.positives * c.negatives,
           combine=lambda covariance, predicted, actual: covariance / (predicted * actual).sqrt(),
           limits=SIGNED, undefined="the labels or the predictions hold only one class",
           title="MCC", definition="Matthews' correlation between predictions and labels."),
    pooled("kappa", _covariance, lambda c: c.positives * c.rejected,
           limits=SIGNED, undefined="the labels and the predictions are all one class",
           title="Kappa", definition="Cohen's agreement between predictions and labels, beyond chance."),
    Metric("youden", lambda c: c.tp / c.positives - c.fp / c.negatives, limits=SIGNED, undefined=ONE_CLASS,
           title="Youden's J", definition="Recall minus the false positive rate."),
    _likelihood_ratio("lr_positive", TP, FP, undefined="nothing was predicted positive, or a class is absent",
                      title="LR+", definition="Recall divided by the false positive rate."),
    _likelihood_ratio("lr_negative", FN, TN, undefined="nothing was predicted negative, or a class is absent",
                      higher_is_better=False,
                      title="LR-", definition="The false negative rate divided by specificity."),
    _proportion("prevalence", POSITIVES, TOTAL, higher_is_better=None, undefined=EMPTY,
                title="Prevalence", definition="The share of rows that are positive."),
    _proportion("selection_rate", SELECTED, TOTAL, higher_is_better=None, undefined=EMPTY,
                title="Selection rate", definition="The share of rows that are predicted positive."),
    pooled("baseline_accuracy", _guessed, POSITIVES, higher_is_better=None, interval="none",
           limits=UNIT, undefined=EMPTY,
           title="Baseline accuracy", definition="The accuracy of always guessing the commonest class."),
    pooled("accuracy_gain", TP, _guessed, POSITIVES, combine=lambda right, guessed, rows: (right - guessed) / rows,
           limits=SIGNED, undefined=EMPTY,
           title="Gain over baseline", definition="Accuracy minus the baseline accuracy."),
    _AUC,
    replace(_AUC, name="gini", limits=SIGNED, title="Gini", definition="Twice the ROC AUC, minus 1."),
    replace(_AUC, name="roc_auc_ovo", average="ovo", method="the influence function on the logit scale",
            title="ROC AUC (one against one)", definition="Hand and Till's mean AUC over all pairs of classes."),
    ScoreMetric(name="average_precision", kernel="average_precision", undefined=NO_POSITIVES,
                method="the influence function on the logit scale", title="Average precision",
                definition="The precision at each positive's score, averaged over the positives."),
    ScoreMetric(name="ks", kernel="ks", undefined=ONE_CLASS, method="the variance at the widest gap", title="KS",
                definition="The widest gap, either way, between the two classes' score distributions."),
    ScoreMetric(name="brier", kernel="brier", higher_is_better=False, limits=(0, 2),
                method="a normal interval on the log scale", title="Brier score",
                definition="The mean squared error of the probabilities; summed over three or more classes."),
    ScoreMetric(name="log_loss", kernel="log_loss", higher_is_better=False, limits=UNBOUNDED,
                method="a normal interval on the log scale", title="Log loss",
                definition="The mean of minus the natural log of the probability given to the true class."),
    ScoreMetric(name="ece", kernel="ece", higher_is_better=False,
                method="a normal interval, lowered by the bias that noise adds", title="Calibration error",
                definition="The mean gap between probability and outcome in ten equal-width bins; with three "
                           "or more classes, for the likeliest class."),
]
# fmt: on

REGISTRY: dict[str, AnyMetric] = {metric.name: metric for metric in _ENTRIES}
ALIASES = {"sensitivity": "recall", "tpr": "recall", "ppv": "precision", "tnr": "specificity"}
# Names from other tools, for which the nearest spelling would be the wrong hint.
_ELSEWHERE = {"auc": "roc_auc", "auroc": "roc_auc", "pr_auc": "average_precision", "f1_score": "f1"}
_AVERAGED = {
    "macro": "Averaged over the classes.",
    "weighted": "Averaged over the classes, by their sizes.",
    "micro": "With the classes pooled.",
}


def resolve(name: Name) -> AnyMetric:
    """The metric behind a name such as `f1`, `f1.5`, `recall_macro` or `top5_accuracy`."""
    return name if isinstance(name, Metric | ScoreMetric) else _named(str(name))


def resolve_all(names: Names, table: Table) -> list[AnyMetric]:
    """The metrics asked for, each once; with no names, a short set that suits the table."""
    metrics: dict[str, AnyMetric] = {}
    for metric in map(resolve, as_list(names) or standard(table)):
        if metrics.setdefault(metric.name, metric) is not metric:
            raise PolarevalError(f'Two different metrics are both named "{metric.name}".')
    return list(metrics.values())


def standard(table: Table) -> list[str]:
    suffix = "" if table.positive is not None else "_macro"
    names = []
    if any(model.decides for model in table.models):
        names += [
            "accuracy",
            "balanced_accuracy",
            f"precision{suffix}",
            f"recall{suffix}",
            f"f1{suffix}",
            "mcc",
        ]
    if any(model.scored for model in table.models):
        names += [f"roc_auc{suffix}", f"average_precision{suffix}"]
    if any(model.probabilistic for model in table.models):
        names += ["brier", "log_loss"]
    return names


def single(name: Name, table: Table) -> AnyMetric:
    """A metric that gives one number for each model and group."""
    metric = resolve(name)
    if metric.per_class and table.positive is None:
        raise PolarevalError(
            f'"{metric.name}" has a value for each class. Use an average such as '
            f'"{metric.name if metric.name in REGISTRY else "f1"}_macro", or name a class with positive= (--positive).'
        )
    return metric


def counted(name: Name) -> Metric:
    """A metric that is a formula over counts, and so has a value at each threshold."""
    metric = resolve(name)
    if not isinstance(metric, Metric):
        raise PolarevalError(f'"{metric.name}" does not depend on the threshold. Use a metric such as "f1".')
    return metric


def for_groups(metric: AnyMetric) -> AnyMetric:
    """The metric, if it can be compared between groups of different sizes."""
    if isinstance(metric, Metric) and metric.is_total:
        raise PolarevalError(
            f'"{metric.name}" is a total, so it would only tell the groups\' sizes apart. '
            "Use a rate, or divide your formula by c.total."
        )
    return metric


def direction(metric: AnyMetric) -> int:
    """1 where higher is better and -1 where lower is."""
    if metric.higher_is_better is None:
        raise PolarevalError(f'"{metric.name}" describes the data: no value of it is better than another.')
    return 1 if metric.higher_is_better else -1


@lru_cache(maxsize=1024)
def _named(name: str) -> AnyMetric:
    if name in REGISTRY:
        return REGISTRY[name]
    if name in ALIASES:
        return replace(REGISTRY[ALIASES[name]], name=name)
    if re.fullmatch(r"f\d*\.?\d+", name) and float(name[1:]) > 0:
        return _f_beta(name, float(name[1:]))
    if top := re.fullmatch(r"top([1-9]\d*)_accuracy", name):
        return ScoreMetric(
            name=name,
            kernel="top",
            k=int(top[1]),
            title=f"Top-{top[1]} accuracy",
            definition=f"The share of rows whose class is among the {top[1]} likeliest.",
            method="Wilson's score interval",
        )
    stem, _, suffix = name.rpartition("_")
    if suffix in _AVERAGED and stem:
        return _averaged(_named(stem), cast(Average, suffix))
    averages = [f"{entry.name}_{kind}" for entry in _ENTRIES if entry.per_class for kind in _AVERAGED]
    if name.lower() in _ELSEWHERE:
        raise PolarevalError(f'There is no metric "{name}". Did you mean "{_ELSEWHERE[name.lower()]}"?')
    raise unknown("metric", name, [*REGISTRY, *ALIASES, "top5_accuracy", *averages])


def _averaged(base: AnyMetric, kind: Average) -> AnyMetric:
    if not base.per_class:
        raise PolarevalError(f'"{base.name}" already describes the whole table, so it takes no _{kind}.')
    name = f"{base.name}_{kind}"
    words: dict[str, Any] = {
        "title": f"{base.title} ({kind})",
        "definition": f"{base.definition} {_AVERAGED[kind]}",
    }
    if isinstance(base, ScoreMetric):
        return replace(base, name=name, average=kind, method="the influence function on the logit scale", **words)

    formula = base.formula
    terms: list[Formula]
    combine: Callable[..., pl.Expr] = operator.truediv
    if kind == "micro":
        terms = [TP, FP, FN, lambda c: _only(class_weight(c, "macro") > 0, c.tn)]
        combine = lambda *cells: formula(Counts.of_two(*cells))  # noqa: E731
    else:
        terms = [
            lambda c: _only(class_weight(c, kind) > 0, class_weight(c, kind) * formula(c).fill_nan(0)),
            lambda c: class_weight(c, kind),
        ]
    return pooled(
        name,
        *terms,
        combine=combine,
        higher_is_better=base.higher_is_better,
        limits=base.limits,
        undefined=base.undefined if kind == "micro" else EMPTY,
        averages=(base, kind),
        **words,
    )


def class_weight(c: Counts, kind: Average) -> pl.Expr:
    """A class's part in an average: its size, or 1 if it occurs as a label or a prediction."""
    return c.positives if kind == "weighted" else _only(c.positives + c.fp > 0, 1.0)
