"""Metrics that are a mean over the rows, or a smooth function of a few such means."""

import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
import polars as pl

from polareval.engine.metrics.base import (
    NO_SCORES,
    NOT_FOR_TAGS,
    ONE_CLASS,
    UNBOUNDED,
    UNIT,
    AnyMetric,
    Fit,
    Wanted,
    interleaved,
)
from polareval.engine.metrics.formulas import Counts, Formula
from polareval.engine.reduce.view import View, as_byte, per_row
from polareval.engine.stats import intervals
from polareval.engine.stats.intervals import Array, Bounds, Estimate, Noise, quiet
from polareval.engine.stats.variance import Influence, unbiased
from polareval.errors import PolarevalError
from polareval.inputs.table import Model, Table

_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Row:
    """What a metric can ask of a row, as expressions."""

    table: Table
    model: Model
    code: int  # the class in question, for a metric that has a value for each

    @property
    def hit(self) -> pl.Expr:
        return self.table.is_class(self.code)

    @property
    def risk(self) -> pl.Expr:
        """The probability given to the class in question."""
        score = self.model.score
        return self.model.probabilities[self.code].cast(pl.Float64) if score is None else score.cast(pl.Float64)

    @property
    def classes(self) -> list["Row"]:
        """Each class in turn; of two with one score, the positive."""
        codes = self.table.reported if self.table.binary else range(len(self.table.classes))
        return [replace(self, code=code) for code in codes]

    @property
    def true_probabilities(self) -> list[pl.Expr]:
        """The probability given to the true class; or for each tag, to the truth about it."""
        if self.table.binary or self.table.multilabel:
            return [pl.when(one.hit).then(one.risk).otherwise(1 - one.risk) for one in self.classes]
        return [pl.concat_arr(self.model.probabilities).arr.get(self.table.actual).cast(pl.Float64)]

    @property
    def likeliest(self) -> pl.Expr:
        if self.table.binary or self.table.multilabel:
            return _mean([pl.max_horizontal(one.risk, 1 - one.risk) for one in self.classes])
        return pl.max_horizontal(self.model.probabilities).cast(pl.Float64)

    @property
    def rank(self) -> pl.Expr:
        """How many classes are put before the true one. A tie goes as it does for the prediction."""
        if self.model.score is not None:
            return ((self.model.score >= 0.5) != self.table.actual).cast(pl.Int32)
        return per_row(_ahead, self.table.actual, *self.model.probabilities)

    def over_tags(self, formula: Formula) -> pl.Expr:
        """A formula of the row's own confusion counts over the tags."""
        labels = self.table.tags
        answers = list(map(self.model.predicts_tag, range(len(labels))))
        flags = {"tp": list(map(operator.and_, labels, answers)), "positives": labels, "selected": answers}
        # As fields of a struct, each count is added up once, however often the formula names it.
        counts = pl.struct(**{name: _count(own) for name, own in flags.items()})
        tp, positives, selected = (pl.field(name).cast(pl.Float64) for name in flags)
        value = formula(Counts.of_two(tp, selected - tp, positives - tp, len(labels) - positives - selected + tp))
        return counts.struct.with_fields(value=value.cast(pl.Float64).fill_nan(0)).struct.field("value")


def _count(flags: Sequence[pl.Expr]) -> pl.Expr:
    """Bytes add up several times quicker than the wide integers of a horizontal sum."""
    parts = (map(as_byte, flags[first : first + 100]) for first in range(0, len(flags), 100))
    return pl.sum_horizontal(reduce(operator.add, part).cast(pl.UInt16) for part in parts)


def _ahead(true: Array, *columns: Array) -> Array:
    given = np.array(columns)
    own = given[true, np.arange(len(true))]
    earlier = np.arange(len(columns))[:, None] < true
    return np.asarray(((given > own) | ((given == own) & earlier)).sum(axis=0))


def _mean(terms: Sequence[pl.Expr]) -> pl.Expr:
    return terms[0] if len(terms) == 1 else pl.sum_horizontal(terms) / len(terms)


@dataclass(frozen=True, eq=False)
class Means:
    """What an interval may use, by group and any class."""

    view: View
    value: Array
    terms: Array  # by term first
    sizes: Array  # the effective number of rows
    doubt: Array  # the mean probability left to all but the likeliest class, where the metric asks for it
    as_share: Callable[[], Array]  # the effective number of rows, if the one term is 0 or 1


def _on_log_scale(value: Array, noise: Noise) -> Bounds:
    factor = np.exp(noise.z * np.nan_to_num(np.sqrt(noise.variance) / value))
    return value / factor, value * factor


def _loss_bounds(cost_of_miss: Callable[[Array, int], Array]) -> Callable[[Means, Noise], Bounds]:
    """Losses are skewed to the right, which the log scale allows for. Rare misses may not have happened
    yet: as in Wilson's interval, the upper end leaves room for about z squared of them."""

    def bounds(means: Means, noise: Noise) -> Bounds:
        rate = means.doubt.clip(1 / (means.sizes + 1), 0.5)
        skew = (1 - 2 * rate) * cost_of_miss(rate, len(Row(means.view.table, means.view.model, 0).classes))
        room = noise.z**2 * skew * noise.inflation / (2 * means.sizes)
        lower, upper = _on_log_scale(means.value, noise)
        return lower, np.maximum(upper, means.value + room + np.sqrt(noise.z**2 * noise.variance + room**2))

    return bounds


