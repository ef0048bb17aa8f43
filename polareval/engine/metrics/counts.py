"""Metrics that are a formula over confusion counts: the user's own, and the machinery of the built-in ones."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from polareval.engine.metrics import pooled
from polareval.engine.metrics.base import ANY, EMPTY, NOT_FOR_TAGS, AnyMetric, Average, Fit, Wanted, rarer_classes
from polareval.engine.metrics.formulas import TWO, Counts, Formula, Probe, only
from polareval.engine.metrics.pooled import Pooling
from polareval.engine.reduce.counting import cells_of
from polareval.engine.reduce.tally import Confusion, Tally
from polareval.engine.reduce.view import View
from polareval.engine.stats import intervals
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Bounds, Estimate, Limits, Noise, quiet
from polareval.engine.stats.significance import mcnemar
from polareval.engine.stats.two_by_two import CELLS, TwoByTwo, recovered
from polareval.errors import PolarevalError
from polareval.inputs.table import Model, Table

Share = tuple[Sequence[int], Sequence[int]]  # some cells out of others, by their places in CELLS
MOVER = "Wilson intervals for prevalence, recall and false positive rate, carried through the formula"


@dataclass(frozen=True, eq=False, kw_only=True)
class CountMetric(AnyMetric):
    formula: Formula  # for one class against the rest; of a pooled metric, for two classes
    method: str = MOVER
    too_few: str = "the formula has no interval at these counts"
    per_class: bool = True
    # One share gives Wilson's interval, and two the log method for their ratio. Any other formula has none.
    shares: tuple[Share, ...] = ()
    on_log_scale: bool = False  # whether the moves of any other formula add up on that scale
    pooling: Pooling | None = None
    for_tags: AnyMetric | None = None  # what a pooled metric means in a multilabel problem
    counts_matches: bool = False  # whether it is the share of rows whose prediction equals the label

    @cached_property
    def expression(self) -> pl.Expr:
        """The formula over the columns `tp`, `fp`, `fn`, `tn` and `threshold`."""
        try:
            return self.formula(TWO).cast(pl.Float64)
        except (AttributeError, TypeError) as error:
            raise PolarevalError(
                f'The formula of "{self.name}" must build a Polars expression from c.tp, c.fp, c.fn and c.tn '
                f"(use pl.when, not if): {str(error).splitlines()[0]}"
            ) from error

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self.expression)

    @cached_property
    def reads_threshold(self) -> bool:
        return "threshold" in self.expression.meta.root_names()

    @property
    def needs_scores(self) -> bool:
        return self.reads_threshold

    @property
    def needs_threshold(self) -> bool:
        return self._probe.needs_threshold or bool(self.pooling and self.pooling.of_answers)

    @property
    def needs_labels(self) -> bool:
        return self._probe.needs_labels

    @property
    def moves_with_prevalence(self) -> bool:
        return self._probe.moves_with_prevalence

    @property
    def is_total(self) -> bool:
        return self._probe.is_total

    @cached_property
    def extreme_wins(self) -> bool:
        return self.higher_is_better is not None and self._probe.peaks_at_an_end(self.merit(1))

    def on(self, table: Table) -> AnyMetric:
        return self.for_tags if table.multilabel and self.for_tags else self

    def obstacle(self, model: Model) -> str | None:
        if model.multilabel and self.pooling and not (self.for_tags or self.pooling.is_average):
            return NOT_FOR_TAGS
        if self.reads_threshold and model.decides and (model.threshold is None or not 0 <= model.threshold < 1):
            return "it needs a threshold from 0 to under 1, which states the costs: give threshold= (--threshold)"
        if self.reads_threshold and not model.probabilistic:
            return model.not_probabilities
        return None if model.decides else super().obstacle(model)

    def merit(self, values: Any) -> Any:
        _ = self.expression  # a faulty formula has no direction either, and its fault is the better message
        return super().merit(values)

    def values(self, tables: TwoByTwo) -> Array:
        return tables.values(self.expression)[0]

    def bounds(self, tables: TwoByTwo, value: Array, noise: Noise) -> Bounds:
        shares = [tables.share(*share) for share in self.shares]
        if len(shares) == 1:
            return noise.around(*shares[0])
        if shares:
            top, bottom = ((share, size / noise.inflation) for share, size in shares)
            return intervals.log_ratio(top, bottom, noise.z)
        return self.recovered(value, self.values(tables.moves(noise)))

    @quiet
    def recovered(self, value: Array, moved: Array) -> Bounds:
        """The interval from the formula's values on moved tables."""
        if not self.on_log_scale:
            return recovered(value, moved)
        lower, upper = recovered(np.log(value), np.log(moved))
        return np.exp(lower), np.where(value > 0, np.exp(upper), np.fmax.reduce(moved))

    def estimate(self, tables: TwoByTwo, noise: Noise | None) -> Estimate:
        value = self.values(tables)
        bounds = noise.if_known(self.bounds(tables, value, noise)) if noise and self.has_interval else None
        return Estimate.of(value, bounds, self.limits)

    @classmethod
    def fit_all(cls, metrics: Sequence[Self], view: View, wanted: Wanted) -> list[Fit]:
        return fit_tally(metrics, view, view.tally, wanted)

    def averaged(self, kind: Average, **words: Any) -> AnyMetric:
        formula = self.formula
        if self.reads_threshold:
            return super().averaged(kind)
        if kind == "micro":
            terms = [_of_classes(cell) for cell in CELLS]
            pooling = Pooling(terms, lambda *cells: formula(Counts.of_two(*cells)), is_average=True)
        else:
            pooling = _mean_over_classes(self, _SHARES[kind])
        undefined = self.undefined if kind == "micro" else EMPTY
        return pooling_metric(
            pooling, higher_is_better=self.higher_is_better, limits=self.limits, undefined=undefined, **words
        )

    def over_labelled(self) -> AnyMetric:
        return self._over_labelled

    @cached_property
    def _over_labelled(self) -> AnyMetric:
        base = self.pooling and self.pooling.base
        if not isinstance(base, CountMetric) or not self.pooling or self.pooling.share is not _SHARES["macro"]:
            return self
        pooling = _mean_over_classes(base, lambda c: only(c.positives > 0, 1.0))
        return replace(self, pooling=pooling, formula=pooling.of_two)

    @classmethod
    @quiet
    def exact_tests(cls, gaps: Mapping[Self, Array], first: View, second: View) -> dict[Self, Array]:
        """McNemar's, on the effective numbers of rows that favour each model.

        Were the models alike, swapping their answers would only flip the sign of a row's part in the
        gap. Where all parts are equal, as for accuracy or recall, these are plain numbers of rows.
        """
        if first.table.multilabel:
            return {}
        group, (actual, one, other), powers = cells_of(first, [*first.sides, second.sides[1]], (1, 2, 4))
        halves = Confusion(
            np.tile(group, 2), np.tile(actual, 2), np.append(one, other), np.tile(powers[[0, 0, 1]], 2) / 2
        )
        between, found = Tally.of(halves, first.group_count, first.tally.classes, True), {}
        for (metric, gap), fit in zip(gaps.items(), fit_tally(list(gaps), first, between, "influence"), strict=True):
            if metric.counts_matches:
                squares = ((one == actual) != (other == actual)) / first.tally.weight[group] ** 2
            else:
                (influence,) = fit.influences()
                squares = (influence.at(group, actual, one) - influence.at(group, actual, other)) ** 2
            quadratic, quartic = (np.bincount(group, powers[k] * squares**k, len(gap)) for k in (1, 2))
            rows = np.where(quadratic > 0, quadratic**2 / quartic, 0)
            lead = np.where(rows > 0, gap * np.sqrt(quadratic / quartic), 0).clip(-rows, rows)
            found[metric] = mcnemar((rows + lead) / 2, (rows - lead) / 2)
        return found


