"""Count a view's rows by class: held ones with NumPy, and others in a query."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polareval.engine.reduce.groups import NARROW_GROUP
from polareval.engine.reduce.sides import as_array
from polareval.engine.reduce.tally import Confusion, Tally
from polareval.engine.reduce.threads import in_parallel
from polareval.engine.stats.intervals import Array
from polareval.inputs.survey import totals

if TYPE_CHECKING:
    from polareval.engine.reduce.view import View

_DENSE_CELLS = 1 << 18


def as_byte(flag: pl.Expr, value: int = 1) -> pl.Expr:
    """The value where a flag is true, and else 0: nine times as quick as a cast."""
    return pl.when(flag).then(pl.lit(value, pl.UInt8)).otherwise(pl.lit(0, pl.UInt8))


def counted(view: "View") -> tuple[pl.DataFrame, Tally]:
    """The keys of the groups, and their tally."""
    table, classes = view.table, len(view.table.classes)
    if table.multilabel:
        return _count_tags(view)
    # Four sums of flags take a tenth of the time of two more keys.
    if table.binary and view.factor() is None and not (view.model.unanswered or (view.keys and table.rows.held)):
        return _count_two_classes(view)
    if not table.rows.held:
        return _count_cells(view)
    group, (actual, predicted), amounts = cells_of(view, view.sides, range(len(view.sizes())))
    confusion = Confusion(group, actual, predicted, np.broadcast_to(amounts, (3, len(group))))
    groups = view.held_groups[0] if view.keys else pl.DataFrame()
    return groups, Tally.of(confusion, view.group_count, classes, view.weight is not None)


def cells_of(view: "View", columns: Sequence[pl.Expr], powers: Sequence[int]) -> tuple[Array, list[Array], Array]:
    """Sums of weights to some powers by group and class numbers: each cell's group, its numbers, and its sums.

    Where every possible cell fits in a small array, NumPy counts several times quicker than a group-by.
    """
    shape = view.group_count, *[len(view.table.classes) + 1] * len(columns)
    size, factors = math.prod(shape), [view.factor(power) for power in powers]
    if not view.table.rows.held or size > _DENSE_CELLS:
        by = {f"class{i}": column for i, column in enumerate(columns)}
        found = view.totals({f"power{power}": view.sum(power=power).cast(pl.Float64) for power in powers}, by)
        group, *numbers = (found[name].cast(pl.Int64).to_numpy() for name in ("g", *by))
        return group, numbers, found.drop("g", *by).to_numpy().T

    def count(batch: Sequence[pl.Series]) -> list[Array]:
        places, *given = map(as_array, batch)
        places = places.astype(np.uint16 if size < 2**16 else np.int32)
        for column in given[: len(columns)]:
            places *= shape[1]
            np.add(places, column, out=places, casting="unsafe")
        weights, rows = iter(given[len(columns) :]), cache(partial(np.bincount, places, None, size))
        return [rows() if factor is None else np.bincount(places, next(weights), size) for factor in factors]

    batches = view.batches([NARROW_GROUP, *columns, *(f.cast(pl.Float64) for f in factors if f is not None)])
    amounts = np.sum(in_parallel(count, batches, view.model.rows), axis=0, dtype=float)
    (filled,) = amounts.any(axis=0).nonzero()
    group, *numbers = np.unravel_index(filled, shape)
    return group, numbers, amounts[:, filled]


def _count_cells(view: "View") -> tuple[pl.DataFrame, Tally]:
    """In the pass that also finds the groups."""
    table, keys = view.table, list(view.keys)
    by = view.keys | dict(zip(("actual", "predicted"), view.sides, strict=True))
    found = totals(table.rows, view.model.keep, by, view.sizes(), counting=view.factor() is None)
    found = found.sort(list(by), nulls_last=True)
    group = found.select(pl.struct(keys).rle_id() if keys else pl.zeros(pl.len())).to_series()
    groups = found.select(keys).filter(group.is_first_distinct()) if keys else pl.DataFrame()
    amounts = np.array([found[name].to_numpy() for name in view.sizes()], float)
    places = [column.to_numpy().astype(np.int64) for column in (group, found["actual"], found["predicted"])]
    confusion = Confusion(places[0], places[1], places[2], np.broadcast_to(amounts, (3, found.height)))
    return groups, Tally.of(confusion, groups.height if keys else 1, len(table.classes), view.weight is not None)


def _count_two_classes(view: "View") -> tuple[pl.DataFrame, Tally]:
    groups, cells = _two_by_two(view, [view.sides])
    tp, fp, fn, tn = cells[0, ..., 0]
    place = np.arange(4 * len(tp))
    amounts = np.broadcast_to(np.column_stack([tn, fp, fn, tp]).ravel(), (3, len(place)))
    confusion = Confusion(place // 4, place // 2 % 2, place % 2, amounts)
    return groups, Tally.dense(np.concatenate([cells[:, ::-1], cells], axis=3), False, confusion)


def _count_tags(view: "View") -> tuple[pl.DataFrame, Tally]:
    tags, model = view.table.tags, view.model
    sides = [(tag, model.predicts_tag(code) if model.decides else tag) for code, tag in enumerate(tags)]
    groups, cells = _two_by_two(view, sides)
    return groups, Tally.dense(cells, view.weight is not None)


def _two_by_two(view: "View", sides: Sequence[Sequence[pl.Expr]]) -> tuple[pl.DataFrame, Array]:
    """The groups, and for each pair of actual and predicted flags the cells, by power, kind, group and pair."""
    sums: dict[str, pl.Expr] = {}
    for i, (actual, predicted) in enumerate(sides):
        cells = [actual & predicted, ~actual & predicted, actual & ~predicted, ~actual & ~predicted]
        for kind, cell in enumerate(cells):
            sums |= view.sizes(cell, f"{i} {kind} ")
    found = totals(
        view.table.rows,
        view.model.keep,
        view.keys,
        {n: s.cast(pl.Float64) for n, s in sums.items()},
        counting=view.factor() is None,
    )
    found = found.sort(list(view.keys), nulls_last=True) if view.keys else found
    amounts = np.array([found[name].to_numpy() for name in sums])
    amounts = amounts.reshape(len(sides), 4, len(view.sizes()), found.height)
    groups = pl.DataFrame([found[name] for name in view.keys])
    return groups, np.broadcast_to(amounts.transpose(2, 1, 3, 0), (3, 4, found.height, len(sides)))
