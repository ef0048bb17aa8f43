"""Any metrics in every group of a view, with their intervals."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from polareval.engine.metrics.base import APPROXIMATE, AnyMetric, Fit, Wanted, interleaved
from polareval.engine.reduce.view import View
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Estimate, Noise
from polareval.engine.stats.variance import clustered, variances
from polareval.inputs.table import Table


def measure(view: View, metrics: Sequence[AnyMetric], z: float | None) -> list[Estimate]:
    """`z` is the normal quantile of the intervals, or None for none."""
    found = {metric: view.cache.peek((view.name, metric, z)) for metric in metrics}
    missing = [metric for metric, estimate in found.items() if estimate is None]
    if z is None:
        fitted, noise = fits(view, missing, "value"), {}
    else:
        fitted = fits(view, missing, "influence" if view.table.cluster else "variance")
        noise = noises(view, {metric: fit for metric, fit in fitted.items() if metric.has_interval}, z)
    for metric in missing:
        estimate = bounded(view, metric, fitted.get(metric), noise.get(metric))
        found[metric] = view.cache.put((view.name, metric, z), estimate)
    return [found[metric] for metric in metrics]


def families(metrics: Iterable[AnyMetric], table: Table) -> dict[type[AnyMetric], dict[AnyMetric, AnyMetric]]:
    """The metrics by family, each with its form for this table."""
    found: dict[type[AnyMetric], dict[AnyMetric, AnyMetric]] = defaultdict(dict)
    for metric in metrics:
        found[type(metric.on(table))][metric] = metric.on(table)
    return found


def fits(view: View, metrics: Sequence[AnyMetric], wanted: Wanted) -> dict[AnyMetric, Fit]:
    """The fit of each metric that the model can have. A family is fitted together, to share a pass or a sort."""
    able = [metric for metric in metrics if metric.on(view.table).obstacle(view.model) is None]
    found: dict[AnyMetric, Fit] = {}
    for family, members in families(able, view.table).items():
        fitted = family.fit_all(list(members.values()), view, wanted)
        found |= dict(zip(members, fitted, strict=True))
    return found


def noises(view: View, fitted: Mapping[AnyMetric, Fit], z: float) -> dict[AnyMetric, Noise]:
    """How much each fit varies, over rows or over clusters."""
    influences = {m: fit.influences() for m, fit in fitted.items() if view.table.cluster or fit.variance is None}
    every = [influence for own in influences.values() for influence in own]
    if view.table.cluster:
        bases: list[Influence | None] = []
        for metric, fit in fitted.items():
            bases += fit.bases() if fit.bases else [None] * len(influences[metric])
        by_class = iter(clustered(view, every, bases, z))
    else:
        by_class = (Noise(z, variance=variance.value) for variance in variances(view, every))
    found = {}
    for metric, fit in fitted.items():
        if metric in influences:
            found[metric] = _joined([next(by_class) for _ in influences[metric]], view.group_count)
        elif fit.variance is not None:
            found[metric] = Noise(z, variance=fit.variance)
    return found


def bounded(view: View, metric: AnyMetric, fit: Fit | None, noise: Noise | None) -> Estimate:
    """The fit's estimate within its bounds, with the reason wherever a value or an interval is missing."""
    suited = metric.on(view.table)
    if fit is None:
        size = view.group_count * (len(view.table.reported) if metric.per_class else 1)
        return Estimate.of(np.full(size, np.nan)).undefined(suited.obstacle(view.model) or suited.undefined)
    estimate = fit.estimate
    if view.table.approximate and not suited.exact_on_grid and estimate.error is None:
        estimate = estimate.noting(~np.isnan(estimate.value), APPROXIMATE)
    if noise is not None:
        estimate = estimate.within(noise.if_known(fit.bounds(noise)), suited.limits)
        lone = np.isnan(noise.inflation) & ~np.isnan(estimate.value)
        estimate = estimate.noting(lone, "an interval needs two clusters")
        estimate = estimate.noting(np.isnan(estimate.lower) & ~np.isnan(estimate.value) & ~lone, suited.too_few)
    return estimate.undefined(suited.undefined)


def _joined(by_class: Sequence[Noise], groups: int) -> Noise:
    def joined(part: str) -> Array:
        return interleaved([np.broadcast_to(getattr(noise, part), groups) for noise in by_class])

    return Noise(joined("z"), joined("inflation"), joined("variance"))
