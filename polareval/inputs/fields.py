"""A column in one role, and the one pass that finds its gaps, its range and its faults."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.rows import Rows
from polareval.inputs.survey import distinct, totals

Survey: TypeAlias = list[dict[str, Any]]
MOST_MODELS = 1_000
# Variances rest on the fourth powers of weights, and counts are added up as floats.
_LARGEST_WEIGHT, _MOST_ROWS = 1e50, 2**53


@dataclass(eq=False)
class Field:
    name: str
    role: str
    values: pl.Expr
    dtype: pl.DataType
    gaps: int = 0
    place: int = 0  # among the survey's columns
    missing_words: Sequence[str] = ()

    @property
    def missing(self) -> pl.Expr:
        if self.dtype.is_float():
            return self.values.is_nan().fill_null(True)
        return (
            self.values.is_null() | self.values.is_in(self.missing_words)
            if self.missing_words
            else self.values.is_null()
        )

    def ends(self, survey: Survey) -> list[Any]:
        """Its least and greatest value for each model, ascending."""
        ends = {row[f"{end}_{self.place}"] for row in survey for end in ("min", "max")}
        return sorted(end for end in ends if end is not None and end == end)

    @property
    def ordered(self) -> bool:
        return self.role != "cluster" and (self.dtype.is_numeric() or self.dtype == pl.Boolean)


def field_of(name: str, role: str, values: pl.Expr, dtype: pl.DataType) -> Field:
    """The column in the dtype that its role needs."""
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        raise PolarevalError(f'"{name}" holds values of type {dtype}, which cannot be a {role}.')
    if role in ("score", "weight", "count") and dtype not in (pl.Float32, pl.Float64):
        values, dtype = values.cast(pl.Float64), pl.Float64()
    elif role in ("label", "prediction") and not (dtype.is_integer() or dtype in (pl.Boolean, pl.Float64, pl.Enum)):
        values, dtype = values.cast(pl.String), pl.String()
    return Field(name, role, values, dtype)


def surveyed(
    rows: Rows,
    fields: Sequence[Field],
    distributions: Sequence[Sequence[Field]],
    naming: Field | None,
    present: pl.Expr,
    size: pl.Expr,
) -> Survey:
    """A row for each model of long data, or one for wide: its size, and each field's gaps and range.

    `distributions` are fields that should add up to 1; `max_miss_<i>` is how far they get from it.
    """
    for i, field in enumerate(fields):
        field.place = i
    sums = {}
    for i, parts in enumerate(distributions):
        if len(parts) > 1:
            total = pl.sum_horizontal((field.values for field in parts), ignore_nulls=False)
            sums[f"max_miss_{i}"] = (total - 1).abs().max()
    if rows.few and naming is None and present.meta.is_literal():
        survey = [_at_hand(rows, fields) | (totals(rows, present, {}, sums).row(0, named=True) if sums else {})]
    else:
        sums |= {"rows": pl.len().cast(pl.Int64), "n": size}
        for i, field in enumerate(fields):
            sums[f"gaps_{i}"] = field.missing.sum().cast(pl.Int64)
            if field.ordered:
                sums |= {f"min_{i}": field.values.min(), f"max_{i}": field.values.max()}
        found = totals(rows, present, {"model": naming.values} if naming else {}, sums)
        if naming and found.height > MOST_MODELS:
            raise PolarevalError(
                f'"{naming.name}" holds {found.height:,} different values, so it looks like an id, not a model name.'
            )
        survey = (found.sort("model") if naming else found).to_dicts()
    if not sum(row["rows"] for row in survey):
        raise PolarevalError("The table has no rows.")
    for field in fields:
        field.gaps = sum(row[f"gaps_{field.place}"] for row in survey)
        if field.role in ("weight", "count"):
            _check_amounts(rows, field, survey, present)
    if naming:
        naming.gaps = sum(row["rows"] for row in survey if row["model"] is None)
    return survey


def _at_hand(rows: Rows, fields: Sequence[Field]) -> dict[str, Any]:
    """The same from held columns themselves, which on a small table takes a tenth of the time of a query."""
    found: dict[str, Any] = {"rows": rows.height, "n": rows.height}
    for field, column in zip(fields, rows.values([field.values for field in fields]), strict=True):
        found[f"gaps_{field.place}"] = column.null_count()
        if field.dtype.is_float() and math.isnan(column.sum()):
            found[f"gaps_{field.place}"] += column.is_nan().sum()
        if field.ordered:
            found |= {f"min_{field.place}": column.min(), f"max_{field.place}": column.max()}
    return found


def _check_amounts(rows: Rows, field: Field, survey: Survey, present: pl.Expr) -> None:
    ends, wrong = field.ends(survey), (field.values < 0) | field.values.is_infinite()
    if field.role == "count":
        wrong |= field.values != field.values.floor()
    doubtful = field.role == "count" or (ends and (ends[0] < 0 or math.isinf(ends[-1])))
    if doubtful and (number := totals(rows, present, {}, {"wrong": wrong.sum().cast(pl.Int64)}).item()):
        fault = "negative or infinite" if field.role == "weight" else "negative or not a whole number"
        raise PolarevalError(f'The {field.role} "{field.name}" is {fault} in {in_rows(number)}.')
    if field.role == "count" and sum(row["n"] for row in survey) > _MOST_ROWS:
        raise PolarevalError(f'The count "{field.name}" adds up to over 2^53 rows, too many to count exactly.')
    if ends and ends[-1] and not 1 / _LARGEST_WEIGHT < ends[-1] < _LARGEST_WEIGHT:
        raise PolarevalError(
            f'The largest weight in "{field.name}" is {ends[-1]:.3g}, too far from 1 to compute with. '
            "Divide the weights by it, which changes no rate and no interval."
        )


def values_of(rows: Rows, field: Field, survey: Survey, present: pl.Expr) -> dict[Any, int]:
    """A label's or prediction's distinct values, with their numbers of rows where a pass was needed."""
    if field.ordered and not field.dtype.is_float():
        ends = field.ends(survey)
        if not ends or ends[-1] - ends[0] <= 1:  # nothing fits between, so another pass would find no more
            return dict.fromkeys(ends, 1)
    return distinct(rows, field.values, present, field.name, field.role)


def refuse_gaps(fields: Iterable[Field]) -> None:
    for field in fields:
        if field.gaps:
            raise PolarevalError(
                f'The {field.role} "{field.name}" is missing in {in_rows(field.gaps)}. '
                'Mend them, or leave them out with missing="drop" (--missing drop).'
            )


def in_rows(number: int) -> str:
    return f"{number:,} row{'s' * (number != 1)}"
