"""The ranking metrics on steps. A large group comes in stretches, whose summaries give its value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from polareval.engine.reduce.steps import StepInfluence, Steps
from polareval.engine.stats.intervals import Array


@dataclass(frozen=True)
class Kernel:
    # A few figures for each group of a stretch.
    summary: Callable[[Steps], list[Array]]
    # From those by stretch, figure and group, and the weight of each group's positives and negatives.
    value: Callable[[Array, Array, Array], Array]
    # From a stretch, the value, all the summaries, and the stretch's place among them.
    influence: Callable[[Steps, Array, Array, int], StepInfluence]
    # From the value, and how much more a negative weighs than a positive, as a share of all positives: the
    # variance that comes of negatives too rare to have been sampled.
    unseen: Callable[[Array, Array], Array] = lambda value, _: 0 * value


def _beaten_by(steps: Steps) -> Array:
    return steps.fp - steps.tied / 2


def _auc(summaries: Array, positives: Array, negatives: Array) -> Array:
    """The Mann-Whitney statistic."""
    pairs = positives * negatives
    return np.asarray((pairs - summaries[:, 0].sum(axis=0)) / pairs)


def _auc_influence(steps: Steps, value: Array, *_: object) -> StepInfluence:
    """DeLong's (1988) placement values, centred."""
    scale = steps.per_step(1 / (steps.positives * steps.negatives))
    positive = steps.per_step((1 - value) * steps.negatives) - _beaten_by(steps)
    below = steps.tp - steps.per_step(value * steps.positives)
    return StepInfluence(positive * scale, (below - steps.here / 2) * scale, below * scale)


def _precision(steps: Steps) -> tuple[Array, Array]:
    """The precision at each step, and the step's own share of the rows selected there."""
    selected = steps.tp + steps.fp
    selected[selected == 0] = 1  # the closing step selects nothing, and has no weight
    return steps.tp / selected, steps.here / selected


def _precision_summary(steps: Steps) -> list[Array]:
    precision, share = _precision(steps)
    return [steps.sum(steps.here * precision), steps.sum(share), steps.sum(share * precision)]


def _running(steps: Steps, values: Array, earlier: Array) -> Array:
    """Sums up to each step of its group, after the summaries of the earlier stretches."""
    sums, firsts = values.cumsum(), steps.starts[:-1]
    sums += steps.per_step(earlier.sum(axis=0) - sums[firsts] + values[firsts])
    return sums


def _precision_influence(steps: Steps, value: Array, summaries: Array, place: int) -> StepInfluence:
    """A row moves the precision of every positive that it scores at or above."""
    (precision, share), scale = _precision(steps), steps.per_step(1 / steps.positives)
    loss = share * precision
    tied = -_running(steps, loss, summaries[:place, 2])
    positive = _running(steps, share, summaries[:place, 1]) + tied + precision - steps.per_step(value)
    return StepInfluence(positive * scale, tied * scale, (tied + loss) * scale)


def _precision_unseen(value: Array, heavier: Array) -> Array:
    """After downsampling, one more negative at the top would lower the precision of every positive."""
    return np.where(heavier > 1e-9, (value * heavier * np.log1p(1 / heavier)) ** 2, 0)


def _gap_summary(steps: Steps) -> list[Array]:
    """The gap between recall and false positive rate peaks on a step, and dips just above one."""
    positives, negatives = steps.per_step(steps.positives), steps.per_step(steps.negatives)
    peaks = steps.tp / positives - steps.fp / negatives
    dips = (steps.fp - steps.tied) / negatives - (steps.tp - steps.here) / positives
    gaps = np.maximum(peaks, dips)
    widest = np.maximum.reduceat(gaps, steps.starts[:-1]) if len(gaps) else gaps
    tied = np.flatnonzero(~(gaps < steps.per_step(widest) - 1e-12))
    best = tied[tied.searchsorted(steps.starts[:-1])]
    dip = dips[best] > peaks[best] + 1e-12
    recall = (steps.tp[best] - dip * steps.here[best]) / steps.positives
    return [
        widest,
        steps.scores[best],
        dip,
        recall,
        (steps.fp[best] - dip * steps.tied[best]) / steps.negatives,
    ]


def _gap_influence(steps: Steps, value: Array, summaries: Array, _: int) -> StepInfluence:
    widest = (summaries[:, 0] >= value - 1e-12).argmax(axis=0)
    cut, dip, recall, alarms = map(steps.per_step, summaries[widest, 1:, np.arange(len(value))].T)
    past = ~(steps.scores <= cut) & ~np.isnan(cut)
    on = past | ((steps.scores == cut) & (dip == 0))
    per_positive, per_negative = ((1 - 2 * dip) / steps.per_step(side) for side in (steps.positives, steps.negatives))
    return StepInfluence(
        (on - recall) * per_positive,
        (alarms - on) * per_negative,
        (alarms - past) * per_negative,
    )


def _within_limit(limit: float, steps: Steps) -> tuple[Array, Array]:
    """For each step's positives: the share that lie under the limit on the false positive rate, and the mean
    room that they leave up to it. Tied negatives spread them evenly over a range of rates."""
    negatives = steps.per_step(steps.negatives)
    room, width = limit - (steps.fp - steps.tied) / negatives, steps.tied / negatives
    share = np.where(width > 0, (room / width).clip(0, 1), room > 1e-12)
    return share, share * (room - share * width / 2)


def _partial_summary(limit: float, steps: Steps) -> list[Array]:
    share, room = _within_limit(limit, steps)
    return [steps.sum(steps.here * room) / limit, steps.sum(steps.here * share)]


def _partial_influence(limit: float, steps: Steps, value: Array, summaries: Array, place: int) -> StepInfluence:
    """A negative takes room from every positive under the limit that it outscores (Dodd and Pepe 2003)."""
    share, room = _within_limit(limit, steps)
    inside = steps.here * share
    outscored = _running(steps, inside, summaries[:place, 1]) - inside
    mean = steps.per_step(limit * (summaries[:, 1].sum(axis=0) - value * steps.positives))
    scale = steps.per_step(1 / (limit * steps.positives * steps.negatives))
    positive = (room / limit - steps.per_step(value)) / steps.per_step(steps.positives)
    return StepInfluence(positive, (mean - outscored - inside * share / 2) * scale, (mean - outscored) * scale)


def _per_positive(summaries: Array, positives: Array, _: Array) -> Array:
    return np.asarray(summaries[:, 0].sum(axis=0) / positives)


def partial_auc(limit: float) -> Kernel:
    """The mean recall over false positive rates up to the limit."""
    return Kernel(partial(_partial_summary, limit), _per_positive, partial(_partial_influence, limit))


AUC = Kernel(lambda steps: [steps.sum(steps.here * _beaten_by(steps))], _auc, _auc_influence)
AVERAGE_PRECISION = Kernel(_precision_summary, _per_positive, _precision_influence, _precision_unseen)
KS = Kernel(_gap_summary, lambda summaries, *_: summaries[:, 0].max(axis=0), _gap_influence)
