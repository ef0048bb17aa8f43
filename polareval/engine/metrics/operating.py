"""Any count metric at an operating point: a threshold, or the one that a limit picks from the scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from polareval.engine.metrics.base import AnyMetric, Fit, Wanted, interleaved, rarer_classes
from polareval.engine.metrics.counts import CountMetric
from polareval.engine.reduce import grid
from polareval.engine.reduce.curve import cuts_at
from polareval.engine.reduce.sides import first_within, of_groups
from polareval.engine.reduce.steps import Steps
from polareval.engine.reduce.sweep import sweep_of
from polareval.engine.reduce.view import View
from polareval.engine.stats import intervals
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Bounds, Estimate, Noise, quiet
from polareval.engine.stats.significance import USUAL_Z
from polareval.engine.stats.two_by_two import TwoByTwo
from polareval.engine.stats.variance import clustered
from polareval.errors import PolarevalError
from polareval.inputs.table import Model, Table

_ROUNDING = 1e-12
_MEASURED_CUTS = 12


@dataclass(frozen=True, eq=False)
class Cut:
    """By group: a threshold, the share of the rows on it that are flagged, and the table that results."""

    threshold: Array  # NaN above every score
    tied: Array
    tables: TwoByTwo
    whole: Array | None = None  # the lowest score of a positive down to which every row is flagged


@dataclass(frozen=True)
class Rule:
    """A limit on some cells as a share of others, by their places in `CELLS`."""

    hits: tuple[int, ...]
    out_of: tuple[int, ...]
    own_share: int | None  # which of prevalence, recall and false positive rate it is, if any


RULES = {
    "fpr": Rule((1,), (1, 3), 2),
    "recall": Rule((0,), (0, 2), 1),
    "top": Rule((0, 1), (0, 1, 2, 3), None),
}


@quiet
def cut_at(steps: Steps, rule: str, limit: Array) -> Cut:
    """The cut that a rule picks in each group. Every limit is a share."""
    positives, negatives, firsts = steps.positives, steps.negatives, steps.starts[:-1]
    lasts, tied = steps.starts[1:] - 1, np.ones(limit.shape)
    if rule == "fpr":
        step = first_within(steps.fp.take, firsts, lasts, limit * negatives * (1 + _ROUNDING))
    elif rule == "recall":
        short = first_within(steps.tp.take, firsts, lasts, limit * positives * (1 - _ROUNDING))
        step = np.where(limit > 0, np.maximum(short - 1, firsts), lasts)
    else:
        flagged = limit.clip(0, 1) * (positives + negatives)
        step = first_within(lambda at: steps.tp[at] + steps.fp[at], firsts, lasts, flagged * (1 + _ROUNDING))
    threshold, tp, fp = steps.scores[step], steps.tp[step], steps.fp[step]
    if rule == "recall":  # past all of these positives, others could score anywhere
        fp = np.where(limit > 1 + _ROUNDING, negatives, fp)
    if rule == "top":  # the rest come from the negatives below that step, and then from the next step
        lower = np.maximum(step - 1, firsts)
        before = tp + steps.fp[lower] - steps.tied[lower]
        part = np.where(step > firsts, (flagged - before) / (steps.here[lower] + steps.tied[lower]), 0).clip(0, 1)
        tp = tp + part * steps.here[lower]
        fp, side, each = (flagged - tp).clip(0, negatives), steps.sweep.negatives, np.arange(len(firsts) + 1)
        last = first_within(
            lambda at: side.weight_from(at, each), side.starts[:-1], side.starts[1:] - 1, fp * (1 + _ROUNDING)
        )
        threshold = np.where(part > 0, steps.scores[lower], np.fmin(threshold, side.scores[last]))
        tied = np.where(part > 0, part, 1)
    cells = [
        np.where(cell > _ROUNDING * (positives + negatives), cell, 0)
        for cell in (tp, fp, positives - tp, negatives - fp)
    ]
    return Cut(threshold, tied, TwoByTwo(cells, None, threshold), steps.scores[step])


def cut_influence(view: View, code: int, threshold: Array, tied: Array, amounts: Array) -> Influence:
    """From each group's cut, and an amount for each of its tp, fp, fn and tn."""
    score = view.model.score_for(code)
    if view.table.approximate:
        score, threshold = grid.cell(score), grid.cells(threshold)

    # By group; then for a row under the cut, on it and over it; then for a negative and a positive.
    tp, fp, fn, tn = amounts
    table = np.column_stack([tn, fn, tied * fp + (1 - tied) * tn, tied * tp + (1 - tied) * fn, fp, tp]).ravel()

    def at(group: Array, hit: Array, given: Array) -> Array:
        edge = of_groups(threshold, group).astype(given.dtype)
        kind = 2 * np.add(given > edge, given >= edge, dtype=np.uint8) + hit
        return np.asarray(table.take(6 * group + kind))

    return Influence(at, [view.table.is_class(code), score])


