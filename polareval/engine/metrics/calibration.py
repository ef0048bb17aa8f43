"""Metrics of whether probabilities come true: the calibration error, and the slope and intercept of a refit."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polareval.engine.metrics.base import ANY, NOT_FOR_TAGS, AnyMetric, Fit, interleaved
from polareval.engine.metrics.means import Row
from polareval.engine.reduce.sides import Side
from polareval.engine.reduce.sweep import sweep_of
from polareval.engine.reduce.view import View
from polareval.engine.stats import intervals
from polareval.engine.stats.intervals import Array, Bounds, Estimate, Noise, quiet
from polareval.engine.stats.logistic import Outcomes, expit, logit, newton
from polareval.engine.stats.significance import as_student
from polareval.engine.stats.variance import Influence, unbiased
from polareval.inputs.table import Model

_ECE_BINS = 10
_THINNED = 20_000  # rows that give a long table's fit its start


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
        return Fit(
            replace(Estimate.of(value), size=sizes), lambda: [Influence(quiet(at), [place, gap])], bounds, variance
        )


@dataclass(frozen=True, eq=False)
class _Refit:
    """One coefficient of one class's logistic fit, by group."""

    value: Array
    variance: Array
    size: Array
    left_out: Array
    influence: Influence


@dataclass(frozen=True, eq=False, kw_only=True)
class Recalibration(AnyMetric):
    """A coefficient of the logistic fit of the outcome on the risk's logit. A risk of 0 or 1 has no logit."""

    free_slope: bool  # the slope; or else the intercept, with the slope held at 1

    @quiet
    def fit(self, view: View) -> Fit:
        found = [self._of_class(view, code) for code in view.table.reported]
        value, variance, size, left_out = (
            interleaved([getattr(one, part) for one in found]) for part in ("value", "variance", "size", "left_out")
        )
        estimate = replace(Estimate.of(value), size=size)
        estimate = estimate.noting(left_out, "risks of exactly 0 or 1 have no logit, and are left out")

        @quiet
        def bounds(noise: Noise) -> Bounds:
            z = np.maximum(noise.z, as_student(noise.z, 2 * size))  # the fit rests on the rarer outcome
            return intervals.only_where(size > 1 + 1e-9, intervals.normal(value, replace(noise, z=z)))

        return Fit(estimate, lambda: [one.influence for one in found], bounds, variance)

    def _of_class(self, view: View, code: int) -> _Refit:
        sweep = sweep_of(view, code)
        positives, negatives = _Logits(sweep.positives), _Logits(sweep.negatives)
        possible = (positives.total > 0) & (negatives.total > 0)
        if self.free_slope:  # where one threshold parts the classes, a steeper line always fits better
            possible &= (negatives.highest > positives.lowest) & (positives.highest > negatives.lowest)
        start = np.tile([0.0, 1.0] if self.free_slope else [0.0], (len(possible), 1))
        start[~possible] = np.nan
        if len(possible) == 1 and sweep.size > 5 * _THINNED:
            rough, _ = newton(
                [self._outcomes(side.thinned(), side is positives) for side in (positives, negatives)], start
            )
            start = np.where(np.isnan(rough), start, rough)
        sides = [self._outcomes(side, side is positives) for side in (positives, negatives)]
        coefficients, inverse = newton(sides, start)
        if (lost := possible & np.isnan(coefficients[:, -1])).any():  # risks far off: start from the prevalence
            start[lost, 0], start[lost, 1:] = np.log(positives.total / negatives.total)[lost], 0
            if not self.free_slope:
                start[lost, 0] -= ((positives.mean + negatives.mean) / 2)[lost]
            coefficients, inverse = newton(sides, start)

        # Huber's sandwich, which holds with weights and where the line is not the truth.
        direction = inverse[:, -1]
        scatter = sum(
            side.products(logits.squares * side.misses(coefficients) ** 2)
            for side, logits in zip(sides, (positives, negatives), strict=True)
        )
        size = np.minimum(positives.size, negatives.size)
        variance = np.einsum("gi,gij,gj->g", direction, scatter, direction) * unbiased(size)
        row = Row(view.table, view.model, code)
        influence = Influence(_pull(coefficients, direction), [row.hit, row.risk])
        return _Refit(coefficients[:, -1], variance, size, positives.left_out | negatives.left_out, influence)

    def _outcomes(self, side: "_Logits", hit: bool) -> Outcomes:
        features, offset = ([side.values], None) if self.free_slope else ([], side.values)
        return Outcomes(hit, features, offset, side.weights, side.starts)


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
    """One side of a sweep on the logit scale. Its end marks, and risks of 0 or 1, weigh nothing."""

    @quiet
    def __init__(self, side: Side) -> None:
        values, self.starts = logit(side.scores.astype(float, copy=False)), side.starts
        finite, firsts = np.isfinite(values), side.starts[:-1]
        self.weights = side.own_weights() * finite
        self.squares = self.weights if side.squares is side.weights else side.own_weights(squared=True) * finite
        self.left_out = np.add.reduceat(np.isinf(values), firsts) > 0
        values[~finite] = np.nan
        self.lowest, self.highest = np.fmin.reduceat(values, firsts), np.fmax.reduceat(values, firsts)
        values[~finite] = 0
        self.values, self.total = values, np.add.reduceat(self.weights, firsts)
        self.size = np.nan_to_num(self.total**2 / np.add.reduceat(self.squares, firsts))

    @property
    def mean(self) -> Array:
        return np.asarray(np.add.reduceat(self.weights * self.values, self.starts[:-1]) / self.total)

    def thinned(self) -> "_Logits":
        """Of one group, runs of neighbouring rows merged."""
        thin, firsts = copy(self), np.arange(0, len(self.values), len(self.values) // _THINNED + 1)
        thin.weights = np.add.reduceat(self.weights, firsts)
        thin.values = np.nan_to_num(np.add.reduceat(self.weights * self.values, firsts) / thin.weights)
        thin.starts = np.array([0, len(firsts)])
        return thin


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
