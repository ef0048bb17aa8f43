"""Rank the models as they will be used, and test the lead on the very rows and thresholds that gave it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polareval.analysis import comparison, folds, judging, results, thresholds
from polareval.analysis.constraints import Require, Requirement, parse
from polareval.analysis.grouping import key_of
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric
from polareval.engine.metrics.counts import CountMetric, Metric
from polareval.engine.metrics.operating import at_point
from polareval.engine.metrics.registry import Name
from polareval.engine.stats import significance
from polareval.inputs.table import Table

Row = dict[str, Any]
MOST_RIVALS = 20  # the nearest are tested; those further behind change no verdict
_MOST_FOLDS = 20
_DISTORTION = 0.01  # pooling moves a value by less than this even where the folds' scales agree
# Highest where as many rows are flagged as are positive. A metric that an extreme threshold wins is compared there.
BREAK_EVEN = Metric("break_even", lambda c: -(c.fp - c.fn).abs(), higher_is_better=True)
_UNEVEN = 0.01  # of the positives: by how many a cut may miss that
_STANDINGS: dict[str, Any] = {
    "model": pl.String,
    **dict.fromkeys(("value", "lower", "upper"), pl.Float64),
    "eligible": pl.Boolean,
    "note": pl.String,
}


@dataclass(frozen=True, eq=False)
class Contest:
    """The models in order, and the terms on which they met."""

    table: Table  # the rows that were compared, with each risk model cut where it was compared
    metric: AnyMetric
    rules: Sequence[Requirement]
    overlap: judging.Overlap
    decided: frozenset[str]  # the models whose decisions are the user's own
    searches: dict[str, Row]  # for the others, where the contest needs decisions, a row of `best_threshold`
    estimates: dict[str, dict[str, Row]]  # the metric and the rules' metrics, by model and name
    by_fold: pl.DataFrame | None  # each fold's values, where the folds decide
    ties_shared: bool  # whether the metric is the one asked for at an operating point, as no cut breaks even

    @cached_property
    def standings(self) -> pl.DataFrame:
        """The result of `rank`."""
        found = pl.DataFrame([_standing(self, model.name) for model in self.table.models], schema=_STANDINGS)
        merit = pl.Series(self.metric.merit(found["value"].to_numpy()), nan_to_null=True).round_sig_figs(12)
        if self.searches and not merit.count():  # no threshold serves, so the best ranker comes nearest
            merit = results.metrics(self.table, "roc_auc")["value"]
        place = pl.when("eligible").then(merit).rank("min", descending=True).cast(pl.Int64)
        found = found.select("model", place.alias("rank"), pl.exclude("model"))
        return found.sort("eligible", merit, descending=True, nulls_last=True, maintain_order=True)

    def unreachable(self, name: str) -> bool:
        """Whether a threshold was sought for the model, and none found."""
        return name in self.searches and self.searches[name]["threshold"] is None

    def missed(self, name: str) -> list[Requirement]:
        """The requirements that a model does not meet, but for those that its threshold was searched under."""
        return [
            rule
            for rule in self.rules
            if not (name in self.searches and rule.metric.needs_threshold)
            and not rule.met_by(self.estimates[name][rule.metric.name]["value"])
        ]


def rank(table: Table, name: Name | None = None, require: Require = ()) -> pl.DataFrame:
    return contest(judging.without_training(table), name, require).standings


def contest(table: Table, name: Name | None = None, require: Require = ()) -> Contest:
    named = None if name is None else registry.over_labelled(registry.single(name, table))
    rules = [replace(r, metric=registry.over_labelled(registry.single(r.metric, table))) for r in parse(require, named)]
    decided = judging.deciders(table)
    metric = named or judging.default_metric(table, decided, rules)
    metric.merit(np.ones(1))  # refuses a metric with no direction, before any work
    table, overlap = judging.on_shared_rows(table)
    risks = [model.name for model in table.models if model.name not in decided]
    searches, shared = dict[str, Row](), None
    wanted = list({m.name: m for m in [*(rule.metric for rule in rules), metric]}.values())
    if risks and table.binary and any(m.needs_threshold for m in wanted):
        limits = [rule for rule in rules if rule.metric.needs_threshold]
        cut, searches = _cut(table, risks, metric, limits)
        if not decided and overlap != "different" and search_metric(metric, limits) is BREAK_EVEN:
            shared = _sharing_ties(metric, searches)
        if shared:
            metric, searches, wanted = shared, {}, [*wanted[:-1], shared]
        else:
            table = cut

    estimates = _estimates(table, wanted, searches)
    by_fold = _contradicting_folds(table, metric, [rows[metric.name] for rows in estimates.values()])
    if by_fold is not None:
        for row in folds.cv_summary(table, [metric]).iter_rows(named=True):
            mean = {"value": row["mean"], "lower": row["lower"], "upper": row["upper"]}
            estimates[row["model"]][metric.name] |= mean | {"note": "the mean over folds, whose scores do not pool"}
    return Contest(table, metric, rules, overlap, decided, searches, estimates, by_fold, shared is not None)


def _estimates(table: Table, wanted: Sequence[AnyMetric], searches: dict[str, Row]) -> dict[str, dict[str, Row]]:
    """A model for which no threshold was found has no decisions to measure."""
    of_decisions = {metric.name for metric in wanted if metric.needs_threshold}
    found: dict[str, dict[str, Row]] = {model.name: {} for model in table.models}
    for row in results.metrics(table, wanted).iter_rows(named=True):
        if row["metric"] in of_decisions and searches.get(row["model"], {}).get("threshold", 0) is None:
            row |= dict.fromkeys(("value", "lower", "upper", "note"))
        found[row["model"]][row["metric"]] = row
    return found


def _standing(contest: Contest, name: str) -> Row:
    own, search = contest.estimates[name][contest.metric.name], contest.searches.get(name)
    unreachable, notes = contest.unreachable(name), []
    for rule in contest.missed(name):
        row = contest.estimates[name][rule.metric.name]
        state = f"undefined ({row['note']})" if row["value"] is None else f"{row['value']:.3f}"
        notes.append(f"needs {rule}, but it is {state}")
    if search:
        held_out = ", held out by fold" if search["held_out"] else ""
        notes.append(search["note"] if unreachable else f"at a threshold of its own, {search['threshold']:g}{held_out}")
    if contest.ties_shared:
        notes.append(f"as {contest.metric.name}, which flags as many rows as are positive and shares out ties")
    if contest.overlap == "shared":
        notes.append(f"on the {own['n']:,} rows that every model has")
    elif contest.overlap == "different":
        notes.append("the models have different rows, which cannot be paired")
    eligible = own["value"] is not None and not contest.missed(name) and not unreachable
    return own | {"eligible": eligible, "note": "; ".join(filter(None, [*notes, own["note"]])) or None}


def search_metric(metric: AnyMetric, rules: Sequence[Requirement]) -> CountMetric:
    """What a threshold is chosen to be best at, for a contest on this metric under these rules."""
    if not metric.needs_threshold:
        return registry.counted("f1")
    return BREAK_EVEN if metric.extreme_wins and not rules else registry.counted(metric)


def _cut(
    table: Table, names: Sequence[str], metric: AnyMetric, rules: Sequence[Requirement]
) -> tuple[Table, dict[str, Row]]:
    """Cut each of these models at its own best threshold. With folds, each is cut where the others would cut it."""

    def search(rows: Table) -> dict[str, Row]:
        found = thresholds.best_threshold(rows.only(*names), search_metric(metric, rules), rules, held_out=False)
        return {row["model"]: row for row in found.iter_rows(named=True)}

    best, unseen = search(table), []
    if table.fold and judging.worth_holding_out(table):
        values = folds.fold_values(table, table.find(names[0]))
        for first in range(min(len(values), _MOST_FOLDS) if len(values) > 1 else 0):
            held = key_of(table, table.fold).is_in(values.gather_every(_MOST_FOLDS, first).implode()).fill_null(False)
            unseen.append((held, search(table.where(~held))))
    models = []
    for model in table.models:
        threshold = best.get(model.name, {}).get("threshold")
        if threshold is not None and model.score is not None:
            flagged = model.score >= threshold
            for held, found in unseen:
                if (other := found[model.name]["threshold"]) is not None:
                    flagged = pl.when(held).then(model.score >= other).otherwise(flagged)
            model = (
                replace(model, prediction=flagged, threshold=None) if unseen else replace(model, threshold=threshold)
            )
        models.append(model)
    searches = {name: row | {"held_out": bool(unseen)} for name, row in best.items()}
    return replace(table, models=tuple(models)), searches


def _sharing_ties(metric: AnyMetric, searches: dict[str, Row]) -> AnyMetric | None:
    """Where ties keep some model's cut from breaking even, the metric at the point that shares them out."""
    found = [row for row in searches.values() if row["threshold"] is not None]
    if all(abs(row["fp"] - row["fn"]) <= _UNEVEN * (row["tp"] + row["fn"]) for row in found):
        return None
    positives, negatives = found[0]["tp"] + found[0]["fn"], found[0]["fp"] + found[0]["tn"]
    share = float(f"{positives / (positives + negatives):.3g}")  # rounded, so that its name gives the same metric
    given = f"{100 * share:g}%"
    return at_point(registry.counted(metric), f"{metric.name}@top={given}", "top", share, given) if share else None


