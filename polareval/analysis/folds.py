"""Metrics across cross-validation folds."""

import numpy as np
import polars as pl

from polareval.analysis.grouping import grouping, key_of
from polareval.analysis.results import long_form
from polareval.engine.metrics import registry
from polareval.engine.metrics.registry import Names
from polareval.engine.stats.significance import student_quantile
from polareval.errors import PolarevalError
from polareval.inputs.survey import totals
from polareval.inputs.table import Model, Table


def fold_values(table: Table, model: Model) -> pl.Series:
    return grouping(table.only(model.name), table.fold).views[0].groups.to_series().drop_nulls()


def repeats(table: Table, model: Model) -> pl.DataFrame | None:
    """Where rows are tested in several folds, as in repeated cross-validation: each `row` and `fold`."""
    if table.fold is None or table.id is None or not (table.cluster or table.repeated):
        return None
    keys = {"row": table.rows.column(table.id), "fold": key_of(table, table.fold)}
    found = totals(table.rows, model.keep, keys, {"n": pl.len()}, counting=True).drop_nulls()
    # Visits of one patient also share an id, but may share a fold too.
    return found if found["n"].max() == 1 and found["row"].n_unique() < found.height else None


def _test_to_train(table: Table) -> float | None:
    if table.test_to_train is not None or (found := repeats(table, table.models[0])) is None:
        return table.test_to_train
    tested = found.height / found["fold"].n_unique()
    return tested / max(found["row"].n_unique() - tested, 1)


def cv_summary(table: Table, names: Names = None) -> pl.DataFrame:
    """Rows with no fold, and folds in which a metric is undefined, are left out; `folds` counts the rest."""
    if table.fold is None:
        raise PolarevalError("There are no folds to summarise. Name their column with fold= (--fold).")
    wanted = registry.resolve_all(names, table)
    value = pl.col("value")
    found = (
        long_form(grouping(table, table.fold), wanted, None)
        .filter(pl.nth(1).is_not_null())
        .group_by("model", "class", "metric", maintain_order=True)
        .agg(
            mean=value.mean(),
            std=value.std().fill_nan(None),
            min=value.min(),
            max=value.max(),
            folds=value.count().cast(pl.Int64),
            ratio=1 / (pl.len() - 1),
        )
    )
    folds = found["folds"].to_numpy()
    quantile = (
        np.full(len(folds), np.nan) if table.confidence is None else student_quantile(table.confidence, folds - 1)
    )
    # Training sets overlap, so folds agree more than independent trials would (Nadeau and Bengio 2003).
    ratio = _test_to_train(table) or pl.col("ratio")
    half = pl.col("std") * (1 / pl.col("folds") + ratio).sqrt() * pl.Series(quantile, nan_to_null=True)
    low, high = (
        pl.col("metric").replace_strict({m.name: float(m.limits[end]) for m in wanted}, return_dtype=pl.Float64)
        for end in (0, 1)
    )
    mean = pl.col("mean")
    return found.with_columns(lower=(mean - half).clip(low, high), upper=(mean + half).clip(low, high)).drop("ratio")
