"""Metrics of whether probabilities come true: the calibration error, and the slope and intercept of a refit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from polareval.engine.metrics.base import ANY, NOT_FOR_TAGS, AnyMetric, Fit, Wanted, interleaved, rarer_classes
from polareval.engine.metrics.row import Row
from polareval.engine.reduce.sides import Side, spans
from polareval.engine.reduce.sweep import Sweep, sweep_of
from polareval.engine.reduce.threads import in_parallel
from polareval.engine.reduce.view import View
from polareval.engine.stats import intervals
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Bounds, Estimate, Noise, quiet
from polareval.engine.stats.logistic import Logistic, Outcomes, expit, logit, newton
from polareval.engine.stats.significance import as_student
from polareval.engine.stats.variance import unbiased
from polareval.inputs.table import Model

_ECE_BINS = 10
_PART = 1 << 16  # rows of a long side at a time
_CELL_WIDTH, _STEEP = 0.002, 10  # on the logit scale; from this slope on, a fit needs the rows themselves


def uniform_bin(score: pl.Expr, bins: int) -> pl.Expr:
    """Equal widths, the last one closed."""
    # The nudge keeps a score such as 0.29 in the bin that starts there, whichever way it was rounded.
    return (score * bins + 1e-12).floor().clip(0, bins - 1).cast(pl.Int32, strict=False)


def stated(view: View) -> tuple[pl.Expr, pl.Expr]:
    """One probability for each row and whether it came true: the positive class's, or the likeliest class's."""
    model, actual = view.model, view.table.actual
    if model.score is not None:
        return model.score, actual
    if model.top is not None:
        return model.top, actual == model.prediction
    return pl.max_horizontal(model.probabilities), Row(view.table, model, 0).rank == 0


@dataclass(frozen=True, eq=False, kw_only=True)
class CalibrationError(AnyMetric):
    def obstacle(self, model: Model) -> str | None:
        if model.multilabel:
            return NOT_FOR_TAGS
        return None if model.top is not None else super().obstacle(model)

    @quiet
    def fit(self, view: View) -> Fit:
        score, hit = stated(view)
        place, gap = uniform_bin(score, _ECE_BINS), hit.cast(pl.Float64) - score.cast(pl.Float64)
        totals = {
            "weight": view.sum(),
            "square": view.sum(power=2),
            "scores": view.sum(score.cast(pl.Float64)),
            "gaps": view.sum(gap),
            "cross": view.sum(gap, 2),
            "second": view.sum(gap * gap, 2),
        }
        found, size = view.totals(totals, {"bin": place}), view.group_count * _ECE_BINS
        places = (found["g"] * _ECE_BINS + found["bin"]).to_numpy()
        sums = {name: np.bincount(places, found[name].to_numpy(), size).reshape(-1, _ECE_BINS) for name in totals}
        weight, signs, sizes = view.tally.weight, np.sign(sums["gaps"]), view.tally.sizes
        value = np.abs(sums["gaps"]).sum(axis=1) / weight
        squares = sums["second"] - 2 * value[:, None] * signs * sums["cross"] + value[:, None] ** 2 * sums["square"]
        # Noise alone leaves each bin a gap, whose mean size is at most that of a half-normal.
        mean = np.nan_to_num(sums["scores"] / sums["weight"])
        scatter = np.maximum(sums["second"], mean * (1 - mean) * sums["square"])  # also before any rare miss
        bias = np.sqrt(2 / np.pi * scatter).sum(axis=1) / weight

        def at(group: Array, place: Array, gap: Array) -> Array:
            return np.asarray((signs[group, place] * gap - value[group]) / weight[group])

        def bounds(noise: Noise) -> Bounds:
            reach, lowered = noise.z * np.sqrt(noise.variance), bias * np.sqrt(noise.inflation)
            return intervals.only_where(
                sizes > 1 + 1e-9, (value - np.hypot(lowered, reach) - lowered / 2, value + reach)
            )

        variance = squares.sum(axis=1).clip(0) / weight**2
        return Fit(Estimate.of(value, size=sizes), lambda: [Influence(quiet(at), [place, gap])], bounds, variance)


class _Refit(NamedTuple):
    """One coefficient of one class's logistic fit, by group."""

    value: Array
    variance: Array
    size: Array
    left_out: Array
    coefficients: Array
    direction: Array  # how the value moves with the gradient in each coefficient


