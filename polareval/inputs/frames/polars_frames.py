"""Tables that have dtypes of their own: frames in memory, LazyFrames, and Parquet and Arrow files."""

import base64
import json
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from itertools import groupby

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.formats import cells, zones
from polareval.inputs.formats.columns import Column, Kind, TextColumns, aliased, positions, renamed
from polareval.inputs.formats.files import File, FileOptions, Scratch, reading
from polareval.inputs.formats.header import position, union

_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
_TEXT = (pl.String, pl.Categorical, pl.Enum)
# pandas numbers its periods from 1970 on, and its weeks from the Monday ten days earlier.
_PERIODS = {"Y-DEC": "y", "A-DEC": "y", "Q-DEC": "q", "M": "mo", "W-SUN": "w", "D": "d", "h": "h", "H": "h"}


class InMemory:
    """A frame whose columns are fetched one by one, so that clean ones are never copied."""

    fixed = True

    def __init__(self, columns: list[str], fetch: Callable[[int], pl.Series], options: FileOptions) -> None:
        self.columns, self._fetch, self._options = columns, fetch, options

    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        return pl.DataFrame([self._typed(name, kind) for name, kind in kinds.items()])

    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        return self.read(kinds).lazy()

    def estimated_rows(self) -> int:
        return 0

    def _typed(self, name: str, kind: Kind) -> pl.Series:
        series = self._fetch(position(name, self.columns, lambda a, b: self._fetch(a).equals(self._fetch(b))))
        if not _is_ready(series.dtype, kind):
            frame, column = series.to_frame("cells").lazy(), Column(name, kind, "cells")
            with reading(f'column "{name}"'):
                series = typed(frame, [column], self._options.date_format).collect().to_series()
        return series if series.name == name else series.alias(name)


class Lazy:
    """Queries with dtypes of their own: the user's LazyFrame, or scans of Parquet or Arrow files."""

    fixed = False

    def __init__(
        self, parts: list[tuple[str, pl.LazyFrame]], options: FileOptions, scratch: Scratch, name: str | None = None
    ) -> None:
        self._parts, self._options, self._scratch, self._name = parts, options, scratch, name or parts[0][0]
        with reading(parts[0][0]):
            self._names = [frame.collect_schema().names() for _, frame in parts]
        self.columns = union(self._names)

    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        with reading(self._name):
            frame = renamed(self._select(aliased(kinds)), kinds).collect()
        return InMemory(frame.columns, frame.to_series, self._options).read(kinds)

    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        self._scratch.keep()
        with reading(self._name):
            columns = aliased(kinds)
            return renamed(typed(self._select(columns), columns, self._options.date_format), kinds)

    def estimated_rows(self) -> int:
        """By Polars' own estimate of the queries' scans. Frames in memory count as none."""
        plans = "".join(frame.explain(optimized=False) for _, frame in self._parts)
        return sum(map(int, re.findall(r"ESTIMATED ROWS: (\d+)", plans)))

    def _select(self, columns: list[Column]) -> pl.LazyFrame:
        selected = []
        for (name, frame), names in zip(self._parts, self._names, strict=True):
            found = positions(columns, names, name, self.columns)
            selected.append(frame.select(pl.nth(at).alias(alias) for alias, at in found.items()))
        return _stacked(selected)


def _is_ready(dtype: pl.DataType, kind: Kind) -> bool:
    """Whether a column can be used as it is."""
    if dtype.is_extension():
        return False
    if kind == "number":
        return type(dtype) in (pl.Float64, pl.Float32, *_INTEGERS)
    if kind == "time":
        return type(dtype) in (pl.Date, pl.Datetime)
    return kind == "raw" or type(dtype) is not pl.Object  # a list or a struct may serve in the user's own expression


def typed(frame: pl.LazyFrame, columns: list[Column], date_format: str | None) -> pl.LazyFrame:
    """Convert the columns that need it. The others are left alone, so that their filters reach the scan."""
    schema = frame.collect_schema()
    for column in columns:
        if not _is_ready(schema[column.alias], column.kind):
            frame = _converted(frame, column, schema[column.alias], date_format)
    return frame


