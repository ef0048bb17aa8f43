"""Rows that stay in Spark: executors run our Polars query on their batches, and Spark adds the results."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from typing import Any, Self

import polars as pl
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import functions as spark
from pyspark.sql.types import UserDefinedType

from polareval.errors import NeedsRows, PolarevalError
from polareval.inputs.cache import Cache
from polareval.inputs.formats import zones
from polareval.inputs.formats.header import holders, position
from polareval.inputs.roles import Column
from polareval.inputs.rows import Origin, Query, Rows, explained, merge, merged, prepared
from polareval.inputs.sources import Source, open_source

_FIRST_ROWS = 200
_BATCH_ROWS = 2_000_000
# No tally that is meant for a reader is this long, so more means that a key holds ids.
_MOST_CELLS = 20_000_000
_SQL_TYPES = {pl.Int64: "long", pl.Float64: "double", pl.Boolean: "boolean", pl.String: "string"}


@dataclass(frozen=True, eq=False)
class SparkOrigin(Origin):
    """A Spark DataFrame. Its `source` is only its first rows, which show the dtypes and the parts of cells."""

    first_rows: Cache = field(default_factory=Cache)

    def __post_init__(self) -> None:
        if not hasattr(self.data, "mapInArrow"):
            raise PolarevalError("Pass a Spark SQL DataFrame. For pandas on Spark, call .to_spark() first.")

    @cached_property
    def source(self) -> Source:
        return open_source(self.head(self.stored(self.wanted)), [])

    def stored(self, names: Iterable[str]) -> tuple[str, ...]:
        """The DataFrame's columns behind these names."""
        known = self.data.columns
        return tuple(dict.fromkeys(c for n in names for c in holders(n, known) or [known[position(n, known)]]))

    def select(self, stored: Sequence[str]) -> Any:
        columns = []
        for at, name in enumerate(stored):
            # Backticks keep a dot in a name from being read as a nested field.
            column = spark.col("`{}`".format(name.replace("`", "``")))
            if isinstance(self.data.schema[name].dataType, UserDefinedType):
                from pyspark.ml.functions import vector_to_array

                column = spark.when(column.isNotNull(), vector_to_array(column))
            columns.append(column.alias(f"c{at}"))
        return self.data.select(*columns)

    def head(self, stored: tuple[str, ...]) -> pl.DataFrame:
        found = self.first_rows.get(stored, lambda: _collected(self.select(stored).limit(_FIRST_ROWS)))
        if found.is_empty():
            raise PolarevalError("The table has no rows.")
        return found.rename(dict(zip(found.columns, stored, strict=True)))

    @cached_property
    def zone(self) -> str:
        """The session's time zone. Where Polars lacks its name, such as PST, Spark shows its offsets week by week."""
        session = self.data.sparkSession
        if zones.is_known(name := session.conf.get("spark.sql.session.timeZone")):
            return str(name)
        now = int(datetime.now(UTC).timestamp())
        weeks = session.range(now - 10 * 365 * 86400, now, 7 * 86400)
        shown = weeks.selectExpr("id", "date_format(timestamp_seconds(id), 'xxx')").collect()
        return zones.zone_with({datetime.fromtimestamp(at, UTC): zones.offset_of(text) for at, text in shown})


