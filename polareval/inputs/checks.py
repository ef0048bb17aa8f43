"""Check a table against its roles, and give the table that the engine can trust."""

import logging
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.labels import Classes, find_classes
from polareval.inputs.roles import Column, Output, Roles, as_list, name_of
from polareval.inputs.rows import Rows
from polareval.inputs.sources import FileOptions, open_source
from polareval.inputs.survey import as_counts, distinct, extremes, totals
from polareval.inputs.table import Model, Table

log = logging.getLogger(__name__)

MOST_MODELS = 1_000
# Exports round their probabilities, so a row's sum may miss 1 by this much.
_SUM_TOLERANCE = 0.06
_EVERYTHING = pl.lit(True)


@dataclass(eq=False)
class _Field:
    """A column in one role, with what the survey found in it."""

    name: str
    role: str
    values: pl.Expr
    dtype: pl.DataType
    missing: pl.Expr
    gaps: int = 0
    found: pl.DataFrame | None = None  # the distinct values of a label or prediction


def check(data: object, roles: Roles, options: FileOptions) -> Table:
    log.info("Reading and checking the rows")
    if type(data).__module__.startswith("pyspark."):
        from polareval.inputs.frames.spark import SparkRows

        return check_rows(SparkRows(data, roles.kinds()), replace(roles, approximate=True), None)
    source = open_source(data, list(roles.kinds()), options)
    return check_rows(Rows(source, roles.kinds(), hold=not source.large), roles, source.name)


def check_rows(rows: Rows, roles: Roles, source_name: str | None) -> Table:
    label = _field(rows, roles.label, "label")
    weight = None if roles.weight is None else _field(rows, roles.weight, "weight")
    count = None if roles.count is None else _field(rows, roles.count, "count")
    naming = None if roles.model is None else _field(rows, roles.model, "model name")
    shared = [field for field in (label, weight, count) if field]
    numbers = {
        name: [_field(rows, column, "score") for column in output.numbers] for name, output in roles.outputs.items()
    }
    guesses = {
        name: _field(rows, output.prediction, "prediction")
        for name, output in roles.outputs.items()
        if output.prediction is not None
    }
    fields = [*shared, *(field for group in numbers.values() for field in group), *guesses.values()]
    present = _EVERYTHING if count is None else count.values.ne_missing(0)
    size = pl.len().cast(pl.Int64) if count is None else count.values.fill_nan(None).cast(pl.Float64).sum()
    _check_time(rows, roles)

    survey = _survey(rows, fields, list(numbers.values()), naming, present, size)
    for field in (label, *guesses.values()):
        field.found = _distinct(rows, field, survey, fields.index(field), present)
    classes = _classes(roles, label, guesses.values())
    for field in (label, *guesses.values()):
        _note_missing_words(field, classes)
    if naming:
        naming.gaps = int(survey.filter(pl.col("model").is_null())["rows"].sum())
    if roles.missing == "raise":
        _refuse_gaps([*fields, *as_list(naming)])

    actual, *predictions = rows.derive([_encoded(field, classes) for field in (label, *guesses.values())])
    predicted = dict(zip(guesses, predictions, strict=True))
    models = []
    for place, (name, output) in enumerate(roles.outputs.items()):
        own = [*shared, *numbers[name], *as_list(guesses.get(name))]
        complete = reduce(operator.and_, [~field.missing for field in own if field.gaps], present)
        kept = survey.with_columns(max_weight=f"max_{fields.index(weight)}") if weight else survey
        if any(field.gaps for field in own):
            sums = {"n": size} | ({"max_weight": weight.values.max()} if weight else {})
            kept = totals(rows, complete, {"model": naming.values} if naming else {}, sums)
        remaining = {row.get("model"): row for row in kept.iter_rows(named=True)}
        template = _model(rows, name, output, numbers[name], predicted.get(name), classes)
        for found in survey.iter_rows(named=True):
            key = found.get("model")
            if naming and key is None:
                continue
            why = _not_probabilities(found, [fields.index(field) for field in numbers[name]], place)
            left = int(remaining[key]["n"]) if key in remaining else 0
            if not left or (weight and not remaining[key]["max_weight"]):
                cause = "every weight is 0" if left else "every row has a missing value"
                raise PolarevalError(f'No rows are left to judge "{key if naming else name}" on: {cause}.')
            models.append(
                replace(
                    template,
                    name=str(key) if naming else name,
                    threshold=0.5 if template.prediction is None and not why else None,
                    not_probabilities=why,
                    keep=complete & naming.values.eq_missing(key) if naming else complete,
                    rows=left,
                    dropped=int(found["n"]) - left,
                )
            )
    if not models:
        raise PolarevalError(f'No rows are left: "{roles.model}" names no model in any of them.')

    unnamed = [f"{naming.gaps:,} rows name no model and were left out."] if naming and naming.gaps else []
    table = Table(
        rows=rows,
        models=tuple(models),
        classes=classes.names,
        positive=None if classes.positive is None else classes.names[classes.positive],
        actual=actual,
        row_weight=weight.values.cast(pl.Float64) if weight else None,
        row_count=count.values.cast(pl.Int64, strict=False) if count else None,
        label=label.name,
        model=roles.model,
        fold=roles.fold,
        segments=tuple(dict.fromkeys(as_list(roles.segments))),
        time=roles.time,
        every=roles.every,
        weight=weight.name if weight else None,
        count=count.name if count else None,
        id=roles.id,
        confidence=roles.confidence,
        approximate=roles.approximate,
        source_name=source_name,
        notes=(*classes.notes, *unnamed),
    )
    return table if roles.threshold is None else table.with_threshold(roles.threshold)


