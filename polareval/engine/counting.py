"""Count metrics from a tally: for each class, or pooled over the classes."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from polareval.engine import intervals
from polareval.engine.intervals import Array, Estimate, quiet
from polareval.engine.metric import CELLS, TWO, Counts, Metric
from polareval.engine.registry import class_weight
from polareval.engine.tally import Tally
from polareval.engine.two_by_two import TwoByTwo, as_frame, evaluated

_MANY = Counts(TWO.tp, TWO.fp, TWO.fn, TWO.tn, pl.col("commonest"))
_STEP = 1e-6


def estimates(
    metrics: Sequence[Metric], tally: Tally, reported: Sequence[int], z: float | None
) -> list[Estimate]:
    """Values run by group, and within a group by reported class if the metric has one for each."""

    def tables(classes: Sequence[int]) -> TwoByTwo:
        cells, squares = (amounts[:, :, classes].reshape(4, -1) for amounts in (tally.cells, tally.squares))
        return TwoByTwo(list(cells), None if tally.square is tally.weight else list(squares))

    by_class = tables(reported)
    whole = by_class if tally.classes == 2 and len(reported) == 1 else tables([0])
    found = []
    for metric in metrics:
        if metric.per_class:
            estimate = by_class.estimate(metric, z)
        elif tally.classes == 2:
            estimate = whole.estimate(metric, z)
        else:
            estimate = _pooled(metric, tally, z)
        if metric.averages and metric.averages[1] != "micro":
            base, kind = metric.averages
            values, parts = evaluated(as_frame(tally.cells), [base.expression, class_weight(TWO, kind)])
            zeroed = (np.isnan(values) & (parts > 0)).reshape(-1, tally.classes).any(axis=1)
            estimate.noting(zeroed, f"{base.name} is undefined for some classes, which count as 0")
        found.append(estimate.undefined(metric.undefined))
    return found


@quiet
def influence(metric: Metric, tally: Tally, code: int) -> Callable[[Array, Array, Array], Array]:
    """How the metric moves with one more unit of weight in a (group, actual, predicted) cell.

    Such a unit changes one count of every class, so the slopes by class give those of all cells,
    however many classes there are. A per-class metric is taken for the class `code`.
    """
    terms = _terms(metric, tally, tally.cells)
    if metric.combine is None:
        outer = [np.arange(tally.classes) == code]
    else:
        sums = terms.sum(axis=2)
        steps = _STEP * np.where(sums == 0, 1, np.abs(sums))
        value = _combined(metric, sums)
        outer = [
            ((_combined(metric, sums + step * unit[:, None]) - value) / step)[:, None]
            for step, unit in zip(steps, np.eye(len(sums)), strict=True)
        ]
    slopes = []
    for cell in range(len(CELLS)):
        moved = tally.cells.copy()
        moved[cell] *= 1 + _STEP
        inner = (_terms(metric, tally, moved) - terms) / (_STEP * tally.cells[cell])
        chain = [
            np.where(np.isfinite(slope), slope, 0) * weight
            for slope, weight in zip(inner, outer, strict=True)
        ]
        slopes.append(np.sum(chain, axis=0))
    tp, fp, fn = (slope - slopes[3] for slope in slopes[:3])
    rest = slopes[3].sum(axis=1)

    def at(group: Array, actual: Array, predicted: Array) -> Array:
        own = np.where(actual == predicted, tp[group, actual], fn[group, actual] + fp[group, predicted])
        return np.asarray(rest[group] + own)

    return at


@quiet
def _pooled(metric: Metric, tally: Tally, z: float | None) -> Estimate:
    sums = _terms(metric, tally, tally.cells).sum(axis=2)
    value = _combined(metric, sums)
    if z is None or metric.interval == "none":
        return Estimate.of(value)
    if metric.interval == "wilson":
        size = intervals.effective_size(*sums, *_terms(metric, tally, tally.squares).sum(axis=2))
        return Estimate.of(value, intervals.wilson(value, size, z), metric.limits)
    pull = influence(metric, tally, 0)(tally.group, tally.actual, tally.predicted)
    pull -= (tally.by_group(tally.weight * pull) / tally.by_group(tally.weight))[tally.group]
    variance = tally.by_group(tally.square * pull**2)
    return Estimate.of(
        value, intervals.within_limits(value, variance, tally.sizes, z, metric.limits), metric.limits
    )


def _terms(metric: Metric, tally: Tally, cells: Array) -> Array:
    """Each term's value by group and class."""
    commonest = np.arange(tally.classes) == tally.support.argmax(axis=1)[:, None]
    frame = as_frame(cells).hstack([pl.Series("commonest", commonest.ravel())])
    found = evaluated(frame, [term(_MANY) for term in metric.terms or [metric.formula]])
    return np.array(found, float).reshape(len(found), -1, tally.classes)


def _combined(metric: Metric, sums: Array) -> Array:
    assert metric.combine is not None
    frame = pl.DataFrame({f"term{i}": values for i, values in enumerate(sums)})
    return evaluated(frame, [metric.combine(*map(pl.col, frame.columns))])[0]
