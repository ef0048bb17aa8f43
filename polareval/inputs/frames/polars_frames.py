"""Tables that have dtypes of their own: frames in memory, LazyFrames, and Parquet and Arrow files."""

import re
from collections.abc import Sequence
from itertools import groupby

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.formats import cells
from polareval.inputs.formats.columns import Column, Kind, TextColumns
from polareval.inputs.formats.files import File, reading

_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
_TEXT = (pl.String, pl.Categorical, pl.Enum)


def is_ready(dtype: pl.DataType, kind: Kind) -> bool:
    """Whether a column can be used as it is."""
    if kind == "number":
        return type(dtype) in (pl.Float64, pl.Float32, *_INTEGERS)
    if kind == "time":
        return type(dtype) in (pl.Date, pl.Datetime)
    return type(dtype) is not pl.Object  # a list or a struct may serve in the user's own expression


def typed(frame: pl.LazyFrame, columns: list[Column], date_format: str | None) -> pl.LazyFrame:
    """Convert the columns that need it. The others are left alone, so their filters reach the scan."""
    schema = frame.collect_schema()
    for column in columns:
        dtype, cell = schema[column.alias], pl.col(column.alias)
        if is_ready(dtype, column.kind):
            continue
        if column.kind == "number" and (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
            frame = frame.with_columns(cell.cast(pl.Float64))
        elif dtype.is_integer() and not date_format and _are_periods(frame.select(cell)):
            continue
        elif dtype in (*_TEXT, pl.Null) or dtype.is_numeric():
            frame = _from_text(frame.with_columns(cell.cast(pl.String)), column, date_format)
        else:
            need = {"number": "numbers", "time": "dates or times"}.get(column.kind, "numbers or text")
            raise PolarevalError(f'Column "{column.name}" must hold {need}, but its type is {dtype}.')
    return frame


def _are_periods(integers: pl.LazyFrame) -> bool:
    """Years and period numbers are small. 20260301 and Unix times are dates."""
    return all(first < 10**7 for first in integers.drop_nulls().head(1).collect().to_series())


def _from_text(frame: pl.LazyFrame, column: Column, date_format: str | None) -> pl.LazyFrame:
    text = frame.select(column.alias)
    mark = cells.decimal_mark(text.head(200).drop_nulls().collect().to_series())
    table = TextColumns([column], lambda _: text, lambda row: f"Row {row} (counted from 0)", date_format, mark)
    return frame.with_columns(table.expressions())


def estimated_rows(frame: pl.LazyFrame) -> int:
    """How many rows the query's scans hold, by Polars' own estimate. Frames in memory count as none."""
    return sum(map(int, re.findall(r"ESTIMATED ROWS: (\d+)", frame.explain(optimized=False))))


def scans(files: Sequence[File]) -> list[tuple[str, pl.LazyFrame]]:
    """A scan for each run of files that are laid out alike, with the name of the run's first file."""
    keys = {key for file in files for key in file.partitions}
    hive = {key: _partition_dtype([file.partitions.get(key) for file in files]) for key in keys}
    result = []
    for (schema, _, _), group in groupby(files, _layout):
        run = list(group)
        first = run[0]
        added = {key: hive[key] for key in first.partitions if key not in dict(schema)}
        if added and len(added) == len(first.partitions) and first.format != "arrow stream":
            frame = _scan(run, added)
        else:  # Polars would let a folder's name override a column of the file
            values = pl.DataFrame({key: [first.partitions[key]] for key in added}, dict.fromkeys(added, pl.String))
            frame = _scan(run).with_columns(pl.lit(_cast(each, added[each.name])).first() for each in values)
        result.append((first.name, frame))
    return result


def _cast(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    return text.str.to_date("%F") if dtype == pl.Date else text.cast(dtype)


def _layout(file: File) -> tuple[list[tuple[str, pl.DataType]], str, object]:
    with reading(file.name):
        schema = _scan([file]).collect_schema()
    added = {key: value for key, value in file.partitions.items() if key not in schema}
    by_polars = len(added) == len(file.partitions) and file.format != "arrow stream"
    return list(schema.items()), file.format, list(added) if by_polars else added


def _scan(files: Sequence[File], hive: dict[str, pl.DataType] | None = None) -> pl.LazyFrame:
    paths = [file.path for file in files]
    if files[0].format == "arrow stream":
        return pl.concat(pl.read_ipc_stream(path.read_bytes()) for path in paths).lazy()
    scan = pl.scan_parquet if files[0].format == "parquet" else pl.scan_ipc
    return scan(paths, glob=False, hive_partitioning=bool(hive), hive_schema=hive)


def _partition_dtype(values: list[str | None]) -> pl.DataType:
    """Polars' own guess would turn the folder `branch=007` into 7."""
    text = pl.Series(values, dtype=pl.String).drop_nulls()
    for typed_values in (text.cast(pl.Int64, strict=False), text.str.to_date("%F", strict=False)):
        if typed_values.cast(pl.String).eq_missing(text).all():
            return typed_values.dtype
    return pl.String()


def stacked(frames: list[pl.LazyFrame]) -> pl.LazyFrame:
    """The frames one below the other, each column in the narrowest dtype that holds them all."""
    if len(frames) == 1:
        return frames[0]
    schemas = [frame.collect_schema() for frame in frames]
    mixed = [name for name in schemas[0] if {pl.Float32, pl.Float64} <= {schema[name] for schema in schemas}]
    # By way of its digits, a Float32 0.7 widens to 0.7 and not to 0.69999999.
    widened = [
        frame.with_columns(
            pl.col(name).cast(pl.String).cast(pl.Float64) for name in mixed if schema[name] == pl.Float32
        )
        for frame, schema in zip(frames, schemas, strict=True)
    ]
    return pl.concat(widened, how="vertical_relaxed")