def _contradicting_folds(table: Table, metric: AnyMetric, pooled: Sequence[Row]) -> pl.DataFrame | None:
    """A column of values for each model, if the folds tell another story than their pooled scores.

    Each fold is a separate model with a scale of its own, so pooling can spoil a metric of the scores' order.
    """
    of_order = metric.needs_scores and not (metric.needs_threshold or metric.needs_probabilities)
    if table.fold is None or not of_order or metric.inflated_by_noise or metric.is_total:
        return None
    found = results.metrics(table, [metric], table.fold)  # with intervals, so that the report need not sort again
    found = pl.DataFrame({"model": found["model"], "fold": found[:, 1], "value": found["value"]}).drop_nulls("fold")
    wide = found.pivot("model", index="fold", values="value", maintain_order=True).select(pl.exclude("fold"))
    if wide.height < 2 or wide.width < len(pooled) or wide.null_count().sum_horizontal().item():
        return None
    sign, within = registry.direction(metric), wide.select(row["model"] for row in pooled).to_numpy().mean(axis=0)
    value, lower, upper = (np.array([row[end] for row in pooled], float) for end in ("value", "lower", "upper"))
    top = (sign * value).argmax()
    halved = sign * (within[top] - within) < sign * (value[top] - value) / 2 - 1e-12
    moved = ((within < lower) | (within > upper)) & (np.abs(within - value) > _DISTORTION)
    halved &= np.abs((within[top] - within) - (value[top] - value)) > _DISTORTION / 2
    return wide if halved.any() or moved.any() else None


