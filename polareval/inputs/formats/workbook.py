"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from polareval.errors import PolarevalError, listing, unknown
from polareval.inputs.formats.files import File
from polareval.inputs.formats.header import SAMPLE_ROWS, folded, header_row, matches, refuse_totals
from polareval.inputs.formats.text_table import TextTable


class Sheet(TextTable):
    """The table on one sheet: the sheet that is asked for, or else the one that has the wanted columns."""

    def __init__(self, file: File, wanted: Sequence[str], sheet: str | int | None) -> None:
        self.file = file
        try:
            # Given bytes, the reader goes by the content and not by the suffix.
            book = fastexcel.read_excel(file.path.read_bytes())
            names = book.sheet_names if sheet is None else [_named(sheet, book.sheet_names)]
            loaded = [book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in names]
            shown = [each for each in loaded if each.visible == "visible"] or loaded
            grids = {each.name: grid for each in shown if not (grid := _filled(each.to_polars())).is_empty()}
            self._sheet = _holding(grids, wanted, file.name)
            floats = book.load_sheet(self._sheet, header_row=None, skip_rows=0, dtypes="float")
            self._left, numbers = floats.selected_columns[0].absolute_index, floats.to_polars()
        except fastexcel.FastExcelError as error:
            raise PolarevalError(
                f"Cannot read {file.name} as a workbook. It may be damaged or protected by a password."
            ) from error
        grid = grids[self._sheet]
        rows = _first_rows(grid)
        at = header_row(rows, wanted)
        self.columns, self.sample = [name.strip() for name in rows[at]], rows[at + 1 :]
        self._lines = grid[at + 1 :, 0]
        self._text, self._numbers = grid[at + 1 :, 1:], numbers[self._lines]
        self.estimated_rows = len(self._lines)
        refuse_totals(_first_rows(grid.tail(1))[0], self.sample, file.name)

    def text(self, positions: Mapping[str, int]) -> pl.LazyFrame:
        return pl.LazyFrame({alias: self._column(at) for alias, at in positions.items()})

    def _column(self, at: int) -> pl.Series:
        """As text, the reader rounds numbers to nine decimals. Those that lost digits get them back."""
        text, number = self._text.to_series(at), self._numbers.to_series(at)
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        cells = number.cast(pl.String).zip_with(rounded, text)
        return self._unmerged(cells, at) if cells.has_nulls() else cells

    def _unmerged(self, cells: pl.Series, at: int) -> pl.Series:
        """Cells merged downwards, as pandas writes an index, hold their value in the top one alone."""
        lines, sources = self._lines.to_numpy(), np.arange(len(cells))
        for column, top, bottom in self._merges:
            start, end = np.searchsorted(lines, [top, bottom + 1])
            if column == self._left + at and top >= lines[0]:
                sources[start:end] = start
        return cells.gather(sources)

    @cached_property
    def _merges(self) -> list[tuple[int, int, int]]:
        """The first column, first row and last row of each merged range. Only .xlsx files tell them."""
        try:
            with zipfile.ZipFile(self.file.path) as book:
                sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
                (sheet,) = (each for each in sheets if each.get("name") == self._sheet)
                (link,) = (value for key, value in sheet.items() if key.endswith("}id"))
                links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
                target = {each.attrib["Id"]: each.attrib["Target"] for each in links}[link]
                content = book.read(target[1:] if target.startswith("/") else f"xl/{target}")
        except (zipfile.BadZipFile, KeyError):
            return []
        return [
            (
                sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1])) - 1,
                int(top) - 1,
                int(bottom) - 1,
            )
            for letters, top, bottom in re.findall(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"', content)
        ]

    def place(self, row: int) -> str:
        return f'{self.file.name}, sheet "{self._sheet}", row {self._lines[row] + 1}'


def _named(sheet: str | int, names: list[str]) -> str:
    """A sheet by its name, or by its place counted from 1."""
    for name in names:
        if isinstance(sheet, str) and folded(name) == folded(sheet):
            return name
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise unknown("sheet", sheet, names)


def _filled(grid: pl.DataFrame) -> pl.DataFrame:
    """The rows that are not blank, each behind its index on the sheet."""
    return grid.with_row_index().filter(pl.any_horizontal(False, pl.col(pl.String).str.strip_chars() != ""))


def _first_rows(grid: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row[1:]] for row in grid.head(SAMPLE_ROWS).rows()]


def _holding(grids: dict[str, pl.DataFrame], wanted: Sequence[str], name: str) -> str:
    if not grids:
        raise PolarevalError(f"{name} is empty.")
    found = {sheet: max(matches(row, wanted) for row in _first_rows(grid)) for sheet, grid in grids.items()}
    best = [sheet for sheet, count in found.items() if count == max(found.values())]
    if len(best) > 1 and found[best[0]]:
        raise PolarevalError(
            f"{name} has these columns on the sheets {listing(best)}. "
            f'Choose one with sheet="{best[0]}" (--sheet "{best[0]}").'
        )
    return max(best, key=lambda sheet: grids[sheet].height)
