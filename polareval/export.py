"""Write results as aligned text, as CSV that is safe in a spreadsheet, and as JSON that any parser accepts."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

import polars as pl

# The first characters that make a spreadsheet run a cell (OWASP, "CSV Injection"), also behind padding.
_FORMULA = r"^(?:[\t\r\n]|\s*[=+\-@＝＋－＠])"
_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


def numbered_columns(frame: pl.DataFrame) -> list[pl.Series]:
    """Named by their places. Even on a Series, Polars takes some names for patterns."""
    return [column.alias(str(i)) for i, column in enumerate(frame)]


def as_texts(column: pl.Series, form: Callable[[Any], str]) -> pl.Series:
    """Each cell in some form, which is made once for a run of equal cells."""
    runs = column.rle_id()
    firsts = column.filter(runs.is_first_distinct()).to_list()
    return pl.Series(column.name, map(form, firsts), pl.String).gather(runs)


def unrounded(column: pl.Series) -> pl.Series:
    """Numbers as text. A Float32 gets the digits that Python would read back as the same number."""
    return column.cast(pl.Float64 if column.dtype.is_float() else column.dtype).cast(pl.String)


def table_text(cells: pl.DataFrame, numeric: Sequence[bool], *, markdown: bool = False) -> str:
    """Rows of text, the header first, in columns that line up in any script, with the numeric ones to the right."""
    from wcwidth import wcswidth

    columns, rule = [], []
    for texts, is_number in zip(cells, numeric, strict=True):
        letters = widths = texts.str.len_chars().cast(pl.Int64)
        if not letters.equals(texts.str.len_bytes()):
            widths = pl.Series(map(wcswidth, texts), dtype=pl.Int64)
        width = max(int(widths.to_numpy().max()), widths[0] + 2 if markdown else 0)
        pad = pl.lit(texts).str.pad_start if is_number else pl.lit(texts).str.pad_end
        columns.append(pad(pl.lit(width - widths + letters)))
        rule.append("-" * (width + 1) + ":" if is_number else ":" + "-" * (width + 1))
    if not markdown:
        return _joined(pl.concat_str(columns, separator="  ").str.strip_chars_end(" "), "\n")
    header, _, body = _joined("| " + pl.concat_str(columns, separator=" | ") + " |", "\n").partition("\n")
    return f"{header}\n|{'|'.join(rule)}|\n{body}"


def _joined(lines: pl.Expr, separator: str) -> str:
    return separator.join(pl.select(lines).to_series().to_list())


def terminal_text(text: str) -> str:
    """Control characters in a name would otherwise act on the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def csv_text(frame: pl.DataFrame) -> str:
    """The frame as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header = _defused(pl.Series(frame.columns, dtype=pl.String)).to_frame().transpose()
    rows = pl.DataFrame(map(_for_csv, numbered_columns(frame)))
    return header.write_csv(include_header=False) + rows.write_csv(include_header=False)


def _for_csv(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        texts = [None if cell is None else _as_json(cell) for cell in column.to_list()]
        return pl.Series(column.name, texts, pl.String)
    return _defused(column.cast(pl.String)) if column.dtype in (pl.String, pl.Categorical, pl.Enum) else column


def _defused(cells: pl.Series) -> pl.Series:
    runs = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return pl.select(pl.when(runs).then("'" + cells).otherwise(cells)).to_series().alias(cells.name)


def json_text(frame: pl.DataFrame) -> str:
    """The frame as an array of rows."""
    if frame.is_empty():
        return "[]\n"
    columns = zip(frame.columns, numbered_columns(frame), strict=True)
    fields = [pl.lit(f"    {_as_json(name)}: ") + pl.lit(_for_json(column)) for name, column in columns]
    rows = _joined("  {\n" + pl.concat_str(fields, separator=",\n") + "\n  }", ",\n")
    return f"[\n{rows}\n]\n"


def _for_json(column: pl.Series) -> pl.Series:
    if not (column.dtype.is_float() or column.dtype.is_integer()):
        return as_texts(column, _as_json)
    texts = unrounded(column)
    odd = (~column.is_finite().fill_null(False)).arg_true()
    return texts.scatter(odd, as_texts(column.gather(odd), _as_json))


def _as_json(value: object) -> str:
    return json.dumps(plain(value), ensure_ascii=False, allow_nan=False)


def plain(value: object) -> Any:
    """The value in the types that JSON has.

    JSON has no NaN or infinity: NaN becomes null, and infinity the text "Infinity" or "-Infinity",
    which Python's `float` and JavaScript's `Number` both read back.
    """
    match value:
        case None | str() | int():
            return value
        case float() | Decimal():
            if math.isinf(value):
                return "Infinity" if value > 0 else "-Infinity"
            return None if math.isnan(value) else float(value)
        case date() | time():
            return value.isoformat()
        case Mapping():
            return {str(plain(key)): plain(item) for key, item in value.items()}
        case list() | tuple() | pl.Series():
            return [plain(item) for item in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)
