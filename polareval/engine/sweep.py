"""The sweep: the sorted scores of a class, and of the rest, in every group."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeVar

import numpy as np
import polars as pl

from polareval.engine import grid
from polareval.engine.intervals import Array, quiet
from polareval.engine.view import View
from polareval.inputs.rows import merge
from polareval.inputs.survey import chosen

T = TypeVar("T")
R = TypeVar("R")
_LONG = 20_000  # from this length on, Polars searches faster than NumPy and threads repay their start


def in_parallel(work: Callable[[T], R], items: Iterable[T], size: int) -> list[R]:
    if size < 5 * _LONG:
        return list(map(work, items))
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(work, items))


def search(ordered: Array, values: Array, side: Literal["left", "right"] = "left") -> Array:
    if len(values) < _LONG:
        return ordered.searchsorted(values, side)
    return pl.Series(ordered).search_sorted(pl.Series(values), side).to_numpy()


def spread(values: Array, starts: Array) -> Array:
    """A value for each group, repeated along the group's stretch."""
    return values if len(values) == 1 else np.repeat(values, np.diff(starts))


@dataclass(frozen=True, eq=False)
class Side:
    """Scores by group, ascending. Each group ends in a NaN, which sorts last and equals nothing.

    That end mark keeps empty groups and the bounds between groups from being special cases.
    """

    scores: Array
    starts: Array
    # The weight, and squared weight, at each place and after it in its group. None: every row is 1.
    weights: Array | None
    squares: Array | None

    def locate(self, values: Array, starts: Array, side: Literal["left", "right"] = "left") -> Array:
        """Where values, sorted within groups that begin at `starts`, would go among these scores."""
        if len(starts) == 2:
            return search(self.scores, values, side)
        places = np.empty(len(values), np.int64)
        for (a, b), (low, high) in zip(
            pairwise(starts.tolist()), pairwise(self.starts.tolist()), strict=True
        ):
            if a < b:
                places[a:b] = search(self.scores[low:high], values[a:b], side)
        places += spread(self.starts[:-1], starts)
        return places

    def weight_from(self, places: Array, starts: Array, *, squared: bool = False) -> Array:
        """The weight at each place and after it."""
        sums = self.squares if squared else self.weights
        return spread(self.starts[1:] - 1.0, starts) - places if sums is None else sums[places]

    def total(self, *, squared: bool = False) -> Array:
        return self.weight_from(self.starts[:-1], np.arange(len(self.starts)), squared=squared)


@dataclass(frozen=True, eq=False)
class Sweep:
    positives: Side
    negatives: Side
    weighted: bool  # whether squared weights differ from weights
    error: Array | None  # on the grid: how far each group's AUC can be from the exact one

    @property
    def size(self) -> int:
        return len(self.positives.scores) + len(self.negatives.scores)


def sweep_of(view: View, code: int) -> Sweep:
    """One class against the rest. Without groups it is kept, and serves every threshold."""
    pairs = [(view.model.score_for(code), is_class(view, code))]
    if view.keys or view.weight_needs_group:
        return sweep_over(view, pairs)
    place = ("sweep", view.model.name, code)
    if place not in view.table.cache:
        view.table.cache[place] = sweep_over(view, pairs)
    sweep: Sweep = view.table.cache[place]
    return sweep


def is_class(view: View, code: int) -> pl.Expr:
    actual = view.table.actual
    return (actual if code else ~actual) if view.table.binary else actual == code


def sweep_over(view: View, pairs: Sequence[tuple[pl.Expr, pl.Expr]]) -> Sweep:
    """Pool (score, is positive) pairs of columns into one sweep."""
    parts, error = _from_grid(view, pairs) if view.table.approximate else (_from_rows(view, pairs), None)
    weighted = view.weight is not None
    size = sum(part[0].height for part in parts)
    positives, negatives = in_parallel(lambda part: _sorted(part, weighted), parts, size)
    return Sweep(positives, negatives, weighted, error)


# A side before sorting: score and weight columns, and where each group begins in them and how long it is.
Unsorted = tuple[pl.DataFrame, Array, Array]


