"""One model's rows in groups: the place where rows are added up."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import methodcaller
from typing import TypeVar

import numpy as np
import polars as pl

from polareval.engine.reduce.counting import counted
from polareval.engine.reduce.groups import GROUP, NARROW_GROUP, group_numbers
from polareval.engine.reduce.sides import as_array, spans
from polareval.engine.reduce.tally import Tally
from polareval.engine.stats.intervals import Array
from polareval.inputs.cache import Cache
from polareval.inputs.rows import Rows, with_series
from polareval.inputs.survey import totals
from polareval.inputs.table import Model, Table

T = TypeVar("T")


def per_row(function: Callable[..., Array], *columns: pl.Expr, dtype: type[pl.DataType] = pl.Float64) -> pl.Expr:
    """A NumPy function of some columns, as an expression that streams."""

    def run(batch: Sequence[pl.Series]) -> pl.Series:
        return pl.Series(function(*map(as_array, batch)), dtype=dtype)

    return pl.map_batches(columns, run, return_dtype=dtype, is_elementwise=True)


@dataclass(frozen=True, eq=False)
class View:
    """Groups are numbered in ascending order of their keys, null last."""

    table: Table
    model: Model
    by: Sequence[pl.Expr] = ()
    name: Hashable | None = ()  # for these keys, under which the model keeps what is worked out; None keeps nothing
    in_folds: bool = False  # whether each group lies within one fold
    scale: pl.Expr | None = None  # a further factor of each row's weight, which may use `GROUP`
    unscaled: "View | None" = None

    @cached_property
    def keys(self) -> dict[str, pl.Expr]:
        return {f"key{i}": key for i, key in enumerate(self.by)}

    @cached_property
    def weight(self) -> pl.Expr | None:
        factors = [factor for factor in (self.table.row_weight, self.scale) if factor is not None]
        return reduce(operator.mul, factors) if factors else None

    @property
    def count(self) -> pl.Expr | None:
        """A row that cross-validation tests several times counts for a fraction, except within one fold."""
        return None if self.in_folds and self.table.repeated else self.table.row_count

    @cached_property
    def cache(self) -> Cache:
        return Cache() if self.name is None else self.model.cache

    def remembered(self, what: Hashable, make: Callable[[], T]) -> T:
        return self.cache.get((self.name, what), make)

    def scaled(self, scale: pl.Expr) -> "View":
        """The same groups and tally, with each row's weight times a factor in every other sum."""
        return replace(self, scale=scale, unscaled=self, name=None)

    def at_threshold(self, threshold: float) -> "View":
        return replace(self, model=replace(self.model, threshold=threshold))

    def split_by(self, function: Callable[..., Array], *columns: pl.Expr) -> "View":
        """With one more key, a function of each row's group number and of these columns."""
        rows, (key,) = self.rows.derive([per_row(function, GROUP, *columns, dtype=pl.UInt16)])
        return replace(self, table=replace(self.table, rows=rows), by=[*self.by, key], name=None)

    def sum(self, amount: pl.Expr | None = None, power: int = 1) -> pl.Expr:
        """The sum of an amount, or of 1, each row counting by its weight to this power."""
        factor = self.factor(power)
        if factor is None:
            return pl.len().cast(pl.Int64) if amount is None else amount.sum()
        return (factor if amount is None else factor * amount).sum()

    def factor(self, power: int = 1) -> pl.Expr | None:
        """What a row adds to a sum of weights to this power; None where every row adds 1."""
        if self.weight is None or power == 0:
            return self.count
        weight = reduce(operator.mul, [self.weight] * power)  # quicker than a power
        return weight if self.count is None else weight * self.count

    def sizes(self, among: pl.Expr | None = None, prefix: str = "") -> dict[str, pl.Expr]:
        """Sums of rows, and of weights and their squares where these differ from it."""
        powers = ["rows"] if self.weight is None else ["rows", "weight", "square"]
        return {prefix + name: self.sum(among, power) for power, name in enumerate(powers)}

    def totals(
        self,
        sums: Mapping[str, pl.Expr],
        by: Mapping[str, pl.Expr] | None = None,
        columns: Mapping[str, pl.Expr] | None = None,
    ) -> pl.DataFrame:
        """Sums by group number `g` and further keys, in order. `columns` are added first, and may use `GROUP`."""
        keys = ({"g": NARROW_GROUP} if self.keys else {}) | dict(by or {})
        then = methodcaller("with_columns", **columns) if columns else None
        found = totals(self.rows, self.model.keep, keys, sums, then)
        found = found.sort(list(keys)) if found.height > 1 else found
        group = found.drop_in_place("g").cast(pl.Int64) if self.keys else pl.Series("g", np.zeros(found.height, int))
        return found.insert_column(0, group)

    def batches(self, columns: Sequence[pl.Expr]) -> Iterator[Sequence[pl.Series]]:
        """Some columns of the model's rows, which must be on this machine, in one slice or more."""
        if not self.rows.held:
            plan = self.rows.selected(columns, self.model.keep)
            yield from map(pl.DataFrame.get_columns, self.rows.batches(plan))
            return
        whole = self.rows.values(columns, self.model.keep)
        for span in spans(len(whole[0])):
            yield [column.slice(span.start, span.stop - span.start) for column in whole]

    def dense(self, found: pl.DataFrame, column: str) -> Array:
        """A column of `totals`, added up for each group."""
        return np.bincount(found["g"].to_numpy(), found[column].cast(pl.Float64).to_numpy(), self.group_count)

    def numbered(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A result with its key columns replaced by the group number `g`, or null for a group that it lacks."""
        if not self.keys:
            return frame.hstack([pl.Series("g", np.zeros(frame.height, np.int64))])
        numbers = self.groups.hstack([pl.Series("g", np.arange(self.group_count))])
        return frame.join(numbers, list(self.keys), "left", nulls_equal=True, maintain_order="left").drop(self.keys)

    @cached_property
    def rows(self) -> Rows:
        """All rows, with their `GROUP`. Those outside the model's groups get any number."""
        rows = self.table.rows
        if rows.frame is not None:
            numbers = self.held_groups[1] if self.keys else np.zeros(rows.frame.height, np.uint8)
            return replace(rows, frame=with_series(rows.frame, [pl.Series("__g", numbers)]))
        if not self.keys:
            return rows.then(methodcaller("with_columns", __g=pl.lit(0, pl.UInt8)))
        keys, (first, *others) = {f"__{name}": key for name, key in self.keys.items()}, self.groups
        narrow = pl.UInt16 if len(first) < 2**16 else pl.Int64  # a group-by on it is quicker by a third
        whole = not others and first.dtype.is_integer() and first.count() == len(first) > 0 and first[-1] < 2**63
        if whole and first[-1] - first[0] == len(first) - 1:  # folds and levels run without gaps, and need no join
            number = (self.by[0].cast(pl.Int64) - first[0]).clip(0, len(first) - 1).fill_null(0)
            return rows.then(methodcaller("with_columns", __g=number.cast(narrow)))
        known = self.groups.select(pl.all().name.prefix("__"), __number=pl.int_range(pl.len())).lazy()

        def step(frame: pl.LazyFrame) -> pl.LazyFrame:
            frame = frame.with_columns(**keys).join(known, list(keys), "left", nulls_equal=True, maintain_order="left")
            return frame.with_columns(__g=pl.col("__number").fill_null(0).cast(narrow)).drop("__number")

        return rows.then(step)

    @cached_property
    def held_groups(self) -> tuple[pl.DataFrame, Array]:
        """Of held rows: the keys of the groups, and every row's number."""
        if self.unscaled is not None:
            return self.unscaled.held_groups
        rows = self.table.rows

        def of_all_rows() -> tuple[pl.DataFrame, Array]:
            keys = zip(self.keys, rows.values(self.by), strict=True)
            return group_numbers([key.alias(name) for name, key in keys])

        groups, numbers = of_all_rows() if self.name is None else rows.cache.get(("groups", self.name), of_all_rows)
        if self.model.keep.meta.is_literal():
            return groups, numbers
        (kept,), occurs = rows.values([self.model.keep]), np.zeros(groups.height, bool)
        occurs[pl.Series(numbers).filter(kept).to_numpy()] = True
        if occurs.all():
            return groups, numbers
        return groups.filter(pl.Series(occurs)), (occurs.cumsum() - 1).clip(0).astype(numbers.dtype).take(numbers)

    def cluster_numbers(self, cluster: str) -> tuple[Array, Array, Array]:
        """Held rows in units of a group and a cluster: each row's unit, each unit's group, and whether it has no id."""
        rows, keep = self.table.rows, self.model.keep

        def make() -> tuple[Array, Array, Array]:
            ids, numbers = rows.cache.get(
                ("clusters", cluster), lambda: group_numbers(rows.values([rows.column(cluster)]))
            )
            numbered, (column,) = self.rows.derive([pl.lit(pl.Series("cluster", numbers))])
            kept = numbered.values([NARROW_GROUP, column], keep)
            units, unit = group_numbers([column.alias(str(i)) for i, column in enumerate(kept)])
            group, code = (column.to_numpy().astype(np.intp) for column in units)
            return unit, group, ids.to_series().is_null().to_numpy()[code]

        shared = self.name is not None and keep.meta.is_literal()
        return rows.cache.get(("units", self.name, cluster), make) if shared else make()

    @property
    def groups(self) -> pl.DataFrame:
        """The keys of each group."""
        return self._counted[0]

    @property
    def group_count(self) -> int:
        if not self.keys:
            return 1
        return (self.held_groups[0] if self.table.rows.held else self.groups).height

    @property
    def tally(self) -> Tally:
        return self._counted[1]

    @property  # not a cached one, whose lock under Python 3.11 could deadlock with that of `rows`
    def _counted(self) -> tuple[pl.DataFrame, Tally]:
        if self.unscaled is not None:
            return self.unscaled._counted
        return self.remembered("tally", partial(counted, self))

    @property
    def sides(self) -> list[pl.Expr]:
        """The actual and the predicted class. Of a model that predicts nothing, only the labels' side is read."""
        predicted = self.model.predicted
        return [self.table.actual, self.table.actual if predicted is None else predicted]
