"""CSV, JSON and Excel files as one table, so that one file's dates can settle another's."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import groupby

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.formats.cells import decimal_mark
from polareval.inputs.formats.columns import Column, Dtypes, Kind, TextColumns, aliased, positions, renamed
from polareval.inputs.formats.delimited import Delimited
from polareval.inputs.formats.files import File, FileOptions, Scratch, as_utf8, reading
from polareval.inputs.formats.header import folded, position, union
from polareval.inputs.formats.json_rows import json_table
from polareval.inputs.formats.text_table import FILE, TextTable

_SMALL_ROWS = 10_000


class TextFiles:
    """Files whose cells are text until their use is known."""

    fixed = False

    def __init__(
        self, found: Sequence[File], wanted: Sequence[str], options: FileOptions, scratch: Scratch, name: str
    ) -> None:
        self._options, self._scratch, self._name = options, scratch, name
        self._tables: list[TextTable] = []
        for file in found:
            with reading(file.name):
                alike = self._tables[-1].follower(file) if self._tables and not options.encoding else None
                self._tables.append(alike or self._opened(file, wanted))
        self.columns = union(_names(run[0]) for run in self._runs())
        self._warned: set[str] = set()

    def _opened(self, file: File, wanted: Sequence[str]) -> TextTable:
        if file.format == "workbook":
            from polareval.inputs.formats.workbook import Sheet

            return Sheet(file, wanted, self._options.sheet)
        file = as_utf8(file, self._options.encoding, self._scratch)
        return json_table(file, wanted, self._scratch) or Delimited(file, wanted, self._scratch)

    def read(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        if not kinds:
            return pl.DataFrame()
        columns, frame = self._columns(kinds, lambda _: ""), None
        with ThreadPoolExecutor(1) as beside:
            counts = beside.submit(lambda: [table.expected_rows() for table in self._tables])
            # A fault may be one of the layout, and its line is known only once the lines are inspected.
            with suppress(PolarevalError), reading(self._name):
                frame = columns.read()
        with reading(self._name):
            trusted = frame is not None and self._adds_up(frame, kinds, counts.result())
            changed = not trusted and self._inspect()
            if frame is None or changed:
                columns = self._columns(kinds, self._place)
                frame = columns.read()
        self._warn(columns)
        frame.columns = list(kinds)
        return frame

    def scan(self, kinds: Mapping[str, Kind]) -> pl.LazyFrame:
        self._inspect()
        columns = self._columns(kinds, self._place)
        self._scratch.keep()
        with reading(self._name):
            frame = columns.scan()
        self._warn(columns)
        return renamed(frame, kinds)

    def estimated_rows(self) -> int:
        return sum(table.estimated_rows for table in self._tables)

    def _warn(self, columns: TextColumns) -> None:
        for warning in columns.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                logging.getLogger(__name__).warning(warning)

    def _runs(self) -> list[list[TextTable]]:
        """Neighbours that one scan can read."""
        return [list(run) for _, run in groupby(self._tables, lambda table: (table.layout, *table.file.partitions))]

    def _columns(self, kinds: Mapping[str, Kind], place: Callable[[int], str]) -> TextColumns:
        columns = aliased(kinds)
        found = [(run, self._positions(run, columns)) for run in self._runs()]

        def cells(dtypes: Dtypes) -> pl.LazyFrame:
            return pl.concat(_with_partitions(run, places, dtypes) for run, places in found)

        mark = decimal_mark(cell for run, _ in found[:20] for row in run[0].sample for cell in row)
        scattered = self.estimated_rows() < _SMALL_ROWS * (len(self._tables) - 1)
        return TextColumns(columns, cells, place, self._options.date_format, mark, scattered)

    def _positions(self, run: list[TextTable], columns: list[Column]) -> dict[str, int]:
        with reading(run[0].file.name):
            return positions(columns, _names(run[0]), run[0].file.name, self.columns, partial(_are_copies, run))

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


def _names(table: TextTable) -> list[str]:
    own = set(map(folded, table.columns))
    return table.columns + [key for key in table.file.partitions if folded(key) not in own]


def _are_copies(run: list[TextTable], first: int, second: int) -> bool:
    same = pl.col("first").eq_missing(pl.col("second")).all()
    for table in run:
        table.inspect()
    return all(table.text({"first": first, "second": second}).select(same).collect().item() for table in run)


def _with_partitions(run: list[TextTable], places: dict[str, int], dtypes: Dtypes) -> pl.LazyFrame:
    """The tables' cells, where a position past their own columns stands for a Hive folder."""
    names = _names(run[0])
    own = {alias: at for alias, at in places.items() if at < len(run[0].columns)}
    frame = run[0].cells(own or {"any": 0}, {alias: dtypes[alias] for alias in own if alias in dtypes}, run[1:])

    def folder(key: str) -> pl.Expr:
        if not run[1:]:
            return pl.lit(run[0].file.partitions[key], pl.String)
        values = {str(table.file.path): table.file.partitions[key] for table in run}
        return pl.col(FILE).replace_strict(values, return_dtype=pl.String)

    return frame.with_columns(
        folder(names[at]).cast(dtypes.get(alias, pl.String)).alias(alias)
        for alias, at in places.items()
        if alias not in own
    ).select(list(places))
