"""Lay rows out by group, and sort each group's scores."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import polars as pl

from polareval.engine.reduce import bare_sort
from polareval.engine.reduce.sides import BLOCK, LONG, Side, as_integers, blocks, in_parallel
from polareval.engine.stats.intervals import Array


@dataclass(frozen=True, eq=False)
class Runs:
    """Rows with each group's together. The columns are the score, then any weight, then any square."""

    columns: Sequence[Array]
    groups: Array
    begins: Array
    lengths: Array

    @classmethod
    def whole(cls, rows: pl.DataFrame) -> "Runs":
        return cls([column.to_numpy() for column in rows], np.zeros(1, int), np.zeros(1, int), np.array([rows.height]))

    @classmethod
    def by_number(cls, rows: pl.DataFrame, groups: pl.Series) -> "Runs":
        """From rows whose group numbers ascend."""
        lengths, numbers = (column.to_numpy().astype(int) for column in groups.rle().struct.unnest())
        return cls([column.to_numpy() for column in rows], numbers, lengths.cumsum() - lengths, lengths)


def laid_out(pieces: Iterable[Runs], lengths: Array, folder: str | None = None) -> Side:
    """A side that `sorted_sides` has yet to finish: its rows are in their groups, with their own weights."""
    starts = np.concatenate([[0], np.cumsum(lengths + 1)])
    arrays: list[Array] = []
    filled = starts[:-1].copy()
    for piece in pieces:
        if not arrays:
            kinds = [piece.columns[0].dtype, float, float][: len(piece.columns)]
            arrays = [_allocated(starts[-1], kind, folder) for kind in kinds]
        targets = filled[piece.groups]
        filled[piece.groups] += piece.lengths
        moves: Iterable[tuple[Array | slice, Array | slice]]
        if piece.lengths.sum() > 200 * len(targets) or len(targets) == 1:  # long runs are quicker copied one by one
            runs = zip(targets.tolist(), piece.begins.tolist(), piece.lengths.tolist(), strict=True)
            moves = ((slice(to, to + length), slice(begin, begin + length)) for to, begin, length in runs)
        else:
            sources = _ranges(piece.begins, piece.lengths)
            moves = [(sources + np.repeat(targets - piece.begins, piece.lengths), sources)]
        for target, source in moves:
            for array, column in zip(arrays, piece.columns, strict=True):
                array[target] = column[source]
    scores, *sums = arrays
    for array in arrays:
        array[starts[1:] - 1] = np.nan if array is scores else 0
    return Side(scores, starts, sums[0] if sums else None, sums[-1] if sums else None)


def _ranges(begins: Array, lengths: Array) -> Array:
    return np.asarray(np.repeat(begins + lengths - lengths.cumsum(), lengths) + np.arange(lengths.sum()))


def sorted_sides(sides: Sequence[Side], weighted: bool, *, ordered: bool, folder: str | None) -> list[Side]:
    """Sort each group in place, unless it is `ordered`, and add up its weights from the top."""
    squares_given = sides[0].squares is not sides[0].weights
    if weighted and not squares_given:
        sides = [replace(side, squares=_allocated(len(side.scores), float, folder)) for side in sides]

    def finish(side: Side) -> None:
        sums = [amounts for amounts in (side.weights, side.squares if weighted else None) if amounts is not None]
        carried = sums if squares_given else sums[:1]
        groups = list(pairwise(side.starts.tolist()))
        if not ordered:
            for start, end in groups:
                _sort(side.scores[start : end - 1], [amounts[start : end - 1] for amounts in carried])
        if weighted and not squares_given:
            np.square(sums[0], out=sums[1])
        for amounts, (start, end) in product(sums, groups):
            from_top = amounts[start:end][::-1]
            np.cumsum(from_top, out=from_top)

    parts = [side.part(*groups) for side in sides for groups in blocks(side.starts)]
    in_parallel(finish, parts, sum(len(side.scores) for side in sides))
    return list(sides)


def _allocated(length: int, dtype: Any, folder: str | None) -> Array:
    if folder is None or not length:
        return np.empty(length, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:  # the mapping outlives it, and frees the disk when dropped
        return np.asarray(np.memmap(file, dtype, "w+", shape=length))


def _ascends(values: Array) -> bool:
    return bool((values[:-1] <= values[1:]).all())


def _sort(scores: Array, others: Sequence[Array]) -> None:
    if len(scores) > LONG and _ascends(scores[:: len(scores) // 100]) and _ascends(scores):
        return
    if not others:  # sorting bare values takes a quarter of the time of finding their order
        bare_sort.sort(scores)
    elif len(scores) <= LONG:
        _rearrange((scores, *others), slice(None), scores.argsort())
    else:
        _sort_by_bits(scores, others)


def _rearrange(columns: Sequence[Array], places: Array | slice, order: Array) -> None:
    for column in columns:
        column[places] = column[order]


def _sort_by_bits(scores: Array, others: Sequence[Array]) -> None:
    """Find the order by sorting bare integers: each score's bits, the lowest giving way to the row's number."""
    keys, number = np.empty(len(scores), np.int64), (1 << len(scores).bit_length()) - 1
    spans = [slice(start, start + BLOCK // 4) for start in range(0, len(scores), BLOCK // 4)]

    def encode(span: slice) -> None:
        bits = as_integers(scores[span])
        keys[span] = bits & ~number | np.arange(span.start, span.start + len(bits))

    def reorder(column: Array) -> None:
        given = column.copy()
        in_parallel(lambda span: given.take(keys[span] & number, out=column[span], mode="clip"), spans, len(keys))

    in_parallel(encode, spans, len(keys))
    bare_sort.sort(keys)
    for column in (scores, *others):
        reorder(column)
    # Scores that differ only in the bits given up may still be out of order among themselves.
    shared = np.unique(keys[np.flatnonzero(scores[:-1] > scores[1:])] & ~number)
    begins, ends = keys.searchsorted(shared), keys.searchsorted(shared | number, "right")
    places = _ranges(begins, ends - begins)
    _rearrange((scores, *others), places, places[scores[places].argsort()])
