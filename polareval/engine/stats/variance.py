"""The variance of any estimate: its influence, summed within each row or cluster, squared and added up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polareval.engine.reduce.view import GROUP, View, per_row
from polareval.engine.stats.intervals import Array, Noise, quiet
from polareval.engine.stats.significance import as_student


@dataclass(frozen=True, eq=False)
class Influence:
    """How far a unit of a row's weight moves an estimate. Over a group's rows it adds up to 0."""

    at: Callable[..., Array]  # from the rows' group numbers and the columns; it must hold no table
    columns: Sequence[pl.Expr]
    discrete: bool = False  # whether the columns are class numbers, by which rows can be tallied first
    corrected: bool = False  # whether it already holds a small sample's n / (n - 1)

    def __sub__(self, other: "Influence") -> "Influence":
        first, second, split = self.at, other.at, len(self.columns)

        def at(group: Array, *columns: Array) -> Array:
            return np.asarray(first(group, *columns[:split]) - second(group, *columns[split:]))

        return Influence(at, [*self.columns, *other.columns], self.discrete and other.discrete, self.corrected)


@dataclass(frozen=True, eq=False)
class Variance:
    """By group."""

    value: Array
    of_rows: Array  # what it would be if the rows were independent
    freedom: Array  # Satterthwaite's (1946): few where a few units carry all of it
    units: Array  # the effective number of rows, or of clusters


@dataclass(frozen=True, eq=False)
class _Sums:
    """Weighted influence added up in parts of the rows: itself, its size, its square and its fourth power."""

    plain: Array
    absolute: Array
    second: Array
    fourth: Array


@quiet
def unbiased(size: Array) -> Array:
    """The factor n / (n - 1) of a sample variance, or 0 where there are too few rows for one."""
    return np.where(size > 1 + 1e-9, size / (size - 1), 0)


def variances(view: View, influences: Sequence[Influence]) -> list[Variance]:
    """All in one pass over the rows, or two if only some are discrete."""
    found: dict[Influence, Variance] = {}
    for discrete, add_up in ((True, _over_cells), (False, _over_rows)):
        if chosen := [influence for influence in influences if influence.discrete == discrete]:
            parts, sums = add_up(view, chosen)
            finish = _Clusters(view, parts).variance if view.table.cluster else _Rows(view, parts).variance
            found |= {influence: finish(one, influence.corrected) for influence, one in zip(chosen, sums, strict=True)}
    return [found[influence] for influence in influences]


@quiet
def clustered(view: View, influences: Sequence[Influence], bases: Sequence[Influence | None], z: float) -> list[Noise]:
    """What clusters make of each interval: Student's quantile, and an inflation that is never under 1.

    Where no row pulls, as at a recall of 1, nothing shows how alike a cluster's rows are. They are then
    taken to be all alike, among the rows that the basis marks.
    """
    found = variances(view, influences)
    flat = [i for i, variance in enumerate(found) if not (variance.of_rows > 0).all()]
    everyone = Influence(lambda group: np.ones(len(group)), [], discrete=True)
    alike = dict(zip(flat, variances(view, [bases[i] or everyone for i in flat]), strict=True))
    noises = []
    for i, variance in enumerate(found):
        inflation = variance.value / variance.of_rows
        if i in alike:
            inflation = np.where(variance.of_rows > 0, inflation, alike[i].value / alike[i].of_rows)
        inflation = np.where(variance.units > 1 + 1e-9, np.fmax(inflation, 1), np.nan)
        noises.append(Noise(as_student(z, (variance.units - 1).clip(1)), inflation, variance.of_rows * inflation))
    return noises


def _by_cluster(view: View) -> dict[str, pl.Expr]:
    table = view.table
    return {} if table.cluster is None else {"cluster": table.rows.column(table.cluster)}


def _powers(view: View) -> dict[str, pl.Expr]:
    return {f"power{power}": view.sum(power=power).cast(pl.Float64) for power in (1, 2, 4)}


def tallied(view: View, influences: Sequence[Influence]) -> tuple[pl.DataFrame, list[list[Array]]]:
    """Sums of weights to the powers 1, 2 and 4 by group, cluster and class numbers, and each influence's columns."""
    distinct: list[pl.Expr] = []

    def name(column: pl.Expr) -> str:
        at = next((i for i, known in enumerate(distinct) if known is column or known.meta.eq(column)), len(distinct))
        distinct[at : at + 1] = [column]
        return f"class{at}"

    names = [list(map(name, influence.columns)) for influence in influences]
    classes = {f"class{i}": column for i, column in enumerate(distinct)}
    parts = view.totals(_powers(view), _by_cluster(view) | classes)
    codes = {name: parts[name].cast(pl.Int64).to_numpy() for name in classes}
    return parts, [[codes[name] for name in own] for own in names]


