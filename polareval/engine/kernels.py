"""The ranking metrics, each as its value and a way to get its influence function."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from polareval.engine.intervals import Array, quiet
from polareval.engine.steps import Influence, Steps

Kernel: TypeAlias = Callable[[Steps], tuple[Array, Callable[[], Influence]]]


@quiet
def auc(steps: Steps) -> tuple[Array, Callable[[], Influence]]:
    """The Mann-Whitney statistic. Its influence is DeLong's (1988) placement values, centred."""
    beaten_by = steps.tied * -0.5
    beaten_by += steps.fp
    pairs = steps.positives * steps.negatives
    lost = steps.sum(steps.here * beaten_by)
    value = ((pairs - lost) / pairs).clip(0, 1)

    @quiet
    def influence() -> Influence:
        scale = steps.spread(1 / pairs)
        positive = np.subtract(steps.spread(lost / steps.positives), beaten_by, out=beaten_by)
        below = steps.tp - steps.spread(value * steps.positives)
        tied = steps.here * -0.5
        tied += below
        for part in (positive, tied, below):
            part *= scale
        return Influence(steps.scores, steps.starts, positive, tied, below)

    return value, influence


@quiet
def average_precision(steps: Steps) -> tuple[Array, Callable[[], Influence]]:
    """The step sum. A row moves the precision of every positive that it scores at or above."""
    selected = steps.tp + steps.fp
    selected[steps.starts[1:] - 1] = 1  # the closing step selects nothing, and has no weight
    precision = steps.tp / selected
    value = (steps.sum(steps.here * precision) / steps.positives).clip(0, 1)

    def running(values: Array) -> Array:
        sums = values.cumsum()
        sums -= steps.spread(sums[steps.starts[:-1]] - values[steps.starts[:-1]])
        return sums

    @quiet
    def influence() -> Influence:
        scale = steps.spread(1 / steps.positives)
        share = np.divide(steps.here, selected, out=selected)
        loss = share * precision
        tied = -running(loss)
        positive = running(share)
        positive += tied
        positive += precision
        positive -= steps.spread(value)
        loss += tied
        for part in (positive, tied, loss):
            part *= scale
        return Influence(steps.scores, steps.starts, positive, tied, loss)

    return value, influence


@quiet
def ks(steps: Steps) -> tuple[Array, Callable[[], Influence]]:
    """The gap between recall and false positive rate peaks on a step, and dips just above one."""
    positives, negatives = steps.spread(steps.positives), steps.spread(steps.negatives)
    peaks = steps.tp / positives - steps.fp / negatives
    dips = (steps.fp - steps.tied) / negatives - (steps.tp - steps.here) / positives
    gaps = np.maximum(peaks, dips)
    value = np.maximum.reduceat(gaps, steps.starts[:-1]) if len(gaps) else gaps

    @quiet
    def influence() -> Influence:
        widest = np.flatnonzero(~(gaps < steps.spread(value) - 1e-12))
        best = widest[widest.searchsorted(steps.starts[:-1])]
        dip = dips[best] > peaks[best] + 1e-12
        step, sign = np.arange(len(gaps)), steps.spread(np.where(dip, -1, 1))
        recall = steps.spread((steps.tp[best] - dip * steps.here[best]) / steps.positives)
        alarms = steps.spread((steps.fp[best] - dip * steps.tied[best]) / steps.negatives)
        on, past = step >= steps.spread(best + dip), step > steps.spread(best)
        return Influence(
            steps.scores,
            steps.starts,
            sign * (on - recall) / positives,
            sign * (alarms - on) / negatives,
            sign * (alarms - past) / negatives,
        )

    return value, influence


KERNELS: dict[str, Kernel] = {"auc": auc, "average_precision": average_precision, "ks": ks}
