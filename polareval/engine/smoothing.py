"""A smooth calibration curve: a logistic fit on a restricted cubic spline of the risk's logit (Harrell 2015)."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from polareval.engine.reduce.groups import group_numbers
from polareval.engine.reduce.view import View
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Estimate, quiet
from polareval.engine.stats.logistic import Outcomes, expit, newton
from polareval.engine.stats.significance import as_student
from polareval.engine.stats.variance import clustered

_POINTS, _MEASURED = 60, 12  # of the curve, and those at which what clusters add is measured
_BINS = 50  # to a unit of the logit, into which rows are tallied first
_EDGE = 1e-6  # risks nearer than this to 0 or 1 are taken as this near
# The quantiles at which knots stand, by the rows of the rarer class that they need.
_KNOTS = {300: [0.05, 0.275, 0.5, 0.725, 0.95], 100: [0.05, 0.35, 0.65, 0.95], 30: [0.1, 0.5, 0.9], 0: []}


@quiet
def smoothed(view: View, code: int) -> tuple[Array, Array, Estimate]:
    """Points of each group's curve: their groups, their risks, and the share of positives with its band."""
    risk = view.model.score_for(code).cast(pl.Float64).clip(_EDGE, 1 - _EDGE)
    value, hit = (risk / (1 - risk)).log(), view.table.is_class(code)
    place = (value * _BINS).floor().cast(pl.Int32, strict=False)
    sums = {"weight": view.sum(), "square": view.sum(power=2), "values": view.sum(value)}
    cells = view.totals(sums, {"place": place, "hit": hit}).filter(pl.col("weight") > 0)
    curves = _Curves(cells, view.group_count)
    (settled,) = curves.settled.nonzero()
    fitted, bounds, z = curves.fitted[settled], None, view.table.z
    if z is not None and len(settled):
        quantile, variance = as_student(z, 2 * curves.size[settled]), curves.variance[settled]
        if view.table.cluster:
            picks = np.linspace(0, _POINTS - 1, _MEASURED).round().astype(int)
            found = clustered(view, [curves.influence(i, place, hit) for i in picks], [None] * _MEASURED, z)
            inflations = np.array([noise.inflation for noise in found]).T[settled]
            variance = variance * [np.interp(range(_POINTS), picks, own) for own in inflations]
            quantile = np.maximum(quantile, np.take(found[0].z, settled))
        reach = quantile[:, None] * np.sqrt(variance)
        bounds = expit(fitted - reach).ravel(), expit(fitted + reach).ravel()
    observed = Estimate.of(expit(fitted).ravel(), bounds)
    return np.repeat(settled, _POINTS), expit(curves.points[settled]).ravel(), observed


def _design(values: Array, knots: Array) -> Array:
    """Along a new last axis: a constant, the logit, and a cubic for each inner knot that is straight beyond the
    outer ones. The knots' last axis holds three inner ones and the last two."""
    *inner, before, last = np.moveaxis(knots, -1, 0)

    def cube(knot: Array) -> Array:
        past = (values - knot).clip(0)
        return np.asarray(past * past * past)

    second, third = cube(before) / (last - before), cube(last) / (last - before)
    bends = [(cube(knot) - second * (last - knot) + third * (before - knot)) / (last - inner[0]) ** 2 for knot in inner]
    return np.stack(np.broadcast_arrays(1.0, values, *bends), axis=-1)


