"""The metrics as Polars expressions, for your own `select`, `group_by().agg` and lazy queries.

Every metric's name is a function here: `f1(label, prediction)`, `roc_auc(label, score)` and so on.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from polareval.analysis.results import wide_form
from polareval.engine import registry
from polareval.engine.measure import measure
from polareval.engine.metric import AnyMetric, Metric, ScoreMetric
from polareval.engine.native import native
from polareval.engine.view import NumberedView
from polareval.errors import PolarevalError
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
) -> pl.Expr:
    """Any metric, your own included, as an aggregation that is null where it is undefined.

    `answer` is the predicted class for a count metric, and the score for any other.
    """
    found = registry.resolve(name)
    if missing not in ("raise", "drop"):
        raise PolarevalError(f'missing must be "raise" or "drop", not "{missing}".')
    given = {"label": label, "answer": answer} | ({} if weight is None else {"weight": weight})
    columns = {role: _column(column) for role, column in given.items()}
    if isinstance(found, Metric) and found.averages is None:
        return pl.pipe_with_dtype(list(columns.values()), partial(native, found, positive, missing == "drop")).alias(
            found.name
        )
    run = partial(_through_the_engine, found, positive, missing, list(columns))
    lists = [pl.repeat(c, pl.len()).implode() if c.meta.is_literal() else c.implode() for c in columns.values()]
    return pl.map_batches(lists, run, return_dtype=pl.Float64, is_elementwise=True).alias(found.name)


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


def _through_the_engine(
    wanted: AnyMetric, positive: object, missing: Missing, names: list[str], lists: Sequence[pl.Series]
) -> pl.Series:
    """Polars hands over all groups at once, as lists, and they are evaluated as one grouped table."""
    lengths = lists[0].list.len().to_numpy()
    values = np.full(len(lengths), np.nan)
    if lengths.any():
        group = pl.Series("group", np.repeat(np.arange(len(lengths), dtype=np.uint32), lengths)).set_sorted()
        columns = [column.explode(empty_as_null=False).alias(name) for name, column in zip(names, lists, strict=True)]
        counted = isinstance(wanted, Metric)
        roles = Roles(
            label="label",
            score=None if counted else "answer",
            prediction="answer" if counted else None,
            positive=positive,
            weight="weight" if "weight" in names else None,
            segments="group",
            missing=missing,
        )
        table = check(pl.DataFrame([group, *columns]), roles, FileOptions())
        if isinstance(wanted, ScoreMetric) and wanted.per_class and len(lengths) > 1:
            view = NumberedView(table, table.models[0], table.rows.column("group"), len(lengths))
            values = measure(view, [wanted], None)[0].value
        else:
            found = wide_form(table, wanted, "group" if len(lengths) > 1 else None)
            values[found["group"].to_numpy() if len(lengths) > 1 else 0] = found[wanted.name].to_numpy().squeeze()
    return pl.Series(values, nan_to_null=True)
