"""Metrics over time."""

import polars as pl

from polareval.analysis.grouping import Grouping, key_of
from polareval.analysis.results import long_form
from polareval.engine.metrics import registry
from polareval.engine.metrics.registry import Names
from polareval.errors import PolarevalError
from polareval.inputs.survey import totals
from polareval.inputs.table import Table

_MOST_PERIODS = 100


def trend(table: Table, names: Names = None) -> pl.DataFrame:
    """As `metrics`, by `period`: the table's `every`, or the shortest of a day to a year that fits a chart."""
    if table.time is None:
        raise PolarevalError("A trend needs a column of dates. Name it with time= (--time).")
    period = key_of(table, table.time)
    if table.every is None and table.rows.dtype(period) in (pl.Date, pl.Datetime):
        days = totals(table.rows, pl.lit(True), {"day": period.dt.truncate("1d")}, {"n": pl.len()})["day"]
        fitting = (every for every in ("1d", "1w", "1mo", "1q") if days.dt.truncate(every).n_unique() <= _MOST_PERIODS)
        period = period.dt.truncate(next(fitting, "1y"))
    groups = Grouping(table, ["period"], [period], (("trend",),))
    return long_form(groups, registry.resolve_all(names, table), table.z)
