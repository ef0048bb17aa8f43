"""Ways to read a column of text as numbers, labels or keys, and the choice among them.

The choice is made on some of the cells, the evidence. Each way also tells which cells it understands, so
the pass over the whole column can check the choice and bring back the cells that speak against it.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl

Mark = Literal[".", ","]

# How R, pandas, Weka, SQL clients and spreadsheets write a missing number.
NA_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", ".", "?")

_PADDING = " \t\r\n\0\u00a0\u202f\u3000\u200b\ufeff"
_TYPESET = dict(zip("０１２３４５６７８９．，％－−’\u00a0\u202f\u2009", "0123456789.,%--'   ", strict=True))
_CURLY = str.maketrans("‘’“”–—", "''\"\"--")
_MOST_LEVELS = 1_000
_TRUTH = {"true": True, "false": False}


@dataclass(frozen=True)
class Reading:
    """One way to read a column of text."""

    value: pl.Expr
    fits: pl.Expr
    """True where the cell is understood, as a value or as a missing one."""
    fault: str = "is not a number."
    """Ends the sentence about a cell that does not fit."""
    doubt: pl.Expr | None = None
    """True where a rival reading, which fits as well, has another value. Only more evidence can lift it."""
    native: type[pl.DataType] | None = None
    """The dtype that a parser can give straight away, with the same values."""
    levels: Collection[str] = ()
    """For plain text: the distinct values that `value` has met so far."""


def stripped(cell: pl.Expr) -> pl.Expr:
    return cell.str.strip_chars(_PADDING)


def missing(cell: pl.Expr) -> pl.Expr:
    return stripped(cell).str.to_lowercase().is_in(NA_WORDS).fill_null(True)


def exact(cell: pl.Expr, value: pl.Expr) -> pl.Expr:
    """The quick test for clean cells: each is either empty or has a value."""
    return cell.is_null() | value.is_not_null()


def tolerant(cell: pl.Expr, value: pl.Expr) -> Reading:
    """The reading that takes blanks and NA words as missing."""
    return Reading(value, value.is_not_null() | missing(cell))


def holds(condition: pl.Expr, evidence: pl.DataFrame) -> bool:
    return bool(evidence.select(condition.all()).item())


def first_fit(readings: Iterable[Reading], evidence: pl.DataFrame) -> Reading:
    """The first reading that understands all the evidence, or else the last, which names the fault."""
    for reading in readings:
        if holds(reading.fits, evidence):
            break
    return reading


def decimal_mark(cells: Iterable[str]) -> Mark | None:
    """The mark in most of the numbers that leave no doubt. `1,234` and `1.234` could be either."""
    decimal = re.compile(r"[+-]?(?![1-9]\d{0,2}[.,]\d{3}$)\d*(?:[.,' ]\d{3})*([.,])\d+(?:[eE][+-]?\d+|\s?%)?")
    marks = [match[1] for cell in cells if (match := decimal.fullmatch(cell.strip()))]
    lead = marks.count(".") - marks.count(",")
    return "." if lead > 0 else "," if lead < 0 else None


def numbers(cell: pl.Expr, evidence: pl.DataFrame, mark: Mark | None) -> Iterator[Reading]:
    """Readings of a score or a weight, the quickest first. `mark` is the file's decimal mark, if known."""
    point, comma = _number(cell, "."), _number(cell, ",")
    if mark == ",":
        value = cell.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        yield Reading(value, exact(cell, value) & ~cell.str.contains(".", literal=True).fill_null(False))
        yield tolerant(cell, comma)
    value = cell.cast(pl.Float64, strict=False)
    yield Reading(value, exact(cell, value), native=pl.Float64)
    yield tolerant(cell, stripped(cell).cast(pl.Float64, strict=False))
    either = "could have a decimal mark or a thousands separator. Save the numbers without separators."
    if mark is None and not holds(point == comma, evidence):
        both = point.is_not_null() & comma.is_not_null()
        yield Reading(point, both | missing(cell), fault=either, doubt=point != comma)
    yield tolerant(cell, point)
    yield tolerant(cell, comma)
    # Both marks occur, as in files from two machines: each cell has to speak for itself.
    mixed = tolerant(cell, pl.coalesce(point, comma))
    if holds(mixed.fits, evidence):
        mixed = Reading(mixed.value, mixed.fits & (point == comma).fill_null(True), fault=either)
    yield mixed


def _number(cell: pl.Expr, mark: Mark) -> pl.Expr:
    """The number under one decimal mark, with thousands separators and a percent sign; else null."""
    group = "[,' ]" if mark == "." else "[.' ]"
    whole = rf"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}}|[0-9]*"
    text = stripped(cell).str.replace_many(_TYPESET).str.to_lowercase()
    form = rf"^[+-]?(?:(?:{whole})(?:[{mark}][0-9]*)?(?:e[+-]?[0-9]+| ?%)?|inf|infinity)$"
    # An exponent, not a division, makes 56.7% the very same float as 0.567.
    digits = text.str.replace_all(group, "").str.replace_many({mark: ".", "%": "e-2"})
    return (
        pl.when(text.str.contains(form))
        .then(digits.cast(pl.Float64, strict=False))
        .otherwise(_truth(cell).cast(pl.Float64))
    )


