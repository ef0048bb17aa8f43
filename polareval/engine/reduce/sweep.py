"""The sweep: the sorted scores of a class, and of the rest, in every group."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from polareval.engine.reduce import grid
from polareval.engine.reduce.sides import Side, blocks, in_parallel
from polareval.engine.reduce.sorting import Runs, laid_out, sorted_sides
from polareval.engine.reduce.view import GROUP, View
from polareval.engine.stats.intervals import Array, quiet
from polareval.inputs.rows import merge
from polareval.inputs.survey import chosen

# Columns of a score and of whether the row is positive for it. Several are pooled, as in a micro average.
Pairs: TypeAlias = Sequence[tuple[pl.Expr, pl.Expr]]
_VALUES = ("score", "weight", "square")
_FEW_SCORES = 1200  # scores rounded to three decimals pass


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
    """One class against the rest. Without groups it is kept, for all that follows from it."""
    pairs = [(view.model.score_for(code), view.table.is_class(code))]
    if view.keys:
        return sweep_over(view, pairs)
    return view.remembered(("sweep", code), lambda: sweep_over(view, pairs))


def sweep_over(view: View, pairs: Pairs) -> Sweep:
    weighted, error, ordered = view.weight is not None, None, True
    folder = None if view.table.rows.held else os.environ.get("POLARS_OOC_SPILL_DIR")
    if view.table.approximate:
        sides, error = _from_grid(view, pairs)
    elif folder:
        sides = [_through_disk(view, view.with_numbers(_columns(view, pairs)), hit, folder) for hit in (True, False)]
    elif len(pairs) == 1 and _mostly_ties(view, pairs[0][0]):
        sides = _from_cells(view, view.totals(_either_side(view, pairs[0][1]), {"min_score": pairs[0][0]}))
    else:
        sides, ordered = _from_rows(view, _columns(view, pairs)), False
    sides = sorted_sides(sides, weighted, ordered=ordered, folder=folder)
    return Sweep(sides[0], sides[1], weighted, error)


def _mostly_ties(view: View, score: pl.Expr) -> bool:
    """Whether a sample has so few distinct scores that counting each is quicker than sorting them all."""
    rows = view.table.rows
    if view.keys or rows.few or rows.height is None:
        return False
    sample = rows.collect(rows.lazy.select(score.gather_every(rows.height // 10_000)))
    return sample.to_series().n_unique() <= _FEW_SCORES


def _columns(view: View, pairs: Pairs) -> pl.LazyFrame:
    """The rows that count, as their keys, `hit`, `score`, and any `weight` and `square`."""
    frame, weight = chosen(view.table.rows.lazy, view.model.keep, view.keys), view.factor()
    if view.scale is not None:
        frame = view.with_numbers(frame)
    keys = [f"__{name}" for name in view.keys]
    amounts = {} if weight is None else {"weight": weight.cast(pl.Float64)}
    if weight is not None and view.weight is not None and view.count is not None:
        amounts["square"] = weight * view.weight
    plans = [frame.select(*keys, hit=hit, score=score, **amounts) for score, hit in pairs]
    plan = pl.concat(plans, how="vertical_relaxed") if plans[1:] else plans[0]
    return plan.filter(pl.col("weight") > 0) if amounts else plan


def _from_rows(view: View, plan: pl.LazyFrame) -> list[Side]:
    rows, groups = view.table.rows, view.group_count

    def split(batch: pl.DataFrame) -> list[Runs]:
        hit, values = batch["hit"], pl.DataFrame([batch[name] for name in _VALUES if name in batch.columns])
        if not view.keys:
            return [Runs.whole(values.filter(side)) for side in (hit, ~hit)]
        group = view.with_numbers(batch.lazy()).select(GROUP).collect(engine="in-memory").to_series()
        if group.is_sorted():
            return [Runs.by_number(values.filter(side), group.filter(side)) for side in (hit, ~hit)]
        # NumPy orders 16-bit integers in one pass, twice as fast as Polars gathers groups.
        slots = group.to_numpy().astype(np.uint16 if groups < 2**15 else np.int64) * 2 + hit.to_numpy()
        order = slots.argsort(kind="stable" if groups < 2**15 else "quicksort")
        sizes = np.bincount(slots, minlength=2 * groups)
        columns, begins = [column.to_numpy().take(order) for column in values], sizes.cumsum() - sizes
        filled = [np.flatnonzero(sizes[side::2]) for side in (0, 1)]
        return [Runs(columns, filled[s], begins[s::2][filled[s]], sizes[s::2][filled[s]]) for s in (1, 0)]

    batches = rows.batches(plan)  # in slices, which keep the copies small
    pieces = in_parallel(split, batches, view.model.rows) if rows.held and view.keys else list(map(split, batches))
    sides = []
    for _ in range(2):
        runs = [piece.pop(0) for piece in pieces]
        lengths = sum(np.bincount(part.groups, part.lengths, groups) for part in runs)
        sides.append(laid_out(runs, np.asarray(lengths, int)))
    return sides


def _through_disk(view: View, plan: pl.LazyFrame, hit: bool, folder: str) -> Side:
    """Let Polars sort, spilling as it must, and keep the result in files that the system pages in."""
    rows, values = view.table.rows, [name for name in _VALUES if name in plan.collect_schema()]
    plan = plan.filter(pl.col("hit") == hit).select(*values, g=GROUP)
    lengths = view.dense(rows.collect(plan.group_by("g").len()), "len").astype(int)
    batches = rows.batches(plan.sort(["g", "score"] if view.keys else "score"))
    return laid_out((Runs.by_number(batch.drop("g"), batch["g"]) for batch in batches), lengths, folder)


@quiet
def _from_grid(view: View, pairs: Pairs) -> tuple[list[Side], Array]:
    cells, amount = grid_tally(view, pairs), "rows" if view.weight is None else "weight"
    hits, misses = (pl.col(prefix + amount).cast(pl.Float64) for prefix in ("hit_", "miss_"))
    # A positive and a negative in one cell count half, and would count between 0 and 1 if told apart.
    mixed = (pl.col("min_score") < pl.col("max_score")).fill_null(False)  # null in a cell of no weight
    sums = cells.select("g", hits=hits, misses=misses, doubtful=hits * misses * mixed)
    error = view.dense(sums, "doubtful") / (2 * view.dense(sums, "hits") * view.dense(sums, "misses"))
    return _from_cells(view, cells), error


def _from_cells(view: View, cells: pl.DataFrame) -> list[Side]:
    """A cell stands at its lowest score, so each threshold is an observed one with exact counts."""
    sides = []
    for prefix in ("hit_", "miss_"):
        amounts = [prefix + name for name in (["rows"] if view.weight is None else ["weight", "square"])]
        filled = cells.filter(pl.col(amounts[0]) > 0).select("g", "min_score", *amounts)
        lengths = np.bincount(filled["g"].to_numpy(), minlength=view.group_count)
        sides.append(laid_out([Runs.by_number(filled.drop("g"), filled["g"])], lengths))
    return sides


def _either_side(view: View, hit: pl.Expr) -> dict[str, pl.Expr]:
    return view.sizes(hit, "hit_") | view.sizes(~hit, "miss_")


def grid_tally(view: View, pairs: Pairs) -> pl.DataFrame:
    """For each group and cell: the sums of either side, and the lowest and highest score."""
    parts = []
    for score, hit in pairs:
        counted = score.cast(pl.Float64)
        if view.weight is not None:
            counted = pl.when(view.weight > 0).then(counted)
        sums = _either_side(view, hit) | {"min_score": counted.min(), "max_score": counted.max()}
        parts.append(view.totals(sums, {"cell": grid.cell(score)}))
    return merge(parts, ["g", "cell"]).sort("g", "cell") if parts[1:] else parts[0]
