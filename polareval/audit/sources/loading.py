"""Read the days that a night needs, once, asking the source for those days alone."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from polareval.audit.config import Config
from polareval.audit.secrets import secret
from polareval.audit.sources import database, files
from polareval.audit.window import DAY, Days, Window
from polareval.errors import PolarevalError, unknown
from polareval.inputs.formats.files import reading
from polareval.inputs.sources import Kind, open_source


@dataclass(frozen=True)
class Loaded:
    """The rows that were read: a Polars or a Spark frame."""

    frame: Any
    config: Config

    def on(self, *spans: Days | None) -> Any:
        """The rows of these days; of an audit without a time column, all rows."""
        days = [span for span in spans if span]
        if not days:
            return self.frame
        within = _spark_within if self.config.spark_table else _within
        return self.frame.filter(within(self.frame, self.config.roles.time, days, self.config.window))

    def labelled(self, *spans: Days | None) -> Any:
        frame, label = self.on(*spans), str(self.config.roles.label)
        if self.config.spark_table:
            return frame.filter(frame[_backquoted(label)].isNotNull())
        return frame.drop_nulls(pl.selectors.by_index(frame.collect_schema().names().index(label)))

    def is_empty(self, frame: Any) -> bool:
        return bool(frame.isEmpty() if self.config.spark_table else frame.lazy().head(1).collect().is_empty())


@contextmanager
def load(config: Config, spans: Sequence[Days]) -> Iterator[Loaded]:
    kinds = config.kinds()
    if config.spark_table:
        frame = _spark_table(config, kinds, spans).persist()
        try:
            yield Loaded(frame, config)
        finally:
            frame.unpersist()
        return
    plan = (_database if config.table else files.scan)(config, kinds, spans)
    if plan is None:
        plan = pl.LazyFrame(schema=dict.fromkeys(kinds, pl.Date))
    with reading(config.source_name):
        lazy = Loaded(plan, config).on(*spans)
        frame = lazy if config.roles.approximate else lazy.collect()  # the grid is for rows beyond memory
    yield Loaded(frame, config)


def local_day(time: pl.Expr, dtype: pl.DataType, window: Window) -> pl.Expr:
    """The day on which each time falls in the audit's time zone."""
    if not isinstance(dtype, pl.Datetime):
        return time
    if dtype.time_zone is None:
        time = time.dt.replace_time_zone(window.stored_timezone, ambiguous="earliest", non_existent="null")
    return time.dt.convert_time_zone(window.timezone).dt.date()


def _database(config: Config, kinds: dict[str, Kind], spans: Sequence[Days]) -> pl.LazyFrame | None:
    assert config.table
    url = secret(config.url_env) if config.url_env else f"sqlite:///{Path(config.sources[0]).expanduser()}"
    dates = [(days.first, days.last + DAY) for days in config.window.widened(spans)]
    only = [database.Filter(column, dates) for column in (config.roles.time, config.partition) if column]
    frame = database.fetch(url, config.path.parent, config.table, list(kinds), only)
    return open_source(frame, list(kinds), config.options).scan(kinds) if frame.height else None


def _bounds(days: Days, window: Window, *, dates: bool, zoned: bool) -> tuple[Any, Any]:
    """Where the days start and end, in a column's own terms: a filter on a bare column is pushed down."""
    if dates:
        return days.first, days.last + DAY
    start, end = days.instants(window.timezone)
    if zoned:
        return start, end
    stored = ZoneInfo(window.stored_timezone)
    return start.astimezone(stored).replace(tzinfo=None), end.astimezone(stored).replace(tzinfo=None)


def _within(frame: Any, column: Any, spans: Sequence[Days], window: Window) -> pl.Expr:
    schema = frame.collect_schema()
    dtype, time = schema[column], pl.nth(schema.names().index(column))
    if dtype not in (pl.Date, pl.Datetime):
        raise _no_times(column, dtype)
    zoned = isinstance(dtype, pl.Datetime) and dtype.time_zone is not None
    ends = (_bounds(days, window, dates=dtype == pl.Date, zoned=zoned) for days in spans)
    typed = ((pl.Series(pair).cast(dtype).to_list()) for pair in ends)
    return reduce(operator.or_, ((time >= pl.lit(start, dtype)) & (time < pl.lit(end, dtype)) for start, end in typed))


def _no_times(column: str, dtype: object) -> PolarevalError:
    return PolarevalError(f'"{column}" holds values of type {dtype}, not dates or times.')


def _spark_table(config: Config, kinds: dict[str, Kind], spans: Sequence[Days]) -> Any:
    try:
        from pyspark.errors import AnalysisException
        from pyspark.sql import SparkSession
    except ImportError:
        raise PolarevalError("A Spark table needs PySpark: pip install 'polareval[spark]'.") from None
    try:
        frame = SparkSession.builder.getOrCreate().table(str(config.spark_table))
    except AnalysisException as error:
        raise PolarevalError(f"Cannot read the Spark table: {str(error).splitlines()[0]}") from error
    for name in [*kinds, *filter(None, [config.partition])]:
        if name not in frame.columns:
            raise unknown("column", name, frame.columns)
    if config.partition:
        frame = frame.filter(_spark_within(frame, config.partition, config.window.widened(spans), Window()))
    return Loaded(frame, config).on(*spans).select(*map(_backquoted, kinds))


def _spark_within(frame: Any, column: Any, spans: Sequence[Days], window: Window) -> Any:
    from pyspark.sql import functions

    dtype, time = dict(frame.dtypes)[column], frame[_backquoted(column)]
    if dtype not in ("date", "string", "timestamp", "timestamp_ntz"):
        raise _no_times(column, dtype)

    def literal(bound: Any) -> Any:
        # As text, since PySpark would read a datetime without a zone in the driver's own.
        exact = bound.astimezone(UTC) if isinstance(bound, datetime) and bound.tzinfo else bound
        return functions.lit(exact.isoformat()).cast(dtype)

    ends = (_bounds(days, window, dates=dtype in ("date", "string"), zoned=dtype == "timestamp") for days in spans)
    return reduce(operator.or_, ((time >= literal(start)) & (time < literal(end)) for start, end in ends))


def _backquoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
