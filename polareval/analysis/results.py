"""The basic results: metrics in long and wide form, confusion counts and curves."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polareval.analysis.grouping import By, Grouping, class_names, grouping, series, stacked
from polareval.engine import registry
from polareval.engine.curve import Cuts, over_curve
from polareval.engine.intervals import Array
from polareval.engine.measure import measure, obstacle
from polareval.engine.metric import CELLS, AnyMetric
from polareval.engine.registry import Name, Names
from polareval.engine.sweep import sweep_of
from polareval.engine.two_by_two import TwoByTwo
from polareval.engine.view import View, view_of
from polareval.errors import PolarevalError, listing
from polareval.inputs.table import Table

MOST_CELLS = 50_000_000
_RATES = ("recall", "fpr", "precision")


def metrics(table: Table, names: Names = None, by: By = None) -> pl.DataFrame:
    return long_form(grouping(table, by), registry.resolve_all(names, table), table.z)


def long_form(groups: Grouping, wanted: Sequence[AnyMetric], z: float | None) -> pl.DataFrame:
    table, frames = groups.table, []
    whole = len(table.classes)
    slots = [(m.name, code) for m in wanted for code in (table.reported if m.per_class else [whole])]
    codes = np.array([code for _, code in slots])
    for view in groups.views:
        tally, found = view.tally, measure(view, wanted, z)
        widths = [len(table.reported) if metric.per_class else 1 for metric in wanted]
        value, lower, upper, notes = (
            np.hstack([part.reshape(-1, width) for part, width in zip(parts, widths, strict=True)]).ravel()
            for parts in zip(*((one.value, one.lower, one.upper, one.remarks()) for one in found), strict=True)
        )
        rows = tally.by_class(tally.rows)
        overall = np.full(tally.groups, np.nan) if table.positive is None else rows[:, table.reported[0]]
        group, slot = np.divmod(np.arange(len(value)), len(slots))
        positives = np.column_stack([rows, overall])[:, codes].ravel()
        columns = {
            "class": class_names(table, codes[slot]),
            "metric": pl.Series([name for name, _ in slots]).gather(slot),
            "value": value,
            "lower": lower,
            "upper": upper,
            "n": rows.sum(axis=1).round().astype(np.int64)[group],
            "positives": pl.Series(positives.round(), nan_to_null=True).cast(pl.Int64),
            "note": notes,
        }
        frames.append(groups.frame(view, group, columns))
    return stacked(frames)


def wide_form(table: Table, names: Names = None, by: By = None) -> pl.DataFrame:
    groups, wanted, frames = grouping(table, by), registry.resolve_all(names, table), []
    if taken := [metric.name for metric in wanted if metric.name in ("model", "n")]:
        raise PolarevalError(f"A metric cannot be named {listing(taken)}, which is a column of the table.")
    for view in groups.views:
        columns = {"n": view.tally.by_group(view.tally.rows).round().astype(np.int64)}
        for metric, estimate in zip(wanted, measure(view, wanted, None), strict=True):
            if metric.per_class and table.positive is None:
                values = estimate.value.reshape(-1, len(table.classes)).T
                columns |= {f"{metric.name}[{name}]": v for name, v in zip(table.classes, values, strict=True)}
            else:
                columns[metric.name] = estimate.value
        frames.append(groups.frame(view, np.arange(view.tally.groups), columns))
    return stacked(frames)


def value(table: Table, name: Name, model: str | None = None) -> float | None:
    if model is None and len(table.models) > 1:
        raise PolarevalError(f"Say which model with model=: there are {listing(m.name for m in table.models)}.")
    view = view_of(table, table.models[0] if model is None else table.find(model))
    (found,) = measure(view, [registry.single(name, table)], None)[0].value
    return None if np.isnan(found) else float(found)


def confusion(table: Table, by: By = None, *, zeros: bool = True) -> pl.DataFrame:
    """With `zeros` off, only the cells that hold rows, which suits very many classes."""
    groups, size, frames = grouping(table, by), len(table.classes), []
    for view in groups.views:
        tally = view.tally
        places = (tally.group * size + tally.actual) * size + tally.predicted
        if not zeros:
            places, counts = places[tally.rows > 0], tally.weight[tally.rows > 0]
        elif tally.groups * size * size > MOST_CELLS:
            raise PolarevalError(
                f"A full confusion matrix of {size:,} classes in {tally.groups:,} groups has over "
                f"{MOST_CELLS:,} cells. Use per_class(), or confusion(zeros=False)."
            )
        else:
            counts = np.bincount(places, tally.weight, tally.groups * size * size)
            places = np.arange(len(counts))
        columns = {
            "actual": class_names(table, places // size % size),
            "predicted": class_names(table, places % size),
            "count": _amount(table, counts if view.model.decides else counts * np.nan),
        }
        frames.append(groups.frame(view, places // (size * size), columns))
    return stacked(frames)


def per_class(table: Table, by: By = None) -> pl.DataFrame:
    groups, frames = grouping(table, by), []
    for view in groups.views:
        tally = view.tally
        tables = TwoByTwo(list(tally.cells.reshape(4, -1)), None)
        group, code = np.divmod(np.arange(tally.support.size), tally.classes)
        rates = _rates(tables, ("precision", "recall", "f1"))
        if not view.model.decides:
            rates = {name: values * np.nan for name, values in rates.items()}
        columns = {
            "class": class_names(table, code),
            **rates,
            "support": _amount(table, tally.support.ravel()),
        }
        frames.append(groups.frame(view, group, columns))
    return stacked(frames)


def curve(table: Table, by: By = None) -> pl.DataFrame:
    groups, frames = grouping(scored(table, "A curve"), by), []
    for view in groups.views:
        whole, keys = stacked([_curve_of(view, code) for code in table.reported]), []
        if view.keys:
            whole = whole.sort("g", maintain_order=True)
            numbers = whole.drop_in_place("g")
            keys = [
                key.gather(numbers).alias(t) for key, t in zip(view.groups, groups.titles(whole.columns), strict=True)
            ]
        frames.append(whole.select(pl.lit(view.model.name).alias("model"), *keys, pl.all()))
    return stacked(frames)


def scored(table: Table, purpose: str, *, probabilities: bool = False) -> Table:
    """The table with only the models that give scores, or probabilities; an error if none does."""
    able = [model.name for model in table.models if (model.probabilistic if probabilities else model.scored)]
    if not able:
        reason = obstacle(table.models[0], registry.resolve("brier"))
        raise PolarevalError(f"{purpose} needs {'probabilities' if probabilities else 'scores'}, but {reason}.")
    return table.only(*able)


def _curve_of(view: View, code: int) -> pl.DataFrame:
    sweep, names = sweep_of(view, code), ("threshold", *CELLS, *_RATES)
    store = np.empty((len(names), sweep.size))  # one large allocation is far quicker to fill than many small

    def block(cuts: Cuts) -> pl.DataFrame:
        columns = store[:, cuts.offset : cuts.offset + len(cuts.thresholds)]
        thresholds = np.where(np.isnan(cuts.thresholds), np.inf, cuts.thresholds)
        for column, values in zip(
            columns, (thresholds, *cuts.tables.cells, *_rates(cuts.tables, _RATES).values()), strict=True
        ):
            column[:] = values[::-1]
        return pl.DataFrame([*map(series, names, columns), *([series("g", cuts.groups[::-1])] if view.keys else [])])

    whole = stacked(over_curve(sweep, block)[::-1])
    return whole.select(pl.lit(view.table.classes[code]).alias("class"), pl.all())  # a literal takes no memory


def _rates(tables: TwoByTwo, names: Sequence[str]) -> dict[str, Array]:
    return {name: tables.values(registry.counted(name)) for name in names}


def _amount(table: Table, weights: Array) -> pl.Series:
    return pl.Series(weights, nan_to_null=True).cast(pl.Float64 if table.weight or table.repeated else pl.Int64)