def noise_along(view: View, code: int, cut: Cut, slopes: Array, z: float) -> Noise:
    """For cuts along one curve. What clusters add changes slowly, so it is measured at a dozen of them."""
    if view.table.cluster is None:
        return Noise(z)
    places = np.arange(len(cut.threshold))
    picks = np.unique(np.linspace(0, places[-1], _MEASURED_CUTS).round().astype(int))
    influences = [cut_influence(view, code, cut.threshold[[i]], cut.tied[[i]], slopes[:, [i]]) for i in picks]
    found = clustered(view, influences, [None] * len(picks), z)
    return Noise(found[0].z, np.interp(places, picks, np.ravel([noise.inflation for noise in found])))


@dataclass(frozen=True, eq=False, kw_only=True)
class _AtPoint(AnyMetric):
    base: CountMetric
    limit: float

    @property
    def needs_labels(self) -> bool:
        return self.base.needs_labels

    @property
    def moves_with_prevalence(self) -> bool:
        return self.base.moves_with_prevalence

    @property
    def is_total(self) -> bool:
        return self.base.is_total


@dataclass(frozen=True, eq=False, kw_only=True)
class AtThreshold(_AtPoint):
    def on(self, table: Table) -> AnyMetric:
        if not (table.binary or table.multilabel):
            raise PolarevalError(f'"{self.name}" needs a score for one of two classes, or for each tag.')
        return self

    def obstacle(self, model: Model) -> str | None:
        return super().obstacle(model) or self.base.obstacle(replace(model, threshold=self.limit))

    def fit(self, view: View) -> Fit:
        base = self.base.on(view.table)
        return type(base).fit_all([base], view.at_threshold(self.limit), "influence")[0]

    @classmethod
    def exact_tests(cls, gaps: Mapping[Self, Array], first: View, second: View) -> dict[Self, Array]:
        found = {}
        for metric, gap in gaps.items():
            views = first.at_threshold(metric.limit), second.at_threshold(metric.limit)
            for p_values in CountMetric.exact_tests({metric.base: gap}, *views).values():
                found[metric] = p_values
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class AtLimit(_AtPoint):
    rule: str
    exact_on_grid: bool = False
    in_rows: bool = False  # whether the limit is a number of rows, and not a share

    @property
    def needs_labels(self) -> bool:
        return self.rule != "top" or self.base.needs_labels

    @property
    def moves_with_prevalence(self) -> bool:
        return self.rule == "top" or self.base.moves_with_prevalence

    def on(self, table: Table) -> AnyMetric:
        if not (self.per_class or table.binary):
            raise PolarevalError(
                f'"{self.name}" needs a score for one of two classes. With more, use a metric such as recall.'
            )
        return self

    def obstacle(self, model: Model) -> str | None:
        return model.not_probabilities if self.base.reads_threshold else super().obstacle(model)

    @classmethod
    def fit_all(cls, metrics: Sequence[Self], view: View, wanted: Wanted) -> list[Fit]:
        by_class = [Steps(sweep_of(view, code)) for code in view.table.reported]
        return [metric._fit(view, by_class) for metric in metrics]

    @quiet
    def _fit(self, view: View, by_class: Sequence[Steps]) -> Fit:
        points = []
        for steps in by_class:
            total = steps.positives + steps.negatives
            limit = np.minimum(self.limit / total, 1) if self.in_rows else np.full(len(total), self.limit)
            points.append(Point(self.base, self.rule, np.nan_to_num(limit), steps))
        value, size, total = (
            interleaved([getattr(one, part) for one in points]) for part in ("value", "size", "total")
        )
        estimate = Estimate.of(value, size=size)
        if self.in_rows:
            estimate = estimate.noting(
                total < self.limit, f"there are under {self.limit:,.0f} rows, and all are flagged"
            )

        def bounds(noise: Noise) -> Bounds:
            z, inflation = (
                np.broadcast_to(part, len(value)).reshape(-1, len(points)) for part in (noise.z, noise.inflation)
            )
            found = [point.bounds(Noise(z[:, i], inflation[:, i])) for i, point in enumerate(points)]
            return interleaved([lower for lower, _ in found]), interleaved([upper for _, upper in found])

        def influences() -> list[Influence]:
            sides = zip(view.table.reported, points, strict=True)
            return [
                cut_influence(view, code, point.cut.threshold, point.cut.tied, point.slopes()) for code, point in sides
            ]

        return Fit(estimate, influences, bounds, variance=np.nan, bases=partial(rarer_classes, view))


