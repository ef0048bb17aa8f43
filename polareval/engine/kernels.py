"""The ranking metrics on steps. A large group comes in stretches, whose summaries give its value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polareval.engine.intervals import Array
from polareval.engine.steps import Influence, Steps


@dataclass(frozen=True)
class Kernel:
    # A few figures for each group of a stretch.
    summary: Callable[[Steps], list[Array]]
    # From those by stretch, figure and group, and the weight of each group's positives and negatives.
    value: Callable[[Array, Array, Array], Array]
    # From a stretch, the value, all the summaries, and the stretch's place among them.
    influence: Callable[[Steps, Array, Array, int], Influence]


def _beaten_by(steps: Steps) -> Array:
    return steps.fp - steps.tied / 2


def _auc(summaries: Array, positives: Array, negatives: Array) -> Array:
    """The Mann-Whitney statistic."""
    pairs = positives * negatives
    return np.asarray((pairs - summaries[:, 0].sum(axis=0)) / pairs)


def _auc_influence(steps: Steps, value: Array, *_: object) -> Influence:
    """DeLong's (1988) placement values, centred."""
    scale = steps.spread(1 / (steps.positives * steps.negatives))
    positive = steps.spread((1 - value) * steps.negatives) - _beaten_by(steps)
    below = steps.tp - steps.spread(value * steps.positives)
    return Influence(steps.scores, positive * scale, (below - steps.here / 2) * scale, below * scale)


def _precision(steps: Steps) -> tuple[Array, Array]:
    """The precision at each step, and the step's own share of the rows selected there."""
    selected = steps.tp + steps.fp
    selected[selected == 0] = 1  # the closing step selects nothing, and has no weight
    return steps.tp / selected, steps.here / selected


def _precision_summary(steps: Steps) -> list[Array]:
    precision, share = _precision(steps)
    return [steps.sum(steps.here * precision), steps.sum(share), steps.sum(share * precision)]


def _precision_influence(steps: Steps, value: Array, summaries: Array, place: int) -> Influence:
    """A row moves the precision of every positive that it scores at or above."""

    def running(values: Array, figure: int) -> Array:
        sums, firsts = values.cumsum(), steps.starts[:-1]
        sums += steps.spread(summaries[:place, figure].sum(axis=0) - sums[firsts] + values[firsts])
        return sums

    (precision, share), scale = _precision(steps), steps.spread(1 / steps.positives)
    loss = share * precision
    tied = -running(loss, 2)
    positive = running(share, 1) + tied + precision - steps.spread(value)
    return Influence(steps.scores, positive * scale, tied * scale, (tied + loss) * scale)


def _gap_summary(steps: Steps) -> list[Array]:
    """The gap between recall and false positive rate peaks on a step, and dips just above one."""
    positives, negatives = steps.spread(steps.positives), steps.spread(steps.negatives)
    peaks = steps.tp / positives - steps.fp / negatives
    dips = (steps.fp - steps.tied) / negatives - (steps.tp - steps.here) / positives
    gaps = np.maximum(peaks, dips)
    widest = np.maximum.reduceat(gaps, steps.starts[:-1]) if len(gaps) else gaps
    tied = np.flatnonzero(~(gaps < steps.spread(widest) - 1e-12))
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


def _gap_influence(steps: Steps, value: Array, summaries: Array, _: int) -> Influence:
    widest = (summaries[:, 0] >= value - 1e-12).argmax(axis=0)
    cut, dip, recall, alarms = map(steps.spread, summaries[widest, 1:, np.arange(len(value))].T)
    past = ~(steps.scores <= cut) & ~np.isnan(cut)
    on = past | ((steps.scores == cut) & (dip == 0))
    per_positive, per_negative = ((1 - 2 * dip) / steps.spread(side) for side in (steps.positives, steps.negatives))
    return Influence(
        steps.scores,
        (on - recall) * per_positive,
        (alarms - on) * per_negative,
        (alarms - past) * per_negative,
    )


KERNELS = {
    "auc": Kernel(lambda steps: [steps.sum(steps.here * _beaten_by(steps))], _auc, _auc_influence),
    "average_precision": Kernel(
        _precision_summary,
        lambda summaries, positives, _: summaries[:, 0].sum(axis=0) / positives,
        _precision_influence,
    ),
    "ks": Kernel(_gap_summary, lambda summaries, *_: summaries[:, 0].max(axis=0), _gap_influence),
}