@dataclass(frozen=True, eq=False, kw_only=True)
class Recalibration(AnyMetric):
    """A coefficient of the logistic fit of the outcome on the risk's logit. A risk of 0 or 1 has no logit."""

    free_slope: bool  # the slope; or else the intercept, with the slope held at 1

    @classmethod
    def fit_all(cls, metrics: Sequence[Self], view: View, wanted: Wanted) -> list[Fit]:
        found: dict[Recalibration, list[_Refit]] = {metric: [] for metric in metrics}
        for code in view.table.reported:
            sweep = sweep_of(view, code)
            by_part = in_parallel(partial(_refits, metrics), sweep.parts(), sweep.size)
            for metric, parts in zip(metrics, zip(*by_part, strict=True), strict=True):
                found[metric].append(_Refit(*map(np.concatenate, zip(*parts, strict=True))))
        return [metric._fit(view, found[metric]) for metric in metrics]

    @quiet
    def _fit(self, view: View, found: Sequence[_Refit]) -> Fit:
        value, variance, size, left_out = (
            interleaved([getattr(one, part) for one in found]) for part in ("value", "variance", "size", "left_out")
        )
        estimate = Estimate.of(value, size=size)
        estimate = estimate.noting(left_out, "risks of exactly 0 or 1 have no logit, and are left out")

        @quiet
        def bounds(noise: Noise) -> Bounds:
            z = np.maximum(
                noise.z, as_student(noise.z, np.fmax(2 * size / noise.inflation, 1))
            )  # the fit rests on the rarer outcome
            return intervals.only_where(size > 1 + 1e-9, intervals.normal(value, replace(noise, z=z)))

        def influences() -> list[Influence]:
            rows = [Row(view.table, view.model, code) for code in view.table.reported]
            pulls = [_pull(one.coefficients, one.direction) for one in found]
            return [Influence(pull, [row.hit, row.risk]) for pull, row in zip(pulls, rows, strict=True)]

        return Fit(estimate, influences, bounds, variance, bases=partial(rarer_classes, view))


@quiet
def _refits(metrics: Sequence[Recalibration], sweep: Sweep, cell_width: float = _CELL_WIDTH) -> list[_Refit]:
    sides = _Logits(sweep.positives, True, cell_width), _Logits(sweep.negatives, False, cell_width)
    (positives, negatives), found = sides, []
    size, left_out = np.minimum(positives.size, negatives.size), positives.left_out | negatives.left_out
    for metric in metrics:
        free, possible = metric.free_slope, size > 0
        if free:  # where one threshold parts the classes, a steeper line always fits better
            possible &= (negatives.highest > positives.lowest) & (positives.highest > negatives.lowest)
        start = np.where(possible[:, None], [0.0, 1.0] if free else [0.0], np.nan)
        fit = _settled([side.outcomes(free) for side in sides], start, sides)
        value, direction = fit.coefficients[:, -1], fit.inverse[:, -1]
        if free and (positives.merged or negatives.merged) and not (np.abs(value[possible]) < _STEEP).all():
            return _refits(metrics, sweep, 0)
        variance = np.einsum("gi,gij,gj->g", direction, fit.scatter, direction) * unbiased(size)
        found.append(_Refit(value, variance, size, left_out, fit.coefficients, direction))
    return found


def _settled(parts: Sequence[Outcomes], start: Array, sides: Sequence["_Logits"]) -> Logistic:
    """From perfect calibration, or where the risks are too far off for that, from the prevalence."""
    fit, (positives, negatives) = newton(parts, start), sides
    lost = ~np.isnan(start[:, 0]) & np.isnan(fit.coefficients[:, 0])
    if not lost.any():
        return fit
    again = np.zeros(start.shape)
    again[:, 0] = np.log(positives.total / negatives.total)
    if start.shape[1] == 1:
        again[:, 0] -= (positives.lowest + negatives.highest) / 2
    return newton(parts, np.where(lost[:, None], again, fit.coefficients))


def _pull(coefficients: Array, direction: Array) -> Callable[[Array, Array, Array], Array]:
    slope = coefficients[:, 1] if coefficients.shape[1] > 1 else np.ones(len(coefficients))
    turn = direction[:, 1] if direction.shape[1] > 1 else np.zeros(len(direction))

    @quiet
    def at(group: Array, hit: Array, risk: Array) -> Array:
        value = logit(risk)
        residual = hit - expit(coefficients[group, 0] + slope[group] * value)
        return np.where(np.isfinite(value), residual * (direction[group, 0] + turn[group] * value), 0)

    return at


