"""A column in one role, and the one pass that finds its gaps, its range and its faults."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.rows import Rows
from polareval.inputs.survey import distinct, totals

MOST_MODELS = 1_000
# Variances rest on the fourth powers of weights, and counts are added up as floats.
_LARGEST_WEIGHT, _MOST_ROWS = 1e50, 2**53


@dataclass(eq=False)
class Field:
    name: str
    role: str
    values: pl.Expr
    dtype: pl.DataType
    missing: pl.Expr
    gaps: int = 0
    place: int = 0  # among the survey's columns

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
    missing = values.is_nan().fill_null(True) if dtype.is_float() else values.is_null()
    return Field(name, role, values, dtype, missing)


def surveyed(
    rows: Rows,
    fields: Sequence[Field],
    distributions: Sequence[Sequence[Field]],
    naming: Field | None,
    present: pl.Expr,
    size: pl.Expr,
) -> pl.DataFrame:
    """A row for each model of long data, or one for wide: its size, and each field's gaps and range.

    `distributions` are fields that should add up to 1; `max_miss_<i>` is how far they get from it.
    """
    sums = {"rows": pl.len().cast(pl.Int64), "n": size}
    for i, field in enumerate(fields):
        field.place = i
        sums[f"gaps_{i}"] = field.missing.sum().cast(pl.Int64)
        if field.ordered:
            sums |= {f"min_{i}": field.values.min(), f"max_{i}": field.values.max()}
        if field.role in ("weight", "count"):
            wrong = (field.values < 0) | field.values.is_infinite()
            if field.role == "count":
                wrong |= field.values != field.values.floor()
            sums[f"wrong_{i}"] = wrong.sum().cast(pl.Int64)
    for i, parts in enumerate(distributions):
        if len(parts) > 1:
            total = pl.sum_horizontal((field.values for field in parts), ignore_nulls=False)
            sums[f"max_miss_{i}"] = (total - 1).abs().max()
    survey = totals(rows, present, {"model": naming.values} if naming else {}, sums)
    if not survey["rows"].sum():
        raise PolarevalError("The table has no rows.")
    if naming and survey.height > MOST_MODELS:
        raise PolarevalError(
            f'"{naming.name}" holds {survey.height:,} different values, so it looks like an id, not a model name.'
        )
    for field in fields:
        field.gaps = int(survey[f"gaps_{field.place}"].sum())
        if field.role in ("weight", "count"):
            _check_amounts(field, survey)
    if naming:
        naming.gaps = int(survey.filter(pl.col("model").is_null())["rows"].sum())
    return survey.sort("model") if naming else survey


def _check_amounts(field: Field, survey: pl.DataFrame) -> None:
    if wrong := int(survey[f"wrong_{field.place}"].sum()):
        fault = "negative or infinite" if field.role == "weight" else "negative or not a whole number"
        raise PolarevalError(f'The {field.role} "{field.name}" is {fault} in {in_rows(wrong)}.')
    if field.role == "count" and sum(survey["n"]) > _MOST_ROWS:
        raise PolarevalError(f'The count "{field.name}" adds up to over 2^53 rows, too many to count exactly.')
    for largest in survey[f"max_{field.place}"].drop_nulls().drop_nans():
        if largest and not 1 / _LARGEST_WEIGHT < largest < _LARGEST_WEIGHT:
            raise PolarevalError(
                f'The largest weight in "{field.name}" is {largest:.3g}, too far from 1 to compute with. '
                "Divide the weights by it, which changes no rate and no interval."
            )


def values_of(rows: Rows, field: Field, survey: pl.DataFrame, present: pl.Expr) -> pl.DataFrame:
    """A label's or prediction's distinct values, with their numbers of rows where a pass was needed."""
    if field.ordered and not field.dtype.is_float():
        ends = {*survey[f"min_{field.place}"], *survey[f"max_{field.place}"]} - {None}
        if not ends or max(ends) - min(ends) <= 1:  # nothing fits between, so another pass would find no more
            return pl.DataFrame([pl.Series("value", sorted(ends), field.dtype), pl.Series("n", [1] * len(ends))])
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
