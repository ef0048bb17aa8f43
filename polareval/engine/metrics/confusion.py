"""The built-in count metrics."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import polars as pl

from polareval.engine.metrics.base import NO_NEGATIVES, NO_POSITIVES, ONE_CLASS, SIGNED, UNBOUNDED, AnyMetric
from polareval.engine.metrics.counts import CountMetric, Share, pooling_metric
from polareval.engine.metrics.formulas import Counts, Formula, only
from polareval.engine.metrics.means import over_tags
from polareval.engine.metrics.pooled import Pooling
from polareval.engine.stats.two_by_two import CELLS

TP, FP, FN, TN = [0], [1], [2], [3]
POSITIVES, NEGATIVES, SELECTED, REJECTED, TOTAL = TP + FN, FP + TN, TP + FP, FN + TN, TP + FP + FN + TN
_WILSON = "Wilson's score interval"


def _ratio(counts: Counts, share: Share) -> pl.Expr:
    hits, out_of = (reduce(operator.add, (getattr(counts, CELLS[cell]) for cell in cells)) for cells in share)
    ratio: pl.Expr = hits / out_of
    return ratio


def _count(name: str, title: str, definition: str, higher_is_better: bool) -> AnyMetric:
    formula = operator.attrgetter(name)
    return CountMetric(
        name, formula=formula, higher_is_better=higher_is_better, title=title, definition=definition, limits=UNBOUNDED
    )


def _proportion(name: str, *share: list[int], **traits: Any) -> AnyMetric:
    hits, out_of = share
    return CountMetric(
        name, formula=lambda c: _ratio(c, (hits, out_of)), shares=((hits, out_of),), method=_WILSON, **traits
    )


def _likelihood_ratio(name: str, if_positive: list[int], if_negative: list[int], **traits: Any) -> AnyMetric:
    top, bottom = (if_positive, POSITIVES), (if_negative, NEGATIVES)
    return CountMetric(
        name,
        formula=lambda c: _ratio(c, top) / _ratio(c, bottom),
        shares=(top, bottom),
        limits=UNBOUNDED,
        method="the log method",
        **traits,
    )


def _pooled(name: str, *terms: Formula, combine: Callable[..., pl.Expr] = operator.truediv, **traits: Any) -> AnyMetric:
    return pooling_metric(Pooling(terms, combine), name=name, **traits)


def f_beta(name: str, beta: float) -> AnyMetric:
    square = beta * beta
    leaning = "" if beta == 1 else f", with recall counting {beta:g} times as much"
    return CountMetric(
        name,
        formula=lambda c: (1 + square) * c.tp / ((1 + square) * c.tp + square * c.fn + c.fp),
        title=name.upper(),
        definition=f"The harmonic mean of precision and recall{leaning}.",
        undefined="no row is positive or predicted positive",
    )


def _covariance(c: Counts) -> pl.Expr:
    return c.tp * c.tn - c.fp * c.fn


def _guessed(c: Counts) -> pl.Expr:
    return only(c.commonest, c.positives)


def _mean_recall(recalls: pl.Expr, labelled: pl.Expr, many: pl.Expr) -> pl.Expr:
    # With one of two classes absent, the mean would be plain recall or specificity under another name.
    return pl.when((many > 0.5) | (labelled > 1.5)).then(recalls / labelled).otherwise(math.nan)


def _net_benefit(c: Counts) -> pl.Expr:
    return (c.tp - only(c.fp > 0, c.fp * c.threshold / (1 - c.threshold))) / c.total


_ANSWERS = Pooling([lambda c: only(c.is_class, c.selected), lambda c: c.positives], operator.truediv, of_answers=True)
_ALL_TAGS_RIGHT = over_tags("accuracy", lambda c: c.fp + c.fn == 0)

# fmt: off
ENTRIES = [
    _count("tp", "True positives", "Positives predicted positive.", True),
    _count("fp", "False positives", "Negatives predicted positive.", False),
    _count("fn", "False negatives", "Positives predicted negative.", False),
    _count("tn", "True negatives", "Negatives predicted negative.", True),
    _pooled("accuracy", lambda c: c.tp, lambda c: c.positives, shares=((TP + TN, TOTAL),), method=_WILSON,
            counts_matches=True, paired_test="exact McNemar", for_tags=_ALL_TAGS_RIGHT,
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
    *(f_beta(f"f{beta}", beta) for beta in (1, 2, 0.5)),
    _proportion("jaccard", TP, TP + FP + FN, undefined="no row is positive or predicted positive",
                title="Jaccard", definition="The true positives among the rows that are positive or predicted so."),
    _pooled("balanced_accuracy",
            lambda c: (c.tp / c.positives).fill_nan(0), lambda c: only(c.positives > 0, 1.0),
            lambda c: only(c.many, 1.0), combine=_mean_recall, undefined=ONE_CLASS,
            title="Balanced accuracy", definition="The mean recall of the classes that occur as a label."),
    _pooled("mcc", _covariance, lambda c: c.selected * c.rejected, lambda c: c.positives * c.negatives,
            combine=lambda covariance, predicted, actual: covariance / (predicted * actual).sqrt(),
            limits=SIGNED, undefined="the labels or the predictions hold only one class",
            title="MCC", definition="Matthews' correlation between predictions and labels."),
    _pooled("kappa", _covariance, lambda c: c.positives * c.rejected,
            limits=SIGNED, undefined="the labels and the predictions are all one class",
            title="Kappa", definition="Cohen's agreement between predictions and labels, beyond chance."),
    CountMetric("youden", formula=lambda c: c.tp / c.positives - c.fp / c.negatives, limits=SIGNED, undefined=ONE_CLASS,
                title="Youden's J", definition="Recall minus the false positive rate."),
    _likelihood_ratio("lr_positive", TP, FP, undefined="nothing was predicted positive, or a class is absent",
                      title="LR+", definition="Recall divided by the false positive rate."),
    _likelihood_ratio("lr_negative", FN, TN, undefined="nothing was predicted negative, or a class is absent",
                      higher_is_better=False,
                      title="LR-", definition="The false negative rate divided by specificity."),
    CountMetric("diagnostic_odds_ratio", formula=lambda c: c.tp * c.tn / (c.fp * c.fn), limits=UNBOUNDED,
                on_log_scale=True, undefined="the labels or the predictions hold only one class",
                title="Diagnostic odds ratio", definition="LR+ divided by LR-."),
    CountMetric("net_benefit", formula=_net_benefit, limits=(-math.inf, 1),
                title="Net benefit", definition="True positives per row, less false ones at the threshold's odds."),
    _proportion("prevalence", POSITIVES, TOTAL, higher_is_better=None,
                title="Prevalence", definition="The share of rows that are positive."),
    _proportion("selection_rate", SELECTED, TOTAL, higher_is_better=None,
                title="Selection rate", definition="The share of rows that are predicted positive."),
    pooling_metric(_ANSWERS, name="answer_rate", shares=((TOTAL, TOTAL),), method=_WILSON,
                   title="Answer rate", definition="The share of rows whose prediction is one of the classes."),
    _pooled("baseline_accuracy", _guessed, lambda c: c.positives, higher_is_better=None, has_interval=False,
            method="none",
            title="Baseline accuracy", definition="The accuracy of always guessing the commonest class."),
    _pooled("accuracy_gain", lambda c: c.tp, _guessed, lambda c: c.positives,
            combine=lambda right, guessed, rows: (right - guessed) / rows, limits=SIGNED,
            title="Gain over baseline", definition="Accuracy minus the baseline accuracy."),
]
# fmt: on
