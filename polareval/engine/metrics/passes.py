"""Run ranking kernels over a sweep, a stretch at a time: once for their values, and again for their influence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from polareval.engine.metrics.kernels import Kernel
from polareval.engine.reduce import grid
from polareval.engine.reduce.sides import of_groups
from polareval.engine.reduce.steps import Steps, influence_finder, stretches
from polareval.engine.reduce.sweep import Sweep
from polareval.engine.reduce.threads import in_parallel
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
    pulls: Array | None  # as `StepInfluence.table`
    place_of: Callable[[Array, Array, Array], Array] | None  # among those, from rows' group, side and score

    def lookup(self, share: Array | None = None, drift: Array | None = None) -> Callable[[Array, Array, Array], Array]:
        """From rows' group, side and score to their influence, times a share, and for a positive plus a drift."""
        pulls, place_of = self.pulls, self.place_of
        assert pulls is not None and place_of

        def at(group: Array, hit: Array, score: Array) -> Array:
            pull: Array = pulls.take(place_of(group, hit, score))
            if share is not None:
                pull *= of_groups(share, group)
            if drift is not None and drift.any():
                pull += hit * of_groups(drift, group)
            return pull

        return at


@quiet
def swept(kernels: Sequence[Kernel], sweep: Sweep, with_variance: bool, with_influence: bool) -> dict[Kernel, Swept]:
    parts = in_parallel(lambda part: _run(kernels, part, with_variance, with_influence), sweep.parts(), sweep.size)
    (hits, misses), found, place_of = sweep.sizes, {}, None
    error = np.zeros(len(hits)) if sweep.error is None else sweep.error
    heavier = sweep.negatives.total() / misses / sweep.positives.total() - 1 / hits
    tables: Sequence[Array | None] = [None] * len(kernels)
    if with_influence:
        scores, *tables = map(np.concatenate, zip(*(own for part in parts for own in part[2]), strict=True))
        place_of = influence_finder(scores if sweep.error is None else grid.cells(scores))
    for i, kernel in enumerate(kernels):
        value, variance = (np.concatenate([part[figure][i] for part in parts]) for figure in (0, 1))
        found[kernel] = Swept(value, variance, hits, misses, error, kernel.unseen(value, heavier), tables[i], place_of)
    return found


@quiet
def _run(
    kernels: Sequence[Kernel], sweep: Sweep, with_variance: bool, with_influence: bool
) -> tuple[Array, Array, list[list[Array]]]:
    """Values and variances by kernel and group; and by stretch, its scores and each kernel's influence."""
    ranges, (hits, misses) = stretches(sweep), sweep.sizes
    only = Steps(sweep) if len(ranges) == 1 else None
    sweep.reach()  # now, so that the threads do not each search for it

    def each(work: Callable[[int, Steps], R]) -> list[R]:
        run = quiet(lambda i: work(i, only or Steps(sweep, *ranges[i])))
        return in_parallel(run, range(len(ranges)), sweep.size)

    found = each(lambda _, steps: [kernel.summary(steps) for kernel in kernels])
    summaries = [np.array(of_kernel) for of_kernel in zip(*found, strict=True)]
    totals = sweep.positives.total(), sweep.negatives.total()
    values = np.array([kernel.value(own, *totals) for kernel, own in zip(kernels, summaries, strict=True)]).clip(0, 1)
    if not (with_variance or with_influence):
        return values, values * np.nan, []

    def influence(i: int, steps: Steps) -> tuple[list[Array], list[Array]]:
        pulls = [k.influence(steps, value, own, i) for k, own, value in zip(kernels, summaries, values, strict=True)]
        here, tied, below = steps.squares()
        squares = [
            steps.sum(here * pull.positive**2) * unbiased(hits)
            + (steps.sum(tied * pull.tied**2) + steps.sum(below * pull.below**2)).clip(0) * unbiased(misses)
            for pull in pulls
        ]
        if not with_influence:
            return squares, []
        factors = [steps.per_step(np.sqrt(unbiased(size))) for size in (hits, misses)]
        return squares, [steps.scores, *(pull.table(*factors) for pull in pulls)]

    squares, tables = zip(*each(influence), strict=True)
    return values, np.sum(squares, axis=0), list(tables)
