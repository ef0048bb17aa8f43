"""A sample of each column, as numbers and as classes, and how two of them go together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polareval.errors import PolarevalError
from polareval.inputs.formats import cells
from polareval.inputs.formats.header import position
from polareval.inputs.guessing import names
from polareval.inputs.labels import OBVIOUS, fold, spelling
from polareval.inputs.parts import parts_of
from polareval.inputs.sources import Source

Numbers = NDArray[np.float64]

_MOST_CELLS, _MOST_ROWS = 5_000_000, 100_000
_MOST_PARTS = 1_000
_CLEARLY = 3.0  # standard errors


@dataclass(frozen=True, eq=False)
class Profile:
    """One column on the sampled rows."""

    name: str
    place: int
    cells: pl.Series
    numbers: Numbers | None
    """NaN where missing. None for a column of words."""

    def says(self, *patterns: re.Pattern[str]) -> bool:
        return any(pattern.search(self.words) for pattern in patterns)

    @cached_property
    def words(self) -> str:
        return names.words(self.name)

    @cached_property
    def has_fractions(self) -> bool:
        return self.numbers is not None and bool((self.numbers[np.isfinite(self.numbers)] % 1).any())

    @cached_property
    def is_share(self) -> bool:
        """Whether it could be a probability."""
        if self.numbers is None or not self.has_fractions:
            return False
        return bool((np.abs(self.numbers[np.isfinite(self.numbers)] - 0.5) < 0.500001).all())

    @cached_property
    def keys(self) -> pl.Series:
        """Each row's value, spelt so that the same class is the same text in any column."""
        if self.numbers is not None:
            return pl.Series(self.numbers, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
        text = self.cells.cast(pl.String)
        keys = text.replace({each: fold(spelling(each)) for each in text.drop_nulls().unique()})
        return keys.replace([word for word in cells.NA_WORDS if word != "none"], None)  # as in none, mild and severe

    @cached_property
    def classes(self) -> list[str]:
        """The distinct keys, or none if the column is a measure or an id."""
        found = [] if self.has_fractions else self.keys.drop_nulls().unique().sort().to_list()
        return found if len(found) <= max(2, 0.8 * self.keys.count()) else []

    @property
    def obvious_pair(self) -> tuple[str, str] | None:
        """The negative and the positive class, where everyone would agree on them."""
        return next((pair for pair in OBVIOUS if set(self.classes) == set(pair)), None)

    def spelt(self, key: str) -> str:
        return key if self.numbers is not None else spelling(self.cells.filter(self.keys == key)[0])

    def agreement(self, other: "Profile") -> float:
        return float((self.keys == other.keys).drop_nulls().to_numpy().mean()) if self.overlaps(other) else 0.0

    def overlaps(self, other: "Profile") -> bool:
        return bool((self.keys.is_not_null() & other.keys.is_not_null()).any())

    def speaks_in(self, other: "Profile") -> bool:
        """Whether most of its values are classes of the other, and it is no count that merely starts at 0."""
        if self.has_fractions or not other.classes or not self.keys.count():
            return False
        foreign = self.keys.drop_nulls().is_in(other.classes).not_()
        return bool(foreign.sum() <= len(foreign) * (0.5 if self.numbers is None else 0.05))

    def settles(self, other: "Profile") -> bool:
        """Whether each of its values goes with one value of the other."""
        pairs = pl.DataFrame({"own": self.keys, "other": other.keys}).drop_nulls()
        return pairs.n_unique() == pairs["own"].n_unique()


@dataclass(frozen=True)
class Separation:
    """How well numbers set one class apart from the rest."""

    auc: float
    z: float

    @property
    def rises(self) -> bool:
        return self.z > _CLEARLY

    @property
    def falls(self) -> bool:
        return self.z < -_CLEARLY


def separation(numbers: Numbers | None, column: Profile, key: str) -> Separation:
    """The Mann-Whitney test, on the rows that have both values."""
    if numbers is None:
        return Separation(0.5, 0.0)
    rows = pl.DataFrame({"x": pl.Series(numbers, nan_to_null=True), "hit": column.keys == key}).drop_nulls()
    hits = int(rows["hit"].sum())
    pairs = hits * (rows.height - hits)
    if not pairs:
        return Separation(0.5, 0.0)
    auc = (float(rows["x"].rank().filter(rows["hit"]).sum()) - hits * (hits + 1) / 2) / pairs
    return Separation(auc, (auc - 0.5) / ((rows.height + 1) / 12 / pairs) ** 0.5)


def profiles(source: Source, named: Sequence[str]) -> dict[str, Profile]:
    """The columns by name, with the parts of nested ones in their place, and again under the user's `named`."""
    if not source.columns:
        raise PolarevalError("The table has no columns.")
    rows = _sample(source)
    series = []
    for column in rows:
        parts = parts_of(column.name, column.drop_nulls().head(50))
        if column.dtype == pl.String and column.head(50).str.contains(r"^\[ *['\"]").any():
            parts = []  # tags
        is_tags = column.dtype == pl.List(pl.String)
        if not parts and not column.dtype.is_nested() and column.dtype not in (pl.Object, pl.Binary):
            series.append(column)
        elif is_tags:
            series.append(column.list.sort().list.join(","))
        elif len(parts) <= _MOST_PARTS:
            series.extend(column.to_frame().select(p.value(pl.first(), column.dtype).alias(p.name) for p in parts))
    texts = (column.head(200).drop_nulls() for column in series if column.dtype == pl.String)
    mark = cells.decimal_mark(cell for column in texts for cell in column)
    found = {each.name: Profile(each.name, place, each, _numbers(each, mark)) for place, each in enumerate(series)}
    known = list(found)
    for name in named:  # a whole vector goes by its last element
        elements = [each for each in known if each.startswith((f"{name}[", f"{name}."))]
        found[name] = found[elements[-1] if elements and name not in known else known[position(name, known)]]
    return found


def _sample(source: Source) -> pl.DataFrame:
    """Rows from all over the table, which may be sorted by its label."""
    try:
        rows = source.scan(dict.fromkeys(source.columns, "raw"))
    except PolarevalError:  # a name that stands twice, or in only some files, need not be one that matters
        if not (usable := [name for name in source.columns if _can_read(source, name)]):
            raise
        rows = source.scan(dict.fromkeys(usable, "raw"))
    height = rows.select(pl.len()).collect().item()
    if not height:
        raise PolarevalError("The table has no rows.")
    step = height // min(_MOST_ROWS, _MOST_CELLS // len(source.columns)) + 1
    return (rows if step == 1 else rows.filter(pl.row_index().hash() % step == 0)).collect()


def _can_read(source: Source, name: str) -> bool:
    try:
        source.scan({name: "raw"})
    except PolarevalError:
        return False
    return True


def _numbers(column: pl.Series, mark: cells.Mark | None) -> Numbers | None:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64).to_numpy()
    if column.dtype != pl.String:
        return None
    text = column.to_frame("cells")
    for evidence, least in ((text.head(20), 0.5), (text, 0.98)):  # words give themselves away in the first rows
        reading = cells.first_fit(cells.numbers(pl.col("cells"), evidence, mark), evidence)
        fitting = evidence.select(reading.fits.mean()).item() or 0
        if fitting < least:
            return None
    # A few bad cells do not hide a score; evaluating it will name them. Among whole numbers they may be a class.
    numbers = text.select(reading.value).to_series()
    return numbers.to_numpy() if fitting == 1 or (numbers % 1 > 0).any() else None