def _from_rows(view: View, pairs: Sequence[tuple[pl.Expr, pl.Expr]]) -> list[Unsorted]:
    rows, weight = view.table.rows, view.factor()
    frame = chosen(rows.lazy, view.model.keep, view.keys)
    amounts = {}
    if view.weight_needs_group:
        frame = view.numbering()(frame)
    if weight is not None:
        frame = frame.with_columns(__weight=weight.cast(pl.Float64)).filter(pl.col("__weight") > 0)
        amounts["weight"] = pl.col("__weight")
    if view.weight is not None and (view.count is not None or view.repeats > 1):
        amounts["square"] = pl.col("__weight") * view.weight * view.repeats
    keys = {name: pl.col(f"__{name}") for name in view.keys}

    def side(wanted: bool) -> Unsorted:
        plans = [
            frame.filter(hit if wanted else ~hit).select(**keys, score=score, **amounts)
            for score, hit in pairs
        ]
        plan = pl.concat(plans, how="vertical_relaxed") if plans[1:] else plans[0]
        if not keys:
            found = rows.collect(plan)
            return found, np.zeros(1, int), np.array([found.height])
        lists = rows.collect(plan.group_by(*keys).agg(pl.all()))
        places = lists.select(*keys, length=pl.col("score").list.len().cast(pl.Int64))
        places = view.numbered(places.with_columns(begin=pl.col("length").cum_sum() - pl.col("length")))
        begins, lengths = (view.dense(places, name).astype(int) for name in ("begin", "length"))
        return pl.DataFrame([column.explode() for column in lists.drop(keys)]), begins, lengths

    return [side(True), side(False)]


@quiet
def _from_grid(view: View, pairs: Sequence[tuple[pl.Expr, pl.Expr]]) -> tuple[list[Unsorted], Array]:
    cells = grid_tally(view, pairs)
    weight, square = ("rows", "rows") if view.weight is None else ("weight", "square")
    sides = []
    for prefix in ("hit_", "miss_"):
        filled = cells.filter(pl.col(prefix + weight) > 0)
        lengths = np.bincount(filled["g"].to_numpy(), minlength=view.tally.groups)
        # A cell stands at its lowest score, so each threshold is an observed one with exact counts.
        amounts = filled.select(
            score="min_score", weight=pl.col(prefix + weight), square=pl.col(prefix + square)
        )
        sides.append((amounts.cast(pl.Float64), lengths.cumsum() - lengths, lengths))
    # A positive and a negative in one cell count half, and would count between 0 and 1 if told apart.
    hits, misses = (pl.col(prefix + weight).cast(pl.Float64) for prefix in ("hit_", "miss_"))
    mixed = pl.col("min_score") < pl.col("max_score")
    sums = cells.select("g", hits=hits, misses=misses, doubtful=hits * misses * mixed)
    return sides, view.dense(sums, "doubtful") / (2 * view.dense(sums, "hits") * view.dense(sums, "misses"))


def grid_tally(view: View, pairs: Sequence[tuple[pl.Expr, pl.Expr]]) -> pl.DataFrame:
    """For each group and cell: the sums of either side, and the lowest and highest score."""
    parts = []
    for score, hit in pairs:
        counted = score.cast(pl.Float64)
        counted = counted if view.weight is None else pl.when(view.weight > 0).then(counted)
        sums = view.sizes(hit, "hit_") | view.sizes(~hit, "miss_")
        parts.append(
            view.totals(
                sums | {"min_score": counted.min(), "max_score": counted.max()}, {"cell": grid.cell(score)}
            )
        )
    return merge(parts, ["g", "cell"]).sort("g", "cell") if parts[1:] else parts[0]


def _sorted(unsorted: Unsorted, weighted: bool) -> Side:
    part, begins, lengths = unsorted
    given, *amounts = (column.to_numpy() for column in part)
    starts = np.concatenate([[0], np.cumsum(lengths + 1)])
    scores = np.empty(starts[-1], given.dtype)
    scores[starts[1:] - 1] = np.nan
    sums = [np.zeros(starts[-1]) for _ in range(bool(amounts) + weighted)]
    for start, begin, length in zip(starts.tolist(), begins.tolist(), lengths.tolist(), strict=False):
        source, target = slice(begin, begin + length), slice(start, start + length)
        if not amounts:  # sorting bare values takes a quarter of the time of finding their order
            scores[target] = given[source]
            scores[target].sort()
            continue
        order = given[source].argsort()
        scores[target] = given[source][order]
        weights = amounts[0][source][order]
        np.cumsum(weights[::-1], out=sums[0][target][::-1])
        if weighted:
            squares = amounts[1][source][order] if amounts[1:] else np.square(weights, out=weights)
            np.cumsum(squares[::-1], out=sums[1][target][::-1])
    return Side(scores, starts, sums[0] if sums else None, sums[-1] if sums else None)
