"""Pair two models' rows, and find how much their difference varies."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polareval.engine import counting, losses, ranking
from polareval.engine.intervals import Array, quiet
from polareval.engine.metric import AnyMetric, Metric
from polareval.engine.spread import unbiased, variance_of
from polareval.engine.tally import Tally
from polareval.engine.view import View, view_of
from polareval.errors import NeedsRows, PolarevalError
from polareval.inputs.rows import Rows
from polareval.inputs.sources import open_source
from polareval.inputs.table import Model, Table


@dataclass(frozen=True, eq=False)
class Pair:
    """Two models seen on the same rows."""

    first: View
    second: View
    unmatched: int  # rows that only one of them has

    @quiet
    def variance(self, metric: AnyMetric) -> tuple[float, float]:
        """The variance of first minus second, and its degrees of freedom."""
        if isinstance(metric, Metric):
            actual, one, other, weight, square, fourth = self._joint()
            group, code = np.zeros_like(actual), self.first.table.reported[0]
            pull = counting.influence(metric, self.first.tally, code)(group, actual, one)
            pull -= counting.influence(metric, self.second.tally, code)(group, actual, other)
            pull -= weight @ pull / weight.sum()
            variance = square @ pull**2
            return variance * unbiased(self.first.tally.sizes)[0], 2 * variance**2 / (fourth @ pull**4)
        if metric.ranks:
            one_row, other_row = (ranking.linearised(metric, view)[1] for view in (self.first, self.second))
            gap = (one_row - other_row) * (metric.limits[1] - metric.limits[0])
        else:
            gap = losses.influence(metric, self.first) - losses.influence(metric, self.second)
        within = metric.ranks and ranking.fixes_class_sizes(metric)
        variances, freedom = variance_of(self.first, gap, within_class=within)
        return float(variances[0]), float(freedom[0])

    @quiet
    def discordant(self, metric: Metric, gap: float) -> tuple[float, float]:
        """The effective numbers of rows that favour the first model and the second, as McNemar's test takes them.

        Were the models alike, swapping their answers would only flip the sign of a row's part in the
        gap. Where all parts are equal, as for accuracy or recall, these are plain numbers of rows.
        """
        actual, one, other, weight, square, fourth = self._joint()
        group, tally = np.zeros_like(actual), self.first.tally
        halves = (np.tile(amounts, 2) / 2 for amounts in (weight, weight, square))
        between = Tally(1, tally.classes, np.tile(group, 2), np.tile(actual, 2), np.append(one, other), *halves)
        at = counting.influence(metric, between, self.first.table.reported[0])
        parts = at(group, actual, one) - at(group, actual, other)
        second, quartic = square @ parts**2, fourth @ parts**4
        if not second > 0:
            return 0, 0
        rows = second**2 / quartic
        lead = np.clip(gap * np.sqrt(second / quartic), -rows, rows)
        return (rows + lead) / 2, (rows - lead) / 2

    def _joint(self) -> list[Array]:
        view, place = self.first, ("joint", self.second)
        if place not in view.memo:
            sides = [view.table.actual, view.model.predicted, self.second.model.predicted]
            by = {f"class{i}": view.table.actual if side is None else side for i, side in enumerate(sides)}
            found = view.totals({f"power{power}": view.sum(power=power) for power in (1, 2, 4)}, by).drop("g")
            view.memo[place] = [c.cast(pl.Int64 if c.name in by else pl.Float64).to_numpy() for c in found]
        joint: list[Array] = view.memo[place]
        return joint


def paired(table: Table, first: Model, second: Model) -> Pair | None:
    """The two models on the rows that both have, or None for long data without an id."""
    place = ("pair", first.name, first.threshold, second.name, second.threshold)
    if table.model is not None and table.id is None:
        return None
    if place not in table.cache:
        shared = table.only(first.name, second.name)
        if table.model is not None:
            shared = _side_by_side(shared)
        elif first.dropped or second.dropped:
            shared = shared.where(first.keep & second.keep)
        one, other = (view_of(shared, model) for model in shared.models)
        rows = sum(view_of(table, model).tally.rows.sum() for model in (first, second))
        table.cache[place] = Pair(one, other, round(rows - 2 * one.tally.rows.sum()))
    pair: Pair = table.cache[place]
    return pair


def _side_by_side(table: Table) -> Table:
    """Join two models of long data by id, into a wide table."""
    rows, names = table.rows, [model.name for model in table.models]
    assert table.id is not None
    if not rows.local:
        raise NeedsRows(
            "Pairing long data by id needs the rows themselves, not tallies. "
            "Pivot in Spark to a column per model, or leave out id for an unpaired comparison."
        )
    facts = {"label": table.actual, "weight": table.row_weight, "count": table.row_count}
    facts = {name: fact for name, fact in facts.items() if fact is not None}
    sides, models = [], []
    for tag, model in zip("ab", table.models, strict=True):
        answers = {"score": model.score, "prediction": model.prediction}
        answers |= {f"p{code}": column for code, column in enumerate(model.probabilities)}
        own = {tag + name: column for name, column in (facts | answers).items() if column is not None}
        side = rows.lazy.filter(model.keep).select(id=rows.column(table.id), **own).drop_nulls("id")
        repeated = rows.collect(side.group_by("id").len().filter(pl.col("len") > 1).sort("id"), stream=True)
        if repeated.height:
            raise PolarevalError(
                f'Cannot pair rows by "{table.id}": {repeated.height:,} of its values, such as '
                f'"{repeated["id"][0]}", occur more than once for the model "{model.name}".'
            )
        sides.append(side)
        score, prediction = (pl.col(tag + name) if tag + name in own else None for name in ("score", "prediction"))
        by_class = tuple(pl.col(f"{tag}p{code}") for code in range(len(model.probabilities)))
        models.append(replace(model, score=score, prediction=prediction, probabilities=by_class, keep=pl.lit(True)))

    joined = sides[0].join(sides[1], on="id", maintain_order="left")
    columns = joined.collect_schema().names()
    wide = Rows(open_source(joined, columns), dict.fromkeys(columns, "key"), hold=rows.held)
    differing = {name: (pl.col(f"a{name}") != pl.col(f"b{name}")).sum() for name in facts}
    for name, clashes in wide.collect(wide.lazy.select(**differing)).row(0, named=True).items():
        if clashes:
            raise PolarevalError(
                f'Cannot pair "{names[0]}" with "{names[1]}": for {clashes:,} values of "{table.id}" '
                f"their rows have a different {name}."
            )
    return replace(
        table,
        rows=wide,
        models=tuple(models),
        actual=pl.col("alabel"),
        row_weight=pl.col("aweight") if "weight" in facts else None,
        row_count=pl.col("acount") if "count" in facts else None,
        cache={},
    )
