"""Send each metric to the code that computes it, or say why a model cannot have it."""

from collections.abc import Sequence

import numpy as np

from polareval.engine import counting, losses, ranking
from polareval.engine.intervals import Estimate
from polareval.engine.metric import AnyMetric, Metric, ScoreMetric
from polareval.engine.view import View
from polareval.inputs.table import Model

_LABELS_ONLY = ("prevalence", "baseline_accuracy")


def measure(view: View, metrics: Sequence[AnyMetric], z: float | None) -> list[Estimate]:
    """Each metric in every group of the view. What shares a pass or a sort is computed together."""
    table, counts, ranks, means = view.table, list[Metric](), list[ScoreMetric](), list[ScoreMetric]()
    for metric in dict.fromkeys(metrics):
        if (metric, z) in view.memo:
            continue
        if reason := obstacle(view.model, metric):
            size = view.tally.groups * (len(table.reported) if metric.per_class else 1)
            view.memo[metric, z] = Estimate.of(np.full(size, np.nan)).undefined(reason)
        elif isinstance(metric, Metric):
            counts.append(metric)
        else:
            (ranks if metric.ranks else means).append(metric)
    found: list[tuple[Sequence[AnyMetric], list[Estimate]]] = [
        (counts, counting.estimates(counts, view.tally, table.reported, z) if counts else []),
        (ranks, ranking.estimates(ranks, view, z)),
        (means, losses.estimates(means, view, z) if means else []),
    ]
    for computed, estimates in found:
        for metric, estimate in zip(computed, estimates, strict=True):
            if z is not None and not (isinstance(metric, Metric) and metric.interval == "none"):
                estimate.noting(np.isnan(estimate.lower) & ~np.isnan(estimate.value), _too_few(metric))
            view.memo[metric, z] = estimate
    return [view.memo[metric, z] for metric in metrics]


def _too_few(metric: AnyMetric) -> str:
    if isinstance(metric, Metric):
        return "the formula has no interval at these counts"
    return "an interval needs two rows of each class" if metric.ranks else "an interval needs two rows"


def obstacle(model: Model, metric: AnyMetric) -> str | None:
    """Why this model has no value for the metric in any group, if so."""
    if isinstance(metric, Metric):
        if model.decides or metric.name in _LABELS_ONLY:
            return None
        return "scores lie outside 0..1, so there is no default threshold: give threshold= (--threshold)"
    if metric.ranks or (metric.kernel == "top" and model.probabilities):
        return None if model.scored else "the model gives no scores"
    return model.not_probabilities
