"""Count metrics that pool three or more classes, or tags: sums of terms over the classes, then combined."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import polars as pl

from polareval.engine.metrics.base import FEW_CASES, AnyMetric, Fit, Wanted
from polareval.engine.metrics.formulas import TWO, Counts, Formula
from polareval.engine.reduce.counting import as_byte
from polareval.engine.reduce.tally import ROWS, SQUARE, WEIGHT, Tally
from polareval.engine.reduce.view import View
from polareval.engine.stats import intervals
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Bounds, Estimate, Noise, quiet
from polareval.engine.stats.significance import binomial_sum_tail
from polareval.engine.stats.two_by_two import CELLS, STEP, TwoByTwo, evaluated, nudged, slopes_from

_MANY = replace(TWO, commonest=pl.col("commonest"), many=pl.col("many"), is_class=pl.col("is_class"))
_TAGS_AT_ONCE = 4


@dataclass(frozen=True, eq=False)
class Pooling:
    terms: Sequence[Formula]
    combine: Callable[..., pl.Expr]
    is_average: bool = False  # of a metric for each class, which suits tags as well
    of_answers: bool = False  # whether it asks only if there is an answer, which two classes always have
    base: AnyMetric | None = None  # in a mean over the classes: what is averaged,
    share: Formula | None = None  # and each class's part

    def of_two(self, counts: Counts) -> pl.Expr:
        return self.combine(*(term(counts) + term(counts.other()) for term in self.terms))

    @cached_property
    def _terms(self) -> list[pl.Expr]:
        return [term(_MANY).cast(pl.Float64) for term in self.terms]

    @cached_property
    def _combined(self) -> pl.Expr:
        return self.combine(*(pl.col(f"term{i}") for i in range(len(self.terms)))).cast(pl.Float64)

    def sums(self, tally: Tally, power: int = WEIGHT) -> Array:
        """By term and group."""
        return np.array([tally.by_group(term) for term in _by_pair(self._terms, tally, tally.cells[power])])

    def value(self, sums: Array) -> Array:
        return evaluated({f"term{i}": values for i, values in enumerate(sums)}, [self._combined])[0]

    @quiet
    def slopes(self, tally: Tally, sums: Array) -> Array:
        """How the value moves with a unit of weight in each pair's tp, fp, fn and tn."""
        steps = STEP * np.where(sums == 0, np.abs(sums).max(axis=0), np.abs(sums))
        values = self.value(sums[:, None] + np.eye(len(sums), len(sums) + 1, 1)[:, :, None] * steps[:, None])
        outer, cells = (values[1:] - values[0]) / steps, tally.cells[WEIGHT]
        moved, cell_steps = nudged(cells, (tally.weight / tally.sizes)[tally.group])
        terms = _by_pair(self._terms, tally, moved)
        changes = sum((term[1:] - term[0]) * slope[tally.group] for term, slope in zip(terms, outer, strict=True))
        return slopes_from(np.asarray(changes), cell_steps, cells)


def _by_pair(formulas: Sequence[pl.Expr], tally: Tally, cells: Array) -> list[Array]:
    support = tally.cells[WEIGHT, 0] + tally.cells[WEIGHT, 2]
    largest = np.zeros(tally.groups)
    np.maximum.at(largest, tally.group, support)
    tied = np.flatnonzero(support >= (1 - 1e-12) * largest[tally.group])
    commonest = np.zeros(len(support), bool)
    commonest[tied[np.diff(tally.group[tied], prepend=-1) > 0]] = True
    flags = {"commonest": commonest, "many": np.array(tally.classes > 2), "is_class": tally.code < tally.classes}
    columns = dict(zip(CELLS, cells, strict=True)) | {
        name: np.broadcast_to(f, cells[0].shape) for name, f in flags.items()
    }
    return evaluated(columns, formulas)