def _share_bounds(means: Means, noise: Noise) -> Bounds:
    return noise.around(means.value, means.as_share())


def _rate_bounds(means: Means, noise: Noise) -> Bounds:
    return intervals.as_proportion(means.value, means.sizes, noise)


def _normal_bounds(means: Means, noise: Noise) -> Bounds:
    return intervals.normal(means.value, noise)


def _count_bounds(means: Means, noise: Noise) -> Bounds:
    """A score interval, as for a Poisson count: the variance grows in step with the true ratio."""
    least = noise.inflation * (1 - means.terms[1]) / (means.sizes * means.terms[1])
    seen = means.terms[0] * means.sizes  # few events say little of their own spread
    per_unit = (np.nan_to_num(noise.variance / means.value) * seen + 4 * least) / (seen + 4)
    room = noise.z**2 * per_unit / 2
    reach = np.sqrt(room * (2 * means.value + room))
    return means.value + room - reach, means.value + room + reach


def _skill_bounds(means: Means, noise: Noise) -> Bounds:
    """On the log scale of the ratio of errors. A few rows of the rarer class may all be hard ones, or all easy."""
    tally = means.view.tally
    fewer = np.minimum(tally.class_sizes, tally.sizes[:, None] - tally.class_sizes).max(axis=1) / noise.inflation
    lower, upper = _on_log_scale(1 - means.value, replace(noise, variance=noise.variance + 0.25 / fewer**2))
    return intervals.only_where(fewer > 1 + 1e-9, (1 - upper, 1 - lower))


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

        variance = None
        if first + first in sums:
            variance = interleaved([variance_of(list(own), mean) for own, mean in zip(terms, means, strict=True)])
        return Fit(Estimate.of(value, size=sizes), influences, bounds, variance)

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
            return np.asarray(sum(slope[group] * (column - mean[group]) for slope, mean, column in parts))

        return Influence(quiet(at), terms)


def _squared_error(row: Row) -> pl.Expr:
    """Added up over the classes."""
    return pl.sum_horizontal((one.risk - one.hit.cast(pl.Float64)) ** 2 for one in row.classes)


def _brier(row: Row) -> list[pl.Expr]:
    if row.table.multilabel or len(row.table.classes) == 2:
        return [_mean([(1 - true) ** 2 for true in row.true_probabilities])]
    return [_squared_error(row)]


def _log_loss(row: Row) -> list[pl.Expr]:
    epsilon = sys.float_info.epsilon
    return [_mean([-true.clip(epsilon, 1 - epsilon).log() for true in row.true_probabilities])]


def _skill(error: Array, *shares: Array) -> Array:
    baseline = np.asarray(sum(share * (1 - share) for share in shares))
    return np.where(baseline.real > 1e-15, 1 - error / baseline, np.nan)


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


ENTRIES = [
    MeanMetric(
        "brier",
        terms=_brier,
        interval=_loss_bounds(lambda rate, classes: (1 - 2 * rate) * (2 if classes > 2 else 1)),
        asks_doubt=True,
        higher_is_better=False,
        limits=(0, 2),
        title="Brier score",
        definition="The mean squared error of the probabilities; summed over three or more classes.",
        method="a normal interval on the log scale",
    ),
    MeanMetric(
        "log_loss",
        terms=_log_loss,
        interval=_loss_bounds(lambda rate, _: np.log((1 - rate) / rate)),
        asks_doubt=True,
        higher_is_better=False,
        limits=UNBOUNDED,
        title="Log loss",
        definition="The mean of minus the natural log of the probability given to the true class.",
        method="a normal interval on the log scale",
    ),
    MeanMetric(
        "brier_skill",
        terms=lambda row: [_squared_error(row), *(one.hit for one in row.classes)],
        combine=_skill,
        interval=_skill_bounds,
        limits=(-np.inf, 1),
        undefined=ONE_CLASS,
        too_few="an interval needs two rows of each class",
        title="Brier skill",
        definition="The share of the Brier score of always giving the prevalence that the model takes away.",
        method="the influence function on the log scale",
    ),
    MeanMetric(
        "observed_expected",
        terms=lambda row: [row.hit, row.risk],
        combine=lambda observed, expected: observed / expected,
        interval=_count_bounds,
        per_class=True,
        higher_is_better=None,
        ideal=1,
        limits=UNBOUNDED,
        undefined="no row is positive, and every risk is 0",
        title="Observed over expected",
        definition="The positives divided by the sum of the risks. Over 1, the risks are too low.",
        method="a score interval on the influence function's variance",
    ),
    over_tags(
        "hamming_loss",
        lambda c: (c.fp + c.fn) / c.total,
        higher_is_better=False,
        title="Hamming loss",
        definition="The share of all tags of all rows that are predicted wrongly.",
    ),
]
