"""Formulas over confusion counts, and the traits that trying one on a few tables reveals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TypeAlias

import numpy as np
import polars as pl

from polareval.engine.metrics.base import ANY, SIGNED, UNBOUNDED, UNIT
from polareval.engine.stats.intervals import Array, Limits, quiet
from polareval.engine.stats.two_by_two import CELLS, TwoByTwo


@dataclass(frozen=True, eq=False)
class Counts:
    """One class against the rest, as Float64 Polars expressions. With weights, sums of weights."""

    tp: pl.Expr
    fp: pl.Expr
    fn: pl.Expr
    tn: pl.Expr
    threshold: pl.Expr  # NaN where predictions come from none
    # For formulas that pool the classes.
    commonest: pl.Expr  # true for the one class with the most rows
    many: pl.Expr  # whether there are three or more classes
    is_class: pl.Expr  # false for the predictions that are no class, which are counted like one

    @property
    def positives(self) -> pl.Expr:
        return self.tp + self.fn

    @property
    def negatives(self) -> pl.Expr:
        return self.fp + self.tn

    @property
    def selected(self) -> pl.Expr:
        return self.tp + self.fp

    @property
    def rejected(self) -> pl.Expr:
        return self.fn + self.tn

    @property
    def total(self) -> pl.Expr:
        return self.positives + self.negatives

    @classmethod
    def of_two(cls, tp: pl.Expr, fp: pl.Expr, fn: pl.Expr, tn: pl.Expr) -> "Counts":
        return cls(tp, fp, fn, tn, pl.col("threshold"), tp + fn >= fp + tn, pl.lit(False), pl.lit(True))

    def other(self) -> "Counts":
        """The same two-class table, seen from the other class."""
        return replace(self, tp=self.tn, fp=self.fn, fn=self.fp, tn=self.tp, commonest=~self.commonest)


Formula: TypeAlias = Callable[[Counts], pl.Expr]
TWO = Counts.of_two(*map(pl.col, CELLS))
_TABLES = np.array([[31, 13, 7, 53], [5, 40, 9, 900], [700, 30, 90, 60], [20, 25, 30, 35]], float).T


def only(condition: pl.Expr, term: pl.Expr | float) -> pl.Expr:
    return pl.when(condition).then(term).otherwise(0.0)


@dataclass(frozen=True, eq=False)
class Probe:
    expression: pl.Expr

    def _on(self, cells: Array, threshold: Array | float = 0.2) -> Array:
        return TwoByTwo(list(cells), None, threshold).values(self.expression)[0]

    def _changes(self, cells: Array) -> bool:
        return not np.allclose(self._on(cells), self._on(_TABLES), rtol=1e-9, atol=0, equal_nan=True)

    @cached_property
    def is_total(self) -> bool:
        return self._changes(2 * _TABLES)

    @cached_property
    def moves_with_prevalence(self) -> bool:
        return self._changes(_TABLES * [[3], [1], [3], [1]])

    @cached_property
    def needs_threshold(self) -> bool:
        return self._changes(_TABLES + np.array([[2], [3], [-2], [-3]]))

    @cached_property
    def needs_labels(self) -> bool:
        return self._changes(_TABLES + np.array([[2], [-2], [3], [-3]]))

    @cached_property
    @quiet
    def higher_is_better(self) -> bool | None:
        """Whether it rises, or falls, whenever a miss or a false alarm is put right; otherwise None."""
        mended = [self._on(_TABLES + np.array(change)[:, None]) for change in ([1, 0, -1, 0], [0, -1, 0, 1])]
        gains = np.array(mended) - self._on(_TABLES)
        rises, falls = bool((gains > 1e-12).any()), bool((gains < -1e-12).any())
        return None if rises == falls else rises

    @cached_property
    def limits(self) -> Limits:
        """The narrowest usual range that holds its values on tables from empty to huge."""
        values = self._on(np.array(list(product([0, 1, 7, 1e4, 1e12], repeat=4))).T)
        least, most = np.fmin.reduce(values) + 1e-9, np.fmax.reduce(values) - 1e-9
        return next((limits for limits in (UNIT, SIGNED, UNBOUNDED) if limits[0] <= least and most <= limits[1]), ANY)

    @quiet
    def peaks_at_an_end(self, sign: int) -> bool:
        """Whether its best threshold is the highest or lowest, even for a model that is nearly perfect."""
        cuts = np.linspace(-6, 6, 49)
        recall, alarms = (np.cumsum(np.exp(-2 * (np.append(cuts, 7) - mean) ** 2)[::-1])[::-1] for mean in (1.5, -1.5))
        recall, alarms = recall[1:] / recall[0], alarms[1:] / alarms[0]
        cells = 1e6 * np.array([recall, 2 * alarms, 1 - recall, 2 * (1 - alarms)])
        merit = sign * self._on(cells, 1 / (1 + np.exp(-cuts)))
        best = np.fmax.reduce(merit)
        return bool(np.fmax.reduce(merit[np.abs(cuts) >= 3]) >= best - 1e-12 * abs(best)) or bool(np.isinf(best))
