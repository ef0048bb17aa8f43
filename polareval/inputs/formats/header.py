"""Find the header among a table's first rows, and a column among the header's names."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from polareval.errors import PolarevalError, listing, unknown

SAMPLE_ROWS = 200


def folded(name: str) -> str:
    """The name without what people do not count as a difference: letter case, padding, line breaks."""
    name = name.replace("\ufeff", "").removeprefix("# ")  # NumPy writes its header as a comment
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def position(name: str, columns: Sequence[str], are_copies: Callable[[int, int], bool] | None = None) -> int:
    """The place of the column with this very name, or else of the only one that is equal when folded.

    Several such columns count as one if `are_copies` says that their cells are the same.
    """
    found = [place for place, column in enumerate(columns) if column == name]
    found = found or [place for place, column in enumerate(columns) if folded(column) == folded(name)]
    if not found:
        raise unknown("column", name, filter(None, columns))
    if not all(are_copies and are_copies(found[0], other) for other in found[1:]):
        names = listing(columns[place] for place in found)
        raise PolarevalError(f'"{name}" could be any of {len(found)} columns: {names}. Rename all but one.')
    return found[0]


def holders(name: str, columns: Sequence[str]) -> list[str]:
    """The columns of which a name that is no column could be a part, as "scores.cat" is of "scores"."""
    if name in columns or folded(name) in map(folded, columns):
        return []
    return [each for each in columns if folded(name).startswith((f"{folded(each)}.", f"{folded(each)}["))]


def union(headers: Iterable[list[str]]) -> list[str]:
    """The names of all files, each as the first file that has it spells it."""
    names: list[str] = []
    for header in headers:
        known = set(map(folded, names))
        names += [name for name in dict.fromkeys(header) if name and folded(name) not in known]
    return names


def matches(row: Sequence[str], wanted: Sequence[str]) -> int:
    return len({folded(name) for name in wanted} & {folded(cell) for cell in row})


def header_row(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> int:
    """The first row with the most wanted names. Titles and notes above it fill fewer cells than the table."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = sorted(filter(None, filled))[sum(map(bool, filled)) // 2]
    # An index column has no name, so a header may fill one cell less than the rows below it.
    full = [count >= max(usual - 1, min(usual, 2)) for count in filled]
    merits = []
    for row, is_full in zip(rows, full, strict=True):
        merits.append((matches(row, wanted), is_full))
        if merits[-1] == (len(set(wanted)), True):
            break
    return merits.index(max(merits))


def refuse_totals(
    last: Sequence[str], sample: Sequence[Sequence[str]], rows: Iterable[Sequence[str]], name: str
) -> None:
    """A row of sums would pass for one more prediction, or even for one more class. `rows` are rarely read."""
    filled = [cell.strip() for cell in last if cell.strip()]
    if not filled or not re.fullmatch(r"(?i)(grand )?(totals?|sum):?", filled[0]):
        return
    if any(filled[0] in row for row in sample[:-1]):  # then it is a value like any other
        return
    if len(filled) < len(last) or _holds_a_sum(last, rows):
        raise PolarevalError(f'{name} ends with a row of totals ("{filled[0]}"). Delete that row.')


def _holds_a_sum(last: Sequence[str], rows: Iterable[Sequence[str]]) -> bool:
    """Whether a cell of the last of these rows is the sum of several above it."""
    totals = list(map(_number, last))
    sums, terms = [-total for total in totals], [0] * len(last)
    for row in rows:
        for at, number in enumerate(map(_number, row[: len(last)])):
            sums[at] += number
            terms[at] += number != 0
    return any(n > 2 and math.isclose(a, b, rel_tol=1e-3) for a, b, n in zip(totals, sums, terms, strict=True))


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return 0
