"""Run ranking kernels over a sweep, a stretch at a time: once for their values, and again for their influence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from polareval.engine.metrics.kernels import Kernel
from polareval.engine.reduce import grid
from polareval.engine.reduce.sides import finder, in_parallel
from polareval.engine.reduce.steps import StepInfluence, Steps, stretches
from polareval.engine.reduce.sweep import Sweep
from polareval.engine.stats.intervals import Array, quiet
from polareval.engine.stats.variance import unbiased

R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Swept:
    """One kernel on one sweep, by group."""

    value: Array
    variance: Array  # over independent rows, from the steps, which spares a pass over the rows
    hits: Array  # the effective numbers of positives
    misses: Array  # and of negatives
    error: Array
    unseen: Array
    pulls: StepInfluence | None
    step_of: Callable[[Array, Array], Array] | None  # from rows' groups and scores

    def lookup(self, share: Array, drift: Array | float = 0.0) -> Callable[[Array, Array, Array], Array]:
        """From rows' group, side and score to their influence, times a share, and for a positive plus a drift."""
        assert self.pulls and self.step_of
        positive, negative = (share * np.sqrt(unbiased(size)) for size in (self.hits, self.misses))
        return self.pulls.lookup(self.step_of, positive, negative, np.broadcast_to(drift, share.shape))


@quiet
def swept(kernels: Sequence[Kernel], sweep: Sweep, with_variance: bool, with_influence: bool) -> dict[Kernel, Swept]:
    parts = in_parallel(lambda part: _run(kernels, part, with_variance, with_influence), sweep.parts(), sweep.size)
    (hits, misses), found, pulls, step_of = sweep.sizes, {}, None, None
    error = np.zeros(len(hits)) if sweep.error is None else sweep.error
    heavier = sweep.negatives.total() / misses / sweep.positives.total() - 1 / hits
    for i, kernel in enumerate(kernels):
        value, variance = (np.concatenate([part[figure][i] for part in parts]) for figure in (0, 1))
        if with_influence:
            pulls = StepInfluence(
                *map(np.concatenate, zip(*(own[i] for part in parts for own in part[2]), strict=True))
            )
            if sweep.error is not None:
                pulls = pulls._replace(scores=grid.cells(pulls.scores))
            step_of = step_of or finder(pulls.scores, pulls.starts)  # the steps are the same for every kernel
        found[kernel] = Swept(value, variance, hits, misses, error, kernel.unseen(value, heavier), pulls, step_of)
    return found


@quiet
def _run(
    kernels: Sequence[Kernel], sweep: Sweep, with_variance: bool, with_influence: bool
) -> tuple[Array, Array, list[list[StepInfluence]]]:
    """Values and variances by kernel and group, and influences by stretch and kernel."""
    ranges, (hits, misses) = stretches(sweep), sweep.sizes
    only, reaches = Steps(sweep) if len(ranges) == 1 else None, dict[int, Array]()

    def each(work: Callable[[int, Steps], R]) -> list[R]:
        def run(i: int) -> R:
            steps = only or Steps(sweep, *ranges[i], reaches.get(i))
            reaches[i] = steps.reach
            return work(i, steps)

        return in_parallel(quiet(run), range(len(ranges)), sweep.size)

    found = each(lambda _, steps: [kernel.summary(steps) for kernel in kernels])
    summaries = [np.array(of_kernel) for of_kernel in zip(*found, strict=True)]
    totals = sweep.positives.total(), sweep.negatives.total()
    values = np.array([kernel.value(own, *totals) for kernel, own in zip(kernels, summaries, strict=True)]).clip(0, 1)
    if not (with_variance or with_influence):
        return values, values * np.nan, []

    def influence(i: int, steps: Steps) -> tuple[list[Array], list[StepInfluence]]:
        pulls = [k.influence(steps, value, own, i) for k, own, value in zip(kernels, summaries, values, strict=True)]
        here, tied, below = steps.squares()
        squares = [
            steps.sum(here * pull.positive**2) * unbiased(hits)
            + (steps.sum(tied * pull.tied**2) + steps.sum(below * pull.below**2)).clip(0) * unbiased(misses)
            for pull in pulls
        ]
        return squares, pulls if with_influence else []

    squares, pulls = zip(*each(influence), strict=True)
    return values, np.sum(squares, axis=0), list(pulls) if with_influence else []
