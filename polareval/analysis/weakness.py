"""Search segments, and their combinations, for those where a model does worse than elsewhere."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from polareval.analysis import judging
from polareval.analysis.levels import FEW_ROWS, Levels, by_levels, levels_of
from polareval.analysis.segments import large_enough, segment_columns
from polareval.engine.measure import fits, measure, noises
from polareval.engine.metrics import pooled, registry
from polareval.engine.metrics.base import AnyMetric
from polareval.engine.metrics.counts import CountMetric, fit_tally
from polareval.engine.metrics.registry import Name
from polareval.engine.reduce.tally import Confusion, Tally
from polareval.engine.reduce.view import View
from polareval.engine.stats import intervals
from polareval.engine.stats.intervals import Array, Estimate, Noise, quiet
from polareval.engine.stats.significance import benjamini_hochberg, normal_tail
from polareval.errors import PolarevalError
from polareval.inputs.table import Table

# Discoveries are decided far out in the tail, so the test reads its standard errors from bounds out there.
_FAR = 3.5
_MISSING = -1
_CASE_MIX = 0.03  # even true risks differ this much in AUC between a rare and a common outcome
_CELLS_AT_ONCE = 1 << 18
_COLUMNS: dict[str, Any] = {
    "model": pl.String,
    "segment": pl.String,
    "n": pl.Int64,
    **dict.fromkeys(("value", "rest", "difference", "p_adjusted", "lower", "upper"), pl.Float64),
    "metric": pl.String,
}


_Subset = tuple[int, ...]  # some columns, by their places


@dataclass(frozen=True)
class _Segment:
    columns: _Subset
    codes: tuple[int, ...]


@dataclass(frozen=True)
class _Test:
    n: int
    value: float
    rest: float
    p_value: float


def weak_segments(
    table: Table,
    name: Name | None = None,
    min_rows: int = 30,
    depth: int = 2,
    fdr: float = 0.05,
    *,
    beside: Sequence[AnyMetric] = (),
) -> pl.DataFrame:
    """By default, risks are searched on ROC AUC and decisions on balanced accuracy.

    Each metric `beside` gets a column with its value in the segment.
    """
    table = judging.without_training(table)
    decided = judging.deciders(table) if name is None else frozenset()
    metrics = [_searchable(name or judging.weakness_metric(table, m.name in decided), table) for m in table.models]
    columns = [levels_of(table, column) for column in segment_columns(table)]
    if not 0 < fdr < 1 or depth < 1:
        raise PolarevalError("weak_segments needs an fdr between 0 and 1, and a depth of 1 or more.")
    reasons = [metric.obstacle(model) for metric, model in zip(metrics, table.models, strict=True)]
    if all(reasons):
        raise PolarevalError(f"Cannot search by {metrics[0].name}: {reasons[0]}.")
    subsets = [subset for size in range(1, depth + 1) for subset in combinations(range(len(columns)), size)]
    rows = []
    for model, metric, reason in zip(table.models, metrics, reasons, strict=True):
        if reason:
            continue
        search = _Search(table.only(model.name), columns, metric, min_rows, fdr)
        least = _CASE_MIX if name is None and model.name not in decided else 0
        for segment, test, p_adjusted in search.weak(subsets, least):
            own, *others = search.estimates(segment, [metric, *beside])
            numbers = test.n, test.value, test.rest, test.value - test.rest, p_adjusted, own.lower[0], own.upper[0]
            rows.append(
                (model.name, _described(segment, columns), *numbers, metric.name, *(o.value[0] for o in others))
            )
    schema = _COLUMNS | {f"{metric.name} there": pl.Float64 for metric in beside}
    return pl.DataFrame(rows, schema=schema, orient="row").fill_nan(None)


def pools_the_rest(metric: AnyMetric, table: Table) -> bool:
    """Whether `rest` is the metric on all other rows. If not, it is the mean over the segments on the same columns."""
    return isinstance(metric.on(table), CountMetric) and not table.multilabel


def _searchable(name: Name, table: Table) -> AnyMetric:
    metric = registry.for_groups(registry.single(name, table))
    if metric.inflated_by_noise:
        raise PolarevalError(
            f'"{metric.name}" is larger in small groups by chance alone. Search by roc_auc or log_loss.'
        )
    metric.merit(np.ones(1))
    return metric.on(table)


def _described(segment: _Segment, columns: Sequence[Levels]) -> str:
    return " and ".join(
        f"{columns[i].column} is missing" if code == _MISSING else f"{columns[i].column} = {columns[i].names[code]}"
        for i, code in zip(segment.columns, segment.codes, strict=True)
    )


class _Search:
    """One model's tests of the segments on some sets of columns, each against the rest of the rows."""

    def __init__(self, table: Table, columns: list[Levels], metric: AnyMetric, min_rows: int, fdr: float) -> None:
        self.columns, self.metric, self.min_rows, self.fdr = columns, metric, min_rows, fdr
        (self.view,) = by_levels(table, columns).views
        self.done: dict[tuple[Any, ...], dict[_Segment, _Test]] = {}

    def weak(self, subsets: Sequence[_Subset], least: float) -> list[tuple[_Segment, _Test, float]]:
        """With their adjusted p-values, worst first. Each is still weak without the rows of those before it."""
        tests = {segment: test for segment, test in self.tests(subsets, ()).items() if not np.isnan(test.p_value)}
        adjusted = dict(zip(tests, benjamini_hochberg(np.array([t.p_value for t in tests.values()])), strict=True))
        found, merit = [segment for segment in tests if adjusted[segment] <= self.fdr], self.metric.merit
        kept: list[_Segment] = []
        changes = {segment: round(merit(tests[segment].value) - merit(tests[segment].rest), 12) for segment in found}
        for segment in sorted((s for s in found if -changes[s] >= least), key=changes.__getitem__):
            again = self.tests([segment.columns], tuple(kept)).get(segment)
            if again and again.p_value <= self.fdr * len(found) / len(tests):
                kept.append(segment)
        return [(segment, tests[segment], adjusted[segment]) for segment in kept]

    def estimates(self, segment: _Segment, metrics: Sequence[AnyMetric]) -> list[Estimate]:
        view = self._view(segment.columns, ())
        place = np.flatnonzero((_codes(view.groups) == segment.codes).all(axis=1))
        return [estimate.take(place) for estimate in measure(view, metrics, view.table.z)]

    def tests(self, subsets: Sequence[_Subset], without: tuple[_Segment, ...]) -> dict[_Segment, _Test]:
        """Among the rows outside the segments `without`."""
        if (*subsets, without) not in self.done:
            least = 0 if without else self.min_rows
            if pools_the_rest(self.metric, self.view.table):
                found = self._from_counts(registry.counted(self.metric), subsets, without, least)
            else:
                found = {
                    s: t for subset in subsets for s, t in self._from_scores(subset, without).items() if t.n >= least
                }
            self.done[*subsets, without] = found
        return self.done[*subsets, without]

    def _view(self, subset: _Subset, without: Sequence[_Segment]) -> View:
        model, codes = self.view.model, self.view.by
        for segment in without:
            parts = zip(segment.columns, segment.codes, strict=True)
            model = model.where(pl.any_horizontal(codes[i].fill_null(_MISSING) != code for i, code in parts))
        name = tuple(("levels", self.columns[i].column) for i in subset)
        return View(self.view.table, model, [codes[i] for i in subset], name)

    @quiet
    def _p_values(self, inside: Estimate, outside: Estimate) -> Array:
        """One-sided. A metric with an ideal value can be worse on either side."""
        statistic = np.abs(intervals.difference(inside, outside, _FAR)[1])
        worse = self.metric.merit(inside.value) < self.metric.merit(outside.value)
        sides = 1 if self.metric.ideal is None else 2
        return np.asarray(np.minimum(sides * normal_tail(np.where(worse, statistic, -statistic)), 1))

    def _from_counts(
        self, metric: CountMetric, subsets: Sequence[_Subset], without: Sequence[_Segment], least: int
    ) -> dict[_Segment, _Test]:
        """One tally over all the columns gives every segment, and by subtraction every rest."""
        cells = _Cells(self.view, without)
        segments, inside = cells.of(subsets, least)
        found = self._against_the_rest(metric, cells, inside, np.ones((4, len(segments))) * [[_FAR], [1], [_FAR], [1]])
        if self.view.table.cluster:  # clusters only raise p-values, so they are measured where that could matter
            doubted = {segment.columns for segment, p in zip(segments, found[-1], strict=True) if p <= self.fdr}
            noise = {s: own for subset in doubted for s, own in self._clustering(subset, without).items()}
            widths = np.array([noise.get(segment, (_FAR, 1, _FAR, 1)) for segment in segments]).reshape(-1, 4).T
            found = self._against_the_rest(metric, cells, inside, widths)
        return {
            segment: _Test(round(n), *numbers) for segment, n, *numbers in zip(segments, *found.tolist(), strict=True)
        }

    def _clustering(self, subset: _Subset, without: Sequence[_Segment]) -> dict[_Segment, tuple[float, ...]]:
        """For each segment, the quantile and the inflation of its own interval, and then of its rest's."""
        view, whole = self._view(subset, without), self._view((), without)
        own, overall = (noises(v, fits(v, [self.metric], "influence"), _FAR)[self.metric] for v in (view, whole))
        z = np.asarray(own.z)
        best, second = np.sort(np.append(z, z.max()))[:2]  # the rest has no fewer clusters than any part of it
        widths = np.broadcast_arrays(z, own.inflation, np.where(z == best, second, best), overall.inflation)
        return {
            _Segment(subset, tuple(codes)): own
            for codes, own in zip(_codes(view.groups).tolist(), zip(*widths, strict=True), strict=True)
        }

    def _against_the_rest(self, metric: CountMetric, cells: "_Cells", inside: Confusion, widths: Array) -> Array:
        """Each segment's rows, value, rest and p-value."""
        found = [np.empty((4, 0))]
        for part, sides in cells.sides(inside, widths.shape[1]):
            estimates = []
            for side, (z, inflation) in zip(sides, widths[:, part].reshape(2, 2, -1), strict=True):
                (fit,) = fit_tally([metric], self.view, side, "variance")
                noise = Noise(z, inflation, np.asarray(fit.variance) * inflation, intervals.clopper_pearson)
                estimates.append(fit.estimate.within(fit.bounds(noise), metric.limits))
            p_values = self._p_values(*estimates)
            if metric.pooling and not metric.shares:  # pooled over classes, of which some may be tiny here
                inflation = widths[1, part] * (widths[0, part] / _FAR) ** 2
                sign = registry.direction(metric)
                p_values = np.maximum(
                    p_values, pooled.beyond_class_mix(metric.pooling, sign, sides[0], sides[1], inflation)
                )
            found.append(np.array([sides[0].rows, estimates[0].value, estimates[1].value, p_values]))
        return np.hstack(found)

    @quiet
    def _from_scores(self, subset: _Subset, without: Sequence[_Segment]) -> dict[_Segment, _Test]:
        """The rest is the mean of the other segments. Pooling them would credit their AUC with the
        differences between them, and so make every single segment look weak."""
        view = self._view(subset, without)
        (inside,), tally = measure(view, [self.metric], _FAR), view.tally
        fit = ~np.isnan(inside.lower) & large_enough(view, inside, FEW_ROWS)
        weights = tally.weight * fit
        others = weights.sum() - weights
        sums = np.nan_to_num(weights * inside.value)
        errors = np.nan_to_num(weights * (inside.upper - inside.lower) / 2) ** 2
        rest, half = (sums.sum() - sums) / others, np.sqrt(errors.sum() - errors) / others
        # Doubled, to leave room for the skew of small groups.
        p_values = np.minimum(2 * self._p_values(inside, Estimate(rest, rest - half, rest + half)), 1)
        columns = [tally.rows, inside.value, rest, np.where(fit, p_values, np.nan)]
        rows = zip(_codes(view.groups).tolist(), *columns, strict=True)
        return {_Segment(subset, tuple(codes)): _Test(round(n), *numbers) for codes, n, *numbers in rows}


