"""Metrics of how scores order the rows: for each class, or averaged over the classes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl

from polareval.engine.metrics import kernels
from polareval.engine.metrics.base import (
    APPROXIMATE,
    FEW_CASES,
    NO_POSITIVES,
    NOT_FOR_TAGS,
    ONE_CLASS,
    SIGNED,
    AnyMetric,
    Average,
    Fit,
    Wanted,
    interleaved,
    rarer_classes,
)
from polareval.engine.metrics.kernels import Kernel
from polareval.engine.metrics.passes import Swept, swept
from polareval.engine.reduce import grid
from polareval.engine.reduce.groups import GROUP
from polareval.engine.reduce.sweep import sweep_of, sweep_over
from polareval.engine.reduce.threads import in_parallel
from polareval.engine.reduce.view import View, per_row
from polareval.engine.stats import intervals
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Bounds, Estimate, Noise, quiet
from polareval.engine.stats.significance import normal_tail
from polareval.inputs.table import Model

R = TypeVar("R")
_CLEARLY = 1.96
_AVERAGE_METHOD = "the influence function on the logit scale"


@quiet
def _logit_bounds(value: Array, size: Array, noise: Noise) -> Bounds:
    """A few rows count as a proportion of twice as many, which is more than scores that overlap can vary."""
    return _if_few(size, noise, intervals.on_logit_scale(value, size, noise), noise.around(value, 2 * size))


def _if_few(size: Array, noise: Noise, bounds: Bounds, least: Bounds) -> Bounds:
    few, wide = size < FEW_CASES * noise.inflation, intervals.widest(bounds, least)
    return np.where(few, wide[0], bounds[0]), np.where(few, wide[1], bounds[1])


@quiet
def _precision_bounds(value: Array, size: Array, noise: Noise) -> Bounds:
    """A few positives may all miss the top, where most of the value lies: allow for two more that vary fully.
    Or one may land there by luck, so a very few count as half as many."""
    unseen = 2 * np.maximum(value * (1 - value), 0.05) / (size / noise.inflation) ** 2
    bounds = intervals.as_proportion(value, size, replace(noise, variance=noise.variance + unseen))
    return _if_few(size, noise, bounds, noise.around(value, size / 2))


@quiet
def _gap_bounds(value: Array, size: Array, noise: Noise) -> Bounds:
    """The widest of many gaps is too wide, by about size^(-2/3) (Kim and Pollard 1990), and within
    Kolmogorov's bound it could be chance alone."""
    size = size / noise.inflation
    lower, upper = _precision_bounds(value, size * noise.inflation, noise)
    chance = np.sqrt(-np.log(normal_tail(np.asarray(noise.z)) / 2) / (2 * size))
    bias = 0.35 * size ** (-2 / 3)
    return np.where(value < chance, 0, lower - bias), upper


def _rarer(hits: Array, misses: Array) -> Array:
    return np.asarray(np.minimum(hits, misses))


