"""The variance of any estimate: its influence, summed within each row or cluster, squared and added up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from polareval.engine.reduce.sides import per_member
from polareval.engine.reduce.threads import in_parallel
from polareval.engine.reduce.view import View
from polareval.engine.stats.influence import Influence, Sums, Units, added_up
from polareval.engine.stats.intervals import Array, Noise, quiet
from polareval.engine.stats.significance import as_student


@dataclass(frozen=True, eq=False)
class Variance:
    """By group."""

    value: Array
    of_rows: Array  # what it would be if the rows were independent
    freedom: Array  # Satterthwaite's (1946): few where a few units carry all of it
    units: Array  # the effective number of rows, or of clusters
    carriers: Array  # and of those that hold the pull
    if_alike: Array | float = 1.0  # the inflation if the rows of a cluster all pulled one way


@quiet
def unbiased(size: Array) -> Array:
    """The factor n / (n - 1) of a sample variance, or 0 where there are too few rows for one."""
    return np.where(size > 1 + 1e-9, size / (size - 1), 0)


def variances(view: View, influences: Sequence[Influence]) -> list[Variance]:
    found: dict[Influence, Variance] = {}
    for chosen, (units, sums_of) in added_up(view, influences):
        found |= zip(chosen, _finished(view, chosen, units, sums_of), strict=True)
    return [found[influence] for influence in influences]


def _finished(view: View, chosen: Sequence[Influence], units: Units, sums_of: Callable[[int], Sums]) -> list[Variance]:
    finish = (_Clusters if view.table.cluster else _Rows)(view, units).variance
    return in_parallel(
        quiet(lambda i: finish(sums_of(i), chosen[i].corrected)), range(len(chosen)), 4 * len(units.group)
    )


@quiet
def clustered(view: View, influences: Sequence[Influence], bases: Sequence[Influence | None], z: float) -> list[Noise]:
    """What clusters make of each interval: Student's quantile, and an inflation that is never under 1.

    A basis marks the rows that an estimate rests on, such as the rarer class. The fewer clusters hold them,
    the less is known of how alike they are, and the nearer the inflation goes to that of rows all alike.
    Where no row pulls, as at a recall of 1, it goes all the way.
    """
    found = variances(view, influences)
    everyone = Influence(lambda group: np.ones(len(group)), [], discrete=True)
    marks = {i: bases[i] or everyone for i, own in enumerate(found) if bases[i] or not (own.of_rows > 0).all()}
    marked, noises = dict(zip(marks, variances(view, list(marks.values())), strict=True)), []
    for i, variance in enumerate(found):
        basis, quantile = marked.get(i, variance), as_student(z, (variance.units - 1).clip(1))
        seen = np.fmax(variance.value / variance.of_rows, 1)
        doubt = (as_student(z, (basis.carriers - 1).clip(0.1)) / quantile) ** 2
        inflation = np.where(
            variance.of_rows > 0, np.fmax(seen, np.minimum(seen * doubt, basis.if_alike)), basis.if_alike
        )
        inflation = np.where(variance.units > 1 + 1e-9, np.fmax(inflation, 1), np.nan)
        noises.append(Noise(quantile, inflation, variance.of_rows * inflation))
    return noises


class _Rows:
    """Each row is a unit."""

    def __init__(self, view: View, units: Units) -> None:
        self.group, self.groups, self.sizes = units.group, view.group_count, view.tally.sizes

    @quiet
    def variance(self, sums: Sums, corrected: bool) -> Variance:
        second, fourth = (np.bincount(self.group, part, self.groups) for part in (sums.second, sums.fourth))
        value = second if corrected else second * unbiased(self.sizes)
        return Variance(value, value, 2 * second**2 / fourth, self.sizes, self.sizes)


class _Clusters:
    """Each cluster is a unit within each group. So is each row that has no id."""

    @quiet
    def __init__(self, view: View, units: Units) -> None:
        self.sizes, self.loose = view.tally.sizes, np.flatnonzero(units.loose)
        self.starts = units.group.searchsorted(np.arange(view.group_count + 1))
        total, squares = self._by_group(units.weight), units.weight**2.0
        self.stretch = 1 / (1 - units.weight / per_member(total, self.starts))  # 1 over 1 - leverage
        squares[self.loose] = units.square[self.loose]
        self.units = np.nan_to_num(total**2 / self._by_group(squares))

    @quiet
    def variance(self, sums: Sums, corrected: bool) -> Variance:
        """A large cluster draws the estimate towards itself, which hides part of its pull.

        Dividing by 1 - leverage makes up for that (Bell and McCaffrey 2002). Where a few clusters hold all
        the rows that matter, such as the positives, their pulls cancel however alike the rows are. So each
        also counts as if its rows pulled one way, times its share of the pull, which vanishes with many.
        """
        loose, one_way = self.loose, sums.absolute**2
        absolute, second = self._by_group(sums.absolute), self._by_group(sums.second)
        hidden = one_way * per_member(np.nan_to_num(1 / absolute, posinf=0), self.starts)
        squares = sums.plain**2 * self.stretch + hidden**2
        squares[loose] = one_way[loose] = sums.second[loose]
        value = self._by_group(squares)
        squares[loose] = 0
        scatter = self._by_group(squares**2) - value**2 / np.diff(self.starts)
        freedom = np.where(scatter > 0, np.minimum(2 * value**2 / scatter, self.units - 1), self.units - 1).clip(1)
        of_rows, alike = second * (1 if corrected else unbiased(self.sizes)), self._by_group(one_way)
        value = np.where(self.units > 1 + 1e-9, value, np.nan)
        return Variance(value, of_rows, freedom, self.units, absolute**2 / alike, alike / second)

    def _by_group(self, amounts: Array) -> Array:
        """The units of a group lie together."""
        sums, filled = np.zeros(len(self.sizes)), np.diff(self.starts) > 0
        sums[filled] = np.add.reduceat(amounts, self.starts[:-1][filled])
        return sums