class Metric(CountMetric):
    """A formula over `tp`, `fp`, `fn` and `tn`, which works wherever a metric's name does.

    Its direction, unless given, and its other traits are worked out from the formula.

    >>> savings = Metric("savings", lambda c: 90 * c.tp - 10 * c.fp)
    """

    def __init__(
        self, name: str, formula: Formula, higher_is_better: bool | Literal["auto"] | None = "auto", **traits: Any
    ) -> None:
        direction: bool | None = None
        limits: Limits = ANY
        with suppress(PolarevalError, pl.exceptions.PolarsError):  # a faulty formula is reported when it is used
            probe = Probe(CountMetric(name, formula=formula).expression)
            direction, limits = probe.higher_is_better, probe.limits
        defaults: dict[str, Any] = {
            "title": name,
            "definition": "A formula over the confusion counts, given by the user.",
            "undefined": "the formula divides zero by zero",
            "limits": limits,
            "higher_is_better": direction if higher_is_better == "auto" else higher_is_better,
        }
        super().__init__(name, formula=formula, **(defaults | traits))


def pooling_metric(pooling: Pooling, **fields: Any) -> CountMetric:
    """A metric of the whole table, with any number of classes."""
    method = f"{MOVER}; with three or more classes, Wilson's for each recall and the delta method for the rest"
    fields.setdefault("method", method)
    return CountMetric(formula=pooling.of_two, pooling=pooling, per_class=False, **fields)


