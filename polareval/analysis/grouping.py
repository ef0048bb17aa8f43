"""Turn `by` into the engine's views, and the engine's arrays into frames that name their groups."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polareval.engine.reduce.view import View
from polareval.engine.stats.intervals import Array
from polareval.errors import PolarevalError, listing
from polareval.inputs.roles import Column, as_list, kinds_of, name_of
from polareval.inputs.survey import totals
from polareval.inputs.table import Table

By: TypeAlias = Column | Sequence[Column] | None


@dataclass(frozen=True, eq=False)
class Grouping:
    table: Table
    names: list[str]
    keys: list[pl.Expr]
    identity: tuple[Hashable, ...] | None  # the name under which its views are kept
    in_folds: bool = False

    @cached_property
    def views(self) -> list[View]:
        return [View(self.table, model, self.keys, self.identity, self.in_folds) for model in self.table.models]

    def frame(self, view: View, groups: Array, columns: Mapping[str, Any]) -> pl.DataFrame:
        """A result of `model`, the keys of these group numbers, and the columns, with null for NaN."""
        keys = [picked(key, groups).alias(name) for key, name in zip(view.groups, self.titles(columns), strict=True)]
        model = pl.Series("model", [view.model.name]).new_from_index(0, len(groups))
        return pl.DataFrame([model, *keys, *(series(name, values) for name, values in columns.items())])

    def titles(self, columns: Mapping[str, object] | Sequence[str]) -> list[str]:
        """The names that the keys take beside these result columns."""
        taken, titles = {"model", *columns}, list[str]()
        for name in self.names:
            while name in taken or (name in self.names and self.names[len(titles)] != name):
                name += "_group"
            taken.add(name)
            titles.append(name)
        return titles


def grouping(table: Table, by: By = None) -> Grouping:
    columns = as_list(by)
    if not columns:
        return Grouping(table, [], [], ())
    if all(isinstance(column, str) for column in columns) and len(set(columns)) < len(columns):
        raise PolarevalError(f"by names a column twice: {listing(columns)}.")
    names = [name_of(column) for column in columns]
    kinds = kinds_of((column, "key") for column in columns)
    table = table.including(kinds)
    keys = [key_of(table, column) for column in columns]
    if table.sample in kinds and (table.sample in _plain(columns) or _apart(table, keys, table.in_training)):
        table = table.with_training()
    in_folds = table.repeated and table.fold in kinds and _apart(table, keys, table.rows.column(str(table.fold)))
    identity = tuple(columns) if len(_plain(columns)) == len(columns) else None
    return Grouping(table, names, keys, identity, in_folds)


def _plain(columns: Sequence[Column]) -> list[str]:
    return [column for column in columns if isinstance(column, str)]


def _apart(table: Table, keys: Sequence[pl.Expr], column: pl.Expr) -> bool:
    """Whether no group mixes values of the column."""
    named = {f"key{i}": key for i, key in enumerate(keys)}
    found = totals(table.rows, pl.lit(True), named | {"other": column}, {"n": pl.len()})
    return not found.select(list(named)).is_duplicated().any()


def periods(table: Table, times: pl.Expr, every: str) -> pl.Expr:
    """The start of each time's period. A day with two midnights starts at the first."""
    dtype, starts = table.rows.dtype(times), times.dt.truncate(every)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone and not every.endswith(("h", "m")):
        return starts.dt.replace_time_zone(None).dt.replace_time_zone(dtype.time_zone, ambiguous="earliest")
    return starts


def key_of(table: Table, column: Column) -> pl.Expr:
    key = table.rows.column(column)
    if isinstance(column, str) and column == table.time and table.every:
        return periods(table, key, table.every)
    dtype = table.rows.dtype(key)
    if dtype.is_nested() or dtype == pl.Object:
        raise PolarevalError(f'Cannot group by "{name_of(column)}", which holds values of type {dtype}.')
    return key.fill_nan(None) if dtype.is_float() else key


def series(name: str, values: Array | pl.Series) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    if values.dtype == object:
        return pl.Series(name, values.tolist(), dtype=pl.String)
    return pl.Series(name, np.ascontiguousarray(values), nan_to_null=True)


def picked(values: pl.Series, places: Array) -> pl.Series:
    """As `gather`, which runs a query, and so takes ten times as long on a short result."""
    return values[places.astype(np.uint32)]


def class_names(table: Table, codes: Array) -> pl.Series:
    """Class numbers as text; the number after the last class gives null."""
    return picked(pl.Series([*table.classes, None], dtype=pl.String), codes)


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return frames[0] if len(frames) == 1 else pl.concat(frames, rechunk=False)