def _over_cells(view: View, influences: Sequence[Influence]) -> tuple[pl.DataFrame, Iterator[_Sums]]:
    parts, columns = tallied(view, influences)
    group, weight, square, fourth = (parts[name].to_numpy() for name in ("g", "power1", "power2", "power4"))
    pulls = (influence.at(group, *own) for influence, own in zip(influences, columns, strict=True))
    return parts, (_Sums(weight * p, weight * np.abs(p), square * p**2, fourth * (p**2) ** 2) for p in pulls)


def _over_rows(view: View, influences: Sequence[Influence]) -> tuple[pl.DataFrame, Iterator[_Sums]]:
    pulls = {f"__pull{i}": per_row(one.at, GROUP, *one.columns) for i, one in enumerate(influences)}
    sums, by = _powers(view), _by_cluster(view)
    for i, pull in enumerate(map(pl.col, pulls)):
        sums[f"second{i}"] = view.sum(pull * pull, 2)
        if by:
            sums |= {f"plain{i}": view.sum(pull), f"absolute{i}": view.sum(pull.abs())}
        else:
            sums[f"fourth{i}"] = view.sum((pull * pull) * (pull * pull), 4)
    parts = view.totals(sums, by, pulls)

    def column(name: str) -> Array:
        return parts[name].to_numpy() if name in sums else np.empty(0)

    kinds = ("plain", "absolute", "second", "fourth")
    return parts, (_Sums(*(column(f"{kind}{i}") for kind in kinds)) for i in range(len(pulls)))


class _Rows:
    """Each row is a unit."""

    def __init__(self, view: View, parts: pl.DataFrame) -> None:
        self.group, self.groups, self.sizes = parts["g"].to_numpy(), view.group_count, view.tally.sizes

    @quiet
    def variance(self, sums: _Sums, corrected: bool) -> Variance:
        second, fourth = (np.bincount(self.group, part, self.groups) for part in (sums.second, sums.fourth))
        value = second if corrected else second * unbiased(self.sizes)
        return Variance(value, value, 2 * second**2 / fourth, self.sizes)


class _Clusters:
    """Each cluster is a unit within each group. So is each row that has no id."""

    @quiet
    def __init__(self, view: View, parts: pl.DataFrame) -> None:
        self.groups, self.sizes = view.group_count, view.tally.sizes
        self.unit = parts.select(pl.struct("g", "cluster").rle_id()).to_series().to_numpy().astype(np.intp)
        firsts = np.flatnonzero(np.diff(self.unit, prepend=-1))
        self.group, self.loose = parts["g"].to_numpy()[firsts], parts["cluster"].is_null().to_numpy()[firsts]
        weight, square = (self._by_unit(parts[name].to_numpy()) for name in ("power1", "power2"))
        total = self._by_group(weight)
        self.leverage = np.where(self.loose, 0, weight / total[self.group])
        self.units = np.nan_to_num(total**2 / self._by_group(np.where(self.loose, square, weight**2)))

    @quiet
    def variance(self, sums: _Sums, corrected: bool) -> Variance:
        """A large cluster draws the estimate towards itself, which hides part of its pull.

        Dividing by 1 - leverage makes up for that (Bell and McCaffrey 2002). Where a few clusters hold all
        the rows that matter, such as the positives, their pulls cancel however alike the rows are. So each
        also counts as if its rows pulled one way, times its share of the pull, which vanishes with many.
        """
        plain, absolute, second = map(self._by_unit, (sums.plain, sums.absolute, sums.second))
        hidden = np.nan_to_num(absolute**2 / self._by_group(absolute)[self.group])
        squares = np.where(self.loose, second, plain**2 / (1 - self.leverage) + hidden**2)
        value = self._by_group(squares)
        scatter = self._by_group(np.where(self.loose, 0, squares**2)) - value**2 / np.bincount(
            self.group, None, self.groups
        )
        freedom = np.where(scatter > 0, np.minimum(2 * value**2 / scatter, self.units - 1), self.units - 1).clip(1)
        of_rows = self._by_group(second) * (1 if corrected else unbiased(self.sizes))
        return Variance(np.where(self.units > 1 + 1e-9, value, np.nan), of_rows, freedom, self.units)

    def _by_unit(self, amounts: Array) -> Array:
        return np.bincount(self.unit, amounts, len(self.group))

    def _by_group(self, amounts: Array) -> Array:
        return np.bincount(self.group, amounts, self.groups)
