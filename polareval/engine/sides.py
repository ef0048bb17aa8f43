"""One side of a sweep: scores sorted within groups, and searches among them."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, TypeVar

import numpy as np
import polars as pl

from polareval.engine.intervals import Array

T = TypeVar("T")
R = TypeVar("R")
_LONG = 20_000  # from this length on, Polars searches faster than NumPy, and shortcuts repay their tests
BLOCK = 1 << 18  # work of about this many rows stays in the processor's cache


def in_parallel(work: Callable[[T], R], items: Iterable[T], size: int) -> list[R]:
    """NumPy and Polars release the interpreter lock, so threads share out work on `size` rows."""
    items = list(items)
    if size < 5 * _LONG or len(items) == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(work, items))


def blocks(starts: Array) -> list[tuple[int, int]]:
    """Ranges of groups, each with about a block of rows or with one larger group."""
    if len(starts) <= 2 or starts[-1] <= BLOCK:
        return [(0, len(starts) - 1)]
    firsts = np.flatnonzero(np.diff(starts[:-1] // BLOCK, prepend=-1))
    return list(pairwise([*firsts.tolist(), len(starts) - 1]))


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

    def part(self, first: int, last: int) -> "Side":
        starts = self.starts[first : last + 1]
        rows = slice(starts[0], starts[-1])
        weights, squares = (None if sums is None else sums[rows] for sums in (self.weights, self.squares))
        return Side(self.scores[rows], starts - starts[0], weights, squares)

    def locate(self, values: Array, starts: Array, side: Literal["left", "right"] = "left") -> Array:
        """Where values, in groups that begin at `starts`, would go among these scores."""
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
class Gathered:
    """A side's rows, each group's together: the scores, then any weights, then any squared weights."""

    columns: Sequence[Array]
    begins: Array
    lengths: Array
    ordered: bool = False  # already ascending within groups
    folder: str | None = None  # where to keep the side, if not in memory


def allocated(length: int, dtype: Any, folder: str | None) -> Array:
    if folder is None or not length:
        return np.empty(length, dtype)
    with tempfile.TemporaryFile(
        dir=folder
    ) as file:  # the mapping outlives it, and frees the disk when dropped
        return np.asarray(np.memmap(file, dtype, "w+", shape=length))


def sorted_sides(gathered: Sequence[Gathered], weighted: bool) -> list[Side]:
    sides, tasks = [], []
    for rows in gathered:
        starts = np.concatenate([[0], np.cumsum(rows.lengths + 1)])
        scores = allocated(starts[-1], rows.columns[0].dtype, rows.folder)
        scores[starts[1:] - 1] = np.nan
        sums = [allocated(starts[-1], float, rows.folder) for _ in range((len(rows.columns) > 1) + weighted)]
        sides.append(Side(scores, starts, sums[0] if sums else None, sums[-1] if sums else None))
        tasks += [(rows, sides[-1], slice(*groups)) for groups in blocks(starts)]
    in_parallel(lambda task: _fill(*task), tasks, sum(len(side.scores) for side in sides))
    return sides


def _fill(rows: Gathered, side: Side, groups: slice) -> None:
    given, *amounts = rows.columns
    places = (column[groups].tolist() for column in (side.starts, rows.begins, rows.lengths))
    for start, begin, length in zip(*places, strict=True):
        source, scores = slice(begin, begin + length), side.scores[start : start + length]
        values = given[source]
        ordered = rows.ordered or (length > _LONG and _ascends(values[:: length // 100]) and _ascends(values))
        if side.weights is None or side.squares is None:
            scores[:] = values
            if not ordered:  # sorting bare values takes a quarter of the time of finding their order
                scores.sort()
            continue
        order: Array | slice = slice(None)
        if ordered:
            scores[:] = values
        else:
            order = _sort_into(values, scores)
        weights, squares = (sums[start : start + length + 1] for sums in (side.weights, side.squares))
        weights[:-1], weights[-1] = amounts[0][source][order], 0
        if side.squares is not side.weights:
            np.square(weights, out=squares)
            if amounts[1:]:
                squares[:-1] = amounts[1][source][order]
            np.cumsum(squares[::-1], out=squares[::-1])
        np.cumsum(weights[::-1], out=weights[::-1])


def _ascends(values: Array) -> bool:
    return bool((values[:-1] <= values[1:]).all())


def _sort_into(values: Array, result: Array) -> Array:
    """Put the values into `result` in ascending order, and return that order."""
    if len(values) < _LONG:
        order = values.argsort()
        result[:] = values[order]
        return order
    # Sort bare integers instead: a float's bits in rising order, the lowest given up to the row's number.
    keys = values.astype(np.float64).view(np.int64)
    if values.min() <= 0:
        keys ^= (keys >> 63) & np.iinfo(np.int64).max
    number = (1 << len(values).bit_length()) - 1
    keys &= ~number
    keys |= np.arange(len(values))
    keys.sort()
    order = keys & number
    values.take(order, out=result, mode="clip")
    # Scores that differ only in the bits given up may be out of order among themselves.
    if not _ascends(result):
        keys ^= order
        alike = keys[:-1] == keys[1:]
        doubtful = np.flatnonzero(np.append(alike, False) | np.append(False, alike))
        mended = doubtful[result[doubtful].argsort()]
        order[doubtful], result[doubtful] = order[mended], result[mended]
    return order
