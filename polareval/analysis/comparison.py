"""Which model is best, and whether a difference is more than noise."""

import math
from typing import Any

import numpy as np
import polars as pl

from polareval.analysis.constraints import Require, parse
from polareval.analysis.grouping import By, grouping, stacked
from polareval.engine import intervals, registry, significance
from polareval.engine.measure import measure, obstacle
from polareval.engine.metric import AnyMetric, Metric, ScoreMetric
from polareval.engine.pairing import Pair, paired
from polareval.engine.registry import Name, Names
from polareval.engine.view import view_of
from polareval.errors import PolarevalError
from polareval.inputs.table import Model, Table

_NUMBERS = ("difference", "lower", "upper", "p_value", "p_adjusted")
_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("model", "baseline", "metric"), pl.String),
    **dict.fromkeys(_NUMBERS, pl.Float64),
    "n": pl.Int64,
    "method": pl.String,
}


def compare(table: Table, names: Names = None, baseline: str | None = None, by: By = None) -> pl.DataFrame:
    if len(table.models) < 2:
        raise PolarevalError(f'A comparison needs two models, and there is only "{table.models[0].name}".')
    base = table.models[0] if baseline is None else table.find(baseline)
    wanted = [registry.single(metric, table) for metric in registry.resolve_all(names, table)]
    groups = grouping(table, by)
    if not groups.keys:
        return _compare(table, wanted, base)
    levels = pl.concat(view.groups for view in groups.views).unique()
    levels, frames = levels.sort(pl.all(), nulls_last=True), []
    for level in levels.iter_slices(1):
        same = [key.eq_missing(pl.lit(value).first()) for key, value in zip(groups.keys, level, strict=True)]
        part = table.where(pl.all_horizontal(same))
        found = _compare(part, wanted, part.find(base.name))
        keys = level[[0] * found.height]
        keys.columns = groups.titles(_COLUMNS)
        frames.append(pl.DataFrame([found["model"], *keys, *found.drop("model")]))
    order = pl.col("model").cast(pl.Enum([model.name for model in table.models]))
    return stacked(frames).sort(order, maintain_order=True)


def _compare(table: Table, wanted: list[AnyMetric], base: Model) -> pl.DataFrame:
    rows = [
        {
            "model": model.name,
            "baseline": base.name,
            "metric": metric.name,
            **_contrast(table, metric, model, base),
        }
        for model in table.models
        if model is not base
        for metric in wanted
    ]
    for metric in wanted:
        family = [row for row in rows if row["metric"] == metric.name]
        adjusted = significance.holm(np.array([row.get("p_value", math.nan) for row in family]))
        for row, p_value in zip(family, adjusted, strict=True):
            row["p_adjusted"] = p_value
    found = pl.DataFrame(rows, schema=_COLUMNS).fill_nan(None)
    return found.with_columns(pl.col("lower", "upper") * None) if table.confidence is None else found


