"""Reduce a segment column to levels that a reader can take in."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import polars as pl

from polareval.analysis.grouping import Grouping, grouping
from polareval.engine.reduce import grid
from polareval.engine.stats.intervals import Array
from polareval.inputs.survey import totals
from polareval.inputs.table import Table

T = TypeVar("T")

FEW_ROWS, FEW_CASES = 30, 10
_MANY_ROWS = 100
POOLED = "(other)"
_FEW_LEVELS, _MOST_LEVELS, _BANDS = 20, 100, 5
_ISO_DATE = r"^\d{4}-\d\d(-\d\d|$)"
_SCALES = (
    ("none", "very low", "low", "mid", "medium", "moderate", "high", "very high", "critical"),
    ("none", "mild", "moderate", "severe"),
    ("very negative", "negative", "neutral", "positive", "very positive"),
    ("very poor", "poor", "fair", "good", "very good", "excellent"),
)


@dataclass(frozen=True, eq=False)
class Levels:
    column: str
    code: pl.Expr  # a row's place among the names, or null
    names: list[str]

    def named(self, codes: pl.Series) -> pl.Series:
        return pl.Series(self.names, dtype=pl.String).gather(codes)


def is_small(rows: Array, positives: Array | float, min_rows: int = FEW_ROWS) -> Array:
    """Whether groups are too small to set against others: by their rows, or by few rows with a scarce class."""
    scarce = np.minimum(positives, rows - positives) < FEW_CASES
    return np.asarray((rows < min_rows) | (scarce & (rows < _MANY_ROWS) & (min_rows >= FEW_ROWS)))


def by_levels(table: Table, columns: list[Levels]) -> Grouping:
    names = [levels.column for levels in columns]
    rows, keys = table.rows.including(dict.fromkeys(names, "key")), []
    for levels in columns:
        rows, key = rows.remembering(("level codes", levels.column), levels.code)
        keys.append(key)
    return Grouping(replace(table, rows=rows), names, keys, tuple(("levels", name) for name in names))


def levels_of(table: Table, column: str) -> Levels:
    def make() -> Levels:
        groups = grouping(table, column)
        code, names = _coded(groups.table, groups.keys[0])
        return Levels(column, code.cast(pl.UInt16), names)

    return table.rows.cache.get(("levels", column), make)


def _coded(table: Table, key: pl.Expr) -> tuple[pl.Expr, list[str]]:
    dtype = table.rows.dtype(key)
    size = {"n": pl.len().cast(pl.Int64) if table.row_count is None else table.row_count.sum()}
    if dtype.is_float() and table.approximate:  # its distinct values would grow with the rows
        ends = {"min_value": key.min(), "max_value": key.max()}
        found = totals(table.rows, key.is_not_null(), {"cell": grid.cell(key)}, size | ends)
        if found.height > _FEW_LEVELS or (found["min_value"] < found["max_value"]).any():
            return _banded(key, found.sort("cell"))
    found = totals(table.rows, key.is_not_null(), {"value": key}, size).filter(pl.col("n") > 0).sort("value")
    kept = found
    if found.height > _FEW_LEVELS:
        largest = pl.col("n").rank("ordinal", descending=True)
        common = found.filter(pl.col("n") >= FEW_ROWS, largest <= _MOST_LEVELS)
        kept = common if common.height < found.height - 1 else found
        dates = dtype.is_temporal() or (dtype == pl.String and found["value"].str.contains(_ISO_DATE).all())
        if dtype.is_numeric() or (dates and kept is not found):
            return _banded(key, found.with_columns(min_value="value", max_value="value"))
    names = [_text(value, 7 if dtype == pl.Float32 else 15) for value in kept["value"]]
    places = pl.Series([*range(len(names)), None], dtype=pl.UInt16)
    values, pooled = kept["value"].extend_constant(None, 1), pl.lit(len(names), pl.UInt16)
    return key.replace_strict(values, places, default=pooled, return_dtype=pl.UInt16), [*names, POOLED]


def _banded(key: pl.Expr, found: pl.DataFrame) -> tuple[pl.Expr, list[str]]:
    """Bands of about equal size, each named by the lowest and highest value in it."""
    sizes = found["n"].to_numpy()
    band = ((sizes.cumsum() - sizes / 2) * _BANDS / sizes.sum()).astype(int)
    firsts = np.flatnonzero(np.diff(band, prepend=-1))
    lows, highs = (
        found["min_value"].gather(firsts),
        found["max_value"].gather(np.append(firsts[1:], len(band)) - 1),
    )
    ends = list(zip(lows, highs, strict=True))
    digits = next((d for d in range(4, 17) if len({_text(low, d) for low in lows}) == len(lows)), 17)
    names = [" to ".join(dict.fromkeys(_text(end, digits) for end in pair)) for pair in ends]
    return pl.sum_horizontal((key >= low for low in lows), ignore_nulls=False) - 1, names


def _text(value: object, digits: int = 15) -> str:
    if isinstance(value, float):
        whole = abs(value) >= 10**digits and abs(value) < 1e15
        return f"{value:.0f}" if whole else f"{value + 0:.{digits}g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def natural(values: Iterable[T]) -> list[T]:
    """Text in a reader's order: low before high, and fold 2 before fold 10. Other values keep theirs."""
    given = list(values)
    if not all(isinstance(value, str) for value in given):
        return given
    for scale in _SCALES:
        if all(str(value).lower() in scale for value in given):
            return sorted(given, key=lambda value: scale.index(str(value).lower()))
    return sorted(given, key=lambda value: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(value)))
