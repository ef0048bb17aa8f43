"""Read the days that a night needs, once, asking the source for those days alone, and give them their labels."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import reduce
from typing import Any

import polars as pl

from polareval.audit.config import Config
from polareval.audit.sources import database, files, spark
from polareval.audit.sources.origin import Origin
from polareval.audit.window import Cut, Days, Window
from polareval.errors import PolarevalError
from polareval.inputs.formats.files import reading
from polareval.inputs.sources import Kind, open_source

DAY_COLUMN = "polareval day"
_ID = "polareval id"


@dataclass(frozen=True)
class Loaded:
    """The rows that were read: a Polars or a Spark frame. In a timed audit, `DAY_COLUMN` has each row's day."""

    frame: Any
    config: Config
    origin: Origin

    @property
    def source_name(self) -> str:
        return self.origin.name

    def on(self, *spans: Days | None) -> Any:
        """The rows of these days; of an audit without a time column, all rows."""
        given = [days for days in spans if days is not None]
        if not given:
            return self.frame
        day = self._column(DAY_COLUMN)
        return self.frame.filter(reduce(operator.or_, ((day >= days.first) & (day <= days.last) for days in given)))

    def labelled(self, *spans: Days | None) -> Any:
        label = self._column(str(self.config.roles.label))
        return self.on(*spans).filter(label.isNotNull() if self.origin.on_spark else label.is_not_null())

    def without(self, days: Iterable[date]) -> "Loaded":
        others = [self._column(DAY_COLUMN) != day for day in days]
        return replace(self, frame=self.frame.filter(reduce(operator.and_, others))) if others else self

    def is_empty(self, frame: Any) -> bool:
        return bool(frame.isEmpty() if self.origin.on_spark else frame.lazy().head(1).collect().is_empty())

    def _column(self, name: str) -> Any:
        return spark.column(self.frame, name) if self.origin.on_spark else _column(self.frame, name)


@contextmanager
def load(config: Config, spans: Sequence[Days], data: object = None) -> Iterator[Loaded]:
    """The rows of these days, from `data` if it is given, and otherwise from the config's source."""
    origin = config.data if data is None else Origin(config.data.folder, options=config.data.options, frame=data)
    cut = Cut(str(config.roles.time), spans, config.window) if config.roles.time else Cut()
    key, label = str(config.roles.id), str(config.roles.label)
    kinds = {name: kind for name, kind in config.kinds().items() if not (config.labels and name == label)}
    if config.labels and config.labels.on_spark != origin.on_spark:
        raise PolarevalError("The rows and their labels must both be in Spark, or neither.")
    if origin.on_spark:
        frame = spark.read(origin, kinds, cut)
        if cut.time:
            frame = frame.withColumn(DAY_COLUMN, spark.local_day(frame, cut))
        if config.labels:
            frame, torn = spark.labelled(frame, spark.read(config.labels, [key, label], Cut()), key, label)
            _refuse_two_labels(torn, key, config.labels)
        with spark.held(frame):
            yield Loaded(frame, config, origin)
        return
    stream = config.roles.approximate  # the grid is for rows beyond memory
    with reading(origin.name):
        rows = _scan(origin, kinds, cut, stream=stream)
        rows = _on_days(rows, cut, stream=stream) if cut.time else rows
        rows = rows if stream else rows.collect().lazy()
        rows = _labelled(rows, config.labels, key, label) if config.labels else rows
        frame = rows if stream else rows.collect()
    yield Loaded(frame, config, origin)


def local_day(time: pl.Expr, dtype: pl.DataType, window: Window) -> pl.Expr:
    """The day on which each time falls in the audit's time zone."""
    if not isinstance(dtype, pl.Datetime):
        return time
    if dtype.time_zone is None:
        if window.stored_timezone == window.timezone:
            return time.dt.date()
        # A time that the clocks skipped is placed by the hour after it.
        time = pl.coalesce(
            each.dt.replace_time_zone(window.stored_timezone, ambiguous="earliest", non_existent="null")
            for each in (time, time.dt.offset_by("1h"))
        )
    return time.dt.convert_time_zone(window.timezone).dt.date()


