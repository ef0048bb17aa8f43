"""Open what the user brings, a frame or files, and give the columns asked for, typed by their use."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, cast

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.formats import remote, zones
from polareval.inputs.formats.columns import Kind, aliased, renamed
from polareval.inputs.formats.files import FileOptions, Scratch, reading
from polareval.inputs.formats.header import holders, position, union
from polareval.inputs.formats.text_files import TextFiles
from polareval.inputs.frames import polars_frames
from polareval.inputs.frames.arrays import Beside
from polareval.inputs.frames.pandas_frames import from_pandas, pandas_columns
from polareval.inputs.frames.polars_frames import InMemory, Lazy
from polareval.inputs.parts import Part, parts_of

__all__ = ["FileOptions", "Kind", "Source", "open_source"]

LARGE_ROWS = 20_000_000
_FIRST_CELLS = 500
_AS_FOUND = FileOptions()


class Reader(Protocol):
    """One kind of storage, which gives its own columns as `Source` does."""

    columns: list[str]
    fixed: bool

    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame: ...
    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame: ...
    def estimated_rows(self) -> int: ...


@dataclass(frozen=True)
class Source:
    """A table whose columns are typed only once their use is known. A part of a cell counts as a column."""

    reader: Reader
    options: FileOptions
    name: str | None = None
    """For reports: the file's name or the glob, without folders. None for a frame."""
    condition: str | None = None

    @property
    def columns(self) -> list[str]:
        return self.reader.columns

    @property
    def fixed(self) -> bool:
        """Whether every read is sure to give the same rows."""
        return self.reader.fixed

    @cached_property
    def large(self) -> bool:
        """Whether the rows had better be streamed than held. Judged without reading them."""
        return self.reader.estimated_rows() > LARGE_ROWS

    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        """These columns in this order, named as asked and typed, from one pass over the source."""
        if self._is_plain(kinds):
            return self.reader.read(kinds)
        with reading(self.name or "the table"):
            frame = self._assembled(kinds, held=True).collect()
        if self.condition is not None and frame.is_empty():
            raise PolarevalError(f"No row meets the condition {self.condition}.")
        return frame

    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        """As `read`, but lazily and in bounded memory. Columns of text are checked in a pass of their own."""
        return self.reader.scan(kinds) if self._is_plain(kinds) else self._assembled(kinds, held=False)

    def where(self, condition: str) -> "Source":
        """The rows that meet a condition in Polars' SQL."""
        return replace(self, condition=condition, name=f"{self.name or 'rows'} where {condition}")

    def parts(self, column: str) -> list[Part]:
        """What the cells of a stored column are made of, going by the first ones."""
        with reading(self.name or "the table"):
            cells = self.reader.scan({column: "raw"}).drop_nulls().head(_FIRST_CELLS).collect()
        return parts_of(column, cells.to_series())

    def _is_plain(self, names: Mapping[str, Kind]) -> bool:
        return self.condition is None and not any(holders(name, self.columns) for name in names)

    def _assembled(self, kinds: Mapping[str, Kind], *, held: bool) -> pl.LazyFrame:
        """The columns and the parts, on the rows that meet the condition."""
        needed = dict(kinds)
        needed |= {name: "key" for name in self._condition_names() if needed.get(name, "raw") == "raw"}
        parts = self._parts_named(needed)
        stored: dict[str, Kind] = {part.column: "raw" for part in parts.values()}
        stored |= {name: kind for name, kind in needed.items() if name not in parts}
        frame = self.reader.read(stored).lazy() if held else self.reader.scan(stored)
        dtypes, cells = frame.collect_schema(), {name: pl.nth(at) for at, name in enumerate(stored)}
        cells |= {name: part.value(cells[part.column], dtypes[part.column]) for name, part in parts.items()}
        columns = aliased(needed)
        frame = frame.select(cells[column.name].alias(column.alias) for column in columns)
        frame = frame.collect().lazy() if held else frame
        untyped = [column for column in columns if column.name in parts]
        if texts := [column for column in untyped if dtypes[parts[column.name].column] == pl.String]:
            frame = polars_frames.from_text(frame, texts, self.options.date_format)
        frame = polars_frames.typed(frame, untyped, self.options.date_format)
        return renamed(self._filtered(renamed(frame, needed)), kinds)

    def _parts_named(self, names: Iterable[str]) -> dict[str, Part]:
        inside = {name: found for name in names if (found := holders(name, self.columns))}
        known = {part.name: part for holder in set(chain(*inside.values())) for part in self.parts(holder)}
        choices = [*known, *self.columns]
        return {name: known.get(name) or known[choices[position(name, choices)]] for name in inside}

    def _condition_names(self) -> list[str]:
        try:
            return pl.sql_expr(self.condition).meta.root_names() if self.condition is not None else []
        except (pl.exceptions.PolarsError, OSError) as error:
            raise self._bad_condition(error) from error

    def _filtered(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        if self.condition is None:
            return frame
        try:
            # Unlike a bare SQL expression, a query knows the dtypes, and so can take '2026-03-01' for a date.
            frame = frame.sql(f"SELECT * FROM self WHERE {self.condition}")
            frame.head(1).collect()
        except pl.exceptions.PolarsError as error:
            raise self._bad_condition(error) from error
        return frame

    def _bad_condition(self, error: Exception) -> PolarevalError:
        return PolarevalError(
            f"Cannot apply the condition {self.condition}: {str(error).splitlines()[0].rstrip('.')}. "
            "Write it as SQL, such as: region = 'west' AND \"loan amount\" > 500"
        )


class _Joined:
    """A table and arrays for its rows."""

    def __init__(self, table: Source, arrays: Source, height: int) -> None:
        self._table, self._arrays, self._height = table, arrays, height
        self.columns, self.fixed = union([table.columns, arrays.columns]), table.fixed

    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        given = {name: kind for name, kind in kinds.items() if name in self._arrays.columns}
        stored = self._table.read({name: kind for name, kind in kinds.items() if name not in given})
        if stored.width and stored.height != self._height:
            raise PolarevalError(f"The table has {stored.height:,} rows, but the arrays have {self._height:,}.")
        columns = stored.to_dict() | self._arrays.read(given).to_dict()
        return pl.DataFrame([columns[name] for name in kinds])

    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        return self.read(kinds).lazy()

    def estimated_rows(self) -> int:
        return 0


def open_source(data: object, wanted: Sequence[str], options: FileOptions = _AS_FOUND) -> Source:
    """Open a frame, a path, a folder, a glob, a list of paths, or "-" for standard input.

    `wanted` are the column names that the user asked for. They tell the header from the rows above it.
    """
    if isinstance(data, Source):
        return data
    if isinstance(data, Beside):
        table = open_source(data.data, [name for name in wanted if name not in data.added.columns], options)
        return Source(_Joined(table, open_source(data.added, [], options), data.added.height), options, table.name)
    if isinstance(data, pl.DataFrame):
        return Source(InMemory(data.columns, data.to_series, options), options)
    if isinstance(data, pl.LazyFrame):
        return Source(Lazy([("the LazyFrame", data)], options, Scratch()), options)
    paths: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return _open_files([os.fsdecode(path) for path in paths], wanted, options)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        named = pandas_columns(data)
        return Source(InMemory([name for name, _ in named], lambda at: from_pandas(named[at][1]), options), options)
    is_arrow = hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype")
    if is_arrow or (paths and isinstance(paths[0], Mapping)):  # a dict of columns, or a list of rows
        with reading("the table"), zones.any_offset(str(getattr(data, "schema", "")).encode()):
            frame = zones.with_named_zones(pl.DataFrame(cast(Any, data), strict=False, infer_schema_length=None))
        return open_source(frame, wanted, options)
    raise PolarevalError(
        f"Cannot read predictions from an object of type {type(data).__name__}. "
        "Pass a Polars, pandas or Arrow table, a dict of columns, or the path of a file."
    )


def _open_files(patterns: list[str], wanted: Sequence[str], options: FileOptions) -> Source:
    scratch = Scratch()
    tables, found = remote.find(patterns, scratch)
    first = found[0].name if patterns == ["-"] else Path(patterns[0]).absolute().name
    name = f"{first} and {len(patterns) - 1} more" if patterns[1:] else first
    binary = [file for file in found if file.format not in ("text", "workbook")]
    if len(binary) == len(found):
        return Source(Lazy(tables + polars_frames.scans(found, scratch), options, scratch, name), options, name)
    if binary or tables:
        other = binary[0].name if binary else tables[0][0]
        raise PolarevalError(f"{other} cannot be read together with CSV, JSON or Excel files.")
    return Source(TextFiles(found, wanted, options, scratch, name), options, name)