class SparkRows(Rows):
    """`lazy` is an empty frame with the right columns, on which queries are planned."""

    local = False
    origin: SparkOrigin

    @cached_property
    def lazy(self) -> pl.LazyFrame:
        return self._typed()(self.origin.head(self._stored).clear())

    def column(self, column: Column) -> pl.Expr:
        if isinstance(column, pl.Expr) and not column.meta.is_row_separable():
            raise NeedsRows(f"{column} looks beyond its own row, which no tally can. Compute that column in Spark.")
        return super().column(column)

    def holding(self) -> Self:
        return self

    def repeats(self, columns: Sequence[str]) -> bool:
        keys = self.origin.select(self.origin.stored(columns)).dropna()
        return not keys.groupBy(*keys.columns).count().where("count > 1").isEmpty()

    def add_up(self, prepare: Query, aggregate: Query, keys: Sequence[str]) -> pl.DataFrame:
        def query(frame: pl.LazyFrame) -> pl.LazyFrame:
            return aggregate(prepare(frame))

        with explained():
            schema = query(self.lazy).collect_schema()
        wire = pl.Schema({name: _for_spark(dtype) for name, dtype in schema.items()})
        shape = ", ".join(f"`{name}` {_SQL_TYPES[type(dtype)]}" for name, dtype in wire.items())
        sums = [getattr(spark, merged(name))(name).alias(name) for name in schema if name not in keys]
        task = _task(self._typed(), query, list(keys), wire)
        total = self.origin.select(self._stored).mapInArrow(task, shape).groupBy(*keys).agg(*sums)
        found = _collected(total.limit(_MOST_CELLS + 1) if keys else total)
        if found.is_empty():
            return schema.to_frame()
        if found.height > _MOST_CELLS:
            raise NeedsRows(f"This would bring over {_MOST_CELLS:,} rows to the driver. Use fewer groups or clusters.")
        # A sum over no partitions is null in Spark, and 0 in Polars.
        found = found.with_columns(pl.col(n).fill_null(0) for n in schema if n not in keys and merged(n) == "sum")
        return found.select(schema.names()).cast(schema)

    @property
    def _stored(self) -> tuple[str, ...]:
        return self.origin.stored(self.kinds)

    def _typed(self) -> Callable[[pl.DataFrame], pl.LazyFrame]:
        """The step from stored columns to typed ones; it holds no Spark object, so it can travel."""
        kinds, steps, zone, head = self.kinds, self.steps, self.origin.zone, self.origin.head(self._stored)
        first = open_source(head, []).read(dict.fromkeys(kinds, "raw"))
        if text := [name for name, kind in kinds.items() if kind == "time" and first[name].dtype == pl.String]:
            # Each batch could settle day-first against month-first in its own way.
            raise PolarevalError(f'The time column "{text[0]}" is text. Convert it in Spark with to_timestamp.')

        def typed(batch: pl.DataFrame) -> pl.LazyFrame:
            # With the first rows on top, every batch shows the same parts of its cells.
            frame = pl.concat([head, batch.rename(dict(zip(batch.columns, head.columns, strict=True)))])
            frame = frame.with_columns(pl.selectors.datetime(time_zone="*").dt.convert_time_zone(zone))
            return prepared(open_source(frame, []).read(kinds)[head.height :].lazy(), kinds, steps)

        return typed


def _for_spark(dtype: pl.DataType) -> pl.DataType:
    """One of four types that Spark can group by, and from which the value can be cast back."""
    if dtype.is_integer() or dtype.is_temporal():
        return pl.Int64()
    return pl.Float64() if dtype.is_float() else dtype if dtype == pl.Boolean else pl.String()


def _from_arrow(table: Any) -> pl.DataFrame:
    """Times come in the session's zone, whose name Polars may not know."""
    utc = pa.timestamp("us", "UTC")
    fields = [each.with_type(utc) if getattr(each.type, "tz", None) else each for each in table.schema]
    return pl.DataFrame(table.cast(pa.schema(fields)))


def _collected(frame: Any) -> pl.DataFrame:
    """The rows on the driver. PySpark 3.5 has no public way to collect Arrow, so there they travel as bytes."""

    def packed(batches: Any) -> Iterator[Any]:
        for batch in batches:
            _from_arrow(pa.Table.from_batches([batch])).write_ipc_stream(content := io.BytesIO())
            yield pa.RecordBatch.from_pydict({"rows": [content.getvalue()]})

    try:
        if hasattr(type(frame), "toArrow"):
            return _from_arrow(frame.toArrow())
        parts = frame.mapInArrow(packed, "rows binary").collect()
    except PySparkException as error:
        ours = [line for line in str(error).splitlines() if "PolarevalError: " in line]
        if not ours:
            raise
        raise PolarevalError(ours[0].partition("PolarevalError: ")[2]) from error
    return pl.concat(pl.read_ipc_stream(bytes(part.rows)) for part in parts) if parts else pl.DataFrame()


def _task(
    typed: Callable[[pl.DataFrame], pl.LazyFrame], query: Query, keys: list[str], wire: pl.Schema
) -> Callable[[Any], Iterator[Any]]:
    def tally(batches: Any) -> Iterator[Any]:
        with explained():
            parts = (query(typed(_from_arrow(batch))).collect().cast(wire) for batch in _larger(batches))
            total = merge(chain([wire.to_frame()], parts), keys).to_arrow(compat_level=pl.CompatLevel.oldest())
        plain = [each.with_type(pa.string()) if each.type == pa.large_string() else each for each in total.schema]
        yield from total.cast(pa.schema(plain)).to_batches()

    return tally


def _larger(batches: Iterator[Any]) -> Iterator[Any]:
    """Spark's batches are too small for a tally to be much smaller than its rows."""
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        rows += batch.num_rows
        if rows >= _BATCH_ROWS:
            yield pa.Table.from_batches(waiting)
            waiting, rows = [], 0
    if rows:
        yield pa.Table.from_batches(waiting)