def _converted(frame: pl.LazyFrame, column: Column, dtype: pl.DataType, date_format: str | None) -> pl.LazyFrame:
    cell = pl.col(column.alias)
    if isinstance(dtype, pl.BaseExtension):
        return typed(frame.with_columns(_unwrapped(cell, dtype).alias(column.alias)), [column], date_format)
    if column.kind == "number" and (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        return frame.with_columns(cell.cast(pl.Float64))
    if dtype.is_integer() and not date_format and _are_periods(frame.select(cell)):
        return frame
    if dtype in (*_TEXT, pl.Null) or dtype.is_numeric():
        return from_text(frame.with_columns(cell.cast(pl.String)), [column], date_format)
    need = {"number": "numbers", "time": "dates or times"}.get(column.kind, "numbers or text")
    raise PolarevalError(f'Column "{column.name}" must hold {need}, but its type is {dtype}.')


def _unwrapped(cell: pl.Expr, dtype: pl.BaseExtension) -> pl.Expr:
    """What an Arrow extension type stores; of a pandas period, its start."""
    stored = cell.ext.storage()
    if dtype.ext_name() == "pandas.period" and (unit := _PERIODS.get(json.loads(dtype.ext_metadata() or "")["freq"])):
        start = datetime(1969, 12, 22) if unit == "w" else datetime(1970, 1, 1)
        return pl.lit(start).dt.offset_by(stored.cast(pl.String) + unit)
    return stored


def _are_periods(integers: pl.LazyFrame) -> bool:
    """Years and period numbers are small. 20260301 and Unix times are dates."""
    return all(first < 10**7 for first in integers.drop_nulls().head(1).collect().to_series())


def from_text(frame: pl.LazyFrame, columns: list[Column], date_format: str | None) -> pl.LazyFrame:
    """Type columns of text as they would be in a file."""
    text = frame.select(column.alias for column in columns)
    mark = cells.decimal_mark(text.select(pl.first()).head(200).drop_nulls().collect().to_series())
    table = TextColumns(columns, lambda _: text, lambda row: f"Row {row} (counted from 0)", date_format, mark)
    return frame.with_columns(table.expressions())


def scans(found: Sequence[File], scratch: Scratch) -> list[tuple[str, pl.LazyFrame]]:
    """A scan for each run of files that are laid out alike, with the name of the run's first file."""
    with ThreadPoolExecutor(16 if any(file.url for file in found) else 1) as pool:  # a store is slow to answer
        files = list(pool.map(lambda file: _scannable(file, scratch), found))
    keys = {key for file in found for key in file.partitions}
    hive = {key: _partition_dtype([file.partitions.get(key) for file in found]) for key in keys}
    result = []
    for (schema, _, by_polars, _), group in groupby(files, lambda each: _layout(*each)):
        run = [file for file, _ in group]
        first = run[0]
        added = {key: hive[key] for key in first.partitions if key not in dict(schema)}
        if added and by_polars:
            frame = _scan(run, added)
        else:
            values = pl.DataFrame({key: [first.partitions[key]] for key in added}, dict.fromkeys(added, pl.String))
            frame = _scan(run).with_columns(pl.lit(_cast(each, added[each.name])).first() for each in values)
        result.append((first.name, frame))
    return result


def _scannable(file: File, scratch: Scratch) -> tuple[File, pl.Schema]:
    """The file and its schema. Polars cannot scan times at an offset such as +05:30, so those need a copy."""
    with reading(file.name), zones.any_offset(_stored_schema(file)):
        schema = _scan([file]).collect_schema()
        if not zones.bare_offsets(schema):
            return file, schema
        frame, copy = zones.with_named_zones(_scan([file]).collect()), scratch.path()
        frame.write_ipc_stream(copy)
    return replace(file, path=copy, format="arrow stream", url=None), frame.schema


def _stored_schema(file: File) -> bytes:
    if file.format != "parquet":
        return b"" if file.url else file.head()
    with nullcontext(file.url) if file.url else file.path.open("rb") as source:  # a path could pass for a glob
        return base64.b64decode(pl.read_parquet_metadata(source).get("ARROW:schema", ""))


def _cast(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    return text.str.to_date("%F") if dtype == pl.Date else text.cast(dtype)


def _layout(file: File, schema: pl.Schema) -> tuple[list[tuple[str, pl.DataType]], str, bool, object]:
    added = {key: value for key, value in file.partitions.items() if key not in schema}
    # Polars would let a folder's name override a column of the file.
    by_polars = len(added) == len(file.partitions) and file.format != "arrow stream"
    return list(schema.items()), file.format, by_polars, list(added) if by_polars else added


def _scan(files: Sequence[File], hive: dict[str, pl.DataType] | None = None) -> pl.LazyFrame:
    if files[0].format == "arrow stream":
        return pl.concat(pl.read_ipc_stream(file.path.read_bytes()) for file in files).lazy()
    scan = pl.scan_parquet if files[0].format == "parquet" else pl.scan_ipc
    return scan(
        [file.url or str(file.path) for file in files], glob=False, hive_partitioning=bool(hive), hive_schema=hive
    )


def _partition_dtype(values: list[str | None]) -> pl.DataType:
    """Polars' own guess would turn the folder `branch=007` into 7."""
    text = pl.Series(values, dtype=pl.String).drop_nulls()
    for typed_values in (text.cast(pl.Int64, strict=False), text.str.to_date("%F", strict=False)):
        if typed_values.cast(pl.String).eq_missing(text).all():
            return typed_values.dtype
    return pl.String()


def _stacked(frames: list[pl.LazyFrame]) -> pl.LazyFrame:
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