def _field(rows: Rows, column: Column, role: str) -> _Field:
    values = rows.column(column)
    if isinstance(column, pl.Expr):
        (values,) = rows.derive([values])  # so that it sees all rows, whichever are later left out
    dtype = rows.dtype(values)
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        raise PolarevalError(f'"{name_of(column)}" holds values of type {dtype}, which cannot be a {role}.')
    if role in ("score", "weight", "count") and dtype not in (pl.Float32, pl.Float64):
        values, dtype = values.cast(pl.Float64), pl.Float64()
    elif role in ("label", "prediction") and not (dtype.is_integer() or dtype in (pl.Boolean, pl.Float64, pl.Enum)):
        values, dtype = values.cast(pl.String), pl.String()
    missing = values.is_nan().fill_null(True) if dtype.is_float() else values.is_null()
    return _Field(name_of(column), role, values, dtype, missing)


def _check_time(rows: Rows, roles: Roles) -> None:
    if roles.time is None or roles.every is None:
        return
    if not re.fullmatch(r"[1-9]\d*(m|h|d|w|mo|q|y)", str(roles.every)):
        raise PolarevalError(f'every must be a period such as "1d", "1w" or "1mo", not "{roles.every}".')
    dtype = rows.dtype(rows.column(roles.time))
    if dtype == pl.Date and roles.every.endswith(("h", "m")):
        raise PolarevalError(f'"{roles.time}" holds whole days, so it cannot be cut into periods of {roles.every}.')
    if dtype not in (pl.Date, pl.Datetime):
        raise PolarevalError(
            f'"{roles.time}" holds no dates, so it cannot be cut into periods of {roles.every}. '
            'If these are dates, give their form, such as date_format="%Y%m" (--date-format).'
        )


def _survey(
    rows: Rows,
    fields: Sequence[_Field],
    outputs: Sequence[Sequence[_Field]],
    naming: _Field | None,
    present: pl.Expr,
    size: pl.Expr,
) -> pl.DataFrame:
    """A row for each model of long data, or one for wide: its size, and each field's gaps and range."""
    sums = {"rows": pl.len().cast(pl.Int64), "n": size}
    sums |= extremes([field.values if _ordered(field) else pl.lit(0) for field in fields])
    for i, field in enumerate(fields):
        sums[f"gaps_{i}"] = field.missing.sum().cast(pl.Int64)
        if field.role in ("weight", "count"):
            wrong = (field.values < 0) | field.values.is_infinite()
            if field.role == "count":
                wrong |= field.values != field.values.floor()
            sums[f"wrong_{i}"] = wrong.sum().cast(pl.Int64)
    for place, output in enumerate(outputs):
        if len(output) > 1:
            total = pl.sum_horizontal((field.values for field in output), ignore_nulls=False)
            sums[f"max_miss_{place}"] = (total - 1).abs().max()
    survey = totals(rows, present, {"model": naming.values} if naming else {}, sums)
    if not survey["rows"].sum():
        raise PolarevalError("The table has no rows.")
    if naming and survey.height > MOST_MODELS:
        raise PolarevalError(
            f'"{naming.name}" holds {survey.height:,} different values, so it looks like an id, not a model name.'
        )
    for i, field in enumerate(fields):
        field.gaps = int(survey[f"gaps_{i}"].sum())
        if f"wrong_{i}" in sums and (wrong_rows := int(survey[f"wrong_{i}"].sum())):
            fault = "negative or infinite" if field.role == "weight" else "negative or not a whole number"
            raise PolarevalError(f'The {field.role} "{field.name}" is {fault} in {_rows(wrong_rows)}.')
    return survey.sort("model") if naming else survey