@dataclass(frozen=True, eq=False, kw_only=True)
class RankingMetric(AnyMetric):
    """The kernel's values from 0 to 1 are stretched over the `limits`."""

    kernel: Kernel
    interval: Callable[[Array, Array, Noise], Bounds] = _logit_bounds
    rests_on: Callable[[Array, Array], Array] = _rarer  # from the numbers of positives and of negatives
    average: Average | None = None
    blind_to_prevalence: bool = True
    per_class: bool = True
    exact_on_grid: bool = False
    undefined: str = ONE_CLASS
    too_few: str = "an interval needs two rows of each class"

    @property
    def moves_with_prevalence(self) -> bool:
        return not self.blind_to_prevalence

    def obstacle(self, model: Model) -> str | None:
        return NOT_FOR_TAGS if model.multilabel and self.average == "ovo" else super().obstacle(model)

    def averaged(self, kind: Average, **words: Any) -> AnyMetric:
        return replace(self, average=kind, per_class=False, method=_AVERAGE_METHOD, paired_test="delta method", **words)

    def at(self, rule: str, limit: float, **words: Any) -> AnyMetric:
        if self.kernel is not kernels.AUC or self.limits == SIGNED or rule not in ("fpr", "specificity"):
            return super().at(rule, limit)
        rate = limit if rule == "fpr" else 1 - limit
        if rate == 0:
            return super().at(f"{rule}={limit:g}", limit)
        words["definition"] = (
            f"The area under the ROC curve up to a false positive rate of {rate:g}, "
            "standardised so that chance gives 0.5 (McClish 1989)."
        )
        return replace(
            self,
            kernel=kernels.partial_auc(rate),
            limits=((1 - rate) / (2 - rate), 1),
            interval=_precision_bounds,
            rests_on=lambda hits, misses: np.minimum(hits, misses * min(1, 2 * rate)),
            too_few="an interval needs two positives, and more negatives than one over the limit",
            method="the influence function's variance, as of a proportion",
            paired_test="delta method",
            **words,
        )

    @classmethod
    def fit_all(cls, metrics: Sequence[Self], view: View, wanted: Wanted) -> list[Fit]:
        """Each class is sorted once, and one pass over it serves every kernel."""
        table = view.table
        shared = [metric for metric in metrics if metric.average in (None, "macro", "weighted")]
        averaging = any(metric.average for metric in shared)
        uncertain = wanted != "value"
        codes = list(range(len(table.classes))) if averaging else table.reported
        used = list(dict.fromkeys(metric.kernel for metric in shared))

        def of_class(code: int) -> dict[Kernel, Swept]:
            if wanted == "influence" or (uncertain and averaging):
                return swept(used, sweep_of(view, code), True, True)
            # Values and variances are small, and serve intervals at any level.
            known = {kernel: view.cache.peek((view.name, kernel, code)) for kernel in used}
            if all(known.values()):
                return known
            found = swept(used, sweep_of(view, code), uncertain, False)
            return {k: view.cache.put((view.name, k, code), one) for k, one in found.items()} if uncertain else found

        by_class = dict(zip(codes, _each_class(view, of_class, codes), strict=True)) if shared else {}
        fits = []
        for metric in metrics:
            if metric.average is None:
                fits.append(metric._for_each_class(view, [by_class[code][metric.kernel] for code in table.reported]))
            elif metric in shared:
                fits.append(metric._mean(view, [by_class[code][metric.kernel] for code in codes]))
            elif metric.average == "micro":
                fits.append(metric._micro(view, uncertain))
            else:
                fits.append(metric._one_against_one(view, uncertain))
        return fits

    @quiet
    def _for_each_class(self, view: View, found: Sequence[Swept]) -> Fit:
        value, variance, hits, misses, error, unseen = (
            interleaved([getattr(one, part) for one in found])
            for part in ("value", "variance", "hits", "misses", "error", "unseen")
        )
        sides = list(zip(view.table.reported, found, strict=True))

        def influences() -> list[Influence]:
            return [self._influence(view, _columns(view, [code]), [one.lookup()]) for code, one in sides]

        size = self.rests_on(hits, misses)
        fit = self._fit(view, value, size, (_rarer(hits, misses) > 1 + 1e-9) & (size > 1), error, influences, unseen)
        if self.kernel is kernels.AUC:
            chance = np.sqrt((hits + misses + 1) / (12 * hits * misses))
            note = "AUC is clearly under 0.5: positive may be the wrong class"
            fit = replace(fit, estimate=fit.estimate.noting(value < 0.5 - _CLEARLY * chance, note))
        return replace(fit, variance=variance * self._width**2, bases=partial(rarer_classes, view))

    @quiet
    def _mean(self, view: View, found: Sequence[Swept], factors: Array | None = None) -> Fit:
        """`factors`, by group and class, are those by which the rows were weighted for the sweeps."""
        tally, evenly = view.tally, self.average != "weighted"
        values = np.column_stack([one.value for one in found])
        sizes = np.where(np.isnan(values), 0, 1 if evenly else tally.support)
        total = sizes.sum(axis=1, keepdims=True)
        value, shares = (sizes / total * np.nan_to_num(values)).sum(axis=1), np.nan_to_num(sizes / total)
        # In a weighted average a row also adds to its own class's share.
        drifts = np.zeros(values.shape) if evenly else np.nan_to_num((values - value[:, None]) / total)

        def influences() -> list[Influence]:
            lookups = [one.lookup(shares[:, code], drifts[:, code]) for code, one in enumerate(found)]
            influence = self._influence(view, _columns(view, range(len(found))), lookups)
            return [influence if factors is None else _within_classes(view, influence, factors)]

        labelled = tally.support > 0
        lone = labelled & (tally.class_sizes < 1 + 1e-9)
        # A class of one row shows no spread, so it is given the most that it can have.
        unseen = (shares**2 * lone).sum(axis=1) * value * (1 - value)
        unseen += (shares**2 * np.nan_to_num(np.column_stack([one.unseen for one in found]))).sum(axis=1)
        enough = (labelled & ~lone).sum(axis=1) >= (1 if view.table.multilabel else 2)
        error = (shares * np.nan_to_num(np.column_stack([one.error for one in found]))).sum(axis=1)
        fit = self._fit(view, value, _outside_largest(view), enough, error, influences, unseen)
        only_predicted = tally.by_group((tally.cells[0, 0] + tally.cells[0, 2] == 0) & (tally.cells[0, 1] > 0)) > 0
        note = "classes that no row is labelled with are left out"
        return replace(fit, estimate=fit.estimate.noting(only_predicted & ~np.isnan(value) & evenly, note))

    def _micro(self, view: View, with_influence: bool) -> Fit:
        columns = _columns(view, range(len(view.table.classes)))
        if view.table.binary and view.model.probabilistic:  # pooled scores must share one scale
            columns[0] = 1 - columns[1][0], columns[0][1]
        columns = [(score.cast(pl.Float64), hit) for score, hit in columns]
        found = swept([self.kernel], sweep_over(view, columns), False, with_influence)[self.kernel]

        def influences() -> list[Influence]:
            return [self._influence(view, columns, [found.lookup()] * len(columns))]

        enough = view.tally.class_sizes.max(axis=1) > 1 + 1e-9
        return self._fit(view, found.value, _outside_largest(view), enough, found.error, influences, found.unseen)

    @quiet
    def _one_against_one(self, view: View, with_influence: bool) -> Fit:
        """With every class weighted to the same total, the mean over classes is that over pairs of them."""
        factors = np.nan_to_num(1 / view.tally.support, posinf=0)
        balanced = view.scaled(
            per_row(lambda group, actual: factors[group, actual.astype(int)], GROUP, view.table.actual)
        )

        def of_class(code: int) -> Swept:
            return swept([self.kernel], sweep_of(balanced, code), False, with_influence)[self.kernel]

        return self._mean(view, _each_class(view, of_class, range(len(view.table.classes))), factors)

    @property
    def _width(self) -> float:
        return self.limits[1] - self.limits[0]

    def _influence(
        self, view: View, columns: Sequence[tuple[pl.Expr, pl.Expr]], lookups: Sequence[Callable[..., Array]]
    ) -> Influence:
        width = self._width

        def at(group: Array, *given: Array) -> Array:
            pull = lookups[0](group, *given[:2])
            for i, lookup in enumerate(lookups[1:], 1):
                pull += lookup(group, *given[2 * i : 2 * i + 2])
            return pull if width == 1 else pull * width

        placed = [(hit, grid.cell(score) if view.table.approximate else score) for score, hit in columns]
        return Influence(at, [column for pair in placed for column in pair], corrected=True)

    @quiet
    def _fit(
        self,
        view: View,
        value: Array,
        size: Array,
        enough: Array,
        error: Array,
        influences: Callable[[], list[Influence]],
        unseen: Array | float = 0.0,
    ) -> Fit:
        low, width = self.limits[0], self._width

        def bounds(noise: Noise) -> Bounds:
            lower, upper = self.interval(value, size, replace(noise, variance=noise.variance / width**2 + unseen))
            return intervals.only_where(enough, (low + width * lower, low + width * upper))

        estimate = replace(Estimate.of(low + width * value), size=np.where(enough, size, np.minimum(size, 1)))
        if view.table.approximate and self.kernel is kernels.AUC:
            texts = [f"{APPROXIMATE}, within {_rounded_up(width * bound)} of the exact value" for bound in error]
            estimate = replace(estimate, error=width * error).noting(~np.isnan(value), np.array(texts, object))
        return Fit(estimate, influences, bounds, unseen=unseen * width**2)