class Point:
    """A class's operating point in each group, or several in one group.

    Other rows would move its table, and then the cut to meet the limit again.
    """

    @quiet
    def __init__(self, metric: CountMetric, rule: str, limit: Array, steps: Steps) -> None:
        self.metric, self.limit, self.steps, self.rule = metric, limit, steps, RULES[rule]
        self.total = np.broadcast_to(steps.positives + steps.negatives, limit.shape)
        self._cut = partial(cut_at, steps, rule)
        self.cut = self._cut(self.limit)
        self.tables = self.cut.tables
        if steps.sweep.weighted and self.cut.whole is not None:  # a cell's rows weigh as those of the whole cut do
            starts = np.linspace(0, len(limit), len(steps.starts)).round().astype(int)
            whole = cuts_at(steps.sweep, self.cut.whole, starts).tables
            cells, squares = np.array(whole.cells), np.array(whole.squares)
            of_class = np.tile((squares[:2] + squares[2:]) / (cells[:2] + cells[2:]), (2, 1))
            weights = np.nan_to_num(np.where(cells > _ROUNDING * self.total, squares / cells, of_class))
            self.tables = replace(self.tables, squares=list(weights * self.tables.cells))
        self.limited = self.tables.share(self.rule.hits, self.rule.out_of)
        self.value = np.where(np.isnan(self.limited[0]), np.nan, metric.values(self.tables))
        # It rests on the rarer class, and on the rows on the nearer side of the limit, which place the cut.
        self.size = np.minimum(np.minimum(*steps.sweep.sizes), self.limited[1] * np.minimum(limit, 1 - limit))

    def _range(self, noise: Noise) -> Bounds:
        """Where these rows' own share could lie at the threshold that meets the limit in the long run.

        A limit so near an end that these rows may hold no case beyond it reaches past that end.
        """
        size, variance = self.limited[1] / noise.inflation, self.limit * (1 - self.limit)
        reach = np.array([[-1], [1]]) * noise.z * np.sqrt(variance / size)
        skewed = self.limit + reach + (noise.z**2 - 1) * (1 - 2 * self.limit) / (6 * size)  # Cornish and Fisher
        wide = intervals.widest(
            noise.around(self.limit, self.limited[1]), (self.limit + reach[0], self.limit + reach[1])
        )
        lower, upper = np.where(size * variance > noise.z**2, skewed, wide)
        return lower, upper

    @quiet
    def bounds(self, noise: Noise) -> Bounds:
        """MOVER, with the cut found anew after each move, as Woodruff (1952) does for a quantile."""
        shares = np.array([share for share, _ in self.tables.three_shares])
        changes = np.zeros((3, 6, len(self.limit)))
        for i, (share, size) in enumerate(self.tables.three_shares):
            if i == self.rule.own_share:
                changes[i, 2 * i : 2 * i + 2] = self.limit - np.array(self._range(noise))
            else:
                changes[i, 2 * i : 2 * i + 2] = np.array(noise.around(share, size)) - share
        moved = TwoByTwo.of_shares(self.total, list(shares[:, None] + changes), np.nan)
        cut = self._cut(self.limit - (moved.share(self.rule.hits, self.rule.out_of)[0] - self.limited[0]))
        shares = (np.array([share for share, _ in cut.tables.three_shares]) + changes).clip(0, 1)
        values = self.metric.values(TwoByTwo.of_shares(self.total, list(shares), cut.threshold))
        hidden = self.metric.values(self.tables.moves(noise))[8:]
        found = self.metric.recovered(self.value, np.concatenate([values, [self.value] * 2, hidden]))
        return noise.if_known(found)

    @quiet
    def slopes(self) -> Array:
        """A row moves the metric, and the limited share; the cut then slides along the curve to undo the latter."""
        low, high = (self._cut(end).tables for end in self._range(Noise(USUAL_Z)))
        before, after = (side.share(self.rule.hits, self.rule.out_of)[0] for side in (low, high))
        slide = (np.array(high.cells) - np.array(low.cells)) / (after - before)
        (own,) = self.tables.slopes(self.metric.expression)
        hits, out_of = (np.isin(range(4), cells)[:, None] for cells in (self.rule.hits, self.rule.out_of))
        limited = (hits - self.limited[0]) * out_of / (out_of * np.array(self.tables.cells)).sum(axis=0)
        return np.asarray(own - np.nan_to_num((own * slide).sum(axis=0) * limited))


_MEANINGS = {
    "threshold": "At a threshold of {}.",
    "fpr": "At the threshold with the most recall whose false positive rate is at most {}.",
    "specificity": "At the threshold with the most recall whose specificity is at least {}.",
    "recall": "At the highest threshold whose recall is at least {}.",
    "top": "With the top {} of the rows flagged.",
}


def at_point(base: CountMetric, name: str, rule: str, limit: float, given: str) -> AnyMetric:
    """`given` is the limit as it was written."""
    traits = {
        "base": base,
        "title": f"{base.title} at {'the top' if rule == 'top' else rule.replace('fpr', 'FPR')} {given}",
        "definition": f"{base.definition} {_MEANINGS[rule].format(given)}",
        **{
            trait: getattr(base, trait)
            for trait in ("limits", "higher_is_better", "per_class", "has_interval", "too_few")
        },
    }
    if rule == "threshold":
        return AtThreshold(name, limit=limit, method=base.method, undefined=base.undefined, **traits)
    absent = {"fpr": "no row is negative", "recall": "no row is positive"}.get(rule.replace("specificity", "fpr"))
    return AtLimit(
        name,
        rule="fpr" if rule == "specificity" else rule,
        limit=1 - limit if rule == "specificity" else limit,
        in_rows=rule == "top" and not given.endswith("%"),
        method="Wilson intervals carried through the formula, with the threshold found anew at each",
        undefined=", or ".join(dict.fromkeys(filter(None, [base.undefined, absent]))),
        **traits,
    )
