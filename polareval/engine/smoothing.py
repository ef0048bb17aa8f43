"""A smooth calibration curve: a logistic fit on a restricted cubic spline of the risk's logit (Harrell 2015)."""

import numpy as np
import polars as pl

from polareval.engine.reduce.view import View
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Estimate, quiet
from polareval.engine.stats.logistic import Outcomes, expit, logit, newton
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
    curves = {group: _Curve(part) for (group,), part in cells.partition_by("g", as_dict=True).items()}
    curves = {group: curve for group, curve in curves.items() if curve.settled}
    groups = np.repeat(list(curves), _POINTS).astype(int)
    points, fitted, variance, size = (
        np.ravel([getattr(curve, part) for curve in curves.values()])
        for part in ("points", "fitted", "variance", "size")
    )
    bounds, z = None, view.table.z
    if z is not None and curves:
        quantile = as_student(z, np.repeat(2 * size, _POINTS))
        if view.table.cluster:
            picks = np.linspace(0, _POINTS - 1, _MEASURED).round().astype(int)
            found = clustered(view, [_influence(curves, i, place, hit) for i in picks], [None] * _MEASURED, z)
            inflations = np.array([noise.inflation for noise in found]).T[list(curves)]
            variance = variance * np.ravel([np.interp(range(_POINTS), picks, own) for own in inflations])
            quantile = np.maximum(quantile, np.take(found[0].z, groups))
        bounds = expit(fitted - quantile * np.sqrt(variance)), expit(fitted + quantile * np.sqrt(variance))
    return groups, expit(points), Estimate.of(expit(fitted), bounds)


class _Curve:
    """One group's fit. With few outcomes, or where a spline does not settle, it has fewer knots or none."""

    @quiet
    def __init__(self, cells: pl.DataFrame) -> None:
        weight, square, sums = (cells[name].cast(pl.Float64).to_numpy() for name in ("weight", "square", "values"))
        hit, values = cells["hit"].to_numpy(), sums / weight
        order = values.argsort()
        shares = weight[order].cumsum() / weight.sum()

        def quantiles(wanted: list[float]) -> Array:
            return np.unique(values[order][shares.searchsorted(wanted).clip(max=len(order) - 1)])

        self.size = min(np.nan_to_num(weight[side].sum() ** 2 / square[side].sum()) for side in (hit, ~hit))
        ends = quantiles([0.005, 0.995])
        self.points, self.settled = np.linspace(ends[0], ends[-1], _POINTS), False
        overlap = (
            self.size > 1 and min(values[hit].max() - values[~hit].min(), values[~hit].max() - values[hit].min()) > 0
        )
        for least, places in _KNOTS.items():
            if overlap and self.size >= least and not self.settled:
                self.knots = quantiles(places)
                self._fit(values, hit, weight, square)

    def design(self, values: Array) -> Array:
        """By row: a constant, the logit, and a cubic for each knot but two, which is straight beyond the outer ones."""
        columns = [np.ones(len(values)), values]
        if len(self.knots) >= 3:
            *inner, before, last = self.knots
            for knot in inner:
                cubes = [(values - at).clip(0) ** 3 for at in (knot, before, last)]
                bend = cubes[0] - (cubes[1] * (last - knot) - cubes[2] * (before - knot)) / (last - before)
                columns.append(bend / (last - inner[0]) ** 2)
        return np.column_stack(columns)

    def _fit(self, values: Array, hit: Array, weight: Array, square: Array) -> None:
        design = self.design(values)
        sides = [
            Outcomes(side is hit, list(design[side, 1:].T), 0.0, weight[side], square[side], np.array([0, side.sum()]))
            for side in (hit, ~hit)
        ]
        start = np.zeros((1, design.shape[1]))
        start[0, 0] = logit(weight[hit].sum() / weight.sum())
        found = newton(sides, start)
        (self.coefficients,), (inverse,) = found.coefficients, found.inverse
        self.settled = bool(np.isfinite(self.coefficients).all())
        self.fitted, self.directions = self.design(self.points) @ self.coefficients, self.design(self.points) @ inverse
        risks, pulls = expit(design @ self.coefficients), (design @ self.directions.T) ** 2
        # The sandwich is too small where few outcomes have happened, and the model's own variance then stands.
        self.variance = np.maximum((square * (hit - risks) ** 2) @ pulls, (square * risks * (1 - risks)) @ pulls)


def _influence(curves: dict[int, _Curve], point: int, place: pl.Expr, hit: pl.Expr) -> Influence:
    def at(group: Array, places: Array, hits: Array) -> Array:
        pulls = np.zeros(len(group))
        for number, curve in curves.items():
            rows = np.flatnonzero(group == number)
            if not len(rows):
                continue
            lowest = int(places[rows].min())
            design = curve.design((np.arange(lowest, places[rows].max() + 1) + 0.5) / _BINS)
            risks, pull = (
                np.take(part, places[rows] - lowest)
                for part in (expit(design @ curve.coefficients), design @ curve.directions[point])
            )
            pulls[rows] = (hits[rows] - risks) * pull
        return pulls

    return Influence(at, [place, hit], discrete=True)
