"""The sweep: the sorted scores of a class, and of the rest, in every group."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from polareval.engine import grid
from polareval.engine.intervals import Array, quiet
from polareval.engine.sides import Gathered, Side, allocated, blocks, sorted_sides
from polareval.engine.view import GROUP, View
from polareval.inputs.rows import explained, merge
from polareval.inputs.survey import chosen

# Columns of a score and of whether the row is positive for it. Several are pooled, as in a micro average.
Pairs: TypeAlias = Sequence[tuple[pl.Expr, pl.Expr]]


@dataclass(frozen=True, eq=False)
class Sweep:
    positives: Side
    negatives: Side
    weighted: bool  # whether squared weights differ from weights
    error: Array | None  # on the grid: how far each group's AUC can be from the exact one

    @property
    def size(self) -> int:
        return len(self.positives.scores) + len(self.negatives.scores)

    @quiet
    def sizes(self) -> list[Array]:
        """The effective numbers of positives and of negatives."""
        sides = self.positives, self.negatives
        return [np.nan_to_num(side.total() ** 2 / side.total(squared=True)) for side in sides]

    def parts(self) -> list["Sweep"]:
        """Its groups in blocks, which can be worked on one at a time."""
        ranges = blocks(self.positives.starts + self.negatives.starts)
        if len(ranges) == 1:
            return [self]
        return [Sweep(self.positives.part(*r), self.negatives.part(*r), self.weighted, None) for r in ranges]


def sweep_of(view: View, code: int) -> Sweep:
    """One class against the rest. Without groups it is kept, and serves every threshold."""
    pairs, table = [(view.model.score_for(code), is_class(view, code))], view.table
    if view.keys or view.weight_needs_group:
        return sweep_over(view, pairs)
    place = ("sweep", view.model.name, code)
    if place not in table.cache:
        table.cache[place] = sweep_over(view, pairs)
    sweep: Sweep = table.cache[place]
    return sweep


def is_class(view: View, code: int) -> pl.Expr:
    actual = view.table.actual
    return (actual if code else ~actual) if view.table.binary else actual == code


def sweep_over(view: View, pairs: Pairs) -> Sweep:
    if view.table.approximate:
        gathered, error = _from_grid(view, pairs)
    else:
        gathered, error = [_from_rows(view, pairs, positive) for positive in (True, False)], None
    weighted = view.weight is not None
    positives, negatives = sorted_sides(gathered, weighted)
    return Sweep(positives, negatives, weighted, error)


def _from_rows(view: View, pairs: Pairs, positive: bool) -> Gathered:
    rows, weight = view.table.rows, view.factor()
    folder = None if rows.held else os.environ.get("POLARS_OOC_SPILL_DIR")
    frame = chosen(rows.lazy, view.model.keep, view.keys)
    if view.weight_needs_group or folder:
        frame = view.numbering()(frame)
    amounts = {}
    if weight is not None:
        frame = frame.with_columns(__weight=weight.cast(pl.Float64)).filter(pl.col("__weight") > 0)
        amounts["weight"] = pl.col("__weight")
    if view.weight is not None and (view.count is not None or view.repeats > 1):
        amounts["square"] = pl.col("__weight") * view.weight * view.repeats
    keys = {"g": GROUP} if folder else {name: pl.col(f"__{name}") for name in view.keys}
    plans = [
        frame.filter(hit if positive else ~hit).select(**keys, score=score, **amounts) for score, hit in pairs
    ]
    plan = pl.concat(plans, how="vertical_relaxed") if plans[1:] else plans[0]
    if folder:
        return _through_disk(view, plan, folder)
    if not keys:
        found = rows.collect(plan)
        return Gathered([column.to_numpy() for column in found], np.zeros(1, int), np.array([found.height]))
    lists = rows.collect(plan.group_by(*keys).agg(pl.all()))
    places = lists.select(*keys, length=pl.col("score").list.len().cast(pl.Int64))
    places = view.numbered(places.with_columns(begin=pl.col("length").cum_sum() - pl.col("length")))
    begins, lengths = (view.dense(places, name).astype(int) for name in ("begin", "length"))
    return Gathered([column.explode().to_numpy() for column in lists.drop(keys)], begins, lengths)


def _through_disk(view: View, plan: pl.LazyFrame, folder: str) -> Gathered:
    """Let Polars sort, spilling as it must, and keep the result in files that the system pages in."""
    rows = view.table.rows
    lengths = view.dense(rows.collect(plan.group_by("g").len()), "len").astype(int)
    ordered = plan.sort("g", "score").drop("g") if view.keys else plan.drop("g").sort("score")
    kinds = [column.to_numpy().dtype for column in ordered.collect_schema().to_frame()]
    columns, filled = [allocated(lengths.sum(), kind, folder) for kind in kinds], 0
    with explained():
        for batch in ordered.collect_batches():
            for column, values in zip(columns, batch, strict=True):
                column[filled : filled + batch.height] = values.to_numpy()
            filled += batch.height
    return Gathered(columns, lengths.cumsum() - lengths, lengths, ordered=True, folder=folder)


@quiet
def _from_grid(view: View, pairs: Pairs) -> tuple[list[Gathered], Array]:
    cells = grid_tally(view, pairs)
    weight, square = ("rows", "rows") if view.weight is None else ("weight", "square")
    sides = []
    for prefix in ("hit_", "miss_"):
        filled = cells.filter(pl.col(prefix + weight) > 0)
        lengths = np.bincount(filled["g"].to_numpy(), minlength=view.tally.groups)
        # A cell stands at its lowest score, so each threshold is an observed one with exact counts.
        columns = [
            filled[name].cast(pl.Float64).to_numpy()
            for name in ("min_score", prefix + weight, prefix + square)
        ]
        sides.append(Gathered(columns, lengths.cumsum() - lengths, lengths, ordered=True))
    # A positive and a negative in one cell count half, and would count between 0 and 1 if told apart.
    hits, misses = (pl.col(prefix + weight).cast(pl.Float64) for prefix in ("hit_", "miss_"))
    mixed = pl.col("min_score") < pl.col("max_score")
    sums = cells.select("g", hits=hits, misses=misses, doubtful=hits * misses * mixed)
    return sides, view.dense(sums, "doubtful") / (2 * view.dense(sums, "hits") * view.dense(sums, "misses"))


def grid_tally(view: View, pairs: Pairs) -> pl.DataFrame:
    """For each group and cell: the sums of either side, and the lowest and highest score."""
    parts = []
    for score, hit in pairs:
        counted = score.cast(pl.Float64)
        counted = counted if view.weight is None else pl.when(view.weight > 0).then(counted)
        sums = view.sizes(hit, "hit_") | view.sizes(~hit, "miss_")
        sums |= {"min_score": counted.min(), "max_score": counted.max()}
        parts.append(view.totals(sums, {"cell": grid.cell(score)}))
    return merge(parts, ["g", "cell"]).sort("g", "cell") if parts[1:] else parts[0]
