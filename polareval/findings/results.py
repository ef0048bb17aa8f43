"""Results in the shapes that findings and sections look them up in."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from polareval.analysis.levels import natural
from polareval.analysis.results import metrics as measured
from polareval.engine.metrics.base import AnyMetric
from polareval.inputs.table import Table

Row = dict[str, Any]
Estimates = dict[str, dict[Any, Row]]


def unit(metric: AnyMetric, value: float) -> float:
    """What a difference is a share of: 1 for a rate, and otherwise the value itself."""
    return 1 if metric.limits[1] == 1 else abs(value)


def unique(metrics: Iterable[AnyMetric]) -> list[AnyMetric]:
    return list({metric.name: metric for metric in metrics}.values())


def by_fold(table: Table, metrics: Sequence[AnyMetric]) -> pl.DataFrame:
    """As `metrics`, with each fold as `group`, in a reader's order."""
    found = measured(table, metrics, table.fold)
    found = found.rename({found.columns[1]: "group"}).drop_nulls("group")
    if found["group"].dtype != pl.String:
        return found
    return found.sort(pl.col("group").cast(pl.Enum(natural(set(found["group"])))), maintain_order=True)


def shares_of(cells: pl.DataFrame) -> pl.DataFrame:
    share = pl.col("count") / pl.col("count").sum().over("model", "actual")
    return cells.drop_nulls("count").with_columns(share=share.fill_nan(None))


def first_of(frame: pl.DataFrame) -> dict[str, Row]:
    """A result with one row for each model, by model."""
    return {row["model"]: row for row in frame.iter_rows(named=True)}


def by_model(frame: pl.DataFrame, key: str) -> Estimates:
    """A result's rows by model, and within a model by one more column."""
    found: Estimates = {}
    for row in frame.iter_rows(named=True):
        found.setdefault(row["model"], {})[row[key]] = row
    return found
