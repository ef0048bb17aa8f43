"""The basic results: metrics in long and wide form, confusion counts and curves."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polareval.analysis.grouping import By, Grouping, class_names, grouping, picked, series, stacked
from polareval.engine.measure import measure
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric
from polareval.engine.metrics.registry import Name, Names
from polareval.engine.reduce.curve import Cuts, over_curve
from polareval.engine.reduce.sweep import sweep_of
from polareval.engine.reduce.tally import ROWS, WEIGHT
from polareval.engine.reduce.view import View
from polareval.engine.stats.intervals import Array, Estimate
from polareval.engine.stats.two_by_two import CELLS, TwoByTwo
from polareval.errors import PolarevalError, listing
from polareval.inputs.table import Table

MOST_CELLS = 50_000_000
_RATES = ("recall", "fpr", "precision")


def metrics(table: Table, names: Names = None, by: By = None) -> pl.DataFrame:
    return long_form(grouping(table, by), registry.resolve_all(names, table), table.z)


def long_form(groups: Grouping, wanted: Sequence[AnyMetric], z: float | None) -> pl.DataFrame:
    return stacked([as_long_form(groups, view, wanted, measure(view, wanted, z)) for view in groups.views])


def as_long_form(groups: Grouping, view: View, wanted: Sequence[AnyMetric], found: Sequence[Estimate]) -> pl.DataFrame:
    table, tally, whole = view.table, view.tally, len(view.table.classes)
    slots = [(metric.name, code) for metric in wanted for code in (table.reported if metric.per_class else [whole])]
    codes, widths = [code for _, code in slots], [len(table.reported) if metric.per_class else 1 for metric in wanted]
    value, lower, upper, notes = (
        np.hstack([part.reshape(-1, width) for part, width in zip(parts, widths, strict=True)]).ravel()
        for parts in zip(*((one.value, one.lower, one.upper, one.remarks()) for one in found), strict=True)
    )
    # A metric of the whole table counts the positive class's rows, if there is one.
    counted = codes if table.positive is None else table.reported * len(slots)
    positives = np.where(np.equal(counted, whole), np.nan, tally.labelled(ROWS, counted))
    group, slot = np.divmod(np.arange(len(value)), len(slots))
    columns = {
        "class": class_names(table, np.take(codes, slot)),
        "metric": picked(pl.Series([name for name, _ in slots]), slot),
        "value": value,
        "lower": lower,
        "upper": upper,
        "n": tally.rows.round().astype(np.int64)[group],
        "positives": pl.Series(positives.ravel().round(), nan_to_null=True).cast(pl.Int64),
        "note": notes,
    }
    return groups.frame(view, group, columns)


def wide_form(table: Table, names: Names = None, by: By = None) -> pl.DataFrame:
    groups, wanted, frames = grouping(table, by), registry.resolve_all(names, table), []
    if taken := [metric.name for metric in wanted if metric.name in ("model", "n")]:
        raise PolarevalError(f"A metric cannot be named {listing(taken)}, which is a column of the table.")
    for view in groups.views:
        columns = {"n": view.tally.rows.round().astype(np.int64)}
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
    view = View(table, table.models[0] if model is None else table.find(model))
    (found,) = measure(view, [registry.single(name, table)], None)[0].value
    return None if np.isnan(found) else float(found)


def confusion(table: Table, by: By = None, *, zeros: bool = True) -> pl.DataFrame:
    """With `zeros` off, only the cells that hold rows, which suits very many classes."""
    groups, frames = grouping(table, by), []
    for view in groups.views:
        group, columns, counts = _tag_cells(view) if table.multilabel else _class_cells(view, zeros)
        columns["count"] = _amount(table, counts if view.model.decides else counts * np.nan)
        frame = groups.frame(view, group, columns)
        frames.append(frame if zeros else frame.filter(pl.col("count").ne_missing(0)))
    return stacked(frames)


def _class_cells(view: View, zeros: bool) -> tuple[Array, dict[str, pl.Series], Array]:
    """Predictions that are no class come last in their row, as null."""
    tally, cells = view.tally, view.tally.confusion
    assert cells is not None
    size, width = tally.classes, tally.classes + view.model.unanswered
    places, counts = (cells.group * size + cells.actual) * width + cells.predicted, cells.amounts[WEIGHT]
    if zeros and tally.groups * size * width > MOST_CELLS:
        raise PolarevalError(
            f"A full confusion matrix of {size:,} classes in {tally.groups:,} groups has over "
            f"{MOST_CELLS:,} cells. Use per_class(), or confusion(zeros=False)."
        )
    if zeros:
        counts = np.bincount(places, counts, tally.groups * size * width)
        places = np.arange(len(counts))
    sides = {"actual": places // width % size, "predicted": places % width}
    return places // (size * width), {side: class_names(view.table, codes) for side, codes in sides.items()}, counts


def _tag_cells(view: View) -> tuple[Array, dict[str, pl.Series], Array]:
    tally, words = view.tally, pl.Series(["no", "yes"])
    pair, cell = np.divmod(np.arange(4 * len(tally.pairs)), 4)
    columns = {
        "class": class_names(view.table, tally.code[pair]),
        "actual": words.gather(cell // 2),
        "predicted": words.gather(cell % 2),
    }
    return tally.group[pair], columns, tally.cells[WEIGHT, [3, 1, 2, 0]].T.ravel()


def per_class(table: Table, by: By = None) -> pl.DataFrame:
    groups, frames = grouping(table, by), []
    for view in groups.views:
        tally = view.tally
        tables = tally.tables(range(tally.classes))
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
        reason = table.models[0].not_probabilities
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
    return dict(zip(names, tables.values(*(registry.counted(name).expression for name in names)), strict=True))


def _amount(table: Table, weights: Array) -> pl.Series:
    return pl.Series(weights, nan_to_null=True).cast(pl.Float64 if table.weight or table.repeated else pl.Int64)
