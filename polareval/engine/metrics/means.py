"""Metrics that are a mean over the rows, or a smooth function of a few such means."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
import polars as pl

from polareval.engine.metrics.base import (
    NO_SCORES,
    NOT_FOR_TAGS,
    UNIT,
    AnyMetric,
    Fit,
    Wanted,
    interleaved,
    rarer_classes,
)
from polareval.engine.metrics.formulas import Formula
from polareval.engine.metrics.row import Row
from polareval.engine.reduce.sides import of_groups
from polareval.engine.reduce.view import View
from polareval.engine.stats import intervals
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Bounds, Estimate, Noise, quiet
from polareval.engine.stats.variance import unbiased
from polareval.errors import PolarevalError
from polareval.inputs.table import Model, Table

_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Means:
    """What an interval may use, by group and any class."""

    view: View
    value: Array
    terms: Array  # by term first
    sizes: Array  # the effective number of rows
    doubt: Array  # the mean probability left to all but the likeliest class, where the metric asks for it
    as_share: Callable[[], Array]  # the effective number of rows, if the one term is 0 or 1


def _share_bounds(means: Means, noise: Noise) -> Bounds:
    return noise.around(means.value, means.as_share())


def _rate_bounds(means: Means, noise: Noise) -> Bounds:
    return intervals.as_proportion(means.value, means.sizes, noise)


def _normal_bounds(means: Means, noise: Noise) -> Bounds:
    return intervals.normal(means.value, noise)


@dataclass(frozen=True, eq=False, kw_only=True)
class MeanMetric(AnyMetric):
    terms: Callable[[Row], Sequence[pl.Expr]]
    combine: Callable[..., Any] | None = None  # plain arithmetic on the terms' means; None for the one mean itself
    interval: Callable[[Means, Noise], Bounds] = _normal_bounds
    method: str = "a normal interval"
    needs_probabilities: bool = True
    asks_doubt: bool = False
    of_tags: bool = False  # whether it judges the predicted tags of each row
    of_one_class: bool = False  # whether it needs one class a row

    @property
    def needs_threshold(self) -> bool:
        return self.of_tags

    @property
    def needs_scores(self) -> bool:
        return not self.of_tags

    @cached_property
    def _for_two_classes(self) -> AnyMetric:
        return replace(self, limits=UNIT) if self.limits == (0, 2) else self

    def on(self, table: Table) -> AnyMetric:
        if self.of_tags and not table.multilabel:
            raise PolarevalError(
                f'"{self.name}" is for multilabel problems. Give the label as lists, or as a column for each tag.'
            )
        return self._for_two_classes if len(table.classes) == 2 or table.multilabel else self

    def obstacle(self, model: Model) -> str | None:
        if self.of_one_class and model.multilabel:
            return NOT_FOR_TAGS
        if self.of_one_class and not model.probabilities:  # one score orders two classes only as a probability
            return model.not_probabilities if model.scored else NO_SCORES
        return super().obstacle(model)

    @classmethod
    @quiet
    def fit_all(cls, metrics: Sequence[Self], view: View, wanted: Wanted) -> list[Fit]:
        """One pass adds up the terms of all the metrics, and their products where that spares a second pass."""
        table, sums = view.table, dict[str, pl.Expr]()
        terms, columns = dict[tuple[MeanMetric, int], dict[str, pl.Expr]](), dict[str, pl.Expr]()
        for metric in metrics:
            for code in table.reported if metric.per_class else table.reported[:1]:
                given = metric.terms(Row(table, view.model, code))
                own = {f"__term{i}": term.cast(pl.Float64) for i, term in enumerate(given, len(columns))}
                terms[metric, code] = own
                columns |= own
                sums |= {name: view.sum(pl.col(name)) for name in own}
                if wanted != "value" and view.weight is not None:
                    sums |= {f"{name} squared weights": view.sum(pl.col(name), 2) for name in own}
                if wanted == "variance" and len(own) <= 2:
                    pairs = combinations_with_replacement(own, 2)
                    sums |= {a + b: view.sum(pl.col(a) * pl.col(b), 2) for a, b in pairs}
        if wanted != "value" and any(metric.asks_doubt for metric in metrics):
            sums["doubt"] = view.sum(1 - Row(table, view.model, 0).likeliest)
        found = view.totals(sums, columns=columns)
        dense = {name: view.dense(found, name) for name in sums}
        return [metric._fit(view, [own for (m, _), own in terms.items() if m is metric], dense) for metric in metrics]

    @quiet
    def _fit(self, view: View, terms: list[dict[str, pl.Expr]], sums: dict[str, Array]) -> Fit:
        """`terms` are by class and name."""
        weight, square = view.tally.totals[1:]
        means = [np.array([sums[name] / weight for name in own]) for own in terms]
        value = interleaved([self._value(own) for own in means]).clip(*self.limits)
        sizes, first = np.repeat(view.tally.sizes, len(terms)), next(iter(terms[0]))
        by_squares = {name: sums.get(f"{name} squared weights", sums[name]) for own in terms for name in own}

        def variance_of(names: list[str], mean: Array) -> Array:
            """The squares of its influence, multiplied out."""
            slopes, total = self._slopes(mean, weight), np.zeros(len(weight))
            for (i, a), (j, b) in combinations_with_replacement(enumerate(names), 2):
                product = sums[a + b] - mean[i] * by_squares[b] - mean[j] * by_squares[a] + mean[i] * mean[j] * square
                total += (1 if i == j else 2) * slopes[i] * slopes[j] * product
            return np.asarray(total.clip(0) * unbiased(view.tally.sizes))

        @quiet
        def bounds(noise: Noise) -> Bounds:
            by_term = np.array([interleaved(term) for term in zip(*means, strict=True)])
            as_share = partial(intervals.effective_size, sums[first], weight, by_squares[first], square)
            found = self.interval(
                Means(view, value, by_term, sizes, sums.get("doubt", weight) / weight, as_share), noise
            )
            return found if self.interval is _share_bounds else intervals.only_where(sizes > 1 + 1e-9, found)

        def influences() -> list[Influence]:
            return [self._influence(list(own.values()), mean, weight) for own, mean in zip(terms, means, strict=True)]

        variance, bases = None, None
        if self.combine and (self.per_class or view.table.binary):  # a ratio rests on the rarer class
            bases = partial(rarer_classes, view)
        if first + first in sums:
            variance = interleaved([variance_of(list(own), mean) for own, mean in zip(terms, means, strict=True)])
        return Fit(Estimate.of(value, size=sizes), influences, bounds, variance, bases=bases)

    def _slopes(self, means: Array, weight: Array) -> list[Array]:
        """An imaginary step gives the slopes of plain arithmetic with no rounding (Squire and Trapp 1998)."""
        return [self._value(means + _TINY * 1j * unit[:, None]).imag / _TINY / weight for unit in np.eye(len(means))]

    def _value(self, means: Array) -> Array:
        return np.asarray(means[0] if self.combine is None else self.combine(*means))

    @quiet
    def _influence(self, terms: Sequence[pl.Expr], means: Array, weight: Array) -> Influence:
        slopes = self._slopes(means, weight)

        def at(group: Array, *columns: Array) -> Array:
            parts = zip(slopes, means, columns, strict=True)
            return np.asarray(
                sum(of_groups(slope, group) * (column - of_groups(mean, group)) for slope, mean, column in parts)
            )

        return Influence(quiet(at), terms)


def top_accuracy(name: str, k: int) -> AnyMetric:
    return MeanMetric(
        name,
        terms=lambda row: [row.rank < k],
        interval=_share_bounds,
        needs_probabilities=False,
        of_one_class=True,
        title=f"Top-{k} accuracy",
        definition=f"The share of rows whose class is among the {k} likeliest.",
        method="Wilson's score interval",
    )


def over_tags(name: str, formula: Formula, **traits: Any) -> AnyMetric:
    """The mean over rows of a formula on each row's tags. Where that is undefined, the row counts as 0."""
    rate = traits.get("limits", UNIT) == UNIT
    return MeanMetric(
        name,
        terms=lambda row: [row.over_tags(formula)],
        interval=_rate_bounds if rate else _normal_bounds,
        method="the rows' variance, as of a proportion" if rate else "a normal interval",
        needs_probabilities=False,
        of_tags=True,
        **traits,
    )
