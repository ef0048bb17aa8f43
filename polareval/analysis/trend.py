"""Metrics over time."""

import polars as pl

from polareval.analysis.grouping import Grouping, key_of, periods
from polareval.analysis.results import long_form
from polareval.engine.metrics import registry
from polareval.engine.metrics.registry import Names
from polareval.errors import PolarevalError
from polareval.inputs.survey import totals
from polareval.inputs.table import Table

_MOST_PERIODS, _FEW_DAYS, _FEW_HOURS = 100, 3, 4


def trend(table: Table, names: Names = None) -> pl.DataFrame:
    """As `metrics`, by `period`: the table's `every`, or the shortest of a minute to a year that fits a chart."""
    if table.time is None:
        raise PolarevalError("A trend needs a column of dates. Name it with time= (--time).")
    period = key_of(table, table.time)
    if table.every is None and table.rows.dtype(period) in (pl.Date, pl.Datetime):
        period = periods(table, period, _fitting(table, period))
    groups = Grouping(table, ["period"], [period], (("trend",),))
    return long_form(groups, registry.resolve_all(names, table), table.z)


def _fitting(table: Table, time: pl.Expr) -> str:
    def starts(every: str) -> pl.Series:
        return totals(table.rows, time.is_not_null(), {"start": time.dt.truncate(every)}, {"n": pl.len()})["start"]

    times, lengths = starts("1d"), ["1d", "1w", "1mo", "1q"]
    if len(times) <= _FEW_DAYS and times.dtype == pl.Datetime:
        times, lengths = starts("1m"), ["1m", "10m", "1h"]
        if times.dt.truncate("1h").n_unique() >= _FEW_HOURS:
            return "1h"
    return next((every for every in lengths if times.dt.truncate(every).n_unique() <= _MOST_PERIODS), "1y")
