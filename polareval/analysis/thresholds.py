"""Choose a threshold, and show what other thresholds would give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import polars as pl

from polareval.analysis.constraints import Require, Requirement, parse
from polareval.analysis.folds import fold_values, repeats
from polareval.analysis.grouping import By, class_names, grouping, key_of, series, stacked
from polareval.analysis.results import scored
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import APPROXIMATE
from polareval.engine.metrics.counts import CountMetric
from polareval.engine.metrics.operating import cut_influence
from polareval.engine.metrics.registry import Name, Names
from polareval.engine.reduce.curve import Cuts, cuts_at, over_curve
from polareval.engine.reduce.sides import Side, per_member
from polareval.engine.reduce.sweep import Sweep, sweep_of
from polareval.engine.reduce.view import View
from polareval.engine.stats.intervals import Array, Estimate, Noise, quiet
from polareval.engine.stats.two_by_two import CELLS, TwoByTwo
from polareval.engine.stats.variance import clustered
from polareval.errors import PolarevalError
from polareval.inputs.roles import as_list
from polareval.inputs.table import Table

_MOST_FOLDS = 20
# Each requirement, with what its interval is made from in each group; None where its value is judged.
Rules: TypeAlias = Mapping[Requirement, Noise | None]


def best_threshold(
    table: Table, name: Name = "youden", require: Require = (), by: By = None, *, held_out: bool = True
) -> pl.DataFrame:
    """With folds, `held_out` is what the same way of choosing gives on rows that it has not seen."""
    metric = registry.counted(name)
    registry.direction(metric)
    required = parse(require, metric)
    groups, frames = grouping(scored(table, "Choosing a threshold"), by), []
    if not table.binary:
        raise PolarevalError(
            "A threshold separates two classes. Evaluate one class against the rest, with "
            f'label=pl.col("{table.label}") == ... and its probability as the score.'
        )
    for view in groups.views:
        sweep = sweep_of(view, 1)
        rules = _with_noise(view, sweep, metric, required)
        best, nearest = _search(sweep, metric, rules)
        tables, chosen = _tables_at(sweep, best), ~np.isnan(best)
        found = Estimate.of(metric.values(tables))
        found = found.noting(chosen, "in-sample: the threshold was chosen on these rows, so the value is optimistic")
        found = found.noting(~chosen & np.isnan(nearest), f"not achievable: {_never_defined(metric, rules)}")
        if (missed := ~chosen & ~np.isnan(nearest)).any():
            found = found.noting(missed, _shortfalls(sweep, nearest, rules))
        if any(rules.values()):
            notes = _price_of_margin(sweep, metric, rules, best)
            found = found.noting(chosen & (notes != ""), notes)
        extra = {}
        if held_out and table.fold and table.fold not in groups.names:
            unseen = _held_out(view, metric, rules)
            extra["held_out"] = np.where(chosen, metric.values(unseen), np.nan)
            found = found.noting(
                chosen, _held_out_notes(unseen, [metric, *(registry.counted(r.metric) for r in rules)])
            )
        found = found.noting(table.approximate, APPROXIMATE)
        cells = dict(zip(CELLS, tables.cells, strict=True))
        columns = {"threshold": best, "value": found.value, **cells, "note": found.remarks(), **extra}
        frames.append(groups.frame(view, np.arange(len(best)), columns))
    return stacked(frames)


def at_thresholds(table: Table, names: Names = (), points: int = 200) -> pl.DataFrame:
    """Exact counts and metrics at about `points` observed scores, descending from infinity.

    The scores are spread over the positives and over the negatives, more closely near the top,
    so that curves keep their shape however rare a class is.
    """
    groups, frames = grouping(scored(table, "A curve")), []
    wanted = [metric for metric in map(registry.counted, as_list(names)) if metric.name not in CELLS]
    for view in groups.views:
        for code in table.reported:
            sweep = sweep_of(view, code)
            picked = [_spread_over(side, points // 2) for side in (sweep.positives, sweep.negatives)]
            thresholds = np.append(np.unique(np.concatenate(picked)), np.nan)[::-1]
            tables = cuts_at(sweep, thresholds, np.array([0, len(thresholds)])).tables
            columns = {
                "class": class_names(table, np.full(len(thresholds), code)),
                "threshold": np.append(np.inf, thresholds[1:]),
                **dict(zip(CELLS, tables.cells, strict=True)),
                **{metric.name: metric.values(tables) for metric in wanted},
            }
            frames.append(groups.frame(view, np.zeros(len(thresholds), int), columns))
    return stacked(frames)


def _spread_over(side: Side, points: int) -> Array:
    scores = side.scores[:-1]
    if len(scores) <= points:
        return scores
    shares = np.concatenate([np.linspace(0, 1, points - points // 4), np.geomspace(1e-5, 0.1, points // 4)])
    if side.weights is None:
        return np.asarray(scores[-1 - (shares * (len(scores) - 1)).astype(int)])
    from_top = side.weights[-2::-1].searchsorted(shares * side.weights[0])
    return np.append(scores[-1 - from_top.clip(max=len(scores) - 1)], scores[0])


def _with_noise(view: View, sweep: Sweep, metric: CountMetric, required: Sequence[Requirement]) -> Rules:
    """What clusters add to a requirement's interval is measured at the threshold that independent rows would give."""
    z = view.table.z
    rules = {rule: Noise(z) if z and registry.counted(rule.metric).has_interval else None for rule in required}
    uncertain = [rule for rule, noise in rules.items() if noise]
    if view.table.cluster is None or z is None or not uncertain:
        return rules
    best, nearest = _search(sweep, metric, rules)
    thresholds = np.where(np.isnan(best), nearest, best)
    tables = cuts_at(sweep, thresholds, np.arange(len(best) + 1)).tables
    slopes = tables.slopes(*(registry.counted(rule.metric).expression for rule in uncertain))
    influences = [cut_influence(view, 1, thresholds, np.ones(len(best)), amounts) for amounts in slopes]
    return rules | dict(zip(uncertain, clustered(view, influences, [None] * len(uncertain), z), strict=True))


