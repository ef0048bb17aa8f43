"""Ranking metrics from sweeps: for each class, or averaged over the classes."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from polareval.engine import grid, intervals
from polareval.engine.intervals import Array, Bounds, Estimate, quiet
from polareval.engine.kernels import KERNELS, Kernel
from polareval.engine.metric import ScoreMetric
from polareval.engine.sides import in_parallel
from polareval.engine.spread import unbiased, variance_of
from polareval.engine.steps import Influence, Steps, stretches
from polareval.engine.sweep import Sweep, is_class, sweep_of, sweep_over
from polareval.engine.view import GROUP, View, per_row

APPROXIMATE = "approximate: scores were tallied on a grid"
_CLEARLY = 1.96
R = TypeVar("R")


def estimates(metrics: Sequence[ScoreMetric], view: View, z: float | None) -> list[Estimate]:
    """Values run by group, and within a group by reported class if the metric has one for each."""
    each = [metric for metric in metrics if metric.per_class]
    found = {}
    if each:
        size = view.model.rows
        by_class = in_parallel(lambda code: _of_class(each, view, code, z), view.table.reported, size)
        found = {metric: _interleaved([one[i] for one in by_class]) for i, metric in enumerate(each)}
    return [found.get(metric) or _averaged(metric, view, z) for metric in metrics]


@quiet
def linearised(metric: ScoreMetric, view: View) -> tuple[Array, pl.Expr, Array | None]:
    """One value for each group on the kernel's scale, each row's influence on it, and the grid's error."""
    table, tally, kernel = view.table, view.tally, KERNELS[metric.kernel]
    swept, factor = view.balanced() if metric.average == "ovo" else (view, pl.lit(1.0))
    codes = table.reported if metric.average is None else range(tally.classes)
    columns = [(view.model.score_for(code), is_class(view, code)) for code in codes]
    if metric.average == "micro":
        if table.binary and view.model.probabilistic:  # pooled scores must share one scale
            columns[0] = 1 - columns[1][0], columns[0][1]
        columns = [(score.cast(pl.Float64), hit) for score, hit in columns]

    def run(code: int) -> tuple[Array, Influence, Array | None]:
        sweep = sweep_over(swept, columns) if metric.average == "micro" else sweep_of(swept, code)
        passes = [_Passes([kernel], part) for part in sweep.parts()]
        pieces = [piece for part in passes for piece in part.influences(lambda _, pulls: next(iter(pulls)))]
        influence = Influence(*map(np.concatenate, zip(*pieces, strict=True)))
        value = np.concatenate([part.values[0] for part in passes])
        return value, _on_grid(influence) if table.approximate else influence, sweep.error

    results = in_parallel(run, [0] if metric.average == "micro" else codes, int(tally.rows.sum()))
    values = np.array([value for value, _, _ in results]).T
    sizes = np.where(np.isnan(values), 0, tally.support if metric.average == "weighted" else 1)
    shares = sizes / sizes.sum(axis=1, keepdims=True)
    value = (shares * np.nan_to_num(values)).sum(axis=1)
    # In a weighted average a row also adds to its own class's share.
    drift = np.zeros(tally.support.shape)
    if metric.average == "weighted":
        drift = np.nan_to_num((values - value[:, None]) / sizes.sum(axis=1, keepdims=True))
    codes, shares = list(codes), np.nan_to_num(shares)
    lookups = [influence.lookup(share) for (_, influence, _), share in zip(results, shares.T, strict=True)]

    def pull(group: Array, actual: Array, *scores: Array) -> Array:
        total: Array = drift[group, actual.astype(int)]
        for i, (code, score) in enumerate(zip(codes, scores, strict=True)):
            total += lookups[i % len(lookups)](group, actual == code, score)
        return total

    scores = [grid.cell(score) if table.approximate else score for score, _ in columns]
    error = None
    if table.approximate:
        error = (shares * np.nan_to_num(np.array([error for _, _, error in results]).T)).sum(axis=1)
    return value, per_row(pull, GROUP, table.actual, *scores) * factor, error


def fixes_class_sizes(metric: ScoreMetric) -> bool:
    """Whether the metric is blind to the classes' shares, so that its variance lies within classes."""
    return metric.average == "ovo" or (metric.kernel != "average_precision" and metric.average is None)


@quiet
def _of_class(metrics: Sequence[ScoreMetric], view: View, code: int, z: float | None) -> list[Estimate]:
    sweep = sweep_of(view, code)
    parts = in_parallel(lambda part: _moments(metrics, part, z is not None), sweep.parts(), sweep.size)
    hits, misses = sweep.sizes()
    found = []
    for metric, (value, variance) in zip(metrics, np.concatenate(parts, axis=2), strict=True):
        size = hits if metric.kernel == "average_precision" else np.minimum(hits, misses)
        bounds = (
            None if z is None else _bounds(metric, value, variance, size, z, unbiased(np.minimum(hits, misses)) > 0)
        )
        estimate = _finished(metric, value, bounds, sweep.error)
        if metric.kernel == "auc":
            chance = np.sqrt((hits + misses + 1) / (12 * hits * misses))
            estimate.noting(
                value < 0.5 - _CLEARLY * chance, "AUC is clearly under 0.5: positive may be the wrong class"
            )
        found.append(estimate)
    return found


