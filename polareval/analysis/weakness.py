"""Search segments, and their combinations, for those where a model does worse than elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from polareval.analysis.levels import FEW_ROWS, Levels, by_levels, levels_of
from polareval.analysis.segments import large_enough, segment_columns
from polareval.engine import counting, intervals, registry
from polareval.engine.intervals import Array, Estimate, quiet
from polareval.engine.measure import measure, obstacle
from polareval.engine.metric import AnyMetric, Metric, ScoreMetric
from polareval.engine.registry import Name
from polareval.engine.significance import benjamini_hochberg, normal_tail
from polareval.engine.tally import Tally
from polareval.errors import PolarevalError
from polareval.inputs.table import Table

# Discoveries are decided far out in the tail, so the test reads its standard errors from bounds out there.
_FAR = 3.5
_MISSING = -1
_COLUMNS: dict[str, Any] = {
    "model": pl.String,
    "segment": pl.String,
    "n": pl.Int64,
    **dict.fromkeys(("value", "rest", "difference", "p_adjusted"), pl.Float64),
}


@dataclass(frozen=True)
class _Segment:
    columns: tuple[int, ...]
    codes: tuple[int, ...]


@dataclass(frozen=True)
class _Test:
    n: int
    value: float
    rest: float
    p_value: float


def weak_segments(
    table: Table, name: Name = "balanced_accuracy", min_rows: int = 30, depth: int = 2, fdr: float = 0.05
) -> pl.DataFrame:
    metric = registry.for_groups(registry.single(name, table))
    if isinstance(metric, ScoreMetric) and metric.kernel in ("ks", "ece"):
        raise PolarevalError(
            f'"{metric.name}" is larger in small groups by chance alone. Search by roc_auc or log_loss.'
        )
    sign, columns = registry.direction(metric), [levels_of(table, column) for column in segment_columns(table)]
    if not 0 < fdr < 1 or depth < 1:
        raise PolarevalError("weak_segments needs an fdr between 0 and 1, and a depth of 1 or more.")
    reasons = [obstacle(model, metric) for model in table.models]
    if all(reasons):
        raise PolarevalError(f"Cannot search by {metric.name}: {reasons[0]}.")
    rows = []
    for model in (model for model, reason in zip(table.models, reasons, strict=True) if not reason):
        search = _Search(table.only(model.name), columns, metric)
        subsets = [subset for size in range(1, depth + 1) for subset in combinations(range(len(columns)), size)]
        tests = {
            segment: test
            for subset in subsets
            for segment, test in search.tests(subset, ()).items()
            if test.n >= min_rows and not np.isnan(test.p_value)
        }
        adjusted = dict(zip(tests, benjamini_hochberg(np.array([t.p_value for t in tests.values()])), strict=True))
        found = [segment for segment in tests if adjusted[segment] <= fdr]
        kept: list[_Segment] = []
        for segment in sorted(found, key=lambda s: round(sign * (tests[s].value - tests[s].rest), 12)):
            again = search.tests(segment.columns, tuple(kept)).get(segment)
            if again and again.p_value <= fdr * len(found) / len(tests):
                kept.append(segment)
                test = tests[segment]
                numbers = test.n, test.value, test.rest, test.value - test.rest, adjusted[segment]
                rows.append((model.name, _described(segment, columns), *numbers))
    return pl.DataFrame(rows, schema=_COLUMNS, orient="row")


def _described(segment: _Segment, columns: Sequence[Levels]) -> str:
    return " and ".join(
        f"{columns[i].column} is missing" if code == _MISSING else f"{columns[i].column} = {columns[i].names[code]}"
        for i, code in zip(segment.columns, segment.codes, strict=True)
    )


class _Search:
    """One model's tests of every segment on some columns against the rest of the rows."""

    def __init__(self, table: Table, columns: list[Levels], metric: AnyMetric) -> None:
        self.table, self.columns, self.metric = table, columns, metric
        self.done: dict[tuple[Any, ...], dict[_Segment, _Test]] = {}

    def tests(self, subset: tuple[int, ...], without: tuple[_Segment, ...]) -> dict[_Segment, _Test]:
        if (subset, without) not in self.done:
            if isinstance(self.metric, Metric):
                codes, *columns = self._from_counts(self.metric, subset, without)
            else:
                codes, *columns = self._from_scores(subset, without)
            self.done[subset, without] = {
                _Segment(subset, tuple(code)): _Test(round(n), *numbers)
                for code, n, *numbers in zip(codes.tolist(), *columns, strict=True)
            }
        return self.done[subset, without]

    def _p_values(self, inside: Estimate, outside: Estimate) -> Array:
        return normal_tail(-registry.direction(self.metric) * intervals.difference(inside, outside, _FAR)[1])

    def _from_counts(self, metric: Metric, subset: tuple[int, ...], without: Sequence[_Segment]) -> list[Array]:
        """One tally over all the columns gives every segment, and by subtraction every rest."""
        (view,) = by_levels(self.table, self.columns).views
        tally, codes = view.tally, _codes(view.groups)
        active = np.ones(len(codes), bool)
        for segment in without:
            active &= (codes[:, segment.columns] != segment.codes).any(axis=1)
        packed = np.ravel_multi_index(tuple(codes[:, subset].T + 1), [len(self.columns[i].names) + 1 for i in subset])
        _, firsts, member = np.unique(packed, return_index=True, return_inverse=True)
        cells, cell = np.unique(tally.actual * tally.classes + tally.predicted, return_inverse=True)
        places, size = member[tally.group] * len(cells) + cell, len(firsts) * len(cells)
        within = [
            np.bincount(places, amounts * active[tally.group], size).reshape(len(firsts), len(cells))
            for amounts in (tally.rows, tally.weight, tally.square)
        ]
        remaining = within[0].sum(axis=0) > within[0]
        beyond = [(amounts.sum(axis=0) - amounts).clip(0) * remaining for amounts in within]
        group, place = np.divmod(np.arange(size), len(cells))
        classes = np.divmod(cells[place], tally.classes)
        sides = [Tally(len(firsts), tally.classes, group, *classes, *map(np.ravel, side)) for side in (within, beyond)]
        inside, outside = (
            counting.estimates([metric], side, self.table.reported, _FAR, intervals.clopper_pearson)[0]
            for side in sides
        )
        p_values = self._p_values(inside, outside)
        if metric.terms and metric.interval == "mover":  # pooled over classes, of which some may be tiny here
            p_values = np.maximum(p_values, counting.beyond_class_mix(metric, *sides))
        return [codes[firsts][:, subset], within[0].sum(axis=1), inside.value, outside.value, p_values]

    @quiet
    def _from_scores(self, subset: tuple[int, ...], without: Sequence[_Segment]) -> list[Array]:
        """The rest is the mean of the other segments. Pooling them would credit their AUC with the
        differences between them, and so make every single segment look weak."""
        table = self.table
        for segment in without:
            parts = zip(segment.columns, segment.codes, strict=True)
            table = table.where(
                pl.any_horizontal(self.columns[i].code.fill_null(_MISSING) != code for i, code in parts)
            )
        (view,) = by_levels(table, [self.columns[i] for i in subset]).views
        (inside,), tally = measure(view, [self.metric], _FAR), view.tally
        code = table.reported[0] if self.metric.per_class else None
        fit = ~np.isnan(inside.lower) & large_enough(view, self.metric, code, FEW_ROWS)
        weights = tally.by_group(tally.weight) * fit
        others = weights.sum() - weights
        sums, errors = (
            np.nan_to_num(weights * inside.value),
            np.nan_to_num(weights * (inside.upper - inside.lower) / 2) ** 2,
        )
        rest, half = (sums.sum() - sums) / others, np.sqrt(errors.sum() - errors) / others
        # Doubled, to leave room for the skew of small groups.
        p_values = np.minimum(2 * self._p_values(inside, Estimate(rest, rest - half, rest + half)), 1)
        return [_codes(view.groups), tally.by_group(tally.rows), inside.value, rest, np.where(fit, p_values, np.nan)]


def _codes(groups: pl.DataFrame) -> Array:
    return groups.cast(pl.Int64).fill_null(_MISSING).to_numpy()
