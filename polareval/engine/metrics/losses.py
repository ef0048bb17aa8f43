"""The built-in metrics that are means over rows, with the intervals that suit their skew."""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from polareval.engine.metrics.base import (
    ONE_CLASS,
    UNBOUNDED,
)
from polareval.engine.metrics.means import MeanMetric, Means, over_tags
from polareval.engine.metrics.row import Row, mean_of
from polareval.engine.stats import intervals
from polareval.engine.stats.intervals import Array, Bounds, Noise


def _on_log_scale(value: Array, noise: Noise) -> Bounds:
    factor = np.exp(noise.z * np.nan_to_num(np.sqrt(noise.variance) / value))
    return value / factor, value * factor


def _loss_bounds(cost_of_miss: Callable[[Array, int], Array]) -> Callable[[Means, Noise], Bounds]:
    """Losses are skewed to the right, which the log scale allows for. Rare misses may not have happened
    yet: as in Wilson's interval, the upper end leaves room for about z squared of them."""

    def bounds(means: Means, noise: Noise) -> Bounds:
        rate = means.doubt.clip(1 / (means.sizes + 1), 0.5)
        skew = (1 - 2 * rate) * cost_of_miss(rate, len(Row(means.view.table, means.view.model, 0).classes))
        room = noise.z**2 * skew * noise.inflation / (2 * means.sizes)
        lower, upper = _on_log_scale(means.value, noise)
        return lower, np.maximum(upper, means.value + room + np.sqrt(noise.z**2 * noise.variance + room**2))

    return bounds


def _count_bounds(means: Means, noise: Noise) -> Bounds:
    """A score interval, as for a Poisson count: the variance grows in step with the true ratio."""
    least = noise.inflation * (1 - means.terms[1]) / (means.sizes * means.terms[1])
    seen = means.terms[0] * means.sizes  # few events say little of their own spread
    per_unit = (np.nan_to_num(noise.variance / means.value) * seen + 4 * least) / (seen + 4)
    room = noise.z**2 * per_unit / 2
    reach = np.sqrt(room * (2 * means.value + room))
    return means.value + room - reach, means.value + room + reach


def _skill_bounds(means: Means, noise: Noise) -> Bounds:
    """On the log scale of the ratio of errors. A few rows of the rarer class may all be hard ones, or all easy."""
    tally = means.view.tally
    fewer = np.minimum(tally.class_sizes, tally.sizes[:, None] - tally.class_sizes).max(axis=1) / noise.inflation
    lower, upper = _on_log_scale(1 - means.value, replace(noise, variance=noise.variance + 0.25 / fewer**2))
    return intervals.only_where(fewer > 1 + 1e-9, (1 - upper, 1 - lower))


def _squared_error(row: Row) -> pl.Expr:
    """Added up over the classes."""
    return pl.sum_horizontal((one.risk - one.hit.cast(pl.Float64)) ** 2 for one in row.classes)


def _brier(row: Row) -> list[pl.Expr]:
    if row.table.multilabel or len(row.table.classes) == 2:
        return [mean_of([(1 - true) ** 2 for true in row.true_probabilities])]
    return [_squared_error(row)]


def _log_loss(row: Row) -> list[pl.Expr]:
    epsilon = sys.float_info.epsilon
    return [mean_of([-true.clip(epsilon, 1 - epsilon).log() for true in row.true_probabilities])]


def _skill(error: Array, *shares: Array) -> Array:
    baseline = np.asarray(sum(share * (1 - share) for share in shares))
    return np.where(baseline.real > 1e-15, 1 - error / baseline, np.nan)


ENTRIES = [
    MeanMetric(
        "brier",
        terms=_brier,
        interval=_loss_bounds(lambda rate, classes: (1 - 2 * rate) * (2 if classes > 2 else 1)),
        asks_doubt=True,
        higher_is_better=False,
        limits=(0, 2),
        title="Brier score",
        definition="The mean squared error of the probabilities; summed over three or more classes.",
        method="a normal interval on the log scale",
    ),
    MeanMetric(
        "log_loss",
        terms=_log_loss,
        interval=_loss_bounds(lambda rate, _: np.log((1 - rate) / rate)),
        asks_doubt=True,
        higher_is_better=False,
        limits=UNBOUNDED,
        title="Log loss",
        definition="The mean of minus the natural log of the probability given to the true class.",
        method="a normal interval on the log scale",
    ),
    MeanMetric(
        "brier_skill",
        terms=lambda row: [_squared_error(row), *(one.hit for one in row.classes)],
        combine=_skill,
        interval=_skill_bounds,
        limits=(-np.inf, 1),
        undefined=ONE_CLASS,
        too_few="an interval needs two rows of each class",
        title="Brier skill",
        definition="The share of the Brier score of always giving the prevalence that the model takes away.",
        method="the influence function on the log scale",
    ),
    MeanMetric(
        "observed_expected",
        terms=lambda row: [row.hit, row.risk],
        combine=lambda observed, expected: observed / expected,
        interval=_count_bounds,
        per_class=True,
        higher_is_better=None,
        ideal=1,
        limits=UNBOUNDED,
        undefined="no row is positive, and every risk is 0",
        title="Observed over expected",
        definition="The positives divided by the sum of the risks. Over 1, the risks are too low.",
        method="a score interval on the influence function's variance",
    ),
    over_tags(
        "hamming_loss",
        lambda c: (c.fp + c.fn) / c.total,
        higher_is_better=False,
        title="Hamming loss",
        definition="The share of all tags of all rows that are predicted wrongly.",
    ),
]
