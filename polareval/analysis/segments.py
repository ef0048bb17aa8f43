"""Metrics for each level of a segment, and the gaps between levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polareval.analysis.grouping import Grouping, stacked
from polareval.analysis.levels import FEW_CASES, FEW_ROWS, by_levels, is_small, levels_of
from polareval.analysis.results import long_form
from polareval.engine.measure import measure
from polareval.engine.metrics import registry
from polareval.engine.metrics.registry import Names
from polareval.engine.reduce.tally import ROWS
from polareval.engine.reduce.view import View
from polareval.engine.stats import intervals
from polareval.engine.stats.intervals import Array, Estimate, quiet
from polareval.engine.stats.significance import USUAL_Z, normal_tail
from polareval.errors import PolarevalError, listing
from polareval.inputs.roles import as_list
from polareval.inputs.table import Table

_FAIRNESS = ("selection_rate", "recall", "fpr", "precision")
_GAP_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("model", "class", "metric", "lowest", "highest"), pl.String),
    **dict.fromkeys(
        ("lowest_value", "highest_value", "difference", "lower", "upper", "ratio", "p_adjusted"), pl.Float64
    ),
    "groups": pl.Int64,
    "note": pl.String,
}


def segment_columns(table: Table) -> tuple[str, ...]:
    if not table.segments:
        raise PolarevalError("There are no segments. Name their columns with segments= (--segment).")
    return table.segments


def segments(table: Table, names: Names = None) -> pl.DataFrame:
    wanted, frames = registry.resolve_all(names, table), []
    small = pl.when(pl.col("n") < FEW_ROWS).then(pl.lit(f"small group: under {FEW_ROWS} rows"))
    note = pl.concat_str("note", small, separator="; ", ignore_nulls=True).replace("", None)
    for model in table.models:
        for column in segment_columns(table):
            levels = levels_of(table, column)
            groups = by_levels(table.only(model.name), [levels])
            found = long_form(Grouping(groups.table, ["level"], groups.keys, groups.identity), wanted, table.z)
            found = found.with_columns(level=levels.named(found["level"]), note=note)
            frames.append(found.insert_column(1, pl.lit(column).alias("segment")))
    return stacked(frames)


def gaps(
    table: Table,
    by: str | Sequence[str],
    names: Names = None,
    min_rows: int = FEW_ROWS,
    *,
    clearest: bool = False,
) -> pl.DataFrame:
    """With `clearest`, the two groups whose difference has the strongest evidence, not the two extremes."""
    if not as_list(by) or not all(isinstance(column, str) for column in as_list(by)):
        raise PolarevalError("gaps needs the names of the columns that hold the groups, as by= (--by).")
    columns = [levels_of(table, column) for column in as_list(by)]
    wanted = list(map(registry.for_groups, registry.resolve_all(as_list(names) or _FAIRNESS, table)))
    z, rows = table.z or USUAL_Z, []
    for view in by_levels(table, columns).views:
        parts = [levels.named(codes).fill_null("(missing)") for levels, codes in zip(columns, view.groups, strict=True)]
        groups = np.array([", ".join(names) for names in zip(*parts, strict=True)], object)
        positives = np.nan if table.positive is None else view.tally.labelled(ROWS, table.reported)[:, 0]
        small = is_small(view.tally.rows, positives, min_rows)
        for metric, estimate in zip(wanted, measure(view, wanted, z), strict=True):
            codes = table.reported if metric.per_class else [None]
            for i, code in enumerate(codes):
                one = estimate.take(np.arange(i, len(estimate.value), len(codes)))
                fit = ~np.isnan(one.value) & large_enough(view, one, min_rows) & ~small
                note = f"left out as small or undefined: {listing(groups[~fit])}" if not fit.all() else None
                name = None if code is None else table.classes[code]
                row = {
                    "model": view.model.name,
                    "class": name,
                    "metric": metric.name,
                    "groups": int(fit.sum()),
                }
                if fit.sum() < 2:
                    few = "; ".join(filter(None, ["fewer than two groups to compare", note]))
                    rows.append(row | {"note": metric.on(table).obstacle(view.model) or few})
                else:
                    rows.append(row | gap_among(one.take(fit), groups[fit], z, clearest) | {"note": note})
    found = pl.DataFrame(rows, schema=_GAP_COLUMNS).fill_nan(None)
    return found.with_columns(pl.col("lower", "upper") * None) if table.confidence is None else found


def large_enough(view: View, found: Estimate, min_rows: int) -> Array:
    """Enough rows, and enough of those that the value rests on: a rate's cases, or each side of a ranking."""
    enough = view.tally.rows >= min_rows
    return enough if found.size is None else enough & (found.size.round(6) >= min(FEW_CASES, min_rows))


@quiet
def gap_among(found: Estimate, groups: Array, z: float, clearest: bool) -> dict[str, Any]:
    order = found.value.argsort(kind="stable")
    lows, highs = (order[side] for side in np.triu_indices(len(order), 1)) if clearest else (order[:1], order[-1:])
    gap, statistic = intervals.difference(found.take(highs), found.take(lows), z)
    pick = np.nan_to_num(statistic).argmax()
    low, high = lows[pick], highs[pick]
    pairs = len(order) * (len(order) - 1) / 2  # the pair was picked from this many (Bonferroni)
    return {
        "lowest": groups[low],
        "highest": groups[high],
        "lowest_value": found.value[low],
        "highest_value": found.value[high],
        "difference": gap.value[pick],
        "lower": gap.lower[pick],
        "upper": gap.upper[pick],
        "ratio": found.value[low] / found.value[high] if found.value[low] >= 0 else np.nan,
        "p_adjusted": np.minimum(2 * normal_tail(statistic[[pick]])[0] * pairs, 1),
    }
