"""Open what the user brings, a frame or files, and give the columns that are asked for."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import polars as pl

from polareval.errors import PolarevalError, unknown

Kind = Literal["number", "label", "time", "key"]


@dataclass(frozen=True)
class FileOptions:
    """What the user says about a file where the file itself leaves doubt."""

    encoding: str | None = None
    sheet: str | int | None = None
    date_format: str | None = None


class Source:
    """A table whose columns are typed only once their use is known."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame, name: str | None = None) -> None:
        self.name = name
        self._frame = frame
        self.columns: list[str] = frame.collect_schema().names()

    @cached_property
    def large(self) -> bool:
        return False

    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        return self.scan(kinds).collect()

    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        schema = self._frame.collect_schema()
        columns = []
        for name, kind in kinds.items():
            same = [c for c in self.columns if c.strip().casefold() == name.strip().casefold()]
            if name not in self.columns and len(same) != 1:
                raise unknown("column", name, self.columns)
            found = name if name in self.columns else same[0]
            column, dtype = pl.nth(self.columns.index(found)), schema[found]
            if kind == "number" and not (dtype.is_float() or dtype.is_integer()):
                column = column.cast(pl.Float64)
            columns.append(column.alias(name))
        return self._frame.lazy().select(columns)


def open_source(data: object, wanted: Sequence[str], options: FileOptions = FileOptions()) -> Source:  # noqa: B008
    """Open a frame, a path, a folder, a glob, a list of paths, or "-" for standard input."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return Source(data)
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        try:
            if path.suffix == ".parquet":
                return Source(pl.scan_parquet(path), path.name)
            return Source(pl.scan_csv(path, try_parse_dates=True, infer_schema_length=10_000), path.name)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise PolarevalError(f"Cannot read {path}: {error}") from error
    return Source(pl.DataFrame(data))  # type: ignore[arg-type]
