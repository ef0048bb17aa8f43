"""One model's rows in groups: the place where rows are added up."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import polars as pl

from polareval.engine.intervals import Array, quiet
from polareval.engine.tally import Tally
from polareval.inputs.survey import totals
from polareval.inputs.table import Model, Table

GROUP = pl.col("__g")


def per_row(function: Callable[..., Array], *columns: pl.Expr) -> pl.Expr:
    """A NumPy function of some columns, as an expression that streams."""

    def run(batch: Sequence[pl.Series]) -> pl.Series:
        return pl.Series(function(*(column.to_numpy() for column in batch)), dtype=pl.Float64)

    return pl.map_batches(columns, run, return_dtype=pl.Float64, is_elementwise=True)


class View:
    """Groups are numbered in ascending order of their keys, null last."""

    def __init__(self, table: Table, model: Model, keys: Sequence[pl.Expr] = (), *, in_folds: bool = False) -> None:
        self.table, self.model = table, model
        self.keys = {f"key{i}": key for i, key in enumerate(keys)}
        # A row that cross-validation tests several times counts for a fraction, except within one fold.
        self.weight, self.count = table.row_weight, None if in_folds and table.repeated else table.row_count
        self.weight_needs_group = False
        self.memo: dict[Hashable, Any] = {}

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
        """Sums by group number `g` and further keys. `columns` are added first, and may use `GROUP`."""
        by, columns = by or {}, columns or {}
        number = self.numbering() if columns or self.weight_needs_group else None
        then = (lambda frame: number(frame).with_columns(**columns)) if number else None
        found = self.numbered(totals(self.table.rows, self.model.keep, {**self.keys, **by}, sums, then))
        return found.sort("g", *by) if found.height > 1 else found

    def numbered(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A result with its key columns replaced by the group number `g`."""
        if not self.keys:
            return frame.hstack([pl.Series("g", np.zeros(frame.height, np.int64))])
        numbers = self.groups.with_columns(g=pl.int_range(pl.len()))
        return frame.join(numbers, on=list(self.keys), nulls_equal=True, maintain_order="left").drop(self.keys)

    def numbering(self) -> Callable[[pl.LazyFrame], pl.LazyFrame]:
        """The step that gives rows their `GROUP`."""
        if not self.keys:
            return lambda frame: frame.with_columns(__g=pl.lit(0, pl.Int64))
        first, *others = self.groups
        if not others and first.dtype.is_integer() and first.count() == len(first) > 0 and first[-1] < 2**63:
            lowest = first[0]
            if first[-1] - lowest == len(first) - 1:  # folds and levels run without gaps, and need no join
                return lambda frame: frame.with_columns(__g=pl.col("__key0").cast(pl.Int64) - lowest)
        numbers = self.groups.select(pl.all().name.prefix("__"), __g=pl.int_range(pl.len()))
        on = numbers.columns[:-1]
        return lambda frame: frame.join(numbers.lazy(), on=on, nulls_equal=True, maintain_order="left")

    @property
    def groups(self) -> pl.DataFrame:
        return self._counted[0]

    @property
    def group_count(self) -> int:
        return self.tally.groups if self.keys else 1

    @property
    def tally(self) -> Tally:
        return self._counted[1]

    @cached_property
    def _counted(self) -> tuple[pl.DataFrame, Tally]:
        table, keys = self.table, list(self.keys)
        actual, predicted = table.actual, self.model.predicted
        predicted = actual if predicted is None else predicted  # only the labels' side is then read
        if table.binary and self.factor() is None:  # four sums take a tenth of the time of two more keys
            cells = [~actual & ~predicted, ~actual & predicted, actual & ~predicted, actual & predicted]
            sums = {str(i): cell.sum().cast(pl.Int64) for i, cell in enumerate(cells)}
            found = totals(table.rows, self.model.keep, self.keys, sums)
            found = found.sort(keys, nulls_last=True) if keys else found
            groups, size = found.select(keys), found.height
            amounts = np.array([found[name].to_numpy() for name in sums], float).T.reshape(1, -1)
            place = np.arange(4 * size)
            places = place // 4, place // 2 % 2, place % 2
        else:
            by = {**self.keys, "actual": actual, "predicted": predicted}
            found = totals(table.rows, self.model.keep, by, self.sizes()).sort(list(by), nulls_last=True)
            group = found.select(pl.struct(keys).rle_id() if keys else pl.zeros(pl.len())).to_series()
            groups = found.select(keys).filter(group.is_first_distinct()) if keys else pl.DataFrame()
            size = groups.height if keys else 1
            amounts = found.select(list(self.sizes())).to_numpy().astype(float).T
            first, second, third = (c.to_numpy().astype(np.int64) for c in (group, found["actual"], found["predicted"]))
            places = first, second, third
        rows, weight, square = amounts if self.weight is not None else [amounts[0]] * 3
        return groups, Tally(size, len(table.classes), *places, rows, weight, square)

    @quiet
    def balanced(self) -> tuple["View", pl.Expr]:
        """The same groups with every class weighted to the same total, and each row's factor for that."""
        shares = np.nan_to_num(1 / self.tally.support, posinf=0)
        factor = per_row(lambda group, actual: shares[group, actual.astype(int)], GROUP, self.table.actual)
        view = View(self.table, self.model, list(self.keys.values()))
        view.weight = factor if self.weight is None else self.weight * factor
        view.weight_needs_group, view.count = True, self.count
        view.__dict__["_counted"] = self._counted
        return view, factor

    def dense(self, found: pl.DataFrame, column: str) -> Array:
        """A column of `totals`, added up for each group."""
        return np.bincount(found["g"].to_numpy(), found[column].cast(pl.Float64).to_numpy(), self.group_count)


class NumberedView(View):
    """For ranking metrics where the one key is itself the group's number, so no pass is needed to list groups."""

    def __init__(self, table: Table, model: Model, key: pl.Expr, groups: int) -> None:
        super().__init__(table, model, [key])
        self._groups = groups

    @property
    def group_count(self) -> int:
        return self._groups

    def numbering(self) -> Callable[[pl.LazyFrame], pl.LazyFrame]:
        return lambda frame: frame.with_columns(__g="__key0")


def view_of(table: Table, model: Model, keys: Sequence[pl.Expr] = (), name: tuple[Hashable, ...] | None = ()) -> View:
    """The table's view under a name for these keys, so that their sums are made once; None keeps nothing."""
    if name is None:
        return View(table, model, keys)
    place = ("view", model.name, model.threshold, name)
    if place not in table.cache:
        table.cache[place] = View(table, model, keys, in_folds=table.fold in name)
    view: View = table.cache[place]
    return view
