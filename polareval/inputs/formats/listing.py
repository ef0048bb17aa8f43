"""List the files in a cloud store that match a glob. Polars has no call for that, but asks a reader about each."""

from collections.abc import Iterator
from typing import Any

import polars as pl
from polars.io.external_reader import FileReader, FileReaderBuilder, scan_external_reader

_SCHEMA = {"url": pl.String()}


def listed(pattern: str) -> list[str]:
    """The URLs that match, in order. No file is opened."""
    names = scan_external_reader(_Names(), sources=[pattern], schema=_SCHEMA, expand_paths=True)
    return names.collect().to_series().sort().to_list()


class _Names(FileReaderBuilder):
    def build_file_reader(self, source: str | bytes, multi_scan_context: dict[Any, Any]) -> FileReader:
        return _Name(source)


class _Name(FileReader):
    """Reads a file as one row, which holds its URL."""

    def __init__(self, url: str | bytes) -> None:
        self._url = url

    def schema(self) -> dict[str, pl.String]:
        return _SCHEMA

    def collect_batches(self, **_: Any) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame({"url": [self._url]})

    def n_rows_in_file(self, limit: int | None = None) -> int:
        return 1
