"""How far scores have moved from a reference: the population stability index, which needs no labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polareval.engine.reduce import grid
from polareval.engine.reduce.sweep import sweep_over
from polareval.engine.reduce.view import View
from polareval.engine.stats.intervals import Array, quiet

_DECILES = np.arange(1, 10) / 10
# Deciles alone cannot see a few rows in a hundred leave for the far end, which is where decisions are made.
_WITH_TAILS = np.array([0.001, 0.01, *_DECILES, 0.99, 0.999])


@dataclass(frozen=True)
class Profile:
    """All that the index needs of a reference, small enough to store."""

    cuts: list[float]
    shares: list[float]  # of each bin
    size: float  # Kish's effective number of rows


@dataclass(frozen=True)
class Drift:
    psi: float
    statistic: float
    freedom: int

    @property
    def p_value(self) -> float:
        """The chance of so high an index from sampling alone, under which it is a scaled chi-square."""
        from scipy.special import chdtrc

        return float(chdtrc(self.freedom, self.statistic)) if self.freedom else 1.0


@dataclass(frozen=True, eq=False)
class Scores:
    """One group's scores in ascending order, with the share of the weight that lies below each."""

    values: Array
    below: Array  # ends with 1, for all of them
    size: float
    on_grid: bool
    even: bool = False  # whether all rows have the same weight

    @classmethod
    def pooled(cls, parts: Sequence["Scores"]) -> "Scores":
        """Several groups as one, each counting by its size."""
        values, size = np.concatenate([part.values for part in parts]), sum(part.size for part in parts)
        if all(part.even for part in parts):
            return cls(np.sort(values), np.linspace(0, 1, len(values) + 1), size, parts[0].on_grid, even=True)
        order = values.argsort()
        weights = np.concatenate([np.diff(part.below) * part.size / size for part in parts])
        return cls(values[order], np.append(0, weights[order].cumsum()), size, parts[0].on_grid)

    def profile(self, *, tails: bool = False) -> Profile:
        """In tenths; with `tails`, the outer hundredths and thousandths are bins too."""
        quantiles = _WITH_TAILS if tails else _DECILES
        cuts = self.values[self.below[:-1].searchsorted(quantiles + 1e-12, "right") - 1].tolist()
        return Profile(cuts, shares_of([self], cuts)[0].tolist(), float(self.size))

    def drift_from(self, reference: Profile) -> Drift:
        now, then = shares_of([self], reference.cuts)[0], np.array(reference.shares)
        psi = float(stability_index(now, then, np.array(self.size), np.array(reference.size)))
        return Drift(psi, psi / (1 / self.size + 1 / reference.size), int(((now > 0) | (then > 0)).sum()) - 1)


def shares_of(groups: Sequence[Scores], cuts: Sequence[float]) -> Array:
    """A row of shares for each group. Bins start at each cut, and a score that is two cuts is a bin by itself."""
    distinct, times = np.unique(cuts, return_counts=True)
    placed = grid.cells if groups[0].on_grid else np.asarray
    starts = placed(distinct.astype(groups[0].values.dtype))
    edges = np.sort(np.append(starts, np.nextafter(starts[times > 1], np.inf)))
    ends = [group.below[placed(group.values).searchsorted(edges)] for group in groups]
    return np.diff(ends, prepend=0, append=1).round(12)


@quiet
def stability_index(now: Array, then: Array, now_size: Array, then_size: Array) -> Array:
    """The sum along the last axis of (now - then) * ln(now / then). A bin that one side lacks holds half a row."""
    used = (now > 0) | (then > 0)
    now = np.where(now > 0, now, np.minimum(0.5 / now_size[..., None], then))
    then = np.where(then > 0, then, 0.5 / then_size[..., None])
    return np.asarray(np.where(used, (now - then) * np.log(now / then), 0).sum(axis=-1))


def scores_by_group(view: View, score: pl.Expr) -> list[Scores | None]:
    """A model's scores in each group of the view, whatever their labels; None where no row has weight."""
    side = sweep_over(view, [(score, score.is_not_null())]).positives
    groups: list[Scores | None] = []
    for start, end, total, squares in zip(
        side.starts, side.starts[1:], side.total(), side.total(squared=True), strict=False
    ):
        squares = total if side.squares is None else squares
        above = np.arange(end - start)[::-1] if side.weights is None else side.weights[start:end]
        values = side.scores[start : end - 1]
        exact = not view.table.approximate
        even = exact and side.weights is None
        groups.append(Scores(values, 1 - above / total, total**2 / squares, not exact, even) if total else None)
    return groups
