"""Write results as aligned text, as CSV that is safe in a spreadsheet, and as JSON that any parser accepts."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from datetime import date, time
from decimal import Decimal

import polars as pl

# The first characters that make a spreadsheet run a cell (OWASP, "CSV Injection"), also behind padding.
_FORMULA = r"^(?:[\t\r\n]|\s*[=+\-@＝＋－＠])"
_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


def table_text(rows: Sequence[Sequence[str]], numeric: Sequence[bool], *, markdown: bool = False) -> str:
    """A header and its rows in columns that line up in any script, with the numeric ones to the right."""
    from tabulate import tabulate

    cells = [[terminal_text(cell) for cell in row] for row in rows]
    sides = ["right" if is_number else "left" for is_number in numeric]
    return tabulate(
        cells, "firstrow" if markdown else (), "pipe" if markdown else "plain", colalign=sides, disable_numparse=True
    )


def terminal_text(text: str) -> str:
    """Control characters in a name would otherwise act on the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def csv_text(frame: pl.DataFrame) -> str:
    """The frame as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header = _defused(pl.Series(frame.columns, dtype=pl.String)).to_frame().transpose()
    rows = pl.DataFrame(map(_for_csv, frame))
    return header.write_csv(include_header=False) + rows.write_csv(include_header=False)


def _for_csv(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        texts = [None if cell is None else json.dumps(_plain(cell), ensure_ascii=False) for cell in column.to_list()]
        return pl.Series(column.name, texts, pl.String)
    return _defused(column.cast(pl.String)) if column.dtype in (pl.String, pl.Categorical, pl.Enum) else column


def _defused(cells: pl.Series) -> pl.Series:
    runs = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return pl.select(pl.when(runs).then("'" + cells).otherwise(cells)).to_series().alias(cells.name)


def json_text(value: object) -> str:
    """The value as JSON, a frame as an array of rows.

    JSON has no NaN or infinity: NaN becomes null, and infinity the text "Infinity" or "-Infinity",
    which Python's `float` and JavaScript's `Number` both read back.
    """
    return json.dumps(_plain(value), indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def _plain(value: object) -> object:
    match value:
        case None | str() | int():
            return value
        case float() | Decimal():
            if math.isinf(value):
                return "Infinity" if value > 0 else "-Infinity"
            return None if math.isnan(value) else float(value)
        case date() | time():
            return value.isoformat()
        case pl.DataFrame():
            return _plain(value.to_dicts())
        case Mapping():
            return {str(_plain(key)): _plain(item) for key, item in value.items()}
        case list() | tuple() | pl.Series():
            return [_plain(item) for item in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else str(value)