def _truth(cell: pl.Expr) -> pl.Expr:
    return stripped(cell).str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)


def labels(cell: pl.Expr, evidence: pl.DataFrame, mark: Mark | None) -> Iterator[Reading]:
    """Readings of a label or a prediction."""
    yield from _codes(cell, evidence, mark, native=pl.Int64)
    yield _text(cell)


def keys(cell: pl.Expr, evidence: pl.DataFrame, mark: Mark | None, dates: Iterable[Reading]) -> Iterator[Reading]:
    """Readings of a segment, a fold or an id."""
    yield from _codes(cell, evidence, mark)
    yield tolerant(cell, _truth(cell))
    yield from dates
    yield _text(cell)


def _codes(
    cell: pl.Expr, evidence: pl.DataFrame, mark: Mark | None, native: type[pl.DataType] | None = None
) -> Iterator[Reading]:
    """Numbers, but only where nothing is lost: `007` is not 7, and version 1.10 is not 1.1."""
    yield Reading(_text(cell).value, missing(cell))  # nothing to go by so far
    value = cell.cast(pl.Int64, strict=False)
    yield Reading(value, value.cast(pl.String).eq_missing(cell), native=native)
    if holds(stripped(cell).str.contains(r"(?i)^-?([.,]?[0-9]|inf)") | missing(cell), evidence):
        text = stripped(cell)
        point, group = ("[,]", r"[.'\s]") if mark == "," else ("[.]", r"[,']")
        whole = text.str.extract(rf"^(0|-?[1-9][0-9]*)(?:{point}0+)?$").cast(pl.Int64, strict=False)
        yield tolerant(cell, whole)
        grouped = rf"|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+" if mark else ""
        scientific = rf"[0-9]{point}[0-9]+[eE][+-]?[0-9]+|[0-9][eE][+-][0-9]+"
        # Fractions of one digit beside some of two that end in 0 are the mark of version numbers.
        measured = not holds(~text.str.contains(rf"{point}[0-9]{{3}}"), evidence)
        for fraction in ["[0-9]+"] if measured else ["[0-9]|[0-9][1-9]", "[0-9]{2}"]:
            plain = rf"(?:0|[1-9][0-9]{{0,14}}{grouped})?(?:{point}(?:{fraction}))?"
            form = rf"^-?(?:{plain}|{scientific}|(?i:inf|infinity))$"
            yield tolerant(cell, pl.when(text.str.contains(form)).then(_number(cell, mark or ".")))


def _text(cell: pl.Expr) -> Reading:
    levels: set[str] = set()

    def tidy(cells: pl.Series) -> pl.Series:
        """Strip padding, compose accents, unify line ends. It is much quicker on the distinct cells alone."""
        written = cells.unique()
        if len(written) <= _MOST_LEVELS and levels.issuperset(written.drop_nulls().to_list()):
            return cells
        meant = written.str.strip_chars(_PADDING).str.normalize("NFC").str.replace_all("\r\n?", "\n")
        meant = meant.str.replace(r"^[0-9]+:\?$", "").replace("", None)  # Weka writes an unknown class as 1:?
        if len(levels) <= _MOST_LEVELS:
            levels.update(meant.drop_nulls().head(_MOST_LEVELS + 1))
        changed = written.ne_missing(meant)
        return cells.replace(written.filter(changed), meant.filter(changed)) if changed.any() else cells

    return Reading(cell.map_batches(tidy, pl.String, is_elementwise=True), pl.lit(True), levels=levels)


def spellings(levels: Collection[str]) -> list[list[str]]:
    """Levels that differ only in letter case or kind of space. Single letters, as grades a and A, differ."""
    answers = {level.casefold() for level in levels} <= {"y", "n", "t", "f"}
    return _alike(levels, lambda level: level.casefold() if len(level) > 1 or answers else level)


def lookalikes(levels: Collection[str]) -> list[list[str]]:
    """Levels that differ only in letter case, typography or a closing period, and so may be typing slips."""
    return _alike(levels, lambda text: unicodedata.normalize("NFKC", text).casefold().translate(_CURLY).rstrip("."))


def _alike(levels: Collection[str], plain: Callable[[str], str]) -> list[list[str]]:
    if len(levels) > _MOST_LEVELS:  # ids, not segments
        return []
    groups = defaultdict(list)
    for level in sorted(levels):
        groups[" ".join(plain(level).split())].append(level)
    return [group for group in groups.values() if len(group) > 1]