def _contrast(table: Table, metric: AnyMetric, model: Model, base: Model) -> dict[str, Any]:
    pair, z = paired(table, model, base), table.z or significance.USUAL_Z
    views = (pair.first, pair.second) if pair else (view_of(table, model), view_of(table, base))
    n = round(min(view.tally.rows.sum() for view in views))
    first, second = (measure(view, [metric], None)[0].value[0] for view in views)
    gap = float(first) - float(second) if n else math.nan
    if not math.isfinite(gap):
        why = obstacle(model, metric) or obstacle(base, metric) or metric.undefined
        if not n:
            why = "the models share no rows"
        elif math.isinf(first) or math.isinf(second):
            why = "a value is infinite"
        return {"difference": gap, "n": n, "method": f"undefined: {why}"}

    found = _on_same_rows(pair, metric, gap, table.confidence or 0.95, z) if pair else None
    if found is None:
        one, other = (measure(view, [metric], z)[0] for view in views)
        estimate, statistic = intervals.difference(one, other, z)
        found = {
            "lower": estimate.lower[0],
            "upper": estimate.upper[0],
            "p_value": 2 * significance.normal_tail(np.abs(statistic))[0],
            "method": "unpaired: "
            + ("the rows show too little variation to pair" if pair else "give id= to pair rows"),
        }
    if pair and isinstance(metric, Metric):
        exact = significance.mcnemar(*pair.discordant(metric, gap))
        if metric is registry.REGISTRY["accuracy"]:
            found |= {"p_value": exact, "method": "paired, exact McNemar"}
        else:  # on a few discordant rows, the approximate test alone is too bold
            found["p_value"] = np.maximum(found["p_value"], exact)
    elif pair:  # nor can any paired test beat the chance that every row falls the same way
        found["p_value"] = np.maximum(found["p_value"], min(1, 2 ** (1 - pair.first.tally.sizes[0])))
    if pair and pair.unmatched:
        found["method"] += f"; {pair.unmatched:,} unmatched rows left out"
    if table.approximate and isinstance(metric, ScoreMetric) and metric.ranks:
        found["method"] += "; approximate"
    return {"difference": gap, "n": n, **found}


def _on_same_rows(pair: Pair, metric: AnyMetric, gap: float, confidence: float, z: float) -> dict[str, Any] | None:
    delong = isinstance(metric, ScoreMetric) and metric.kernel == "auc" and metric.average is None
    if delong and np.isnan(measure(pair.first, [metric], z)[0].lower[0]):  # too few rows of a class
        return None
    variance, freedom = pair.variance(metric)
    error = math.sqrt(variance) if variance > 1e-20 * max(1, gap * gap) else 0
    if not error and (abs(gap) > 1e-12 or not math.isfinite(variance)):
        return None
    method = "paired DeLong" if delong else "paired delta method"
    if not error:  # the models agree on every row that counts
        half, p_value = 0.0, 1.0
    elif delong:
        half, p_value = z * error, 2 * float(significance.normal_tail(np.array(abs(gap) / error)))
    else:
        half = float(significance.student_quantile(confidence, freedom)) * error
        p_value = significance.student(gap / error, freedom)
    span = metric.limits[1] - metric.limits[0]
    return {
        "lower": max(gap - half, -span),
        "upper": min(gap + half, span),
        "p_value": p_value,
        "method": method,
    }


def rank(table: Table, name: Name | None = None, require: Require = ()) -> pl.DataFrame:
    metric = registry.single(name or ("f1" if table.positive is not None else "f1_macro"), table)
    sign, rules = registry.direction(metric), parse(require, metric)
    judged = [registry.single(rule.metric, table) for rule in rules]
    rows = []
    for view in grouping(table).views:
        (found,) = measure(view, [metric], table.z)
        faults = []
        for rule, other in zip(rules, measure(view, judged, None), strict=True):
            if not rule.met_by(other.value)[0]:
                state = f"undefined ({other.remarks()[0]})" if np.isnan(other.value[0]) else f"{other.value[0]:.3f}"
                faults.append(f"needs {rule}, but it is {state}")
        eligible = not faults and not np.isnan(found.value[0])
        note = "; ".join(filter(None, [*faults, found.remarks()[0]])) or None
        rows.append((view.model.name, found.value[0], found.lower[0], found.upper[0], eligible, note))
    numbers = dict.fromkeys(("value", "lower", "upper"), pl.Float64)
    schema: dict[str, Any] = {"model": pl.String, **numbers, "eligible": pl.Boolean, "note": pl.String}
    merit = (pl.col("value") * sign).round_sig_figs(12)
    place = pl.when("eligible").then(merit).rank("min", descending=True).cast(pl.Int64)
    return (
        pl.DataFrame(rows, schema=schema, orient="row")
        .fill_nan(None)
        .sort("eligible", merit, descending=True, nulls_last=True, maintain_order=True)
        .select("model", place.alias("rank"), pl.exclude("model"))
    )
