"""Open what the user brings, a frame or files, and give the columns asked for, typed by their use."""

import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.formats import files
from polareval.inputs.formats.cells import decimal_mark
from polareval.inputs.formats.columns import Column, Dtypes, Kind, TextColumns
from polareval.inputs.formats.delimited import Delimited
from polareval.inputs.formats.files import File, Scratch, reading
from polareval.inputs.formats.header import folded, position
from polareval.inputs.formats.json_rows import json_table
from polareval.inputs.formats.text_table import TextTable
from polareval.inputs.frames import polars_frames
from polareval.inputs.frames.pandas_frames import from_pandas, pandas_columns

__all__ = ["FileOptions", "Kind", "Source", "open_source"]

LARGE_ROWS = 20_000_000


@dataclass(frozen=True)
class FileOptions:
    """What the user says about a file where the file itself leaves doubt."""

    encoding: str | None = None
    sheet: str | int | None = None
    date_format: str | None = None


class Source(ABC):
    """A table whose columns are typed only once their use is known."""

    name: str | None = None
    """For reports: the file's name or the glob, without folders. None for a frame."""
    columns: list[str]
    fixed = False
    """Whether every read is sure to give the same rows."""

    @cached_property
    def large(self) -> bool:
        """Whether the rows had better be streamed than held. Judged without reading them."""
        return self._estimated_rows() > LARGE_ROWS

    @abstractmethod
    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        """These columns in this order, named as asked and typed, from one pass over the source."""

    @abstractmethod
    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        """As `read`, but lazily and in bounded memory. Columns of text are checked in a pass of their own."""

    def _estimated_rows(self) -> int:
        return 0


def open_source(data: object, wanted: Sequence[str], options: FileOptions = FileOptions()) -> Source:
    """Open a frame, a path, a folder, a glob, a list of paths, or "-" for standard input.

    `wanted` are the column names that the user asked for. They tell the header from the rows above it.
    """
    if isinstance(data, pl.DataFrame):
        return _InMemory(data.columns, data.to_series, options)
    if isinstance(data, pl.LazyFrame):
        return _Lazy([("the LazyFrame", data)], options, Scratch())
    paths: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return _open_files([os.fsdecode(path) for path in paths], wanted, options)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        named = pandas_columns(data)
        return _InMemory([name for name, _ in named], lambda at: from_pandas(named[at][1]), options)
    is_arrow = hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype")
    if is_arrow or (paths and isinstance(paths[0], Mapping)):  # a dict of columns, or a list of rows
        with reading("the table"):
            return open_source(pl.DataFrame(cast(Any, data), strict=False, infer_schema_length=None), wanted, options)
    raise PolarevalError(
        f"Cannot read predictions from an object of type {type(data).__name__}. "
        "Pass a Polars, pandas or Arrow table, a dict of columns, or the path of a file."
    )


def _open_files(patterns: list[str], wanted: Sequence[str], options: FileOptions) -> Source:
    scratch = Scratch()
    found = files.find(patterns, scratch)
    binary = [file for file in found if file.format not in ("text", "workbook")]
    source: Source
    if len(binary) == len(found):
        source = _Lazy(polars_frames.scans(found), options, scratch)
    elif binary:
        raise PolarevalError(f"{binary[0].name} cannot be read together with CSV, JSON or Excel files.")
    else:
        source = _Text([_text_table(file, wanted, options, scratch) for file in found], options, scratch)
    first = found[0].name if patterns == ["-"] else Path(patterns[0]).absolute().name
    source.name = f"{first} and {len(patterns) - 1} more" if patterns[1:] else first
    return source


def _text_table(file: File, wanted: Sequence[str], options: FileOptions, scratch: Scratch) -> TextTable:
    with reading(file.name):
        if file.format == "workbook":
            from polareval.inputs.formats.workbook import Sheet

            return Sheet(file, wanted, options.sheet)
        file = files.as_utf8(file, options.encoding, scratch)
        return json_table(file, wanted, scratch) or Delimited(file, wanted, scratch)


class _InMemory(Source):
    """A frame whose columns are fetched one by one, so that clean ones are never copied."""

    fixed = True

    def __init__(self, columns: list[str], fetch: Callable[[int], pl.Series], options: FileOptions) -> None:
        self.columns, self._fetch, self._options = columns, fetch, options

    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        return pl.DataFrame([self._typed(name, kind) for name, kind in kinds.items()])

    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        return self.read(kinds).lazy()

    def _typed(self, name: str, kind: Kind) -> pl.Series:
        series = self._fetch(position(name, self.columns))
        if not polars_frames.is_ready(series.dtype, kind):
            frame, column = series.to_frame("cells").lazy(), Column(name, kind, "cells")
            with reading(f'column "{name}"'):
                series = polars_frames.typed(frame, [column], self._options.date_format).collect().to_series()
        return series if series.name == name else series.alias(name)


class _Lazy(Source):
    """Queries with dtypes of their own: the user's LazyFrame, or scans of Parquet or Arrow files."""

    def __init__(self, parts: list[tuple[str, pl.LazyFrame]], options: FileOptions, scratch: Scratch) -> None:
        self._parts, self._options, self._scratch = parts, options, scratch
        with reading(parts[0][0]):
            self._names = [frame.collect_schema().names() for _, frame in parts]
        self.columns = _union(self._names)

    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        with reading(self.name or self._parts[0][0]):
            frame = _renamed(self._select(_aliased(kinds)), kinds).collect()
        return _InMemory(frame.columns, frame.to_series, self._options).read(kinds)

    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        self._scratch.keep()
        columns = _aliased(kinds)
        with reading(self.name or self._parts[0][0]):
            return _renamed(polars_frames.typed(self._select(columns), columns, self._options.date_format), kinds)

    def _select(self, columns: list[Column]) -> pl.LazyFrame:
        selected = []
        for (name, frame), names in zip(self._parts, self._names, strict=True):
            positions = _positions(columns, names, name, self.columns)
            selected.append(frame.select(pl.nth(at).alias(alias) for alias, at in positions.items()))
        return polars_frames.stacked(selected)

    def _estimated_rows(self) -> int:
        return sum(polars_frames.estimated_rows(frame) for _, frame in self._parts)


