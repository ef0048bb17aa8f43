"""Lay rows out by group, and sort each group's scores."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import polars as pl

from polareval.engine.reduce import bare_sort
from polareval.engine.reduce.sides import LONG, Side, as_integers, blocks, spans
from polareval.engine.reduce.threads import in_parallel
from polareval.engine.stats.intervals import Array

_FEW_GROUPS = 8  # up to this many, a filter for each is quicker than putting the rows in order


def by_side(batches: list[Sequence[pl.Series]], groups: int) -> list[Side]:
    """The positives and the negatives, which `sorted_sides` has yet to finish: in their groups, with their own weights.

    A batch holds each row's group, whether it is positive, its score, then any weight, then any square.
    The list is emptied on the way, to free its memory.
    """
    size, kinds = sum(len(batch[0]) for batch in batches), [column[:0].to_numpy().dtype for column in batches[0][2:]]

    def count(batch: Sequence[pl.Series]) -> Array:
        group, hit = batch[:2]
        if groups <= _FEW_GROUPS:
            return np.array([members.sum() for members in _members(group, hit, groups)], int)
        return np.concatenate([np.bincount(group.filter(side).to_numpy(), None, groups) for side in (hit, ~hit)])

    sizes = np.array(in_parallel(count, batches, size))
    starts = np.append(0, np.cumsum(sizes.sum(axis=0) + 1))
    targets, arrays = starts[:-1] + sizes.cumsum(axis=0) - sizes, _room(starts, kinds, None)

    def place(i: int) -> None:
        (group, hit, *columns), batches[i] = batches[i], ()
        if groups <= _FEW_GROUPS:
            for members, target, length in zip(_members(group, hit, groups), targets[i], sizes[i], strict=True):
                for array, column in zip(arrays, columns, strict=True):
                    array[target : target + length] = column.filter(members).to_numpy()
            return
        for side, own in ((hit, slice(groups)), (~hit, slice(groups, None))):
            # NumPy orders narrow integers in linear time, twice as fast as Polars gathers groups.
            order = group.filter(side).to_numpy().argsort(kind="stable" if groups < 2**16 else None)
            places = _ranges(targets[i, own], sizes[i, own])
            for array, column in zip(arrays, columns, strict=True):
                array[places] = column.filter(side).to_numpy().take(order)

    in_parallel(place, range(len(batches)), size)
    both = _side(arrays, starts)
    return [both.part(0, groups), both.part(groups, 2 * groups)]


def _members(group: pl.Series, hit: pl.Series, groups: int) -> list[pl.Series]:
    """Flags for the positives of each group, and then for the negatives."""
    if groups == 1:
        return [hit, ~hit]
    within = [group == number for number in range(groups)]
    return [side & members for side in (hit, ~hit) for members in within]


def in_order(batches: Iterable[pl.DataFrame], lengths: Array, folder: str | None = None) -> Side:
    """One unfinished side, from rows that come sorted: by their group `g`, and then their first column, the score."""
    starts, arrays, done = np.append(0, np.cumsum(lengths + 1)), list[Array](), 0
    for batch in batches:
        columns = [column.to_numpy() for column in batch.drop("g")]
        arrays = arrays or _room(starts, [column.dtype for column in columns], folder)
        places = np.arange(done, done := done + batch.height) + batch["g"].to_numpy()  # past the earlier end marks
        for array, column in zip(arrays, columns, strict=True):
            array[places] = column
    return _side(arrays, starts)


def _room(starts: Array, kinds: Sequence[Any], folder: str | None) -> list[Array]:
    """For the scores and any weights."""
    return [_allocated(starts[-1], kind, folder) for kind in [kinds[0], float, float][: len(kinds)]]


def _side(arrays: Sequence[Array], starts: Array) -> Side:
    """With each group's end mark put in place."""
    scores, *sums = arrays
    for array in arrays:
        array[starts[1:] - 1] = np.nan if array is scores else 0
    return Side(scores, starts, sums[0] if sums else None, sums[-1] if sums else None)


def _ranges(begins: Array, lengths: Array) -> Array:
    places = np.repeat(begins + lengths - lengths.cumsum(), lengths)
    places += np.arange(len(places))
    return places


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

    def encode(span: slice) -> None:
        bits = as_integers(scores[span])
        keys[span] = bits & ~number | np.arange(span.start, span.start + len(bits))

    def reorder(column: Array) -> None:
        given = column.copy()
        in_parallel(
            lambda span: given.take(keys[span] & number, out=column[span], mode="clip"), spans(len(keys)), len(keys)
        )

    in_parallel(encode, spans(len(keys)), len(keys))
    bare_sort.sort(keys)
    for column in (scores, *others):
        reorder(column)
    # Scores that differ only in the bits given up may still be out of order among themselves.
    shared = np.unique(keys[np.flatnonzero(scores[:-1] > scores[1:])] & ~number)
    begins, ends = keys.searchsorted(shared), keys.searchsorted(shared | number, "right")
    places = _ranges(begins, ends - begins)
    _rearrange((scores, *others), places, places[scores[places].argsort()])
