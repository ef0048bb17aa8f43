"""Lay rows out by group, and sort each group's scores."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from polareval.engine.intervals import Array
from polareval.engine.sides import BLOCK, LONG, Side, blocks, in_parallel


@dataclass(frozen=True, eq=False)
class Runs:
    """Rows with each group's together. The columns are the score, then any weight, then any square."""

    rows: pl.DataFrame
    groups: Array
    lengths: Array

    @classmethod
    def whole(cls, rows: pl.DataFrame) -> "Runs":
        return cls(rows, np.zeros(1, int), np.array([rows.height]))

    @classmethod
    def by_number(cls, rows: pl.DataFrame) -> "Runs":
        """From rows that are sorted by a column `g`."""
        return cls(rows.drop("g"), *np.unique(rows["g"].to_numpy(), return_counts=True))


def laid_out(pieces: Iterable[Runs], lengths: Array, weighted: bool, folder: str | None = None) -> Side:
    """A side that `sort_sides` has yet to finish: its rows are in their groups, with their own weights."""
    starts = np.concatenate([[0], np.cumsum(lengths + 1)])
    arrays: list[Array] = []
    filled = starts[:-1].copy()
    for piece in pieces:
        columns = [column.to_numpy() for column in piece.rows]
        if weighted and len(columns) == 2:
            columns.append(columns[1] ** 2)
        if not arrays:
            arrays = [_allocated(starts[-1], kind, folder) for kind in [columns[0].dtype, float, float][: len(columns)]]
        begins, ends = filled[piece.groups], piece.lengths.cumsum()
        filled[piece.groups] += piece.lengths
        if len(begins) * 1000 < piece.rows.height or len(begins) == 1:  # long runs are quicker copied one by one
            for begin, (low, high) in zip(begins.tolist(), pairwise([0, *ends.tolist()]), strict=True):
                for array, column in zip(arrays, columns, strict=True):
                    array[begin : begin + high - low] = column[low:high]
        else:
            places = np.repeat(begins - (ends - piece.lengths), piece.lengths) + np.arange(piece.rows.height)
            for array, column in zip(arrays, columns, strict=True):
                array[places] = column
    scores, *sums = arrays
    for array in arrays:
        array[starts[1:] - 1] = np.nan if array is scores else 0
    return Side(scores, starts, sums[0] if sums else None, sums[-1] if sums else None)


def sort_sides(sides: Sequence[Side], *, ordered: bool) -> None:
    """In place, sort each group unless it is `ordered`, and add up its weights from the top."""

    def finish(side: Side) -> None:
        sums = [] if side.weights is None else [side.weights]
        sums += [] if side.squares is None or side.weights is side.squares else [side.squares]
        for start, end in pairwise(side.starts.tolist()):
            scores = side.scores[start : end - 1]
            if not (ordered or (len(scores) > LONG and _ascends(scores[:: len(scores) // 100]) and _ascends(scores))):
                _sort(scores, [amounts[start : end - 1] for amounts in sums])
            for amounts in sums:
                from_top = amounts[start:end][::-1]
                np.cumsum(from_top, out=from_top)

    parts = [side.part(*groups) for side in sides for groups in blocks(side.starts)]
    in_parallel(finish, parts, sum(len(side.scores) for side in sides))


def _allocated(length: int, dtype: Any, folder: str | None) -> Array:
    if folder is None or not length:
        return np.empty(length, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:  # the mapping outlives it, and frees the disk when dropped
        return np.asarray(np.memmap(file, dtype, "w+", shape=length))


def _ascends(values: Array) -> bool:
    return bool((values[:-1] <= values[1:]).all())


def _sort(scores: Array, others: Sequence[Array]) -> None:
    if not others:  # sorting bare values takes a quarter of the time of finding their order
        scores.sort()
        return
    order = scores.argsort() if len(scores) < LONG else _rough_order(scores)
    for column in (scores, *others):
        column[:] = column[order]
    if len(scores) >= LONG and not _ascends(scores):
        # Only a score below an earlier one, or above a later one, is out of place.
        wrong = scores < np.maximum.accumulate(scores)
        wrong |= scores > np.minimum.accumulate(scores[::-1])[::-1]
        places = np.flatnonzero(wrong)
        mended = places[scores[places].argsort()]
        for column in (scores, *others):
            column[places] = column[mended]


def _rough_order(scores: Array) -> Array:
    """The order by all but the lowest bits, which give way to the row's number so that bare integers are sorted."""
    keys, number = np.empty(len(scores), np.int64), (1 << len(scores).bit_length()) - 1
    for start in range(0, len(scores), BLOCK):
        bits = scores[start : start + BLOCK].astype(np.float64).view(np.int64)
        bits ^= (bits >> 63) & np.iinfo(np.int64).max  # so that negative floats rise as integers too
        keys[start : start + BLOCK] = bits & ~number | np.arange(start, start + len(bits))
    keys.sort()
    keys &= number
    return keys