class _Text(Source):
    """CSV, JSON and Excel files. They are typed as one table, so one file's dates can settle another's."""

    def __init__(self, tables: list[TextTable], options: FileOptions, scratch: Scratch) -> None:
        self._tables, self._options, self._scratch = tables, options, scratch
        self.columns = _union(map(_names, tables))
        self._warned: set[str] = set()

    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        if not kinds:
            return pl.DataFrame()
        columns, frame = self._columns(kinds, lambda _: ""), None
        with ThreadPoolExecutor(1) as beside:
            counts = beside.map(lambda table: table.expected_rows(), self._tables)
            # A fault may be one of the layout, and its line is known only once the lines are inspected.
            with suppress(PolarevalError), reading(str(self.name)):
                frame = columns.read()
        with reading(str(self.name)):
            trusted = frame is not None and self._adds_up(frame, kinds, list(counts))
            changed = not trusted and self._inspect()
            if frame is None or changed:
                columns = self._columns(kinds, self._place)
                frame = columns.read()
        self._warn(columns)
        frame.columns = list(kinds)
        return frame

    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        columns = self._columns(kinds, self._place)
        self._inspect()
        self._scratch.keep()
        with reading(str(self.name)):
            frame = columns.scan()
        self._warn(columns)
        return _renamed(frame, kinds)

    def _warn(self, columns: TextColumns) -> None:
        for warning in columns.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                logging.getLogger(__name__).warning(warning)

    def _columns(self, kinds: Mapping[str, Kind], place: Callable[[int], str]) -> TextColumns:
        columns = _aliased(kinds)
        found = [(table, _positions(columns, _names(table), table.file.name, self.columns)) for table in self._tables]

        def cells(dtypes: Dtypes) -> pl.LazyFrame:
            return pl.concat(_with_partitions(table, positions, dtypes) for table, positions in found)

        mark = decimal_mark(cell for table in self._tables[:20] for row in table.sample for cell in row)
        return TextColumns(columns, cells, place, self._options.date_format, mark)

    def _adds_up(self, frame: pl.DataFrame, kinds: Mapping[str, Kind], counts: list[float | None]) -> bool:
        """Whether a quick reading shows no sign of ragged lines, blank rows or repeated headers."""
        known = [count for count in counts if count is not None]
        if not known:
            return True
        if sum(known) != frame.height or len(known) < len(counts):
            return False
        if all(frame.null_count().row(0)) and frame.select(pl.all_horizontal(pl.all().is_null()).any()).item():
            return False
        header = self.columns[position(next(iter(kinds)), self.columns)]
        return set(frame.dtypes) != {pl.String()} or not (frame.to_series() == header).any()

    def _inspect(self) -> bool:
        changed = False
        for table in self._tables:
            with reading(table.file.name):
                changed |= table.inspect()
        return changed

    def _place(self, row: int) -> str:
        for table in self._tables[:-1]:
            height = table.text({"first": 0}).select(pl.len()).collect().item()
            if row < height:
                return table.place(row)
            row -= height
        return self._tables[-1].place(row)

    def _estimated_rows(self) -> int:
        return sum(table.estimated_rows for table in self._tables)


def _names(table: TextTable) -> list[str]:
    own = set(map(folded, table.columns))
    return table.columns + [key for key in table.file.partitions if folded(key) not in own]


def _with_partitions(table: TextTable, positions: dict[str, int], dtypes: Dtypes) -> pl.LazyFrame:
    """The table's cells, where a position past its own columns stands for a Hive folder."""
    own = {alias: at for alias, at in positions.items() if at < len(table.columns)}
    frame = table.cells(own or {"any": 0}, {alias: dtypes[alias] for alias in own if alias in dtypes})
    names = _names(table)
    return frame.with_columns(
        pl.lit(table.file.partitions[names[at]], pl.String).cast(dtypes.get(alias, pl.String)).alias(alias)
        for alias, at in positions.items()
        if alias not in own
    ).select(list(positions))


def _aliased(kinds: Mapping[str, Kind]) -> list[Column]:
    return [Column(name, kind, f"column {at}") for at, (name, kind) in enumerate(kinds.items())]


def _renamed(frame: pl.LazyFrame, names: Iterable[str]) -> pl.LazyFrame:
    return frame.select(pl.nth(at).alias(name) for at, name in enumerate(names))


def _positions(columns: list[Column], names: list[str], file: str, in_any_file: list[str]) -> dict[str, int]:
    positions = {}
    for column in columns:
        if folded(column.name) not in map(folded, names):
            position(column.name, in_any_file)
            raise PolarevalError(f'{file} has no column "{column.name}", though other files have it.')
        positions[column.alias] = position(column.name, names)
    return positions


def _union(headers: Iterable[list[str]]) -> list[str]:
    """The names of all files, each as the first file that has it spells it."""
    union: list[str] = []
    for names in headers:
        known = set(map(folded, union))
        union += [name for name in names if name and folded(name) not in known]
    return union
