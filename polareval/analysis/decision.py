"""Whether acting on the risks does more good than treating everyone or no one (Vickers and Elkin 2006)."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from polareval.analysis.grouping import grouping, stacked
from polareval.analysis.results import scored
from polareval.engine.metrics import registry
from polareval.engine.metrics.operating import Cut, noise_along
from polareval.engine.reduce.curve import cuts_at
from polareval.engine.reduce.sweep import Sweep, sweep_of
from polareval.engine.stats.intervals import Array
from polareval.errors import PolarevalError
from polareval.inputs.table import Table

_RARE = 0.05


def decision_curve(table: Table, thresholds: float | Iterable[float] | None = None) -> pl.DataFrame:
    """The net benefit at each threshold. By default they run from 0.01 to 0.99, and lower for a rare event."""
    groups, frames = grouping(scored(table, "A decision curve", probabilities=True)), []
    if table.positive is None:
        raise PolarevalError("A decision curve is about one class. Name it with positive= (--positive).")
    metric, (code,) = registry.counted("net_benefit"), table.reported
    cuts = _usual(sweep_of(groups.views[0], code)) if thresholds is None else _checked(thresholds)
    for view in groups.views:
        tables = replace(cuts_at(sweep_of(view, code), cuts, np.array([0, len(cuts)])).tables, threshold=cuts)
        noise = None
        if table.z is not None:
            cut = Cut(cuts, np.ones(len(cuts)), tables)
            noise = noise_along(view, code, cut, tables.slopes(metric.expression)[0], table.z)
        found, (tp, fp, fn, tn) = metric.estimate(tables, noise), tables.cells
        columns = {
            "threshold": cuts,
            "net_benefit": found.value,
            "lower": found.lower,
            "upper": found.upper,
            "treat_all": metric.values(replace(tables, cells=[tp + fn, fp + tn, 0 * fn, 0 * tn])),
        }
        frames.append(groups.frame(view, np.zeros(len(cuts), int), columns))
    return stacked(frames)


def _usual(sweep: Sweep) -> Array:
    positives, negatives = sweep.positives.total()[0], sweep.negatives.total()[0]
    cuts, prevalence = np.arange(1, 100) / 100, positives / (positives + negatives)
    unit = 0.01
    while 0 < prevalence < unit / 0.01 * _RARE and unit > 1e-6:
        unit /= 10
        cuts = np.append((np.arange(1, 10) * unit).round(12), cuts)
    return cuts


def _checked(thresholds: float | Iterable[float]) -> Array:
    try:
        cuts = np.array(list(thresholds) if isinstance(thresholds, Iterable) else [thresholds], float)
    except (TypeError, ValueError):
        cuts = np.empty(0)
    if cuts.ndim != 1 or not len(cuts) or not ((cuts >= 0) & (cuts < 1)).all():
        raise PolarevalError("thresholds must be risks from 0 to under 1, such as [0.05, 0.1, 0.2].")
    return cuts