def _in_groups(noise: Noise | None, groups: Callable[[], Array]) -> Noise | None:
    """The noise for each of some tables, from that of their groups."""
    if noise is None or np.ndim(noise.inflation) == 0:
        return noise
    return Noise(np.take(noise.z, groups()), np.take(noise.inflation, groups()))


def _search(sweep: Sweep, metric: CountMetric, rules: Rules) -> tuple[Array, Array]:
    """For each group, the best threshold that meets the rules, and the one that comes nearest to them."""

    @quiet
    def block(cuts: Cuts) -> tuple[Array, Array]:
        merit = metric.values(cuts.tables) * registry.direction(metric)
        merit[np.isnan(cuts.thresholds)] = np.nan
        closeness = 0 * np.sign(merit) if rules else merit
        for rule, noise in rules.items():
            judged = _judged(cuts.tables, rule, _in_groups(noise, lambda: cuts.groups))
            met = rule.met_by(judged)
            closeness -= np.where(met, 0, np.abs(judged - rule.limit))
            merit[~met] = np.nan
        best = _highest(merit, cuts.thresholds, cuts.starts)
        return best, _highest(closeness, cuts.thresholds, cuts.starts) if rules else best

    # Each block gives its winners by group; the same rule then picks among the blocks.
    winners = np.array(over_curve(sweep, block)).transpose(1, 2, 3, 0)
    starts = np.arange(winners.shape[2] + 1) * winners.shape[3]
    best, nearest = (_highest(merit.ravel(), thresholds.ravel(), starts)[1] for merit, thresholds in winners)
    return _or_no_one(sweep, metric, rules, best), nearest


@quiet
def _or_no_one(sweep: Sweep, metric: CountMetric, rules: Rules, best: Array) -> Array:
    """Infinity, where flagging no one is strictly better than the best observed score."""
    none = _tables_at(sweep, np.full(len(best), np.inf))
    found, idle = (metric.merit(metric.values(tables)) for tables in (_tables_at(sweep, best), none))
    better = idle > found + 1e-12 * np.maximum(1, np.abs(found))
    for rule, noise in rules.items():
        better &= rule.met_by(_judged(none, rule, noise))
    return np.where(better, np.inf, best)


@quiet
def _highest(merit: Array, thresholds: Array, starts: Array) -> Array:
    """Each group's top merit, and the highest threshold within 1e-12 of it; NaN if there is none."""
    found = np.full((2, len(starts) - 1), np.nan)
    filled = np.flatnonzero(np.diff(starts))
    if len(filled):
        top = found[0]
        top[filled] = np.fmax.reduceat(merit, starts[filled])
        enough = np.where(np.isinf(top), top, top - 1e-12 * np.maximum(1, np.abs(top)))
        tied = np.flatnonzero(merit >= per_member(enough, starts))
        some = ~np.isnan(top)
        found[1, some] = thresholds[tied[tied.searchsorted(starts[1:][some]) - 1]]
    return found


def _judged(tables: TwoByTwo, rule: Requirement, noise: Noise | None) -> Array:
    found = registry.counted(rule.metric).estimate(tables, noise)
    return found.value if noise is None else rule.cautious(found)


