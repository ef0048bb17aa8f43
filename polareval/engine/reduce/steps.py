"""A sweep reduced to one step for each distinct score of a positive: all that ranking metrics need."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from polareval.engine.reduce.sides import finder, per_member
from polareval.engine.reduce.sweep import Sweep
from polareval.engine.stats.intervals import Array

_STRETCH = 1 << 16


def stretches(sweep: Sweep) -> list[tuple[int, int]]:
    """The positives of one large group in ranges that split no tie; those of several groups in one range."""
    scores = sweep.positives.scores
    if len(sweep.positives.starts) != 2 or len(scores) <= _STRETCH:
        return [(0, len(scores))]
    return list(pairwise([*np.unique(scores.searchsorted(scores[:-1:_STRETCH])).tolist(), len(scores)]))


class Steps:
    """Ascending within each group, and closed by a step of no weight above every score.

    `low` and `high` narrow it to one of the sweep's `stretches`.
    """

    def __init__(self, sweep: Sweep, low: int = 0, high: int | None = None) -> None:
        self.sweep, scores, others = sweep, sweep.positives.scores[low:high], sweep.negatives
        new = np.ones(len(scores), bool)
        np.not_equal(scores[1:], scores[:-1], out=new[1:])
        first = np.flatnonzero(new)
        reach = sweep.reach()[low:high]
        self.scores, self._reach = (scores, reach) if len(first) == len(scores) else (scores[first], reach[first])
        self.starts = first.searchsorted(sweep.positives.starts - low)
        first += low
        self._first, self._low, self._high = first, low, low + len(scores)
        self._ties = np.flatnonzero(others.scores.take(self._reach) == self.scores)
        self._tie_starts = self._ties.searchsorted(self.starts)
        self._past = others.locate(self.scores[self._ties], self._tie_starts, "right")

        self.positives, self.negatives = sweep.positives.total(), others.total()
        # The weight of positives and negatives at or above each step, and of each that is right on it.
        self.tp, self.fp, self.here, self.tied = self._weights(squared=False)

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts[:-1]) if len(values) else values

    def per_step(self, values: Array) -> Array:
        return per_member(values, self.starts)

    def squares(self) -> tuple[Array, Array, Array]:
        """Squared weights of the positives on each step, the negatives on it, and those just below it."""
        positives, negatives = self.sweep.positives, self.sweep.negatives
        _, fp, here, tied = self._weights(squared=True) if self.sweep.weighted else (0, self.fp, self.here, self.tied)
        below = np.empty_like(fp)
        np.subtract(fp[:-1], tied[:-1], out=below[1:])
        below[self.starts[:-1]] = negatives.total(squared=True)
        if self._low:
            past = negatives.scores.searchsorted(positives.scores[self._low - 1 : self._low], "right")
            below[:1] = negatives.weight_from(past, self.starts, squared=True)
        below -= fp
        return here, tied, below

    def _weights(self, *, squared: bool) -> tuple[Array, Array, Array, Array]:
        positives, negatives = self.sweep.positives, self.sweep.negatives
        tp = positives.weight_from(self._first, self.starts, squared=squared)
        fp = negatives.weight_from(self._reach, self.starts, squared=squared)
        here, tied = np.empty_like(tp), np.zeros(len(fp))
        np.subtract(tp[:-1], tp[1:], out=here[:-1])
        here[self.starts[1:] - 1] = 0
        if self._high < len(positives.scores):
            here[-1:] = tp[-1] - positives.weight_from(np.array([self._high]), self.starts, squared=squared)
        tied[self._ties] = fp[self._ties] - negatives.weight_from(self._past, self._tie_starts, squared=squared)
        return tp, fp, here, tied


class StepInfluence(NamedTuple):
    """How far a unit of weight moves a ranking metric, by where the row stands among the steps."""

    positive: Array
    tied: Array  # a negative on the step
    below: Array  # a negative between the step and the one before

    def table(self, positive: Array, negative: Array) -> Array:
        """Each step's three figures in a row, times a factor for either side. A class that is left out has zeros."""
        found = np.column_stack([self.below * negative, self.tied * negative, self.positive * positive])
        found[~np.isfinite(found)] = 0
        return found.ravel()


def influence_finder(scores: Array) -> Callable[[Array, Array, Array], Array]:
    """From rows' group, side and score to their place in the `table` of steps with these scores."""
    step_of = finder(scores, np.append(0, np.flatnonzero(np.isnan(scores)) + 1))

    def place_of(group: Array, hit: Array, score: Array) -> Array:
        step = step_of(group, score)
        tied = scores.take(step) == score  # as a positive always is
        step *= 3
        step += np.add(tied, hit & tied, dtype=np.uint8)
        return step

    return place_of
