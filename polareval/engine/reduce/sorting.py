"""Lay rows out by group, and sort each group's scores."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import polars as pl

from polareval.engine.reduce import bare_sort
from polareval.engine.reduce.sides import LONG, Side, as_integers, blocks, in_parallel, spans
from polareval.engine.stats.intervals import Array


def by_side(batches: list[Sequence[pl.Series]], groups: int) -> list[Side]:
    """The positives and the negatives, which `sorted_sides` has yet to finish: in their groups, with their own weights.

    A batch holds each row's group, whether it is positive, its score, then any weight, then any square.
    The list is emptied on the way, to free its memory.
    """
    size, kinds = sum(len(batch[0]) for batch in batches), [column[:0].to_numpy().dtype for column in batches[0][2:]]

    slots: dict[int, Array] = {}  # by batch: each row's side and group as one number

    def count(i: int) -> Array:
        group, hit = batches[i][:2]
        if groups == 1:
            return np.array([hits := int(hit.sum()), len(hit) - hits])
        slots[i] = (~hit).to_numpy().astype(np.uint8 if groups < 2**7 else np.uint16 if groups < 2**15 else np.int64)
        slots[i] *= groups
        return np.bincount(np.add(slots[i], group.to_numpy(), out=slots[i], casting="unsafe"), minlength=2 * groups)

    sizes = np.array(in_parallel(count, range(len(batches)), size))
    starts = np.append(0, np.cumsum(sizes.sum(axis=0) + 1))
    targets, arrays = starts[:-1] + sizes.cumsum(axis=0) - sizes, _room(starts, kinds, None)

    def place(i: int) -> None:
        batch, batches[i] = batches[i], ()
        if groups == 1:
            for side, target, length in zip((batch[1], ~batch[1]), targets[i], sizes[i], strict=True):
                for array, column in zip(arrays, batch[2:], strict=True):
                    array[target : target + length] = column.filter(side).to_numpy()
            return
        # NumPy orders narrow integers in linear time, twice as fast as Polars gathers groups.
        order, places = (
            slots.pop(i).argsort(kind="stable" if groups < 2**15 else None),
            _ranges(targets[i], sizes[i]),
        )
        for array, column in zip(arrays, batch[2:], strict=True):
            array[places] = column.to_numpy().take(order)

    in_parallel(place, range(len(batches)), size)
    both = _side(arrays, starts)
    return [both.part(0, groups), both.part(groups, 2 * groups)]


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
