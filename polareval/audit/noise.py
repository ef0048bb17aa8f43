"""Tell a change from sampling noise, far out in the tail where an audit's many tests are decided."""

from statistics import NormalDist

import numpy as np

from polareval.engine.metrics.base import AnyMetric
from polareval.engine.reduce.view import View
from polareval.engine.stats.intervals import Array, Estimate, difference, quiet
from polareval.engine.stats.significance import normal_tail, student_quantile

# Tests take their noise from intervals this wide, so that its skew is right near Holm's cut.
TEST_Z = 3.0
TEST_CONFIDENCE = 2 * NormalDist().cdf(TEST_Z) - 1


@quiet
def for_small_counts(estimate: Estimate, metric: AnyMetric, view: View) -> tuple[Estimate, Array]:
    """An estimate at `TEST_Z` made safe for small groups, and its continuity correction.

    Without the two, groups with a handful of errors or positives fail up to ten times too often.
    """
    value, (low, high), middle = estimate.value, metric.limits, (estimate.lower + estimate.upper) / 2
    # One over the number of rows that the interval implies, as if the metric were a proportion.
    steps = ((estimate.upper - middle) / TEST_Z) ** 2 * (1 / (middle - low) + 1 / (high - middle))
    if metric.needs_scores and metric.per_class:  # its variance rests on the smaller class
        sizes = view.tally.class_sizes
        fewer = np.minimum(sizes, sizes.sum(axis=1, keepdims=True) - sizes)[:, view.table.reported].ravel()
        wider = student_quantile(TEST_CONFIDENCE, fewer - 1) / TEST_Z
        lower, upper = (value + wider * (bound - value) for bound in (estimate.lower, estimate.upper))
        estimate = Estimate(value, lower, upper)
    return estimate, np.where(np.isfinite(steps), steps, 0)


def p_beyond(gap: Estimate, margin: float, *, below: bool) -> float:
    """The one-sided p-value that a gap, with its interval at `TEST_Z`, lies below or above a margin."""
    exact = np.array([margin])
    statistic = difference(gap, Estimate(exact, exact, exact), TEST_Z)[1]
    return float(normal_tail(-statistic if below else statistic)[0])