class _Logits:
    """One side of a sweep on the logit scale, as points to fit: its rows, or fewer where many share a cell."""

    @quiet
    def __init__(self, side: Side, hit: bool, cell_width: float) -> None:
        rows, one_group = len(side.scores), len(side.starts) == 2
        parts = in_parallel(partial(_Part, side, cell_width), spans(rows, _PART if one_group else rows), rows)
        self.hit, self.merged = hit, any(part.merged for part in parts)
        self.points = np.hstack([part.points for part in parts])
        self.starts = np.sum([part.starts for part in parts], axis=0)
        self.lowest = np.fmin.reduce([part.lowest for part in parts])
        self.highest = np.fmax.reduce([part.highest for part in parts])
        self.left_out = np.sum([part.outside for part in parts], axis=0) > 1  # one is the end mark
        self.total, square = np.add.reduceat(self.points[1:], self.starts[:-1], axis=1)
        self.size = np.where(self.total > 0, self.total**2 / square, 0)

    def outcomes(self, free_slope: bool) -> Outcomes:
        values, weights, squares = self.points
        features, offset = ([values], 0.0) if free_slope else ([], values)
        return Outcomes(self.hit, features, offset, weights, squares, self.starts)


class _Part:
    """All of a side, or a span of its one group. End marks, and risks of 0 or 1, weigh nothing."""

    @quiet
    def __init__(self, side: Side, cell_width: float, span: slice) -> None:
        starts = side.starts_within(span)
        values, weights = logit(side.scores[span].astype(float, copy=False)), side.own_weights(span)
        squares = weights if side.squares is side.weights else side.own_weights(span, squared=True)
        outside = np.flatnonzero(~np.isfinite(values))
        values[outside] = np.nan
        self.outside = np.diff(outside.searchsorted(starts))
        self.lowest, self.highest = np.fmin.reduceat(values, starts[:-1]), np.fmax.reduceat(values, starts[:-1])
        cells = np.floor(values / cell_width) if cell_width else values
        firsts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
        values[outside] = weights[outside] = squares[outside] = 0
        self.merged = bool(cell_width) and 3 * len(firsts) < len(values)
        if self.merged:
            self.points, self.starts = _two_for_each(firsts, values, weights, squares), 2 * firsts.searchsorted(starts)
        else:
            self.points, self.starts = np.array([values, weights, squares]), starts


def _two_for_each(firsts: Array, values: Array, weights: Array, squares: Array) -> Array:
    """For each cell of neighbours, two points with its mean and spread: their values, weights and squared weights.

    That moves a usual fit by about 1e-13.
    """
    apart = values - np.repeat(values[firsts], np.diff(firsts, append=len(values)))
    moment = weights * apart
    weight, square, first, second = (
        np.add.reduceat(part, firsts) for part in (weights, squares, moment, moment * apart)
    )
    mean = np.nan_to_num(first / weight)
    spread = np.sqrt(np.nan_to_num(second / weight - mean**2).clip(0))
    points = np.repeat([values[firsts] + mean, weight / 2, square / 2], 2, axis=1)
    points[0] += np.outer(spread, [-1, 1]).ravel()
    return points


_REFIT: dict[str, Any] = {
    "per_class": True,
    "needs_probabilities": True,
    "exact_on_grid": False,
    "higher_is_better": None,
    "limits": ANY,
    "too_few": "an interval needs two rows of each class",
    "method": "the sandwich variance, with Student's t",
}
ENTRIES = [
    CalibrationError(
        "ece",
        needs_probabilities=True,
        higher_is_better=False,
        inflated_by_noise=True,
        title="Calibration error",
        definition="The mean gap between probability and outcome in ten equal-width bins; with three or more "
        "classes, for the likeliest class.",
        method="a normal interval, lowered by the bias that noise adds",
    ),
    Recalibration(
        "calibration_slope",
        free_slope=True,
        ideal=1,
        title="Calibration slope",
        definition="The slope of a logistic fit of the outcome on the risk's logit. Under 1, risks are too extreme.",
        undefined="no finite slope fits: a class is absent, or the risks are all equal or separate the classes",
        **_REFIT,
    ),
    Recalibration(
        "calibration_intercept",
        free_slope=False,
        ideal=0,
        title="Calibration intercept",
        definition="What must be added to each risk's logit to expect as many positives as there are.",
        undefined="a class has no row with a risk between 0 and 1",
        **_REFIT,
    ),
]