def margins(contest: Contest) -> pl.DataFrame:
    """As `compare`: each of the nearest rivals minus the leader."""
    leader, *rivals = contest.standings.drop_nulls("value")["model"].head(MOST_RIVALS + 1)
    table = contest.table.only(leader, *rivals)
    if contest.by_fold is not None:
        found = _within_folds(contest, contest.by_fold, table)
    else:
        found = comparison.compare(table, [contest.metric], leader)
    p_values = found["p_value"].to_numpy()
    if contest.searches and contest.metric.needs_threshold and all(model.scored for model in table.models):
        # Equal models get different thresholds by chance, and the test above takes those as fixed.
        # The leader's own threshold is where luck favoured it most, so the two meet halfway.
        share = sum(results.value(table, "selection_rate", name) or 0 for name in (leader, rivals[0])) / 2
        if 0 < share < 1:
            matched = comparison.compare(table, f"recall@top={100 * share:.6f}%", leader)
            ahead = matched["difference"].fill_null(0).to_numpy() < 0
            p_values = np.maximum(p_values, np.where(ahead, matched["p_value"].to_numpy(), 1))
            method = pl.col("method") + ", and with as many rows flagged by each"
            found = found.with_columns(method, pl.col("lower", "upper") * None)  # these would be too narrow
    adjusted = significance.holm(p_values)
    return found.with_columns(p_value=pl.Series(p_values), p_adjusted=pl.Series(adjusted)).fill_nan(None)


def _within_folds(contest: Contest, values: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Each rival's mean difference from the table's first model, over the folds.

    Folds that share no row or cluster add up their own paired tests. Others get Nadeau and Bengio's (2003) t test.
    """
    (leader, *rivals), count = (model.name for model in table.models), values.height
    gaps = values.select(rivals).to_numpy() - values.select(leader).to_numpy()
    error = gaps.std(axis=0, ddof=1) * np.sqrt(1 / count + (table.test_to_train or 1 / (count - 1)))
    freedom, method = np.full(len(rivals), count - 1.0), "corrected t test within folds"
    if table.z and not (table.cluster or table.repeated):
        each = comparison.compare(table, [contest.metric], leader, table.fold).filter(pl.nth(1).is_not_null())
        errors = ((each["upper"] - each["lower"]).to_numpy() / (2 * table.z)).reshape(len(rivals), count)
        error, freedom, method = np.hypot.reduce(errors, axis=1) / count, freedom * np.inf, "paired within folds"
    mean = gaps.mean(axis=0)
    half = error * significance.as_student(table.z or np.nan, freedom)
    p_value = np.where(np.abs(mean) > 1e-12, significance.student(mean / np.maximum(error, 1e-12), freedom), 1)
    numbers = {"difference": mean, "lower": mean - half, "upper": mean + half, "p_value": p_value}
    return pl.DataFrame({"model": rivals, **numbers, "method": method})
