"""Type whole columns of text: choose a reading from the first rows, then check it on all of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from polareval.errors import PolarevalError, listing
from polareval.inputs.formats import cells, dates
from polareval.inputs.formats.cells import Mark, Reading

Kind = Literal["number", "label", "time", "key"]
Dtypes = Mapping[str, type[pl.DataType]]

EVIDENCE_ROWS = 2_000
_ROW, _FITS = "row", "fits"


@dataclass(frozen=True)
class Column:
    """A column in use. In our own queries it goes by `alias`, since Polars takes some names for patterns."""

    name: str
    kind: Kind
    alias: str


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
                result = self.cells(native).select(kept).collect()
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
                self._note_lookalikes(readings)
                return result, values, native

    def _note_lookalikes(self, readings: dict[str, Reading]) -> None:
        """Such keys may be different things, as grades "a" and "A" are, so they are not merged."""
        for column in self.columns:
            if column.kind == "key" and (alike := cells.lookalikes(readings[column.alias].levels)):
                self.warnings.append(
                    f'Column "{column.name}" has values that look alike, such as {listing(alike[0])}. '
                    "Each spelling is a group of its own."
                )

    def _choose(self, column: Column, evidence: pl.DataFrame, undated: set[str]) -> Reading:
        cell = pl.col(column.alias)
        match column.kind:
            case "number":
                readings = cells.numbers(cell, evidence, self.mark)
            case "label":
                readings = cells.labels(cell, evidence, self.mark)
            case "time":
                readings = dates.times(cell, evidence, self.date_format)
            case "key":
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
                if column.kind != "key":
                    raise self._error(column, evidence.filter(reading.doubt), reading.fault)
                doubted.add(column.alias)
        return doubted

    def _error(self, column: Column, rows: pl.DataFrame, fault: str) -> PolarevalError:
        row, text = rows.select(_ROW, column.alias).sort(_ROW).row(0)
        shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:60]) + "…" * (len(text) > 60)
        return PolarevalError(f'{self.place(row)}, column "{column.name}": "{shown}" {fault}')
