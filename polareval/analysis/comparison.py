"""Whether the difference between two models is more than noise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import polars as pl

from polareval.analysis.grouping import By, grouping, series
from polareval.engine.contrast import Test, paired_tests
from polareval.engine.measure import fits, measure
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric, Fit
from polareval.engine.metrics.registry import Names
from polareval.engine.reduce.pairing import paired
from polareval.engine.reduce.view import View
from polareval.engine.stats import intervals, significance
from polareval.engine.stats.intervals import Array, Estimate, quiet
from polareval.errors import PolarevalError
from polareval.inputs.table import Table

_NUMBERS = ("difference", "lower", "upper", "p_value")
_COLUMNS = ("baseline", "metric", *_NUMBERS, "p_adjusted", "n", "method")
_NO_ROWS = "undefined: the models share no rows"


def compare(table: Table, names: Names = None, baseline: str | None = None, by: By = None) -> pl.DataFrame:
    if len(table.models) < 2:
        raise PolarevalError(f'A comparison needs two models, and there is only "{table.models[0].name}".')
    name = table.models[0].name if baseline is None else table.find(baseline).name
    wanted = [registry.single(metric, table) for metric in registry.resolve_all(names, table)]
    groups = grouping(table, by)
    base = next(view for view in groups.views if view.model.name == name)
    others = [view for view in groups.views if view is not base]
    levels = base.groups
    if not all(view.groups.equals(levels) for view in others):
        levels = pl.concat(view.groups for view in groups.views).unique().sort(pl.all(), nulls_last=True)

    contrasts = _Contrasts(base, wanted, levels)
    # By model, group and metric.
    numbers, sizes, methods = map(np.array, zip(*map(contrasts.of, others), strict=True))
    model, group, metric = (index.ravel() for index in np.indices(methods.shape))
    columns = dict(zip(_NUMBERS, np.moveaxis(numbers, 1, 0), strict=True))
    columns["p_adjusted"] = significance.holm(columns["p_value"])
    if table.confidence is None:
        columns["lower"] = columns["upper"] = columns["difference"] * np.nan
    return pl.DataFrame(
        [
            pl.Series("model", [view.model.name for view in others]).gather(model),
            *(key.gather(group).alias(title) for key, title in zip(levels, groups.titles(_COLUMNS), strict=True)),
            pl.Series("baseline", [name]).new_from_index(0, len(model)),
            pl.Series("metric", [each.name for each in wanted]).gather(metric),
            *(series(column, values.ravel()) for column, values in columns.items()),
            series("n", sizes[model, group].round().astype(np.int64)),
            series("method", methods.ravel()),
        ]
    )


class _Contrasts:
    """Models against one baseline, whose own fits are made once."""

    def __init__(self, base: View, wanted: Sequence[AnyMetric], levels: pl.DataFrame) -> None:
        self.base, self.wanted, self.levels = base, wanted, levels
        self.z = base.table.z or significance.USUAL_Z

    @cached_property
    def _base_fits(self) -> dict[AnyMetric, Fit]:
        found = fits(self.base, self.wanted, "influence")
        return {metric: replace(fit, influences=cache(fit.influences)) for metric, fit in found.items()}

    def of(self, view: View) -> tuple[Array, Array, Array]:
        """The numbers by column, level and metric; the rows by level; and the methods by level and metric."""
        pair = paired(view, self.base)
        first, second = pair or (view, self.base)
        sizes = np.minimum(*(self._by_level(side, side.tally.rows, 0) for side in (first, second)))
        tests = self._tests(first, second) if pair and sizes.any() else {}
        found = [self._contrast(metric, first, second, tests.get(metric)) for metric in self.wanted]
        numbers, methods = np.stack([own for own, _ in found], axis=2), np.column_stack([own for _, own in found])
        unmatched = sum(self._by_level(side, side.tally.rows, 0) for side in (view, self.base)) - 2 * sizes
        for level in np.flatnonzero(np.round(unmatched)) if pair else ():
            methods[level, np.isfinite(numbers[0, level])] += f"; {unmatched[level]:,.0f} unmatched rows left out"
        numbers[:, sizes == 0], methods[sizes == 0] = np.nan, _NO_ROWS
        return numbers, sizes, methods

    def _tests(self, first: View, second: View) -> Mapping[AnyMetric, Test]:
        others = self._base_fits if second is self.base else fits(second, self.wanted, "influence")
        both = {metric: (fit, others[metric]) for metric, fit in fits(first, list(others), "influence").items()}
        return paired_tests(first, second, both, self.z)

    @quiet
    def _contrast(self, metric: AnyMetric, first: View, second: View, test: Test | None) -> tuple[Array, Array]:
        if test is None:
            numbers = self._unpaired(metric, first, second)
            methods = np.full(numbers.shape[1], "unpaired: give id= to pair rows", object)
        else:
            gap, lower, upper, p_value, floor = (
                self._by_level(first, part) for part in (test.gap, test.lower, test.upper, test.p_value, test.floor)
            )
            numbers, methods = np.array([gap, lower, upper, p_value]), np.full(len(gap), test.method, object)
            if (flat := np.isfinite(gap) & np.isnan(lower)).any():
                numbers[1:3, flat], apart = (unpaired := self._unpaired(metric, first, second))[1:3, flat], unpaired[3]
                numbers[3] = np.where(np.isnan(p_value), apart, p_value)
                methods[flat & np.isnan(p_value)] = "unpaired: the rows show too little variation to pair"
            numbers[3] = np.maximum(numbers[3], floor)
        suited = metric.on(first.table)
        if first.table.approximate and not suited.exact_on_grid:
            methods += "; approximate"
        why = suited.obstacle(first.model) or suited.obstacle(second.model) or suited.undefined
        infinite = np.isinf(numbers[0])
        if np.isnan(numbers[0]).any():
            infinite |= np.isinf(self._by_level(first, measure(first, [metric], None)[0].value))
        methods[np.isnan(numbers[0])], methods[infinite] = (
            f"undefined: {why}",
            "undefined: a value is infinite",
        )
        numbers[1:, ~np.isfinite(numbers[0])] = np.nan
        return numbers, methods

    def _unpaired(self, metric: AnyMetric, first: View, second: View) -> Array:
        def own(view: View) -> Estimate:
            (found,) = measure(view, [metric], self.z)
            value, lower, upper = (self._by_level(view, part) for part in (found.value, found.lower, found.upper))
            return Estimate(value, lower, upper)

        gap, statistic = intervals.difference(own(first), own(second), self.z)
        return np.array([gap.value, gap.lower, gap.upper, 2 * significance.normal_tail(np.abs(statistic))])

    def _by_level(self, view: View, values: Array, absent: float = np.nan) -> Array:
        """Values by the view's groups, for all the levels that any model has."""
        if not view.keys or view.groups.equals(self.levels):
            return values
        places = view.numbered(self.levels)["g"].fill_null(len(values)).to_numpy()
        return np.asarray(np.append(values, absent)[places])