# A class's part in an average: 1 if it occurs as a label or a prediction, or its size.
_SHARES: dict[str, Formula] = {
    "macro": lambda c: only(c.is_class & (c.positives + c.fp > 0), 1.0),
    "weighted": lambda c: c.positives,
}


def _of_classes(cell: str) -> Formula:
    return lambda c: _SHARES["macro"](c) * getattr(c, cell)


def _mean_over_classes(base: CountMetric, share: Formula) -> Pooling:
    def term(c: Counts) -> pl.Expr:
        return only(share(c) > 0, share(c) * base.formula(c).fill_nan(0))

    return Pooling([term, share], operator.truediv, is_average=True, base=base, share=share)


def fit_tally(metrics: Sequence[CountMetric], view: View, tally: Tally, wanted: Wanted) -> list[Fit]:
    """Fits to the view's tally, or to another that was made from its rows."""
    reported, found = view.table.reported, {}
    each = [metric for metric in metrics if metric.per_class]
    whole = [metric for metric in metrics if not metric.per_class]
    if not tally.two_classes:
        batches = [(each, reported)]
        found = {m: pooled.fit(m.pooling, view, tally, wanted, bool(m.shares)) for m in whole if m.pooling}
    elif len(reported) == 1:
        batches = [(list(metrics), reported)]
    else:
        batches = [(each, reported), (whole, [0])]
    for batch, codes in batches:
        if batch:
            found |= _fit_tables(batch, view, tally.tables(codes, view.model.threshold), codes)
    return [pooled.noting_zeros(found[metric], metric.pooling, tally) for metric in metrics]


def _fit_tables(
    metrics: Sequence[CountMetric], view: View, tables: TwoByTwo, codes: Sequence[int]
) -> dict[CountMetric, Fit]:
    values = dict(zip(metrics, tables.values(*(metric.expression for metric in metrics)), strict=True))
    general = [metric for metric in metrics if not metric.shares]
    moved: dict[float, dict[CountMetric, Array]] = {}

    def bounds(metric: CountMetric, noise: Noise) -> Bounds:
        if metric.shares or not isinstance(noise.z, float) or noise.binomial:
            return metric.bounds(tables, values[metric], noise)
        if noise.z not in moved:  # without clusters, the same moved tables serve every formula
            found = tables.moves(noise).values(*(other.expression for other in general))
            moved[noise.z] = dict(zip(general, found, strict=True))
        return metric.recovered(values[metric], moved[noise.z][metric])

    @cache
    def slopes() -> dict[CountMetric, Array]:
        return dict(zip(metrics, tables.slopes(*(metric.expression for metric in metrics)), strict=True))

    def by_cell(amounts: Array) -> list[Influence]:
        by_class = amounts.reshape(4, -1, len(codes))
        return [_by_cell(view, code, by_class[:, :, i]) for i, code in enumerate(codes)]

    def fit(metric: CountMetric) -> Fit:
        out_of = metric.shares[0][1] if len(metric.shares) == 1 else range(4)

        def basis() -> list[Influence]:
            if len(metric.shares) == 1:
                return by_cell(np.outer(np.isin(range(4), out_of), np.ones(len(tables.total))))
            return rarer_classes(view)[: len(codes)]

        return Fit(
            Estimate.of(values[metric], size=tables.size_of(out_of)),
            lambda: by_cell(slopes()[metric]),
            partial(bounds, metric),
            variance=np.nan,
            bases=basis if view.table.cluster and (len(out_of) < 4 or not metric.moves_with_prevalence) else None,
        )

    return {metric: fit(metric) for metric in metrics}


def _by_cell(view: View, code: int, amounts: Array) -> Influence:
    """From an amount for each of tp, fp, fn and tn in each group."""
    table, model = view.table, view.model
    if table.multilabel:
        columns, code = [table.tags[code], model.predicts_tag(code) if model.decides else table.tags[code]], 1
    else:
        columns = view.sides
    by_group = amounts.T.ravel()

    def at(group: Array, actual: Array, predicted: Array) -> Array:
        return np.asarray(by_group.take(4 * group + ((predicted != code) * np.uint8(2) + (actual != code))))

    return Influence(at, columns, discrete=not table.multilabel)