@quiet
def fit(pooling: Pooling, view: View, tally: Tally, wanted: Wanted, is_share: bool) -> Fit:
    """With `is_share`, the two terms are hits and the rows that they are out of."""
    sums = pooling.sums(tally)
    value = pooling.value(sums)
    estimate, slopes = Estimate.of(value, size=tally.sizes), _Slopes(pooling, tally, sums)

    def influences() -> list[Influence]:
        return [slopes.of_tags(view) if tally.confusion is None else Influence(slopes.at, view.sides, discrete=True)]

    def as_share(noise: Noise) -> Bounds:
        return noise.around(value, intervals.effective_size(*sums, *pooling.sums(tally, SQUARE)))

    if is_share or wanted == "value":
        return Fit(estimate, influences, as_share, np.nan)
    variance = None
    if (cells := tally.confusion) is not None and wanted == "variance":
        pulls = slopes.at(cells.group, cells.actual, cells.predicted)
        variance = np.bincount(cells.group, cells.amounts[SQUARE] * pulls**2, tally.groups)
    return Fit(
        estimate,
        influences,
        lambda noise: _class_by_class(value, slopes, noise),
        variance,
        slopes.unseen if wanted == "influence" else 0.0,
    )


def noting_zeros(found: Fit, pooling: Pooling | None, tally: Tally) -> Fit:
    """Say where a mean over the classes took an undefined value for 0."""
    base = getattr(pooling and pooling.base, "formula", None)
    if pooling is None or pooling.base is None or pooling.share is None or base is None:
        return found
    values, shares = _by_pair([base(_MANY).cast(pl.Float64), pooling.share(_MANY)], tally, tally.cells[WEIGHT])
    zeroed = tally.by_group(np.isnan(values) & (shares > 0)) > 0
    note = f"{pooling.base.name} is undefined for some classes, which count as 0"
    return replace(found, estimate=found.estimate.noting(zeroed, note))


@dataclass(frozen=True, eq=False)
class _Slopes:
    """A row changes one count of every class, so slopes by class give the influence of any row."""

    pooling: Pooling
    tally: Tally
    sums: Array

    @cached_property
    @quiet
    def _parts(self) -> tuple[Array, Array]:
        """The pull of a row that is tn for every class, and by pair what it adds to be tp, fp or fn instead."""
        tally, slopes = self.tally, self.pooling.slopes(self.tally, self.sums)
        mean = tally.by_group((slopes * tally.cells[WEIGHT]).sum(axis=0)) / tally.weight
        return np.nan_to_num(tally.by_group(slopes[3]) - mean), slopes - slopes[3]

    def at(self, group: Array, actual: Array, predicted: Array) -> Array:
        rest, (tp, fp, fn, _) = self._parts
        label, answer = self.tally.place(group, actual), self.tally.place(group, predicted)
        return np.asarray(rest[group] + np.where(label == answer, tp[label], fn[label] + fp[answer]))

    def of_tags(self, view: View) -> Influence:
        """The cells of a few tags are packed into one byte, which one look-up then serves."""
        (rest, own), tags, columns, tables = self._parts, range(self.tally.classes), [], []
        own = own.reshape(4, -1, len(tags))
        for first in tags[::_TAGS_AT_ONCE]:
            packed = list(enumerate(tags[first : first + _TAGS_AT_ONCE]))
            flags = [flag for _, tag in packed for flag in (view.table.tags[tag], view.model.predicts_tag(tag))]
            columns.append(reduce(operator.or_, (as_byte(~flag, 1 << bit) for bit, flag in enumerate(flags))))
            tables.append(sum(own[np.arange(256) >> 2 * i & 3, :, tag] for i, tag in packed).T.ravel())  # type: ignore[union-attr]

        def at(group: Array, *packs: Array) -> Array:
            pull, offset = rest.take(group), group << 8
            for table, pack in zip(tables, packs, strict=True):
                pull += table.take(pack if len(rest) == 1 else offset + pack)
            return pull

        return Influence(at, columns)

    @property
    @quiet
    def unseen(self) -> Array:
        """Half a row for each empty cell of a class with few labels or predictions, where none shows the pull."""
        tally, own = self.tally, self._parts[1][:3]
        tp, fp, fn = tally.cells[ROWS, :3]
        labels, answers = (tp + fn > 0) & (tp + fn < FEW_CASES), tp + fp < FEW_CASES
        empty = np.array([(tp == 0) & (labels | answers), (fp == 0) & answers, (fn == 0) & labels])
        return np.asarray(tally.by_group((own**2 * empty).sum(axis=0)) * (tally.weight / tally.sizes) ** 2 / 2)

    @property
    def shares(self) -> list[tuple[Array, Array, Array]]:
        """By pair: how the value moves with its recall, the recall, and its rows. Likewise each false positive rate,
        unless every false positive is another class's miss and the other way round."""
        tally = self.tally
        found = [(self.of_recalls, *_recalls(tally))]
        if tally.confusion is None or (tally.code == tally.classes).any():
            tables = TwoByTwo(list(tally.cells[WEIGHT]), list(tally.cells[SQUARE]))
            slope = self._parts[1][1] * (tables.cells[1] + tables.cells[3]) * (tally.code < tally.classes)
            found.append((slope, *tables.share([1], [1, 3])))
        return found

    @cached_property
    @quiet
    def of_recalls(self) -> Array:
        """How the value moves with each pair's recall. A row that is missed goes where the misses go."""
        tally, (tp, fp, fn, _) = self.tally, self._parts[1]
        support, misses = tally.cells[WEIGHT, 0] + tally.cells[WEIGHT, 2], tally.cells[WEIGHT, 2]
        elsewhere: Array | float = 0.0
        if (cells := tally.confusion) is not None:
            label, answer = tally.place(cells.group, cells.actual), tally.place(cells.group, cells.predicted)
            seen = np.bincount(label, cells.amounts[WEIGHT] * (label != answer) * fp[answer], len(support)) / misses
            elsewhere = np.where(misses > 0, seen, (tally.by_group(fp * support) / tally.weight)[tally.group])
        return np.asarray(np.nan_to_num(support * (tp - fn - elsewhere)))


