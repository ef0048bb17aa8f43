"""The metrics as Polars expressions, for your own `select`, `group_by().agg` and lazy queries.

Every metric's name is a function here: `f1(label, prediction)`, `roc_auc(label, score)` and so on.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from polareval.analysis.grouping import grouping
from polareval.engine.measure import measure
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric
from polareval.engine.metrics.counts import CountMetric
from polareval.engine.metrics.formulas import Counts
from polareval.errors import PolarevalError, listing
from polareval.inputs.checks import check
from polareval.inputs.roles import Column, Roles
from polareval.inputs.sources import FileOptions

Missing = Literal["raise", "drop"]


def metric(
    name: registry.Name,
    label: Column,
    answer: Column,
    *,
    positive: object = None,
    weight: Column | None = None,
    missing: Missing = "raise",
    classes: Sequence[Any] | None = None,
) -> pl.Expr:
    """Any metric, your own included, as an aggregation that is null where it is undefined.

    `answer` is the score for a metric that needs scores, and the predicted class for any other.
    """
    found = registry.resolve(name)
    if isinstance(found, CountMetric) and found.reads_threshold:
        raise PolarevalError(
            f'"{found.name}" needs its threshold, as in metric("{found.name}@threshold=0.1", label, score).'
        )
    roles = Roles(
        label="label",
        score="answer" if found.needs_scores else None,
        prediction=None if found.needs_scores else "answer",
        positive=positive,
        weight=None if weight is None else "weight",
        segments="group",
        missing=missing,
        classes=classes,
    )
    columns = [_column(column) for column in (label, answer, weight) if column is not None]
    return pl.pipe_with_dtype(columns, partial(_aggregation, found, roles)).alias(found.name)


def __getattr__(name: str) -> Callable[..., pl.Expr]:
    try:
        found = registry.resolve(name)
    except PolarevalError as error:
        raise AttributeError(str(error)) from None

    def function(label: Column, *answer: Column, **options: object) -> pl.Expr:
        named = [options.pop(role) for role in ("prediction", "score") if role in options]
        return metric(found, label, *answer, *named, **options)  # type: ignore[arg-type]

    function.__name__, function.__doc__ = name, f"{found.definition} The arguments are those of `metric`."
    return function


def __dir__() -> list[str]:
    return ["metric", *filter(str.isidentifier, [*registry.REGISTRY, *registry.ALIASES])]


def _column(column: Column) -> pl.Expr:
    if isinstance(column, pl.Expr):
        return column
    return pl.col(f"^{pl.escape_regex(column)}$" if column.startswith(("^", "*")) else column)


def _aggregation(wanted: AnyMetric, roles: Roles, typed: Sequence[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
    """Flags need no rules to be read, and are counted natively. All other labels go through `evaluate`'s checks."""
    columns, dtypes = [column for column, _ in typed], [dtype for _, dtype in typed[:2]]
    flags = all(dtype == pl.Boolean or dtype.is_integer() for dtype in dtypes)
    if isinstance(wanted, CountMetric) and flags and roles.positive is None and roles.classes is None:
        any_classes = wanted.counts_matches or (wanted.pooling is not None and wanted.pooling.is_average)
        if not any_classes or (wanted.counts_matches and dtypes == [pl.Boolean, pl.Boolean]):
            return _native(wanted, columns, dtypes, roles.missing)
    lists = [pl.repeat(c, pl.len()).implode() if c.meta.is_literal() else c.implode() for c in columns]
    return pl.map_batches(lists, partial(_checked, wanted, roles), return_dtype=pl.Float64, is_elementwise=True)


def _native(
    wanted: CountMetric, columns: Sequence[pl.Expr], dtypes: Sequence[pl.DataType], missing: Missing
) -> pl.Expr:
    """For booleans, or integers that are all 0 and 1 or all -1 and 1."""
    weight = columns[2].cast(pl.Float64).fill_nan(None) if columns[2:] else None
    absent = pl.any_horizontal(column.is_null() for column in (*columns[:2], weight) if column is not None)
    faults = {'a value is missing: mend it, or pass missing="drop"': absent.any()} if missing == "raise" else {}
    if weight is not None:
        faults["a weight is negative or infinite"] = ((weight < 0) | weight.is_infinite()).any()
    if any(dtype != pl.Boolean for dtype in dtypes):
        numbers = [column.cast(pl.Int64) for column, dtype in zip(columns, dtypes, strict=False) if dtype != pl.Boolean]
        lowest = pl.min_horizontal(number.min() for number in numbers).clip(-1, 0)
        strange = pl.any_horizontal(((number != 1) & (number != lowest)).any() for number in numbers)
        faults["cannot tell which class is positive: pass positive="] = strange

    hit, guess = (c if dtype == pl.Boolean else c == 1 for c, dtype in zip(columns, dtypes, strict=False))
    cells = [hit & guess, ~hit & guess, hit & ~guess, ~hit & ~guess]
    if missing == "drop":
        cells = [cell & ~absent for cell in cells]
    totals = [(cell if weight is None else weight * cell).sum().cast(pl.Float64) for cell in cells]
    # A list binds each sum once, however often the formula names it, and still lets the query stream.
    counts = Counts.of_two(*(pl.element().get(i) for i in range(len(cells))))
    value = pl.concat_list(totals).list.agg(wanted.formula(counts).cast(pl.Float64).fill_nan(None))
    for message, fault in faults.items():
        # A native expression can fail only in a strict cast, whose error quotes the field's name.
        alarm = pl.struct(pl.when(fault).then(pl.lit("!")).alias(f"polareval: {message}")).struct[0]
        value += alarm.cast(pl.Float64).fill_null(0)
    return value


def _checked(wanted: AnyMetric, roles: Roles, lists: Sequence[pl.Series]) -> pl.Series:
    """Polars hands over all groups at once, as lists, and they are evaluated as one grouped table."""
    lengths = lists[0].list.len().to_numpy()
    values = np.full(len(lengths), np.nan)
    if lengths.any():
        group = pl.Series("group", np.repeat(np.arange(len(lengths), dtype=np.uint32), lengths)).set_sorted()
        named = zip(("label", "answer", "weight"), lists, strict=False)
        frame = pl.DataFrame([group, *(column.explode(empty_as_null=False).alias(name) for name, column in named)])
        table = check(frame, roles, FileOptions())
        if wanted.per_class and table.positive is None:
            raise PolarevalError(
                f"Cannot tell which class is positive among {listing(table.classes)}. "
                f'Pass positive=, or use an average such as "{wanted.name}_macro".'
            )
        (view,) = grouping(table, "group" if len(lengths) > 1 else None).views
        values[view.groups.to_series().to_numpy() if view.keys else slice(None)] = measure(view, [wanted], None)[
            0
        ].value
    return pl.Series(values, nan_to_null=True)
