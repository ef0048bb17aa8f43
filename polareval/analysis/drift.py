"""How far scores have moved from a reference: the population stability index, which needs no labels."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polareval.engine.reduce import grid
from polareval.engine.reduce.sweep import sweep_over
from polareval.engine.reduce.view import View
from polareval.engine.stats.intervals import Array

_DECILES = np.arange(1, 10) / 10


@dataclass(frozen=True)
class Profile:
    """All that the index needs of a reference, small enough to store."""

    deciles: list[float]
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

    def profile(self) -> Profile:
        deciles = self.values[self.below[:-1].searchsorted(_DECILES + 1e-12, "right") - 1].tolist()
        return Profile(deciles, self._shares(deciles).tolist(), self.size)

    def drift_from(self, reference: Profile) -> Drift:
        """The sum over bins of (now - then) * ln(now / then). A bin that one side lacks holds half a row."""
        now, then = self._shares(reference.deciles), np.array(reference.shares)
        used = (now > 0) | (then > 0)
        now = np.where(now > 0, now, np.minimum(0.5 / self.size, then))[used]
        then = np.where(then > 0, then, 0.5 / reference.size)[used]
        psi = float((now - then) @ np.log(now / then))
        return Drift(psi, psi / (1 / self.size + 1 / reference.size), int(used.sum()) - 1)

    def _shares(self, deciles: list[float]) -> Array:
        """Bins start at each decile. A score so common that it is two deciles is a bin by itself."""
        values, cuts = self.values, np.array(deciles, self.values.dtype)
        if self.on_grid:
            values, cuts = grid.cells(values), grid.cells(cuts)
        distinct, times = np.unique(deciles, return_counts=True)
        cuts = cuts[np.searchsorted(deciles, distinct)]
        places = [
            values.searchsorted(cuts),
            values.searchsorted(cuts[times > 1], "right"),
            np.array([0, len(values)]),
        ]
        ends: Array = self.below[np.sort(np.concatenate(places))]
        return np.diff(ends)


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
        groups.append(Scores(values, 1 - above / total, total**2 / squares, view.table.approximate) if total else None)
    return groups