def _ordered(field: _Field) -> bool:
    return field.dtype.is_numeric() or field.dtype == pl.Boolean


def _distinct(rows: Rows, field: _Field, survey: pl.DataFrame, place: int, present: pl.Expr) -> pl.DataFrame:
    if _ordered(field) and not field.dtype.is_float():
        ends = {*survey[f"min_{place}"], *survey[f"max_{place}"]} - {None}
        if not ends or max(ends) - min(ends) <= 1:  # nothing fits between, so another pass would find no more
            return pl.DataFrame({"value": pl.Series(sorted(ends)).cast(field.dtype), "n": [1] * len(ends)})
    return distinct(rows, field.values, present, field.name, field.role)


def _values(field: _Field) -> pl.DataFrame:
    assert field.found is not None
    return field.found


def _classes(roles: Roles, label: _Field, guesses: Iterable[_Field]) -> Classes:
    levels = label.dtype.categories.to_list() if isinstance(label.dtype, pl.Enum) else []
    return find_classes(
        label.name,
        as_counts(_values(label)),
        {field.name: as_counts(_values(field)) for field in guesses},
        [output.probabilities for output in roles.outputs.values() if output.probabilities],
        positive=roles.positive,
        scored=roles.score is not None,
        exact_case=len({level.casefold() for level in levels}) < len(levels),
    )


def _note_missing_words(field: _Field, classes: Classes) -> None:
    """Count blanks and words such as NA among the gaps of a text column."""
    if field.dtype in (pl.String, pl.Enum):
        words = {
            word: n for word, n in as_counts(_values(field)).items() if word is not None and classes.code(word) is None
        }
        if words:
            field.missing |= field.values.is_in(list(words))
            field.gaps += sum(words.values())


def _refuse_gaps(fields: Iterable[_Field]) -> None:
    for field in fields:
        if field.gaps:
            raise PolarevalError(
                f'The {field.role} "{field.name}" is missing in {_rows(field.gaps)}. '
                'Mend them, or leave them out with missing="drop" (--missing drop).'
            )


def _encoded(field: _Field, classes: Classes) -> pl.Expr:
    return classes.encode(field.values, _values(field)["value"].drop_nulls())


def _model(
    rows: Rows,
    name: str,
    output: Output,
    numbers: Sequence[_Field],
    prediction: pl.Expr | None,
    classes: Classes,
) -> Model:
    """What a set of columns says, before it is known which rows and thresholds apply."""
    score = numbers[0].values if output.score is not None else None
    by_class: tuple[pl.Expr, ...] = ()
    if output.probabilities:
        given = {classes.code(key): field.values for key, field in zip(output.probabilities, numbers, strict=True)}
        nothing = numbers[0].values.clip(0, 0)
        by_class = tuple(given.get(code, nothing) for code in range(len(classes.names)))
        if prediction is None:  # a tie goes to the first class, or in a binary problem to the positive
            largest = pl.concat_arr(by_class).arr.arg_max().cast(pl.UInt16)
            (prediction,) = rows.derive([by_class[1] >= by_class[0] if classes.binary else largest])
        if classes.binary:
            score, by_class = by_class[1], ()
    return Model(name, score, by_class, prediction, None, None, _EVERYTHING, 0, 0)


def _not_probabilities(found: dict[str, Any], places: Sequence[int], output: int) -> str | None:
    if not places:
        return "the model gives no scores"
    if any((found[f"min_{i}"] or 0) < 0 or (found[f"max_{i}"] or 0) > 1 for i in places):
        return "scores lie outside 0..1, so they are not probabilities"
    if (found.get(f"max_miss_{output}") or 0) > _SUM_TOLERANCE + 0.005 * min(len(places), 40):
        return "the probabilities of a row do not add up to 1"
    return None


def _rows(number: int) -> str:
    return f"{number:,} row{'s' * (number != 1)}"
