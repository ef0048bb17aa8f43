"""One model's rows in groups: the place where rows are added up."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TypeVar

import numpy as np
import polars as pl

from polareval.engine.reduce.tally import Confusion, Tally
from polareval.engine.stats.intervals import Array
from polareval.inputs.cache import Cache
from polareval.inputs.rows import Query
from polareval.inputs.survey import totals
from polareval.inputs.table import Model, Table

GROUP = pl.col("__g")
T = TypeVar("T")


def per_row(function: Callable[..., Array], *columns: pl.Expr) -> pl.Expr:
    """A NumPy function of some columns, as an expression that streams."""

    def run(batch: Sequence[pl.Series]) -> pl.Series:
        return pl.Series(function(*(column.to_numpy() for column in batch)), dtype=pl.Float64)

    return pl.map_batches(columns, run, return_dtype=pl.Float64, is_elementwise=True)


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
        keys, number = {f"__{name}": key for name, key in self.keys.items()}, self.with_numbers
        key = per_row(function, GROUP.fill_null(0), *columns).cast(pl.Int32, strict=False)
        rows = self.table.rows.then(
            lambda frame: number(frame.with_columns(**keys)).with_columns(__split=key).drop("__g", *keys)
        )
        return replace(self, table=replace(self.table, rows=rows), by=[*self.by, pl.col("__split")], name=None)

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
        by, added = by or {}, columns or {}
        number = self.with_numbers if added or self.scale is not None else None
        then = (lambda frame: number(frame).with_columns(**added)) if number else None
        found = self.numbered(totals(self.table.rows, self.model.keep, {**self.keys, **by}, sums, then))
        return found.sort("g", *by) if found.height > 1 else found

    def dense(self, found: pl.DataFrame, column: str) -> Array:
        """A column of `totals`, added up for each group."""
        return np.bincount(found["g"].to_numpy(), found[column].cast(pl.Float64).to_numpy(), self.group_count)

    def numbered(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A result with its key columns replaced by the group number `g`."""
        if not self.keys:
            return frame.hstack([pl.Series("g", np.zeros(frame.height, np.int64))])
        numbers = self.groups.hstack([pl.Series("g", np.arange(self.group_count))])
        return frame.join(numbers, on=list(self.keys), nulls_equal=True, maintain_order="left").drop(self.keys)

    @cached_property
    def with_numbers(self) -> Query:
        """The step that gives rows their `GROUP`. It holds no table, so it can travel to Spark's executors."""
        if not self.keys:
            return lambda frame: frame.with_columns(__g=pl.lit(0, pl.Int64))
        first, *others = self.groups
        if not others and first.dtype.is_integer() and first.count() == len(first) > 0 and first[-1] < 2**63:
            lowest = first[0]
            if first[-1] - lowest == len(first) - 1:  # folds and levels run without gaps, and need no join
                return lambda frame: frame.with_columns(__g=pl.col("__key0").cast(pl.Int64) - lowest)
        numbers = self.groups.select(pl.all().name.prefix("__"), __g=pl.int_range(pl.len()))
        return lambda frame: frame.join(
            numbers.lazy(), on=numbers.columns[:-1], nulls_equal=True, maintain_order="left"
        )

    @property
    def groups(self) -> pl.DataFrame:
        """The keys of each group."""
        return self._counted[0]

    @property
    def group_count(self) -> int:
        return self.groups.height if self.keys else 1

    @property
    def tally(self) -> Tally:
        return self._counted[1]

    @cached_property
    def _counted(self) -> tuple[pl.DataFrame, Tally]:
        if self.unscaled is not None:
            return self.unscaled._counted
        if self.table.multilabel:
            return self.remembered("tally", self._count_tags)
        # Four sums take a tenth of the time of two more keys.
        simple = self.table.binary and self.factor() is None and not self.model.unanswered
        return self.remembered("tally", self._count_two_classes if simple else self._count_cells)

    def _count_cells(self) -> tuple[pl.DataFrame, Tally]:
        table, keys, predicted = self.table, list(self.keys), self.model.predicted
        # Of a model that predicts nothing, only the labels' side is read.
        by = {**self.keys, "actual": table.actual, "predicted": table.actual if predicted is None else predicted}
        found = totals(table.rows, self.model.keep, by, self.sizes()).sort(list(by), nulls_last=True)
        group = found.select(pl.struct(keys).rle_id() if keys else pl.zeros(pl.len())).to_series()
        groups = found.select(keys).filter(group.is_first_distinct()) if keys else pl.DataFrame()
        amounts = np.array([found[name].to_numpy() for name in self.sizes()], float)
        places = [column.to_numpy().astype(np.int64) for column in (group, found["actual"], found["predicted"])]
        confusion = Confusion(places[0], places[1], places[2], np.broadcast_to(amounts, (3, found.height)))
        return groups, Tally.of(confusion, groups.height if keys else 1, len(table.classes), self.weight is not None)

    def _count_two_classes(self) -> tuple[pl.DataFrame, Tally]:
        actual, predicted = self.table.actual, self.model.predicted
        groups, cells = self._two_by_two([(actual, actual if predicted is None else predicted)])
        tp, fp, fn, tn = cells[0, ..., 0]
        place = np.arange(4 * len(tp))
        amounts = np.broadcast_to(np.column_stack([tn, fp, fn, tp]).ravel(), (3, len(place)))
        confusion = Confusion(place // 4, place // 2 % 2, place % 2, amounts)
        return groups, Tally.dense(np.concatenate([cells[:, ::-1], cells], axis=3), False, confusion)

    def _count_tags(self) -> tuple[pl.DataFrame, Tally]:
        tags, model = self.table.tags, self.model
        sides = [(tag, model.predicts_tag(code) if model.decides else tag) for code, tag in enumerate(tags)]
        groups, cells = self._two_by_two(sides)
        return groups, Tally.dense(cells, self.weight is not None)

    def _two_by_two(self, sides: Sequence[tuple[pl.Expr, pl.Expr]]) -> tuple[pl.DataFrame, Array]:
        """The groups, and for each pair of actual and predicted flags the cells, by power, kind, group and pair."""
        sums: dict[str, pl.Expr] = {}
        for i, (actual, predicted) in enumerate(sides):
            cells = [actual & predicted, ~actual & predicted, actual & ~predicted, ~actual & ~predicted]
            for kind, cell in enumerate(cells):
                sums |= self.sizes(cell, f"{i} {kind} ")
        found = totals(self.table.rows, self.model.keep, self.keys, {n: s.cast(pl.Float64) for n, s in sums.items()})
        found = found.sort(list(self.keys), nulls_last=True) if self.keys else found
        amounts = np.array([found[name].to_numpy() for name in sums])
        amounts = amounts.reshape(len(sides), 4, len(self.sizes()), found.height)
        groups = pl.DataFrame([found[name] for name in self.keys])
        return groups, np.broadcast_to(amounts.transpose(2, 1, 3, 0), (3, 4, found.height, len(sides)))
