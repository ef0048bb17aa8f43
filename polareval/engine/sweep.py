"""The sweep: the sorted scores of a class, and of the rest, in every group."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from polareval.engine import grid
from polareval.engine.intervals import Array, quiet
from polareval.engine.sides import Side, blocks
from polareval.engine.sorting import Runs, laid_out, sorted_sides
from polareval.engine.view import GROUP, View
from polareval.inputs.rows import merge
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
    weighted, error = view.weight is not None, None
    folder = None if view.table.rows.held else os.environ.get("POLARS_OOC_SPILL_DIR")
    if view.table.approximate:
        sides, error = _from_grid(view, pairs)
    elif folder:
        sides = [_through_disk(view, _columns(view, pairs, numbered=True), hit, folder) for hit in (True, False)]
    else:
        sides = _from_rows(view, _columns(view, pairs, numbered=False))
    sides = sorted_sides(sides, weighted, ordered=bool(view.table.approximate or folder), folder=folder)
    return Sweep(sides[0], sides[1], weighted, error)


def _columns(view: View, pairs: Pairs, *, numbered: bool) -> pl.LazyFrame:
    """The rows that count, as their keys or group number, `hit`, `score`, and any weights and squares."""
    frame, weight = chosen(view.table.rows.lazy, view.model.keep, view.keys), view.factor()
    if view.weight_needs_group or numbered:
        frame = view.numbering()(frame)
    keys = {"g": GROUP} if numbered else {name: pl.col(f"__{name}") for name in view.keys}
    amounts = {} if weight is None else {"weight": weight.cast(pl.Float64)}
    if weight is not None and view.weight is not None and view.count is not None:
        amounts["square"] = weight * view.weight
    plans = [frame.select(**keys, hit=hit, score=score, **amounts) for score, hit in pairs]
    return pl.concat(plans, how="vertical_relaxed") if plans[1:] else plans[0]


def _from_rows(view: View, plan: pl.LazyFrame) -> list[Side]:
    keys, groups = list(view.keys), view.group_count

    def together(rows: pl.DataFrame) -> Runs:
        runs = rows[keys[0]].rle().struct.unnest()
        numbers = view.numbered(runs["value"].alias(keys[0]).to_frame())["g"]
        return Runs(rows.drop(keys), numbers.to_numpy(), runs["len"].to_numpy().astype(int))

    def split(batch: pl.DataFrame) -> list[Runs]:
        sides = [batch.lazy().filter(_on_side(batch.columns, hit)).drop("hit") for hit in (True, False)]
        if not keys:
            return [Runs.whole(side.collect(engine="in-memory")) for side in sides]
        if len(keys) == 1 and batch[keys[0]].flags["SORTED_ASC"]:  # each group's rows are together already
            return [together(side.collect(engine="in-memory")) for side in sides]
        found = []
        for side in sides:
            lists = side.group_by(keys).agg(pl.all()).collect(engine="in-memory")
            numbers = view.numbered(lists.select(keys))["g"].to_numpy()
            columns = [column.explode() for column in lists.drop(keys)]
            found.append(Runs(pl.DataFrame(columns), numbers, lists["score"].list.len().to_numpy().astype(int)))
        return found

    # Slices keep the copies that Polars makes small.
    pieces = list(map(split, view.table.rows.batches(plan)))
    sides = []
    for _ in range(2):
        runs = [piece.pop(0) for piece in pieces]
        lengths = sum(np.bincount(part.groups, part.lengths, groups) for part in runs)
        sides.append(laid_out(runs, np.asarray(lengths, int)))
    return sides


def _through_disk(view: View, plan: pl.LazyFrame, hit: bool, folder: str) -> Side:
    """Let Polars sort, spilling as it must, and keep the result in files that the system pages in."""
    rows = view.table.rows
    plan = plan.filter(_on_side(plan.collect_schema().names(), hit)).drop("hit")
    lengths = view.dense(rows.collect(plan.group_by("g").len()), "len").astype(int)
    ordered = plan.sort(["g", "score"] if view.keys else "score")
    return laid_out(map(Runs.by_number, rows.batches(ordered)), lengths, folder)


def _on_side(columns: Sequence[str], hit: bool) -> pl.Expr:
    side = pl.col("hit") if hit else ~pl.col("hit")
    return side & (pl.col("weight") > 0) if "weight" in columns else side


@quiet
def _from_grid(view: View, pairs: Pairs) -> tuple[list[Side], Array]:
    cells, weighted = grid_tally(view, pairs), view.weight is not None
    amounts, sides = ["weight", "square"] if weighted else ["rows"], []
    hits, misses = (pl.col(prefix + amounts[0]).cast(pl.Float64) for prefix in ("hit_", "miss_"))
    for prefix, weight in (("hit_", hits), ("miss_", misses)):
        # A cell stands at its lowest score, so each threshold is an observed one with exact counts.
        filled = cells.filter(weight > 0).select("g", "min_score", *(prefix + name for name in amounts))
        lengths = np.bincount(filled["g"].to_numpy(), minlength=view.group_count)
        sides.append(laid_out([Runs.by_number(filled)], lengths))
    # A positive and a negative in one cell count half, and would count between 0 and 1 if told apart.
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
