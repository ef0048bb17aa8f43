"""Cut days out of a Spark table, and join its labels, without moving a row to the driver."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce
from typing import Any

from polareval.audit.sources.origin import Origin
from polareval.audit.window import Cut
from polareval.errors import PolarevalError, unknown


def read(origin: Origin, columns: Iterable[str], cut: Cut) -> Any:
    frame = origin.frame if origin.spark_table is None else _table(origin.spark_table)
    for name in [*columns, *filter(None, [origin.partition])]:
        if name not in frame.columns:
            raise unknown("column", name, frame.columns)
    if cut.spans:
        if origin.partition:
            frame = _within(frame, Cut(origin.partition, cut.widened))
        if dict(frame.dtypes)[cut.time] == "timestamp_ntz":
            near, time = _within(frame, Cut(cut.time, cut.widened)), column(frame, cut.time)
            if near.filter(time != time.cast("date").cast("timestamp_ntz")).isEmpty():  # days, written as midnights
                frame = near.withColumn(cut.time, time.cast("date"))
        frame = _within(frame, cut)
    return frame.select(*(column(frame, name) for name in columns))


def _within(frame: Any, cut: Cut) -> Any:
    from pyspark.sql.functions import lit

    dtype, time = dict(frame.dtypes)[cut.time], column(frame, cut.time)
    if dtype not in ("date", "string", "timestamp", "timestamp_ntz"):
        raise PolarevalError(f'"{cut.time}" holds values of type {dtype}, not dates or times.')
    # As text, since PySpark would read a datetime without a zone in the driver's own.
    spans = (
        (time >= lit(start.isoformat()).cast(dtype)) & (time < lit(end.isoformat()).cast(dtype))
        for start, end in cut.bounds(dates=dtype in ("date", "string"), zoned=dtype == "timestamp")
    )
    return frame.filter(reduce(operator.or_, spans))


def local_day(frame: Any, cut: Cut) -> Any:
    """Each row's day in the audit's time zone, whatever that of the session."""
    from pyspark.sql.functions import convert_timezone, current_timezone, lit

    dtype, time = dict(frame.dtypes)[cut.time], column(frame, cut.time)
    if dtype == "timestamp":
        time = convert_timezone(current_timezone(), lit(cut.window.timezone), time.cast("timestamp_ntz"))
    elif dtype == "timestamp_ntz":
        time = convert_timezone(lit(cut.window.stored_timezone), lit(cut.window.timezone), time)
    return time.cast("date")


@contextmanager
def held(frame: Any) -> Iterator[None]:
    """Keep the rows in the cluster's memory between sums, where that is allowed: serverless Spark refuses."""
    from pyspark.errors import PySparkException

    with ExitStack() as stack:
        with suppress(PySparkException):
            stack.callback(frame.persist().unpersist)
        yield


def labelled(rows: Any, labels: Any, key: str, label: str) -> tuple[Any, Any]:
    """The rows with their labels, and an id that has two different ones, if any does."""
    known = labels.filter(column(labels, label).isNotNull()).join(rows, [key], "semi").distinct()
    torn = known.groupBy(column(known, key)).count().filter("count > 1").first()
    return rows.join(known, [key], "left"), torn and torn[0]


def column(frame: Any, name: str) -> Any:
    return frame["`" + name.replace("`", "``") + "`"]


def _table(name: str) -> Any:
    try:
        from pyspark.errors import AnalysisException
        from pyspark.sql import SparkSession
    except ImportError:
        raise PolarevalError("A Spark table needs PySpark: pip install pyspark pyarrow") from None
    try:
        return SparkSession.builder.getOrCreate().table(name)
    except AnalysisException as error:
        raise PolarevalError(f"Cannot read the Spark table: {str(error).splitlines()[0]}") from error