class _Cells:
    """The confusion cells of every combination of levels, from which those of any segment add up."""

    def __init__(self, view: View, without: Sequence[_Segment]) -> None:
        self.tally, cells = view.tally, view.tally.confusion
        assert cells is not None
        codes = _codes(view.groups)
        active = cells.amounts[0] > 0
        for segment in without:
            active &= (codes[:, segment.columns] != segment.codes).any(axis=1)[cells.group]
        self.codes, self.amounts = np.ascontiguousarray(codes[cells.group[active]].T + 1), cells.amounts[:, active]
        # A kind is a pair of an actual and a predicted class that occurs.
        self.kinds, self.kind = np.unique(
            (cells.actual * (self.tally.classes + 1) + cells.predicted)[active], return_inverse=True
        )
        self.total = np.array([np.bincount(self.kind, amount, len(self.kinds)) for amount in self.amounts])

    def of(self, subsets: Sequence[_Subset], least: int) -> tuple[list[_Segment], Confusion]:
        """The segments of so many rows, and their cells: the group is a segment's number, and both classes a kind."""
        segments, parts = list[_Segment](), []
        for subset in subsets:
            shape = [*(self.codes[list(subset)].max(axis=1, initial=0) + 1), max(len(self.kinds), 1)]
            packed = np.ravel_multi_index((*self.codes[list(subset)], self.kind), shape)
            keys = np.arange(np.prod(shape)) if np.prod(shape) <= len(packed) else np.unique(packed)
            places = packed if len(keys) == np.prod(shape) else keys.searchsorted(packed)
            amounts = np.array([np.bincount(places, amount, len(keys)) for amount in self.amounts])
            members, member = np.unique(keys // shape[-1], return_inverse=True)
            large = np.bincount(member, amounts[0]) >= max(least, 1e-9)
            kept = large[member]
            parts.append(((large.cumsum() - 1 + len(segments))[member[kept]], keys[kept] % shape[-1], amounts[:, kept]))
            codes = np.array(np.unravel_index(members[large], shape[:-1])).T - 1
            segments += [_Segment(subset, tuple(own)) for own in codes.tolist()]
        group, kind, amounts = (np.hstack(part) for part in zip(*parts, strict=True))
        return segments, Confusion(group, kind, kind, amounts)

    def sides(self, inside: Confusion, segments: int) -> Iterator[tuple[slice, list[Tally]]]:
        """The tallies within and beyond the segments, a few at a time, as a rest holds nearly every kind of cell."""
        step = max(_CELLS_AT_ONCE // max(len(self.kinds), 1), 1)
        for first in range(0, segments, step):
            size, own = min(step, segments - first), slice(*inside.group.searchsorted([first, first + step]))
            within = np.zeros((3, size, len(self.kinds)))
            within[:, inside.group[own] - first, inside.actual[own]] = inside.amounts[:, own]
            beyond = (self.total[:, None] - within).clip(0) * (self.total[0] > within[0] * (1 + 1e-12))
            yield slice(first, first + size), [self._tally(side) for side in (within, beyond)]

    def _tally(self, amounts: Array) -> Tally:
        group, kind = amounts[0].nonzero()
        actual, predicted = np.divmod(self.kinds[kind], self.tally.classes + 1)
        confusion = Confusion(group, actual, predicted, amounts[:, group, kind])
        return Tally.of(confusion, amounts.shape[1], self.tally.classes, self.tally.weighted)


def _codes(groups: pl.DataFrame) -> Array:
    return groups.cast(pl.Int64).fill_null(_MISSING).to_numpy()
