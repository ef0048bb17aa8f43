"""Count metrics and their intervals on many two-by-two tables at once."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from polareval.engine import intervals
from polareval.engine.intervals import Array, Binomial, Bounds, Estimate, quiet
from polareval.engine.metric import CELLS, TWO, Metric


def evaluated(frame: pl.DataFrame, formulas: Sequence[pl.Expr]) -> list[Array]:
    """Each formula's values over the frame, with NaN for null."""
    named = [formula.alias(str(i)) for i, formula in enumerate(formulas)]
    return [column.to_numpy() for column in frame.with_columns(named).get_columns()[frame.width :]]


def as_frame(cells: Array | Sequence[Array]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, cell.ravel()) for name, cell in zip(CELLS, cells, strict=True)])


class TwoByTwo:
    """Tables given as their tp, fp, fn and tn, and the same four sums of squared weights."""

    def __init__(self, cells: Sequence[Array], squares: Sequence[Array] | None) -> None:
        self.cells, self.squares = cells, squares  # None without weights
        self.frame = as_frame(cells)

    def values(self, metric: Metric) -> Array:
        return evaluated(self.frame, [metric.expression])[0]

    def estimate(self, metric: Metric, z: float | None, binomial: Binomial = intervals.wilson) -> Estimate:
        value = self.values(metric)
        bounds: Bounds | None
        if z is None or metric.interval == "none":
            bounds = None
        elif metric.interval == "wilson":
            bounds = binomial(*self._shares(metric)[0], z)
        elif metric.interval == "log":
            top, bottom = self._shares(metric)
            bounds = intervals.log_ratio(top, bottom, z)
        else:
            bounds = self._mover(metric, value, z, binomial)
        return Estimate.of(value, bounds, metric.limits)

    def _shares(self, metric: Metric) -> list[Bounds]:
        formulas = [part(TWO) for part in metric.parts]
        sums = evaluated(self.frame, formulas)
        squares = None if self.squares is None else evaluated(as_frame(self.squares), formulas)
        return [_share(sums[i : i + 2], squares and squares[i : i + 2]) for i in range(0, len(sums), 2)]

    @quiet
    def _mover(self, metric: Metric, value: Array, z: float, binomial: Binomial) -> Bounds:
        """Zou and Donner's (2008) method of variance estimates recovery, for any formula.

        A table is three independent shares. Each moves to its Wilson bounds in turn, and the falls
        and the rises of the formula add in squares. An empty cell thus still gives a real interval.
        """
        total, shares = self._three_shares
        fall, rise, least = np.zeros_like(value), np.zeros_like(value), value
        for moved, (share, size) in enumerate(shares):
            ends = []
            for bound in binomial(share, size, z):
                prevalence, recall, alarms = (bound if i == moved else shares[i][0] for i in range(3))
                positives, negatives = total * prevalence, total * (1 - prevalence)
                cells = [
                    positives * recall,
                    negatives * alarms,
                    positives * (1 - recall),
                    negatives * (1 - alarms),
                ]
                ends.append(evaluated(as_frame(cells), [metric.expression])[0])
            least = np.fmin(least, np.fmin(*ends))
            fall += np.fmax(value - np.fmin(*ends), 0) ** 2
            rise += np.fmax(np.fmax(*ends) - value, 0) ** 2
        return np.where(np.isposinf(value), least, value - np.sqrt(fall)), value + np.sqrt(rise)

    @cached_property
    def _three_shares(self) -> tuple[Array, list[Bounds]]:
        def pairs(tp: Array, fp: Array, fn: Array, tn: Array) -> list[list[Array]]:
            return [[tp + fn, tp + fn + fp + tn], [tp, tp + fn], [fp, fp + tn]]

        sums = pairs(*self.cells)
        squares = [None] * 3 if self.squares is None else pairs(*self.squares)
        shares = [_share(amounts, squared) for amounts, squared in zip(sums, squares, strict=True)]
        # Nothing is known of a class with no rows, so its share stands in the middle.
        return sums[0][1], [(np.where(np.isnan(share), 0.5, share), size) for share, size in shares]


@quiet
def _share(sums: Sequence[Array], squares: Sequence[Array] | None) -> Bounds:
    hits, out_of = sums
    return hits / out_of, intervals.effective_size(hits, out_of, *squares) if squares else out_of