def _each_class(view: View, work: Callable[[int], R], codes: Sequence[int]) -> list[R]:
    """The work runs queries, so two classes, which is what `pe.expr` brings, stay in this thread."""
    return list(map(work, codes)) if view.table.binary else in_parallel(work, codes, view.model.rows)


def _columns(view: View, codes: Sequence[int]) -> list[tuple[pl.Expr, pl.Expr]]:
    return [(view.model.score_for(code), view.table.is_class(code)) for code in codes]


def _outside_largest(view: View) -> Array:
    """The rows that an average rests on: those of all classes but the largest, or of the commonest tag."""
    largest, sizes = view.tally.class_sizes.max(axis=1, initial=0), view.tally.sizes
    return largest if view.table.multilabel else np.asarray(sizes - largest)


@quiet
def _within_classes(view: View, influence: Influence, factors: Array) -> Influence:
    """The influence where each class is weighted to a fixed total, so that a row also takes from its class."""
    inner, pull = influence.at, per_row(influence.at, GROUP, *influence.columns)
    found = view.totals({"sum": view.sum(pl.col("__pull"))}, {"actual": view.table.actual}, {"__pull": pull})
    means = np.zeros(factors.shape)
    means[found["g"].to_numpy(), found["actual"].cast(pl.Int64).to_numpy()] = found["sum"].to_numpy()
    means *= factors

    def at(group: Array, actual: Array, *columns: Array) -> Array:
        place = group, actual.astype(int)
        return np.asarray((inner(group, *columns) - means[place]) * factors[place])

    return Influence(at, [view.table.actual, *influence.columns], corrected=True)


