"""The paired test: whether two models differ on the same rows, from the influence on their difference."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from polareval.engine.measure import families
from polareval.engine.metrics.base import FEW_CASES, AnyMetric, Fit
from polareval.engine.reduce.view import View
from polareval.engine.stats.intervals import Array, quiet
from polareval.engine.stats.significance import as_student, student
from polareval.engine.stats.variance import Variance, variances

_DELONG_ROWS = 20  # of the rarer class, from which DeLong's test takes its variance as known


@dataclass(frozen=True, eq=False)
class Test:
    """By group. The bounds and the p-value are NaN where the rows vary too little to be paired."""

    gap: Array
    lower: Array
    upper: Array
    p_value: Array
    floor: Array  # under which no p-value for these rows can be trusted
    method: str


@quiet
def paired_tests(
    first: View, second: View, fits: Mapping[AnyMetric, tuple[Fit, Fit]], z: float
) -> dict[AnyMetric, Test]:
    """First minus second, for all the metrics in one pass."""
    gaps = [one.influences()[0] - other.influences()[0] for one, other in fits.values()]
    exact: dict[AnyMetric, Array] = {}
    for family, members in families(fits, first.table).items() if first.table.cluster is None else ():
        differences = {suited: fits[m][0].estimate.value - fits[m][1].estimate.value for m, suited in members.items()}
        p_values = family.exact_tests(differences, first, second)
        exact |= {metric: p_values[suited] for metric, suited in members.items() if suited in p_values}
    bases = {metric: one.bases()[0] for metric, (one, _) in fits.items() if one.bases and first.table.cluster}
    found = variances(first, [*gaps, *bases.values()])
    carriers = {metric: basis.carriers for metric, basis in zip(bases, found[len(gaps) :], strict=True)}
    return {
        metric: _test(metric.on(first.table), first, *pair, variance, exact.get(metric), carriers.get(metric), z)
        for (metric, pair), variance in zip(fits.items(), found, strict=False)
    }


def _test(
    metric: AnyMetric,
    first: View,
    one: Fit,
    other: Fit,
    variance: Variance,
    exact: Array | None,
    carriers: Array | None,
    z: float,
) -> Test:
    """`carriers` are the clusters that hold the rows which the metric rests on."""
    clustered = first.table.cluster is not None
    gap, shown = one.estimate.value - other.estimate.value, variance.value
    flat = shown <= 1e-17 * np.maximum(1, gap * gap)
    same = flat & (np.abs(gap) <= 1e-12)  # the models agree on every row that counts
    error = np.where(flat, np.nan, np.sqrt(shown + one.unseen + other.unseen))
    freedom, size = variance.freedom, one.estimate.size
    if size is not None and carriers is not None:
        size = np.fmin(size, carriers)
    if size is not None and metric.needs_scores:  # a few rows of a class show too little of how scores vary
        few = (size < FEW_CASES) & (size < first.tally.sizes - 1e-9)
        error, freedom = np.where(few, np.nan, error), np.minimum(freedom, 2 * size)
        same &= ~few | (size > 1 + 1e-9)
    if size is not None and metric.paired_test == "DeLong" and not clustered:
        freedom = np.where(size >= _DELONG_ROWS, np.inf, np.minimum(freedom, size - 1))
    reach, span = np.where(same, 0, as_student(z, freedom) * error), metric.limits[1] - metric.limits[0]
    p_value = np.where(same, 1, student(gap / error, freedom))

    # No paired test can beat the chance that every unit falls the same way.
    floor = np.minimum(1, 2 ** (1 - np.fmin(variance.units, variance.carriers))) if exact is None else exact
    method = "paired DeLong" if metric.paired_test == "DeLong" else "paired delta method"
    if exact is not None and metric.paired_test == "exact McNemar":
        p_value, method = exact, "paired, exact McNemar"
    if clustered:
        method += ", by cluster"
    return Test(gap, np.maximum(gap - reach, -span), np.minimum(gap + reach, span), p_value, floor, method)
