"""Many two-by-two tables at once, and the value, slopes and interval of any formula over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polareval.engine.stats import intervals
from polareval.engine.stats.intervals import Array, Bounds, Noise, quiet

CELLS = ("tp", "fp", "fn", "tn")
STEP = 1e-6


def evaluated(columns: dict[str, Array], formulas: Sequence[pl.Expr]) -> list[Array]:
    """Each formula's values over columns of one shape, with NaN for null."""
    shape = next(iter(columns.values())).shape
    frame = pl.DataFrame([pl.Series(name, values.ravel()) for name, values in columns.items()])
    named = [formula.alias(str(i)) for i, formula in enumerate(formulas)]
    found = frame.lazy().with_columns_seq(named).collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())
    return [column.to_numpy().reshape(shape) for column in found.get_columns()[frame.width :]]


@quiet
def nudged(cells: Array, row: Array) -> tuple[Array, Array]:
    """The tables, then with a little more in each cell in turn, then with a whole row more; and those steps."""
    steps = np.concatenate([STEP * np.where(cells > 0, cells, row), np.broadcast_to(row, cells.shape)])
    moved = np.repeat(cells[:, None], 9, axis=1)
    for i, step in enumerate(steps):
        moved[i % 4, i + 1] += step
    return moved, steps


@quiet
def slopes_from(changes: Array, steps: Array, cells: Array) -> Array:
    """A formula's slope in each cell, from its changes over the steps of `nudged`.

    A formula may jump where a count leaves zero, and a whole row's effect is taken there.
    """
    little, whole = np.split(np.nan_to_num(changes / steps, posinf=0, neginf=0), 2, axis=-2)
    return np.where((cells == 0) & (np.abs(little) > 10 * np.abs(whole)), whole, little)


@dataclass(frozen=True, eq=False)
class TwoByTwo:
    cells: Sequence[Array]  # tp, fp, fn and tn
    squares: Sequence[Array] | None = None  # the same sums of squared weights; None without weights
    threshold: Array | float = np.nan
    rows: Array | None = None  # with weights, how many rows each table holds

    @classmethod
    def of_shares(cls, total: Array, shares: Sequence[Array], threshold: Array | float) -> "TwoByTwo":
        """From prevalence, recall and false positive rate."""
        prevalence, recall, alarms = shares
        positives, negatives = total * prevalence, total * (1 - prevalence)
        cells = [positives * recall, negatives * alarms, positives * (1 - recall), negatives * (1 - alarms)]
        return cls(cells, None, threshold)

    @cached_property
    def total(self) -> Array:
        return np.asarray(sum(self.cells))

    @cached_property
    def size(self) -> Array:
        return self.size_of(range(4))

    @quiet
    def size_of(self, chosen: Sequence[int]) -> Array:
        """Kish's effective number of rows in some of the cells."""
        weight = np.asarray(sum(self.cells[cell] for cell in chosen))
        if self.squares is None:
            return weight
        return np.where(weight > 0, weight**2 / sum(self.squares[cell] for cell in chosen), 0)

    def values(self, *formulas: pl.Expr) -> list[Array]:
        columns = dict(zip(CELLS, self.cells, strict=True))
        return evaluated(columns | {"threshold": np.broadcast_to(self.threshold, self.cells[0].shape)}, formulas)

    @quiet
    def share(self, hits: Sequence[int], out_of: Sequence[int]) -> Bounds:
        """Some cells as a share of others, and the effective number of rows behind that."""
        top, bottom = (sum(self.cells[cell] for cell in chosen) for chosen in (hits, out_of))
        if self.squares is None:
            return np.asarray(top / bottom), np.asarray(bottom)
        squares = [np.asarray(sum(self.squares[cell] for cell in chosen)) for chosen in (hits, out_of)]
        return np.asarray(top / bottom), intervals.effective_size(np.asarray(top), np.asarray(bottom), *squares)

    @cached_property
    def three_shares(self) -> list[Bounds]:
        """Prevalence, recall and false positive rate, which are independent, each with its number of rows."""
        shares = [self.share([0, 2], range(4)), self.share([0], [0, 2]), self.share([1], [1, 3])]
        # Nothing is known of a class with no rows, so its share stands in the middle.
        return [(np.where(np.isnan(share), 0.5, share), size) for share, size in shares]

    @quiet
    def slopes(self, *formulas: pl.Expr) -> list[Array]:
        """How each formula moves with a unit of weight in each cell, at a fixed total."""
        cells = np.array(self.cells)
        moved, steps = nudged(cells, self.total / self.size)
        values = np.array(TwoByTwo(list(moved), None, self.threshold).values(*formulas))
        slopes = slopes_from(values[:, 1:] - values[:, :1], steps, cells)
        return list(np.nan_to_num(slopes - (slopes * cells).sum(axis=1, keepdims=True) / self.total))

    @quiet
    def moves(self, noise: Noise) -> "TwoByTwo":
        """The tables that `recovered` needs: each of the three shares at either bound, the total likewise,
        and last each empty cell with as many rows as it could be hiding."""
        shares = np.array([share for share, _ in self.three_shares])
        moved = np.repeat(shares[:, None], 8, axis=1)
        for i, (share, size) in enumerate(self.three_shares):
            moved[i, 2 * i : 2 * i + 2] = noise.around(share, size)
        totals = np.repeat(self.total[None], 8, axis=0)
        if self.rows is not None:  # so many rows do not always weigh the same
            reach = noise.z * np.sqrt((1 / self.size - 1 / self.rows).clip(0) * noise.inflation)
            totals[6:] *= np.exp([-reach, reach])
        stack = np.array(TwoByTwo.of_shares(totals, list(moved), self.threshold).cells)
        cells = np.array(self.cells)
        if not cells.all():
            hidden = noise.around(np.zeros_like(self.size), self.size)[1] * (cells == 0)
            filled = cells[:, None] * (1 - hidden) + np.eye(4)[:, :, None] * hidden * self.total
            stack = np.concatenate([stack, filled], axis=1)
        return TwoByTwo(list(stack), None, self.threshold)


@quiet
def recovered(value: Array, moved: Array) -> Bounds:
    """Zou and Donner's (2008) method of variance estimates recovery, from a formula's values on moved tables.

    Up to four independent parts each move to both bounds, and the falls and the rises add in squares.
    The interval also holds the value of any further table.
    """
    lows, highs = np.fmin(moved[0:8:2], moved[1:8:2]), np.fmax(moved[0:8:2], moved[1:8:2])
    fall = np.sqrt((np.fmax(value - lows, 0) ** 2).sum(axis=0))
    rise = np.sqrt((np.fmax(highs - value, 0) ** 2).sum(axis=0))
    lower, upper = np.where(np.isposinf(value), np.fmin.reduce(lows), value - fall), value + rise
    for further in moved[8:]:
        lower, upper = np.where(further < lower, further, lower), np.where(further > upper, further, upper)
    return lower, upper
