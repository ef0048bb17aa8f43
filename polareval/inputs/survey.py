"""Look through the rows once for their gaps, ranges and distinct values."""

from collections.abc import Mapping
from operator import methodcaller
from typing import Any

import polars as pl

from polareval.inputs.labels import MOST_CLASSES, too_many
from polareval.inputs.rows import Query, Rows


def totals(
    rows: Rows,
    where: pl.Expr,
    keys: Mapping[str, pl.Expr],
    sums: Mapping[str, pl.Expr],
    then: Query | None = None,
    *,
    counting: bool = False,
) -> pl.DataFrame:
    """Aggregate the chosen rows by the keys, after the step `then`. With `counting`, the sums are whole numbers."""
    if not keys:
        return rows.add_up(lambda frame: _then(chosen(frame, where, keys), then), methodcaller("select", **sums), [])
    names = {f"__{name}": name for name in keys}

    # Even the in-memory engine streams a plain group-by. One aggregate that it cannot split prevents that.
    in_order = {"__": pl.col(next(iter(names))).head(0).len()} if rows.few and not counting else {}
    used = list(dict.fromkeys([*names, *(name for total in sums.values() for name in total.meta.root_names())]))

    def prepare(frame: pl.LazyFrame) -> pl.LazyFrame:
        return _then(chosen(frame, where, keys), then).select(used)

    def aggregate(frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.group_by(*names).agg(**sums, **in_order).rename(names)

    found = rows.add_up(prepare, aggregate, list(keys))
    return found.drop(in_order) if in_order else found


def _then(frame: pl.LazyFrame, step: Query | None) -> pl.LazyFrame:
    return step(frame) if step else frame


def chosen(frame: pl.LazyFrame, where: pl.Expr, keys: Mapping[str, pl.Expr]) -> pl.LazyFrame:
    """The rows that meet a condition, with each key as `__<name>`. Keys see all rows, not only those."""
    if keys:
        frame = frame.with_columns(key.alias(f"__{name}") for name, key in keys.items())
    return frame if where.meta.is_literal() else frame.filter(where)


def distinct(
    rows: Rows, column: pl.Expr, where: pl.Expr, name: str, role: str, *, lists: bool = False
) -> dict[Any, int]:
    """A label or prediction column's values with their numbers of rows, unless there are too many.

    With `lists`, the values inside its lists.
    """
    if rows.local and not lists and (rows.height is None or rows.height > 2 * MOST_CLASSES):
        # The first rows give away an id or a continuous target before any large table is built.
        head = rows.collect(rows.lazy.select(column).head(4 * MOST_CLASSES)).to_series()
        if (found := head.n_unique()) > MOST_CLASSES:
            raise too_many(name, role, found)
    unpack = methodcaller("explode", "__value") if lists else None
    values = totals(rows, where, {"value": column}, {"n": pl.len().cast(pl.Int64)}, unpack, counting=True)
    if values.height > MOST_CLASSES:
        raise too_many(name, role, values.height)
    return {value: number for value, number in values.iter_rows() if value is not None}