def _tables_at(sweep: Sweep, thresholds: Array) -> TwoByTwo:
    """A table for each group at its own threshold; all NaN where it has none."""
    tables = cuts_at(sweep, thresholds, np.arange(len(thresholds) + 1)).tables
    return replace(tables, cells=[np.where(np.isnan(thresholds), np.nan, cell) for cell in tables.cells])


def _never_defined(metric: CountMetric, rules: Rules) -> str:
    return "a metric is undefined at every threshold" if rules else metric.undefined


def _shortfalls(sweep: Sweep, nearest: Array, rules: Rules) -> Array:
    tables = _tables_at(sweep, nearest)
    phrases = []
    for rule, noise in rules.items():
        values, judged = _judged(tables, rule, None), _judged(tables, rule, noise)
        side = "lower" if rule.is_floor else "upper"
        phrases.append([
            f"{rule.metric.name} is {value:.3f}{'' if noise is None else f', {side} bound {bound:.3f}'} "
            f"(needs {rule.operator} {rule.limit:g})"
            for value, bound in zip(values, judged, strict=True)
        ])  # fmt: skip
    texts = [
        f"not achievable: the nearest threshold is {threshold:.6g}, where {' and '.join(parts)}"
        for threshold, *parts in zip(nearest, *phrases, strict=True)
    ]
    return np.array(texts, object)


@quiet
def _price_of_margin(sweep: Sweep, metric: CountMetric, rules: Rules, best: Array) -> Array:
    """What it costs to keep the requirements' intervals, and not only their values, within the limits."""
    kept, bold = _tables_at(sweep, best), _tables_at(sweep, _search(sweep, metric, dict.fromkeys(rules))[0])
    values = zip(*(_judged(kept, rule, None) for rule in rules), strict=True)
    budgets = [rule for rule in rules if not (rule.metric.needs_labels or rule.is_floor)]
    pointer = f"; for a fixed budget, use {metric.name}@top={100 * budgets[0].limit:g}%" if budgets else ""
    texts = []
    for own, safe, risky in zip(values, metric.values(kept), metric.values(bold), strict=True):
        margins = " and ".join(f"{rule.metric.name} is {value:.3g}" for rule, value in zip(rules, own, strict=True))
        price = f"without that margin {metric.name} would be {risky:.3f}{pointer}"
        texts.append(
            f"{margins}, so that new rows like these meet the limit too; {price}" if abs(risky - safe) > 1e-12 else ""
        )
    return np.array(texts, object)


def _held_out(view: View, metric: CountMetric, rules: Rules) -> TwoByTwo:
    """Counts over all folds, each cut at the threshold that the other folds choose."""
    table, keys = view.table, list(view.keys)
    assert table.fold is not None
    folds, again = fold_values(table, view.model), repeats(table, view.model)
    totals = np.zeros((len(CELLS), view.tally.groups)) if len(folds) > 1 else np.full((4, view.tally.groups), np.nan)
    for first in range(min(len(folds), _MOST_FOLDS)):
        tested = folds.gather_every(_MOST_FOLDS, first).implode()
        held, model = key_of(table, table.fold).is_in(tested).fill_null(False), view.model
        if again is not None and table.id is not None:  # other repeats of the held rows must not choose
            twins = again.filter(pl.col("fold").is_in(tested))["row"].unique().implode()
            model = model.where(held | ~table.rows.column(table.id).is_in(twins).fill_null(False))
        split = View(table, model, [*view.by, held], None)
        sweep = sweep_of(split, 1)
        places = view.numbered(split.groups.with_row_index("place")).sort("place")
        group, unseen = places["g"].to_numpy(), places[f"key{len(keys)}"].to_numpy()
        best, _ = _search(sweep, metric, {rule: _in_groups(noise, group.copy) for rule, noise in rules.items()})
        chosen = np.full(view.tally.groups, np.nan)
        chosen[group[~unseen]] = best[~unseen]
        totals[:, group[unseen]] += np.array(_tables_at(sweep, chosen[group]).cells)[:, unseen]
    return TwoByTwo(list(totals), None)


def _held_out_notes(unseen: TwoByTwo, metrics: Sequence[CountMetric]) -> Array:
    values = pl.DataFrame([series(metric.name, metric.values(unseen)) for metric in dict.fromkeys(metrics)])
    texts = [
        "no held-out value: without one of the folds, no threshold qualifies"
        if None in row.values()
        else "on held-out folds " + " and ".join(f"{name} is {value:.3f}" for name, value in row.items())
        for row in values.iter_rows(named=True)
    ]
    return np.array(texts, object)
