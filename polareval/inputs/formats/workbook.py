"""Excel and OpenDocument workbooks."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import polars as pl
import python_calamine as calamine

from polareval.errors import PolarevalError, listing, unknown
from polareval.inputs.formats.files import File
from polareval.inputs.formats.header import SAMPLE_ROWS, folded, header_row, matches, refuse_totals
from polareval.inputs.formats.text_table import TextTable

Grid = dict[int, Sequence[object]]  # the rows that are not blank, by their number on the sheet


class Sheet(TextTable):
    """The table on one sheet: the sheet that is asked for, or else the one that has the wanted columns."""

    def __init__(self, file: File, wanted: Sequence[str], sheet: str | int | None) -> None:
        self.file = file
        try:
            with file.path.open("rb") as stream:  # given no name, the reader goes by the content
                book = calamine.load_workbook(stream)
            shown = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
            names = (shown or book.sheet_names) if sheet is None else [_named(sheet, book.sheet_names)]
            grids = {name: grid for name in names if (grid := _grid(book, name, file.name))}
        except calamine.CalamineError as error:
            raise PolarevalError(
                f"Cannot read {file.name} as a workbook. It may be damaged or protected by a password."
            ) from error
        self._sheet = _holding(grids, wanted, file.name)
        grid = grids[self._sheet]
        rows = _first_rows(grid.values())
        at = header_row(rows, wanted)
        self.columns, self.sample = [name.strip() for name in rows[at]], rows[at + 1 :]
        self._numbers, self._rows = list(grid)[at + 1 :], list(grid.values())[at + 1 :]
        self.estimated_rows = len(self._rows)
        every = (list(map(_text, row)) for row in self._rows)
        refuse_totals(_first_rows(reversed(grid.values()))[0], self.sample, every, file.name)

    def text(self, positions: Mapping[str, int]) -> pl.LazyFrame:
        cells = {alias: [_text(row[at]) or None for row in self._rows] for alias, at in positions.items()}
        return pl.LazyFrame(cells, schema=dict.fromkeys(cells, pl.String))

    def place(self, row: int) -> str:
        return f'{self.file.name}, sheet "{self._sheet}", row {self._numbers[row]}'


def _grid(book: calamine.CalamineWorkbook, name: str, file: str) -> Grid:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    except calamine.CalamineError as error:
        if "Cell limit" not in str(error):
            raise
        raise PolarevalError(
            f'{file}, sheet "{name}" spans over 100 million cells. '
            "Look for a stray cell far from the table (Ctrl+End goes there), and delete it."
        ) from error
    top, left = sheet.start or (0, 0)
    rows = {top + at: row for at, row in enumerate(sheet.to_python()) if any(str(cell).strip() for cell in row)}
    # Cells merged downwards, as pandas writes an index, hold their value in the top one alone.
    for (first, column), (last, _) in merged:
        if first in rows and 0 <= column - left < sheet.width:
            for below in filter(rows.__contains__, range(first + 1, last + 1)):
                rows[below][column - left] = rows[first][column - left]
    return {at + 1: row for at, row in rows.items()}


def _text(cell: object) -> str:
    """A workbook holds every number as a float."""
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _named(sheet: str | int, names: list[str]) -> str:
    """A sheet by its name, or by its place counted from 1."""
    for name in names:
        if isinstance(sheet, str) and folded(name) == folded(sheet):
            return name
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise unknown("sheet", sheet, names)


def _first_rows(rows: Iterable[Sequence[object]]) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in islice(rows, SAMPLE_ROWS)]


def _holding(grids: dict[str, Grid], wanted: Sequence[str], name: str) -> str:
    if not grids:
        raise PolarevalError(f"{name} is empty.")
    found = {sheet: max(matches(row, wanted) for row in _first_rows(grid.values())) for sheet, grid in grids.items()}
    longest = max(grids, key=lambda sheet: (found[sheet], len(grids[sheet])))
    if not wanted:  # whatever is asked for later, sheets with the same header will all have it
        rows = _first_rows(grids[longest].values())
        return _holding(grids, [cell for cell in rows[header_row(rows, ())] if cell.strip()], name)
    best = [sheet for sheet, count in found.items() if count == found[longest]]
    if len(best) > 1 and found[longest]:
        raise PolarevalError(
            f"{name} has these columns on the sheets {listing(best)}. "
            f'Choose one with sheet="{best[0]}" (--sheet "{best[0]}").'
        )
    return longest
