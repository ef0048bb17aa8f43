"""The sweep: the sorted scores of a class, and of the rest, in every group."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np
import polars as pl

from polareval.engine.reduce import grid
from polareval.engine.reduce.groups import GROUP, NARROW_GROUP
from polareval.engine.reduce.sides import Side, blocks, per_member, spans
from polareval.engine.reduce.sorting import by_side, in_order, sorted_sides
from polareval.engine.reduce.threads import in_parallel
from polareval.engine.reduce.view import View
from polareval.engine.stats.intervals import Array, quiet
from polareval.inputs.cache import Cache
from polareval.inputs.rows import merge

# Columns of a score and of whether the row is positive for it. Several are pooled, as in a micro average.
Pairs: TypeAlias = Sequence[tuple[pl.Expr, pl.Expr]]
_FEW_SCORES = 1200  # scores rounded to three decimals pass


@dataclass(frozen=True, eq=False)
class Sweep:
    positives: Side
    negatives: Side
    weighted: bool  # whether squared weights differ from weights
    error: Array | None  # on the grid: how far each group's AUC can be from the exact one
    # Under Python 3.11, a cached property would let only one thread at a time work on any sweep.
    _cache: Cache = field(default_factory=Cache, init=False)

    @property
    def size(self) -> int:
        return len(self.positives.scores) + len(self.negatives.scores)

    @cached_property
    @quiet
    def sizes(self) -> list[Array]:
        """The effective numbers of positives and of negatives."""
        sides = self.positives, self.negatives
        if not self.weighted:
            return [side.total() for side in sides]
        return [np.where(side.total() > 0, side.total() ** 2 / side.total(squared=True), 0) for side in sides]

    def reach(self) -> Array:
        """For each positive, the place of the first negative of its group that scores as high."""
        return self._cache.get("reach", self._located)

    def _located(self) -> Array:
        scores = self.positives.scores
        places = np.empty(len(scores), np.int64)

        def locate(span: slice) -> None:
            values, own = scores[span], self.positives.starts_within(span)
            new = values[1:] != values[:-1]
            if 2 * np.count_nonzero(new) >= len(new):
                places[span] = self.negatives.locate(values, own)
            else:  # tied scores are sought once
                edges = np.flatnonzero(np.r_[True, new, True])
                places[span] = per_member(self.negatives.locate(values[edges[:-1]], edges.searchsorted(own)), edges)

        in_parallel(locate, spans(len(scores)), self.size)
        return places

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
        sides = [_through_disk(view, pairs, side, folder) for side in (True, False)]
    elif len(pairs) == 1 and _mostly_ties(view, pairs[0][0]):
        sides = _from_cells(view, view.totals(_either_side(view, pairs[0][1]), {"min_score": pairs[0][0]}))
    else:
        sides, ordered = _from_rows(view, pairs), False
    sides = sorted_sides(sides, weighted, ordered=ordered, folder=folder)
    return Sweep(sides[0], sides[1], weighted, error)


def _mostly_ties(view: View, score: pl.Expr) -> bool:
    """Whether a sample has so few distinct scores that counting each is quicker than sorting them with weights."""
    rows = view.table.rows
    if view.factor() is None or view.keys or rows.few or rows.height is None:
        return False
    sample = rows.collect(rows.lazy.select(score.gather_every(rows.height // 10_000)))
    return sample.to_series().n_unique() <= _FEW_SCORES


def _amounts(view: View) -> dict[str, pl.Expr]:
    """Each row's weight, if any, and its square where that does not follow from it."""
    weight = view.factor()
    if weight is None:
        return {}
    squares = {} if view.weight is None or view.count is None else {"square": weight * view.weight}
    return {"weight": weight.cast(pl.Float64), **squares}


def _from_rows(view: View, pairs: Pairs) -> list[Side]:
    amounts = list(_amounts(view).values())
    batches = [batch for score, hit in pairs for batch in view.batches([NARROW_GROUP, hit, score, *amounts])]
    for i, batch in enumerate(batches):
        if amounts and batch[3].min() == 0:
            batches[i] = [column.filter(batch[3] > 0) for column in batch]
    return by_side(batches, view.group_count)


def _through_disk(view: View, pairs: Pairs, side: bool, folder: str) -> Side:
    """Let Polars sort, spilling as it must, and keep the result in files that the system pages in."""
    rows, amounts = view.rows, _amounts(view)
    counted = [view.model.keep, *([amounts["weight"] > 0] if amounts else [])]
    plans = (rows.lazy.filter(*counted, hit == side).select(score=score, **amounts, g=GROUP) for score, hit in pairs)
    plan = pl.concat(plans, how="vertical_relaxed")
    lengths = view.dense(rows.collect(plan.group_by("g").len()), "len").astype(int)
    return in_order(rows.batches(plan.sort(["g", "score"] if view.keys else "score")), lengths, folder)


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
        sides.append(in_order([filled], lengths))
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
