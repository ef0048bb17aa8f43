"""One side of a sweep: scores sorted within groups, and searches among them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl

from polareval.engine.reduce.threads import in_parallel
from polareval.engine.stats.intervals import Array

LONG = 20_000  # from this length on, shortcuts repay the tests that they need
BLOCK = 1 << 18  # work of about this many rows stays in the processor's cache
_ZERO, _ONE = (pl.Series([byte], dtype=pl.UInt8) for byte in (0, 1))


def as_array(column: pl.Series) -> Array:
    """As `to_numpy`, which unpacks flags one at a time, and so takes forty times as long over them."""
    if column.dtype != pl.Boolean or len(column) < LONG or column.has_nulls():
        return column.to_numpy()
    return _ONE.zip_with(column, _ZERO).to_numpy().view(bool)


def spans(length: int, size: int = 0) -> list[slice]:
    """So many rows in blocks, of which there is at least one."""
    size = size or BLOCK
    return [slice(start, min(start + size, length)) for start in range(0, max(length, 1), size)]


def blocks(starts: Array) -> list[tuple[int, int]]:
    """Ranges of groups, each with about a block of rows or with one larger group."""
    if len(starts) <= 2 or starts[-1] <= BLOCK:
        return [(0, len(starts) - 1)]
    firsts = np.flatnonzero((np.diff(starts[:-1] // BLOCK, prepend=-1) > 0) | (np.diff(starts) > BLOCK))
    return list(pairwise([*firsts.tolist(), len(starts) - 1]))


def as_integers(values: Array) -> Array:
    """Floats as integers that rise as they do."""
    bits = np.add(values, 0, dtype=np.float64).view(np.int64)  # adding 0 makes -0.0 into 0.0
    bits ^= (bits >> 63) & np.iinfo(np.int64).max
    return np.asarray(bits)


def finder(scores: Array, starts: Array) -> Callable[[Array, Array], Array]:
    """`searchsorted` within groups that end in NaN, for many values in no order, at a fraction of the cost.

    A value's leading bits tell about how far along all the scores it lies, which leaves few places to try.
    """
    marks, parts = np.isnan(scores), spans(len(scores))
    keys = as_integers(scores[~marks][:: 1 + len(scores) // BLOCK])  # a sample shows how they are spread
    low, high = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
    shift = max((high - low).bit_length() - min(len(keys).bit_length(), 14), 0)
    counts = np.bincount((keys >> shift) - (low >> shift), minlength=1)
    before, slopes = counts.cumsum() - counts, counts * 2.0**-shift * (1 - 1e-9)
    sizes = 2 * np.diff(starts) / (len(keys) + 1)

    def bucket(group: Array, values: Array) -> Array:
        """Two for each score, in ascending order."""
        bits = as_integers(values).clip(low, high)
        coarse = (bits >> shift) - (low >> shift)
        along = before.take(coarse) + slopes.take(coarse) * (bits & (1 << shift) - 1)
        along *= of_groups(sizes, group)
        return np.asarray(along.astype(np.intp) + of_groups(2 * starts[:-1], group))

    members = per_member(np.arange(len(sizes)), starts)
    own = np.concatenate(in_parallel(lambda span: bucket(members[span], scores[span]), parts, len(scores)))
    own[marks] = 2 * starts[1:] - 1
    own += 1
    firsts = np.bincount(own).cumsum(dtype=np.int32 if len(scores) < 2**31 else np.int64)

    def find(group: Array, values: Array) -> Array:
        buckets = bucket(group, values)
        places: Array = firsts.take(buckets).astype(np.intp)
        places += scores.take(places) < values
        (late,) = (scores.take(places) < values).nonzero()
        lasts = np.minimum(firsts.take(buckets[late] + 1), starts[1:].take(group[late]) - 1)
        places[late] = first_within(lambda at: -scores.take(at), places[late] + 1, lasts, -values[late])
        return places

    return find


def per_member(values: Array, starts: Array) -> Array:
    """A value for each group, repeated along the group's stretch."""
    return values if len(values) == 1 else np.repeat(values, np.diff(starts))


def of_groups(values: Array, group: Array) -> Array:
    """A value for each group, for rows with these group numbers. With one group it is left to broadcast."""
    return values if len(values) == 1 else values.take(group)


def first_within(amount_at: Callable[[Array], Array], firsts: Array, lasts: Array, limits: Array) -> Array:
    """In each range, the first place whose amount is within its limit, or else the last. Amounts never rise."""
    low, high = (np.broadcast_to(ends, limits.shape) for ends in (firsts, lasts))
    for _ in range(int((high - low).max(initial=0)).bit_length()):
        middle = (low + high) // 2
        within = amount_at(middle) <= limits
        low, high = np.where(within, low, np.minimum(middle + 1, high)), np.where(within, middle, high)
    return low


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
        weights = None if self.weights is None else self.weights[rows]
        squares = weights if self.squares is None or self.squares is self.weights else self.squares[rows]
        return Side(self.scores[rows], starts - starts[0], weights, squares)

    def starts_within(self, span: slice) -> Array:
        """Where each group begins among these places alone."""
        return np.asarray(self.starts.clip(span.start, span.stop) - span.start)

    def locate(self, values: Array, starts: Array, side: Literal["left", "right"] = "left") -> Array:
        """Where values, in groups that begin at `starts`, would go among these scores."""
        if len(starts) == 2 and len(values) > 1000:  # only the scores between the values' extremes matter
            low, high = (
                self.scores.searchsorted(np.fmin.reduce(values)),
                self.scores.searchsorted(values.max(), "right"),
            )
            return np.asarray(self.scores[low:high].searchsorted(values, side) + low)
        if len(starts) == 2:
            return self.scores.searchsorted(values, side)
        places = np.empty(len(values), np.int64)
        for (a, b), (low, high) in zip(pairwise(starts.tolist()), pairwise(self.starts.tolist()), strict=True):
            if a < b:
                places[a:b] = self.scores[low:high].searchsorted(values[a:b], side)
        places += per_member(self.starts[:-1], starts)
        return places

    def weight_from(self, places: Array, starts: Array, *, squared: bool = False) -> Array:
        """The weight at each place and after it."""
        sums = self.squares if squared else self.weights
        return per_member(self.starts[1:] - 1.0, starts) - places if sums is None else sums[places]

    def total(self, *, squared: bool = False) -> Array:
        sums = self.squares if squared else self.weights
        return self.starts[1:] - 1.0 - self.starts[:-1] if sums is None else sums[self.starts[:-1]]

    def own_weights(self, span: slice, *, squared: bool = False) -> Array:
        """The weight at each of these places by itself. That of an end mark means nothing."""
        sums = self.squares if squared else self.weights
        if sums is None:
            return np.ones(span.stop - span.start)
        following = sums[span.start + 1 : span.stop + 1]
        return np.asarray(sums[span] - (following if span.stop < len(sums) else np.append(following, 0)))
