"""Count metrics from a tally: for each class, or pooled over the classes."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from polareval.engine import intervals
from polareval.engine.intervals import Array, Binomial, Bounds, Estimate, quiet
from polareval.engine.metric import TWO, Counts, Metric
from polareval.engine.registry import class_weight, direction
from polareval.engine.significance import binomial_sum_tail
from polareval.engine.tally import Tally
from polareval.engine.two_by_two import TwoByTwo, as_frame, evaluated

_MANY = Counts(TWO.tp, TWO.fp, TWO.fn, TWO.tn, pl.col("commonest"))
_STEP = 1e-6


def estimates(
    metrics: Sequence[Metric],
    tally: Tally,
    reported: Sequence[int],
    z: float | None,
    binomial: Binomial = intervals.wilson,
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
            estimate = by_class.estimate(metric, z, binomial)
        elif tally.classes == 2:
            estimate = whole.estimate(metric, z, binomial)
        else:
            estimate = _pooled(metric, tally, z, binomial)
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
    however many classes there are. A per-class metric is taken for the class `code`. The
    predicted class -1 stands for a typical wrong one.
    """
    terms = _terms(metric, tally, tally.cells)
    if metric.combine is None:
        outer = [np.arange(tally.classes) == code]
    else:
        sums = terms.sum(axis=2)
        steps = _STEP * np.where(sums == 0, np.abs(sums).max(axis=0), np.abs(sums))
        value = _combined(metric, sums)
        outer = [
            ((_combined(metric, sums + step * unit[:, None]) - value) / step)[:, None]
            for step, unit in zip(steps, np.eye(len(sums)), strict=True)
        ]
    row = np.nan_to_num(tally.support / tally.class_sizes)

    def slope_over(cell: int, step: Array) -> Array:
        moved = tally.cells.copy()
        moved[cell] += step
        inner = np.nan_to_num((_terms(metric, tally, moved) - terms) / step, posinf=0, neginf=0)
        return np.asarray(sum(part * weight for part, weight in zip(inner, outer, strict=True)))

    slopes = []
    for cell, counts in enumerate(tally.cells):
        slopes.append(slope_over(cell, _STEP * np.where(counts > 0, counts, row)))
        if not counts.all():  # a formula may jump where a count leaves zero: take a whole row's effect there
            whole = slope_over(cell, row)
            slopes[-1] = np.where((counts == 0) & (np.abs(slopes[-1]) > 10 * np.abs(whole)), whole, slopes[-1])
    tp, fp, fn = (slope - slopes[3] for slope in slopes[:3])
    rest = slopes[3].sum(axis=1)
    fp = np.column_stack([fp, (fp * tally.support).sum(axis=1) / tally.support.sum(axis=1)])

    def at(group: Array, actual: Array, predicted: Array) -> Array:
        own = np.where(actual == predicted, tp[group, actual], fn[group, actual] + fp[group, predicted])
        return np.asarray(rest[group] + own)

    return at


@quiet
def _pooled(metric: Metric, tally: Tally, z: float | None, binomial: Binomial) -> Estimate:
    sums = _terms(metric, tally, tally.cells).sum(axis=2)
    value = _combined(metric, sums)
    if z is None or metric.interval == "none":
        return Estimate.of(value)
    if metric.interval == "wilson":
        size = intervals.effective_size(*sums, *_terms(metric, tally, tally.squares).sum(axis=2))
        return Estimate.of(value, binomial(value, size, z), metric.limits)
    return Estimate.of(value, _class_by_class(metric, tally, value, z, binomial), metric.limits)


def _class_by_class(metric: Metric, tally: Tally, value: Array, z: float, binomial: Binomial) -> Bounds:
    """The delta method, except that each class's recall moves to its own bounds, as in a two-by-two table.

    A class of a few rows, all right or all wrong, would otherwise seem to add no doubt.
    """
    at = influence(metric, tally, 0)
    pull = at(tally.group, tally.actual, tally.predicted)
    centred = pull - (tally.by_group(tally.weight * pull) / tally.by_group(tally.weight))[tally.group]
    slope, (recall, size) = _recall_slopes(at, tally), _recalls(tally)
    others = tally.by_group(tally.square * centred**2) - np.nansum(slope**2 * recall * (1 - recall) / size, axis=1)
    moves = [slope * (bound - recall) for bound in binomial(recall, size, z)]
    fall, rise = (
        np.sqrt(np.nansum(end(*moves) ** 2, axis=1) + z * z * others.clip(0)) for end in (np.minimum, np.maximum)
    )
    return value - fall, value + rise


@quiet
def beyond_class_mix(metric: Metric, tally: Tally, elsewhere: Tally) -> Array:
    """The p-value that each group does worse than its classes would at the recalls found elsewhere."""
    slope = np.nan_to_num(_recall_slopes(influence(metric, tally, 0), tally)) * direction(metric)
    (recall, size), (usual, usual_size) = (np.nan_to_num(_recalls(side)) for side in (tally, elsewhere))
    return binomial_sum_tail(slope * (usual_size > 0), recall, size, (usual * usual_size + 0.5) / (usual_size + 1))


def _recalls(tally: Tally) -> Bounds:
    """Each class's recall, and its effective number of rows."""
    tp, squares = tally.cells[0], tally.by_class(tally.square)
    return tp / tally.support, intervals.effective_size(tp, tally.support, tally.squares[0], squares)


def _recall_slopes(at: Callable[[Array, Array, Array], Array], tally: Tally) -> Array:
    """How a metric with this influence moves with each class's recall."""
    group, code = np.meshgrid(np.arange(tally.groups), np.arange(tally.classes), indexing="ij")
    errors = tally.weight * (tally.actual != tally.predicted) * at(tally.group, tally.actual, tally.predicted)
    fn = tally.cells[2]
    if_wrong = np.where(fn > 0, tally.by_class(errors) / fn, at(group, code, np.full_like(code, -1)))
    return np.asarray(tally.support * (at(group, code, code) - if_wrong))


def _terms(metric: Metric, tally: Tally, cells: Array) -> Array:
    """Each term's value by group and class."""
    largest = tally.support >= (1 - 1e-12) * tally.support.max(axis=1, keepdims=True)
    commonest = np.arange(tally.classes) == largest.argmax(axis=1)[:, None]
    frame = as_frame(cells).hstack([pl.Series("commonest", commonest.ravel())])
    found = evaluated(frame, [term(_MANY) for term in metric.terms or [metric.formula]])
    return np.array(found, float).reshape(len(found), -1, tally.classes)


def _combined(metric: Metric, sums: Array) -> Array:
    assert metric.combine is not None
    frame = pl.DataFrame({f"term{i}": values for i, values in enumerate(sums)})
    return evaluated(frame, [metric.combine(*map(pl.col, frame.columns))])[0]
