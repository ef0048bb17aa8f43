"""Confusion counts at the thresholds of a sweep."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from polareval.engine.reduce import sides
from polareval.engine.reduce.sides import per_member
from polareval.engine.reduce.sweep import Sweep
from polareval.engine.reduce.threads import in_parallel
from polareval.engine.stats.intervals import Array
from polareval.engine.stats.two_by_two import TwoByTwo

R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Cuts:
    """Thresholds, ascending within ascending groups, and the table that each gives."""

    thresholds: Array  # NaN for the cut above every score
    starts: Array
    tables: TwoByTwo
    offset: int = 0  # the rows of the sweep before this block

    @property
    def groups(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


def over_curve(sweep: Sweep, work: Callable[[Cuts], R]) -> list[R]:
    """Apply `work` to every distinct score, a block at a time, so that the whole curve is never held."""
    positives, negatives = sweep.positives, sweep.negatives
    # Where each positive falls when the two sides are merged, ahead of the negatives that it ties with.
    slots = sweep.reach() + np.arange(len(positives.scores))
    starts, size = positives.starts + negatives.starts, (sides.BLOCK + 1) // 2  # a cut has many figures

    def block(begin: int) -> R:
        low, high = max(begin - 1, 0), min(begin + size, sweep.size)  # one more, to see a tie at the edge
        first, last = slots.searchsorted([low, high])
        hit = np.zeros(high - low, bool)
        hit[slots[first:last] - low] = True
        scores = np.empty(high - low, positives.scores.dtype)
        scores[slots[first:last] - low] = positives.scores[first:last]
        scores[np.flatnonzero(~hit)] = negatives.scores[low - first : high - last]
        new = np.full(high - low, begin == 0)
        np.not_equal(scores[1:], scores[:-1], out=new[1:])
        new &= hit | ~np.isnan(scores)  # of a group's two end marks, one is enough
        kept = np.flatnonzero(new)
        passed = (hit.cumsum() - hit)[kept] + first
        cuts = _cuts(sweep, scores[kept], kept.searchsorted(starts - low), passed, kept + low - passed)
        return work(replace(cuts, offset=begin))

    return in_parallel(block, range(0, max(sweep.size, 1), size), sweep.size)


def cuts_at(sweep: Sweep, thresholds: Array, starts: Array) -> Cuts:
    """The tables at given thresholds, which run by group from `starts`."""
    thresholds = thresholds.astype(sweep.positives.scores.dtype)
    positives, negatives = (side.locate(thresholds, starts) for side in (sweep.positives, sweep.negatives))
    return _cuts(sweep, thresholds, starts, positives, negatives)


def _cuts(sweep: Sweep, thresholds: Array, starts: Array, positives: Array, negatives: Array) -> Cuts:
    def cells(squared: bool) -> list[Array]:
        tp = sweep.positives.weight_from(positives, starts, squared=squared)
        fp = sweep.negatives.weight_from(negatives, starts, squared=squared)
        fn = per_member(sweep.positives.total(squared=squared), starts) - tp
        return [tp, fp, fn, per_member(sweep.negatives.total(squared=squared), starts) - fp]

    return Cuts(thresholds, starts, TwoByTwo(cells(False), cells(True) if sweep.weighted else None, thresholds))
