"""Rows that stay in Spark: executors run our Polars query on their batches, and Spark adds the results."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Self

import polars as pl
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import functions as spark
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from polareval.errors import NeedsRows, PolarevalError
from polareval.inputs.formats.header import position
from polareval.inputs.roles import Column
from polareval.inputs.rows import Query, Rows, explained, merge, merged, prepared
from polareval.inputs.sources import open_source

_BATCH_ROWS = 2_000_000
# No tally that is meant for a reader is this long, so more means that a key holds ids.
_MOST_CELLS = 20_000_000


class SparkRows(Rows):
    """`lazy` is an empty frame with the right columns, on which queries are planned."""

    local = False

    @cached_property
    def lazy(self) -> pl.LazyFrame:
        return self._typed()(self._arrow(self._chosen.schema).empty_table())

    def column(self, column: Column) -> pl.Expr:
        if isinstance(column, pl.Expr) and not column.meta.is_row_separable():
            raise NeedsRows(f"{column} looks beyond its own row, which no tally can. Compute that column in Spark.")
        return super().column(column)

    def holding(self) -> Self:
        return self

    def repeats(self, columns: Sequence[str]) -> bool:
        keys = [f"c{list(self.kinds).index(name)}" for name in columns]
        return not self._chosen.dropna(subset=keys).groupBy(*keys).count().where("count > 1").isEmpty()

    def add_up(self, prepare: Query, aggregate: Query, keys: Sequence[str]) -> pl.DataFrame:
        def query(frame: pl.LazyFrame) -> pl.LazyFrame:
            return aggregate(prepare(frame))

        with explained():
            schema = query(self.lazy).collect_schema()
        wire = pl.Schema({name: _for_spark(dtype) for name, dtype in schema.items()})
        shape = from_arrow_schema(pl.DataFrame(schema=wire).to_arrow(compat_level=pl.CompatLevel.oldest()).schema, True)
        task = _task(self._typed(), query, list(keys), wire, self._arrow(shape))
        sums = [getattr(spark, merged(name))(name).alias(name) for name in schema if name not in keys]
        total = self._chosen.mapInArrow(task, shape).groupBy(*keys).agg(*sums)
        try:
            found = pl.DataFrame((total.limit(_MOST_CELLS + 1) if keys else total).toArrow())
        except PySparkException as error:
            ours = [line for line in str(error).splitlines() if "PolarevalError: " in line]
            if not ours:
                raise
            raise PolarevalError(ours[0].partition("PolarevalError: ")[2]) from error
        if found.height > _MOST_CELLS:
            raise NeedsRows(f"This would bring over {_MOST_CELLS:,} rows to the driver. Use fewer groups or clusters.")
        # A sum over no partitions is null in Spark, and 0 in Polars.
        found = found.with_columns(pl.col(n).fill_null(0) for n in schema if n not in keys and merged(n) == "sum")
        return found.select(schema.names()).cast(schema)

    @cached_property
    def _chosen(self) -> Any:
        frame = self.origin.data
        if not hasattr(frame, "mapInArrow"):
            raise PolarevalError("Pass a Spark SQL DataFrame. For pandas on Spark, call .to_spark() first.")
        names = [frame.columns[position(name, frame.columns)] for name in self.kinds]
        # Backticks keep a dot in a name from being read as a nested field.
        chosen = frame.select(*(spark.col("`{}`".format(name.replace("`", "``"))) for name in names))
        return chosen.toDF(*(f"c{i}" for i in range(len(names))))

    def _arrow(self, schema: Any) -> Any:
        settings = self.origin.data.sparkSession.conf
        large = settings.get("spark.sql.execution.arrow.useLargeVarTypes", "false") == "true"
        return to_arrow_schema(schema, timezone="UTC", prefers_large_types=large)

    def _typed(self) -> Callable[[Any], pl.LazyFrame]:
        """The step from Arrow rows to the typed columns; it holds no Spark object, so it can travel."""
        kinds, steps = self.kinds, self.steps
        zone = self.origin.data.sparkSession.conf.get("spark.sql.session.timeZone")

        def typed(batch: Any) -> pl.LazyFrame:
            frame = pl.DataFrame(batch, schema=list(kinds))
            text = [name for name, kind in kinds.items() if kind == "time" and frame[name].dtype == pl.String]
            if text:  # each batch could settle day-first against month-first in its own way
                raise PolarevalError(f'The time column "{text[0]}" is text. Convert it in Spark with to_timestamp.')
            frame = frame.with_columns(pl.selectors.datetime(time_zone="*").dt.convert_time_zone(zone))
            return prepared(open_source(frame, list(kinds)).read(kinds).lazy(), kinds, steps)

        return typed


def _for_spark(dtype: pl.DataType) -> pl.DataType:
    """Spark has no unsigned integers and no categories."""
    if dtype.is_integer():
        return pl.Int64()
    return pl.String() if dtype in (pl.Categorical, pl.Enum, pl.Null) else dtype


def _task(
    typed: Callable[[Any], pl.LazyFrame],
    query: Query,
    keys: list[str],
    wire: pl.Schema,
    shape: Any,
) -> Callable[[Any], Iterator[Any]]:
    def tally(batches: Any) -> Iterator[Any]:
        with explained():
            parts = (query(typed(batch)).collect().cast(wire) for batch in _larger(batches))
            total = merge(chain([wire.to_frame()], parts), keys)
        yield from total.to_arrow(compat_level=pl.CompatLevel.oldest()).cast(shape).to_batches()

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