def _scan(
    origin: Origin, kinds: Mapping[str, Kind], cut: Cut, ids: pl.Series | None = None, *, stream: bool
) -> pl.LazyFrame:
    """At least the rows of the cut's days, or of the ids, with their columns typed."""
    frame = origin.frame
    if origin.table:
        frame = database.fetch(origin, kinds, cut, ids)
        plan = open_source(frame, list(kinds), origin.options).scan(kinds) if frame.height else None
    elif origin.sources:
        plan = files.scan(origin, kinds, cut, stream=stream)
    elif frame is not None:
        plan = open_source(frame, list(kinds), origin.options).scan(kinds)
    else:
        raise PolarevalError(
            "The config does not say where the rows are. Give source, url_env (with table) or spark_table, "
            "or pass a frame to run_audit as data=."
        )
    if plan is None:
        return pl.LazyFrame(schema={name: pl.Date if kind == "time" else pl.String for name, kind in kinds.items()})
    return plan


def _on_days(rows: pl.LazyFrame, cut: Cut, *, stream: bool) -> pl.LazyFrame:
    time, dtype = _column(rows, cut.time), rows.collect_schema()[cut.time]
    if dtype not in (pl.Date, pl.Datetime):
        raise PolarevalError(f'"{cut.time}" holds values of type {dtype}, not dates or times.')
    if isinstance(dtype, pl.Datetime) and dtype.time_zone is None:
        rows = _within(rows, Cut(cut.time, cut.widened))
        rows = rows if stream else rows.collect().lazy()
        # pandas, Excel and databases write a plain date as its midnight, and no time zone moves a date.
        if rows.select((time == time.dt.truncate("1d")).all()).collect().item():
            rows, dtype = rows.with_columns(time.dt.date()), pl.Date()
    return _within(rows, cut).with_columns(local_day(time, dtype, cut.window).alias(DAY_COLUMN))


def _within(rows: pl.LazyFrame, cut: Cut) -> pl.LazyFrame:
    time, dtype = _column(rows, cut.time), rows.collect_schema()[cut.time]
    zoned = isinstance(dtype, pl.Datetime) and dtype.time_zone is not None
    ends = (pl.Series(pair).cast(dtype).to_list() for pair in cut.bounds(dates=dtype == pl.Date, zoned=zoned))
    spans = ((time >= pl.lit(start, dtype)) & (time < pl.lit(end, dtype)) for start, end in ends)
    return rows.filter(reduce(operator.or_, spans))


def _labelled(rows: pl.LazyFrame, origin: Origin, key: str, label: str) -> pl.LazyFrame:
    """The rows, each with the label that the other table has for its id, or with none yet."""
    ids = rows.select(_as_text(rows, key).unique().drop_nulls()).collect().to_series()
    with reading(origin.name):
        table = _scan(origin, {key: "key", label: "label"}, Cut(), ids, stream=True)
        table = table.select(_as_text(table, key), _column(table, label))
        given = ~pl.last().cast(pl.String).str.strip_chars().is_in(["", "NaN"])  # a row may be there before its label
        known = table.filter(pl.first().is_in(ids.implode()), given).unique().collect()
    _refuse_two_labels(known[key].filter(known[key].is_duplicated()).min(), key, origin)
    labels = known.lazy().select(pl.first().alias(_ID), pl.last())
    rows = rows.with_columns(_as_text(rows, key).alias(_ID))
    return rows.join(labels, _ID, how="left", maintain_order="left").drop(_ID)


def _refuse_two_labels(value: object, key: str, origin: Origin) -> None:
    if value is not None:
        raise PolarevalError(f"{origin.name} has different labels for {key} = {value}. Keep one for each id.")


def _as_text(rows: pl.LazyFrame, key: str) -> pl.Expr:
    """One table's id 7 is another's "7", and pandas' 7.0."""
    text = _column(rows, key).cast(pl.String)
    return text.str.strip_suffix(".0") if rows.collect_schema()[key].is_float() else text


def _column(rows: pl.DataFrame | pl.LazyFrame, name: str) -> pl.Expr:
    """By its place, since Polars takes a name such as ^a$ for a pattern."""
    return pl.nth(rows.collect_schema().names().index(name))
