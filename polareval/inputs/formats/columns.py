"""Type whole columns of text: choose a reading from the first rows, then check it on all of them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from polareval.errors import PolarevalError, listing
from polareval.inputs.formats import cells, dates
from polareval.inputs.formats.cells import Mark, Reading
from polareval.inputs.formats.header import folded, position

# An "id" is a key whose every spelling counts. A "raw" column is left as it is stored.
Kind = Literal["number", "label", "time", "key", "id", "raw"]
Dtypes = Mapping[str, type[pl.DataType]]

EVIDENCE_ROWS = 2_000
_ROW, _FITS = "row", "fits"


@dataclass(frozen=True)
class Column:
    """A column in use. In our own queries it goes by `alias`, since Polars takes some names for patterns."""

    name: str
    kind: Kind
    alias: str


def aliased(kinds: Mapping[str, Kind]) -> list[Column]:
    return [Column(name, kind, f"column {at}") for at, (name, kind) in enumerate(kinds.items())]


def renamed(frame: pl.LazyFrame, names: Iterable[str]) -> pl.LazyFrame:
    """The frame's first columns under these names."""
    return frame.select(pl.nth(at).alias(name) for at, name in enumerate(names))


def positions(
    columns: list[Column],
    names: list[str],
    file: str,
    in_any_file: list[str],
    are_copies: Callable[[int, int], bool] | None = None,
) -> dict[str, int]:
    """Where a file with these names has each column, by alias."""
    found, known = {}, set(map(folded, names))
    for column in columns:
        if folded(column.name) not in known:
            position(column.name, in_any_file)
            raise PolarevalError(f'{file} has no column "{column.name}", though other files have it.')
        found[column.alias] = position(column.name, names, are_copies)
    return found


@dataclass(frozen=True)
class TextColumns:
    """Columns of text, and what it takes to type them."""

    columns: list[Column]
    cells: Callable[[Dtypes], pl.LazyFrame]
    """The columns by alias, as text or in the given dtypes. A cell that is not of its dtype raises."""
    place: Callable[[int], str]
    """Where a row is, in the user's terms."""
    date_format: str | None
    mark: Mark | None
    scattered: bool = False
    """Whether the rows come in many small batches, each of which would pay for a call into Python."""
    warnings: list[str] = field(default_factory=list)

    def read(self) -> pl.DataFrame:
        """The typed columns, in one pass unless late cells speak against the first ones."""
        return self._settle(in_memory=True, use_parser=True)[0].drop(_FITS)

    def scan(self) -> pl.LazyFrame:
        """The typed columns, after a pass that checks them in bounded memory."""
        _, values, native = self._settle(in_memory=False, use_parser=True)
        return self.cells(native).select(values)

    def expressions(self) -> list[pl.Expr]:
        """What types the text, after a pass that checks it in bounded memory."""
        return self._settle(in_memory=False, use_parser=False)[1]

    def _settle(self, *, in_memory: bool, use_parser: bool) -> tuple[pl.DataFrame, list[pl.Expr], Dtypes]:
        text = self.cells({})
        if not in_memory and all(column.kind == "raw" for column in self.columns):
            return pl.DataFrame(), [pl.col(column.alias) for column in self.columns], {}
        evidence = text.head(EVIDENCE_ROWS).collect().with_row_index(_ROW)
        undated: set[str] = set()
        while True:
            readings = {each.alias: self._choose(each, evidence, undated) for each in self.columns}
            native = {alias: each.native for alias, each in readings.items() if each.native and use_parser}
            checks = [each.fits for alias, each in readings.items() if alias not in native]
            fits = pl.all_horizontal(True, *checks).alias(_FITS)
            values = [self._value(each, readings[each.alias], native) for each in self.columns]
            kept = [*values, fits] if in_memory else [*(value.null_count() for value in values), fits.all()]
            try:
                found = self.cells(native)
                found = found.collect().rechunk().lazy() if in_memory and self.scattered else found
                result = found.select(kept).collect()
            except (pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError):
                if not native:
                    raise
                use_parser = False
                continue
            if not result[_FITS].all():
                against = text.with_row_index(_ROW).filter(~fits).head(EVIDENCE_ROWS).collect()
                evidence = pl.concat([evidence, against])
            elif doubted := self._doubted_keys(readings, evidence):
                undated |= doubted
            else:
                for at, column in enumerate(self.columns):
                    if merged := self._merged(column, readings[column.alias], result.lazy() if in_memory else None):
                        values[at] = values[at].replace(merged)
                        result = result.with_columns(pl.col(column.alias).replace(merged)) if in_memory else result
                return result, values, native

    def _merged(self, column: Column, reading: Reading, typed: pl.LazyFrame | None) -> dict[str, str]:
        """The commonest spelling of each key that is written in several. Other likenesses bring a warning."""
        if column.kind != "key":
            return {}
        merged = {}
        if spellings := cells.spellings(reading.levels):
            keys = self.cells({}).select(reading.value) if typed is None else typed
            rows = dict(keys.group_by(column.alias).len().collect().rows())
            merged = {text: max(group, key=lambda each: rows.get(each, 0)) for group in spellings for text in group}
        if alike := cells.lookalikes({merged.get(level, level) for level in reading.levels}):
            self.warnings.append(
                f'Column "{column.name}" has values that look alike, such as {listing(alike[0])}. '
                "Each spelling is a group of its own."
            )
        return merged

    def _choose(self, column: Column, evidence: pl.DataFrame, undated: set[str]) -> Reading:
        cell = pl.col(column.alias)
        match column.kind:
            case "number":
                readings = cells.numbers(cell, evidence, self.mark)
            case "label":
                readings = cells.labels(cell, evidence, self.mark)
            case "time":
                readings = dates.times(cell, evidence, self.date_format)
            case "raw":
                return Reading(cell, pl.lit(True))
            case "key" | "id":
                dated = () if column.alias in undated else dates.dated_keys(cell, evidence, self.date_format)
                readings = cells.keys(cell, evidence, self.mark, dated)
        reading = cells.first_fit(readings, evidence)
        if not cells.holds(reading.fits, evidence):
            raise self._error(column, evidence.filter(~reading.fits), reading.fault)
        return reading

    @staticmethod
    def _value(column: Column, reading: Reading, native: Dtypes) -> pl.Expr:
        value = pl.col(column.alias) if column.alias in native else reading.value
        return (value.fill_nan(None) if column.kind == "number" else value).alias(column.alias)

    def _doubted_keys(self, readings: dict[str, Reading], evidence: pl.DataFrame) -> set[str]:
        """Doubt that outlasts the whole column is an error, except in a key, which can stay text."""
        doubted = set()
        for column in self.columns:
            reading = readings[column.alias]
            if reading.doubt is not None:
                if column.kind not in ("key", "id"):
                    raise self._error(column, evidence.filter(reading.doubt), reading.fault)
                doubted.add(column.alias)
        return doubted

    def _error(self, column: Column, rows: pl.DataFrame, fault: str) -> PolarevalError:
        row, text = rows.select(_ROW, column.alias).sort(_ROW).row(0)
        shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:60]) + "…" * (len(text) > 60)
        return PolarevalError(f'{self.place(row)}, column "{column.name}": "{shown}" {fault}')