def _moments(metrics: Sequence[ScoreMetric], sweep: Sweep, with_variance: bool) -> Array:
    """Values and variances, by metric and group."""
    passes, (hits, misses) = _Passes([KERNELS[metric.kernel] for metric in metrics], sweep), sweep.sizes()

    def squared(steps: Steps, influences: Iterable[Influence]) -> list[Array]:
        here, tied, below = steps.squares()
        return [
            steps.sum(here * pull.positive**2) * unbiased(hits)
            + (steps.sum(tied * pull.tied**2) + steps.sum(below * pull.below**2)).clip(0) * unbiased(misses)
            for pull in influences
        ]

    variances = np.sum(passes.influences(squared), axis=0) if with_variance else passes.values * np.nan
    return np.stack([passes.values, variances], axis=1)


class _Passes:
    """Kernels run over a sweep's stretches: once for their values, and again for the influences."""

    @quiet
    def __init__(self, kernels: Sequence[Kernel], sweep: Sweep) -> None:
        self.kernels, self.sweep, self.stretches = kernels, sweep, stretches(sweep)
        self.only = Steps(sweep) if len(self.stretches) == 1 else None
        self.reaches: dict[int, Array] = {}
        found = self._each(lambda _, steps: [kernel.summary(steps) for kernel in kernels])
        self.summaries = [np.array(of_kernel) for of_kernel in zip(*found, strict=True)]
        totals = sweep.positives.total(), sweep.negatives.total()
        self.values = np.array([k.value(s, *totals) for k, s in zip(kernels, self.summaries, strict=True)]).clip(0, 1)

    def influences(self, use: Callable[[Steps, Iterable[Influence]], R]) -> list[R]:
        every = list(zip(self.kernels, self.summaries, self.values, strict=True))
        return self._each(lambda i, steps: use(steps, (k.influence(steps, v, s, i) for k, s, v in every)))

    def _each(self, work: Callable[[int, Steps], R]) -> list[R]:
        def run(i: int) -> R:
            steps = self.only or Steps(self.sweep, *self.stretches[i], self.reaches.get(i))
            self.reaches[i] = steps.reach
            return work(i, steps)

        return in_parallel(quiet(run), range(len(self.stretches)), self.sweep.size)


@quiet
def _averaged(metric: ScoreMetric, view: View, z: float | None) -> Estimate:
    value, influence, error = linearised(metric, view)
    tally, bounds = view.tally, None
    labelled, evenly = tally.support > 0, metric.average in ("macro", "ovo")
    if z is not None:
        variance, _ = variance_of(view, influence, within_class=fixes_class_sizes(metric))
        lone = labelled & (unbiased(tally.class_sizes) == 0)
        if evenly:  # a class of one row shows no spread, so it is given the most it can have
            variance += value * (1 - value) * lone.sum(axis=1) / labelled.sum(axis=1) ** 2
        enough = (labelled & ~lone).sum(axis=1) >= (1 if metric.average == "micro" else 2)
        bounds = _bounds(metric, value, variance, tally.sizes - tally.class_sizes.max(axis=1, initial=0), z, enough)
    estimate = _finished(metric, value, bounds, error)
    if evenly:
        only_predicted = ((tally.cells[1] > 0) & ~labelled).any(axis=1)
        estimate.noting(only_predicted & ~np.isnan(value), "classes that no row is labelled with are left out")
    return estimate


def _bounds(metric: ScoreMetric, value: Array, variance: Array, size: Array, z: float, possible: Array) -> Bounds:
    if metric.kernel == "ks":
        lower, upper = intervals.as_proportion(value, variance, size, z)
    else:
        lower, upper = intervals.on_logit_scale(value, variance, size, z)
    return np.where(possible, lower, np.nan), np.where(possible, upper, np.nan)


def _finished(metric: ScoreMetric, value: Array, bounds: Bounds | None, error: Array | None) -> Estimate:
    low, width = metric.limits[0], metric.limits[1] - metric.limits[0]
    bounds = bounds and (low + width * bounds[0], low + width * bounds[1])
    estimate = Estimate.of(low + width * value, bounds, metric.limits).undefined(metric.undefined)
    if error is None:
        return estimate
    if metric.kernel != "auc":
        return estimate.noting(~np.isnan(value), APPROXIMATE)
    texts = [f"{APPROXIMATE}, within {_rounded_up(width * bound)} of the exact value" for bound in error]
    return estimate.noting(~np.isnan(value), np.array(texts, object))


def _rounded_up(bound: float) -> str:
    if not bound > 0:
        return "0"
    unit = 10.0 ** (math.floor(math.log10(bound)) - 1)
    return np.format_float_positional(math.ceil(bound / unit) * unit, precision=2, fractional=False, trim="-")


def _on_grid(influence: Influence) -> Influence:
    cells = pl.select(grid.cell(pl.lit(pl.Series(influence.scores)))).to_series().to_numpy()
    return influence._replace(scores=cells)


def _interleaved(by_class: Sequence[Estimate]) -> Estimate:
    if len(by_class) == 1:
        return by_class[0]
    value, lower, upper, notes = (
        np.array(parts).T.ravel()
        for parts in zip(*((one.value, one.lower, one.upper, one.remarks()) for one in by_class), strict=True)
    )
    return Estimate(value, lower, upper).noting(notes.astype(bool), notes)