@quiet
def _class_by_class(value: Array, slopes: _Slopes, noise: Noise) -> Bounds:
    """The delta method, except that each class's recall moves to its own bounds, as in a two-by-two table.

    A class of a few rows, all right or all wrong, would otherwise seem to add no doubt.
    """
    tally, own, falls, rises = slopes.tally, *np.zeros((3, slopes.tally.groups))
    z, inflation = (np.broadcast_to(part, tally.groups) for part in (noise.z, noise.inflation))
    by_pair = replace(noise, z=z[tally.group], inflation=inflation[tally.group])
    for slope, share, size in slopes.shares:
        own += tally.by_group(np.nan_to_num(slope**2 * share * (1 - share) / size)) * inflation
        moves = [np.nan_to_num(slope * (bound - share)) for bound in by_pair.around(share, size)]
        falls += tally.by_group(np.minimum(*moves) ** 2)
        rises += tally.by_group(np.maximum(*moves) ** 2)
    others = z * z * (noise.variance - own).clip(0)
    return value - np.sqrt(falls + others), value + np.sqrt(rises + others)


@quiet
def _recalls(tally: Tally) -> Bounds:
    """Each pair's recall, and its effective number of rows; NaN for a class that is no label."""
    (tp, _, fn, _), (tp_squares, _, fn_squares, _) = tally.cells[WEIGHT], tally.cells[SQUARE]
    return tp / (tp + fn), intervals.effective_size(tp, tp + fn, tp_squares, tp_squares + fn_squares)


@quiet
def beyond_class_mix(pooling: Pooling, sign: int, tally: Tally, elsewhere: Tally, inflation: Array) -> Array:
    """The p-value that each group does worse than its classes would at the recalls found elsewhere."""

    def by_class(source: Tally, values: Array) -> Array:
        dense = np.zeros((source.groups, source.classes + 1))
        dense[source.group, source.code] = np.nan_to_num(values)
        return dense

    slope = by_class(tally, _Slopes(pooling, tally, pooling.sums(tally)).of_recalls) * sign
    (recall, size), (usual, usual_size) = (
        [by_class(side, part) for part in _recalls(side)] for side in (tally, elsewhere)
    )
    expected = (usual * usual_size + 0.5) / (usual_size + 1)
    return binomial_sum_tail(slope * (usual_size > 0), recall, size / inflation[:, None], expected)