class _Curves:
    """Every group's fit. With few outcomes, or where a spline does not settle, it has fewer knots or none.

    A cubic that a group goes without has the coefficient 0.
    """

    @quiet
    def __init__(self, cells: pl.DataFrame, groups: int) -> None:
        cells = cells.with_columns(pl.col("values") / pl.col("weight")).sort("g", "values", maintain_order=True)
        self.group, self.hit = cells["g"].to_numpy(), cells["hit"].to_numpy()
        self.weight, self.square, self.values = (
            cells[name].cast(pl.Float64).to_numpy() for name in ("weight", "square", "values")
        )
        self.starts = self.group.searchsorted(np.arange(groups + 1))
        self.totals = [np.bincount(self.group, self.weight * side, groups) for side in (self.hit, ~self.hit)]
        squares = [np.bincount(self.group, self.square * side, groups) for side in (self.hit, ~self.hit)]
        self.size = np.nan_to_num(np.square(self.totals) / squares).min(axis=0)
        self.running = np.append(0, np.cumsum(self.weight / np.sum(self.totals, axis=0)[self.group]))  # 1 for a group
        self.settled = np.zeros(groups, bool)
        self.knots = np.tile(np.arange(5.0), (groups, 1))  # any distinct ones do for a straight line
        self.coefficients, self.inverse = np.zeros((groups, 5)), np.zeros((groups, 5, 5))

        possible = (self.size > 1) & self._overlap()
        for least, places in _KNOTS.items():
            (chosen,) = (possible & (self.size >= least) & ~self.settled).nonzero()
            knots = self._quantiles(chosen, places)
            distinct = np.diff(knots, prepend=-np.inf) > 1e-9  # the means of tied scores differ by rounding
            for count in np.unique(distinct.sum(axis=1)):
                alike = distinct.sum(axis=1) == count
                self._fit(chosen[alike], knots[alike][distinct[alike]].reshape(alike.sum(), count))

        ends = np.zeros((groups, 2))
        ends[self.settled] = self._quantiles(np.flatnonzero(self.settled), [0.005, 0.995])
        self.points = np.linspace(ends[:, 0], ends[:, 1], _POINTS, axis=1)
        design = _design(self.points, self.knots[:, None])
        self.fitted, self.directions = np.einsum("gpi,gi->gp", design, self.coefficients), design @ self.inverse
        self.variance = self._variance()

    def _overlap(self) -> Array:
        """Where one threshold parts the classes, a steeper curve always fits better."""
        slot = 2 * self.group + self.hit
        lowest, highest = np.full((2, 2 * len(self.size)), [[np.inf], [-np.inf]])
        np.minimum.at(lowest, slot, self.values)
        np.maximum.at(highest, slot, self.values)
        return np.asarray((highest[1::2] > lowest[::2]) & (highest[::2] > lowest[1::2]))

    def _quantiles(self, chosen: Array, wanted: Sequence[float]) -> Array:
        """By chosen group and share."""
        firsts, lasts = self.starts[chosen, None], self.starts[chosen + 1, None] - 1
        reached = self.running[firsts] + np.array(wanted) - 1e-9  # so that rounding picks no cell
        return np.asarray(self.values[(self.running.searchsorted(reached) - 1).clip(firsts, lasts)])

    def _fit(self, chosen: Array, knots: Array) -> None:
        """Groups with as many distinct knots each."""
        terms = max(knots.shape[1], 2)
        if terms > 2:  # the last knot but one fills the places of any that are lacking
            self.knots[chosen] = knots[:, np.minimum(range(5), [terms - 2] * 4 + [terms - 1])]
        sides, among = [], np.isin(self.group, chosen)
        for hit in (True, False):
            (own,) = (among & (self.hit == hit)).nonzero()
            design = _design(self.values[own], self.knots[self.group[own]])
            starts = np.append(self.group[own].searchsorted(chosen), len(own))
            sides.append(Outcomes(hit, list(design.T[1:terms].copy()), 0.0, self.weight[own], self.square[own], starts))
        start = np.zeros((len(chosen), terms))
        start[:, 0] = np.log(self.totals[0] / self.totals[1])[chosen]
        found = newton(sides, start)
        settled = self.settled[chosen] = np.isfinite(found.coefficients).all(axis=1)
        self.coefficients[chosen[settled], :terms] = found.coefficients[settled]
        self.inverse[chosen[settled], :terms, :terms] = found.inverse[settled]

    def _variance(self) -> Array:
        """The sandwich is too small where few outcomes have happened, and the model's own variance then stands."""
        design = _design(self.values, self.knots[self.group])
        risks, variances = expit((design * self.coefficients[self.group]).sum(axis=1)), []
        for amount in (self.square * (self.hit - risks) ** 2, self.square * risks * (1 - risks)):
            scatter = np.empty(self.inverse.shape)
            for i, j in combinations_with_replacement(range(5), 2):
                products = amount * design[:, i] * design[:, j]
                scatter[:, i, j] = scatter[:, j, i] = np.bincount(self.group, products, len(scatter))
            variances.append((self.directions @ scatter * self.directions).sum(axis=2))
        return np.asarray(np.maximum(*variances))

    def influence(self, point: int, place: pl.Expr, hit: pl.Expr) -> Influence:
        """On the fit at one of the points, of a row that stands in the middle of its bin."""
        knots, coefficients, directions = self.knots, self.coefficients, self.directions[:, point]

        def at(group: Array, places: Array, hits: Array) -> Array:
            (numbers, bins), row = group_numbers([pl.Series("g", group), pl.Series("bin", places)])
            own = numbers.to_numpy()
            design = _design((bins.to_numpy() + 0.5) / _BINS, knots[own])
            risks, pulls = expit((design * coefficients[own]).sum(axis=1)), (design * directions[own]).sum(axis=1)
            return np.asarray((hits - risks.take(row)) * pulls.take(row))

        return Influence(at, [place, hit], discrete=True)