def _rounded_up(bound: float) -> str:
    if not bound > 0:
        return "0"
    unit = 10.0 ** (math.floor(math.log10(bound)) - 1)
    return np.format_float_positional(math.ceil(bound / unit) * unit, precision=2, fractional=False, trim="-")


_AUC = RankingMetric(
    "roc_auc",
    kernel=kernels.AUC,
    title="ROC AUC",
    definition="The chance that a random positive scores above a random negative, a tie counting half.",
    method="DeLong's variance on the logit scale",
    paired_test="DeLong",
)
ENTRIES = [
    _AUC,
    replace(_AUC, name="gini", limits=SIGNED, title="Gini", definition="Twice the ROC AUC, minus 1."),
    _AUC.averaged(
        "ovo",
        name="roc_auc_ovo",
        title="ROC AUC (one against one)",
        definition="Hand and Till's mean AUC over all pairs of classes.",
    ),
    RankingMetric(
        "average_precision",
        kernel=kernels.AVERAGE_PRECISION,
        interval=_precision_bounds,
        rests_on=lambda hits, _: hits,
        blind_to_prevalence=False,
        title="Average precision",
        definition="The precision at each positive's score, averaged over the positives.",
        method="the influence function's variance, as of a proportion",
        undefined=NO_POSITIVES,
    ),
    RankingMetric(
        "ks",
        kernel=kernels.KS,
        interval=_gap_bounds,
        rests_on=lambda hits, misses: np.nan_to_num(hits * misses / (hits + misses)),
        inflated_by_noise=True,
        title="KS",
        definition="The widest gap, either way, between the two classes' score distributions.",
        method="the variance at the widest gap, lowered by the bias of a maximum",
    ),
]
