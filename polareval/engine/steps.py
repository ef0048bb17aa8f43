"""A sweep reduced to one step for each distinct score of a positive: all that ranking metrics need."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polareval.engine.intervals import Array
from polareval.engine.sides import search, spread
from polareval.engine.sweep import Sweep


class Steps:
    """Ascending within each group, and closed by a step of no weight above every score."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, scores, others = sweep, sweep.positives.scores, sweep.negatives
        new = np.ones(len(scores), bool)
        np.not_equal(scores[1:], scores[:-1], out=new[1:])
        self._first = np.flatnonzero(new)
        self.scores = scores if len(self._first) == len(scores) else scores[self._first]
        self.starts = self._first.searchsorted(sweep.positives.starts)
        self._reach = others.locate(self.scores, self.starts)
        self._ties = np.flatnonzero(others.scores[self._reach] == self.scores)
        self._tie_starts = self._ties.searchsorted(self.starts)
        self._past = others.locate(self.scores[self._ties], self._tie_starts, "right")

        self.positives, self.negatives = sweep.positives.total(), others.total()
        # The weight of positives and negatives at or above each step, and of each that is right on it.
        self.tp, self.fp, self.here, self.tied = self._weights(squared=False)

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts[:-1]) if len(values) else values

    def spread(self, values: Array) -> Array:
        return spread(values, self.starts)

    def squares(self) -> tuple[Array, Array, Array]:
        """Squared weights of the positives on each step, the negatives on it, and those just below it."""
        _, fp, here, tied = (
            self._weights(squared=True) if self.sweep.weighted else (0, self.fp, self.here, self.tied)
        )
        below = np.empty_like(fp)
        np.subtract(fp[:-1], tied[:-1], out=below[1:])
        below[self.starts[:-1]] = self.sweep.negatives.total(squared=True)
        below -= fp
        return here, tied, below

    def _weights(self, *, squared: bool) -> tuple[Array, Array, Array, Array]:
        tp = self.sweep.positives.weight_from(self._first, self.starts, squared=squared)
        fp = self.sweep.negatives.weight_from(self._reach, self.starts, squared=squared)
        here, tied = np.empty_like(tp), np.zeros(len(fp))
        np.subtract(tp[:-1], tp[1:], out=here[:-1])
        here[self.starts[1:] - 1] = 0
        tied[self._ties] = fp[self._ties] - self.sweep.negatives.weight_from(
            self._past, self._tie_starts, squared=squared
        )
        return tp, fp, here, tied


@dataclass(frozen=True, eq=False)
class Influence:
    """How far a unit of weight moves a ranking metric, by where the row stands among the steps."""

    scores: Array
    starts: Array
    positive: Array
    tied: Array  # a negative on the step
    below: Array  # a negative between the step and the one before

    def lookup(self, share: Array) -> Callable[[Array, Array, Array], Array]:
        """From rows' group, side and score to their influence, times a share for each group."""
        scores, levels, keys = self.scores, None, self.scores
        table = np.column_stack([self.below, self.tied, self.positive])
        table *= spread(share, self.starts)[:, None]
        pulls = np.nan_to_num(table, copy=False, posinf=0, neginf=0).ravel()  # a class left out pulls nothing
        if len(self.starts) > 2:  # as integers that ascend across groups, one search serves them all
            levels = np.unique(scores)
            keys = spread(np.arange(len(share)), self.starts) * len(levels) + search(levels, scores)

        def at(group: Array, hit: Array, score: Array) -> Array:
            score = score.astype(scores.dtype, copy=False)
            wanted = score if levels is None else group * len(levels) + search(levels, score)
            step = search(keys, wanted).astype(np.intp)
            tied = scores[step] == score  # as a positive always is
            step *= 3
            step += tied
            step += hit & tied
            return np.asarray(pulls[step])

        return at
