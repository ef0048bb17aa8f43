"""The rows behind the numbers. They never enter a report or an audit's output."""

from collections.abc import Mapping

import polars as pl

from polareval.engine.metrics.row import Row
from polareval.errors import NeedsRows, PolarevalError, listing
from polareval.inputs.table import Model, Table


def predictions(table: Table) -> pl.DataFrame:
    """The source's rows that some model is judged on, with all their columns."""
    table, columns = _with_all_columns(table)
    kept = table.rows.lazy.filter(pl.any_horizontal(model.keep for model in table.models))
    return table.rows.collect(kept.select(**columns))


def errors(table: Table, n: int = 20, model: str | None = None) -> pl.DataFrame:
    """Each model's most confident mistakes, or one model's. Without scores they come in the source's order."""
    _check_number(n)
    table, columns = _with_all_columns(table)
    frames = []
    for own in table.models if model is None else [table.find(model)]:
        if not own.decides:
            raise PolarevalError(
                f'"{own.name}" makes no mistakes until it has a threshold. Give threshold= (--threshold).'
            )
        added = {"model": pl.lit(own.name), "actual": _actual(table), "predicted": _predicted(table, own)}
        wrong = table.rows.lazy.filter(own.keep, added["actual"].ne_missing(added["predicted"]))
        frames.append(_top(table, wrong, columns, added | {"error": _error(table, own)}, n))
    return pl.concat(frames)


def disagreements(table: Table, first: str, second: str, n: int = 20) -> pl.DataFrame:
    """Where two models differ most: in probability, or else in their scores' ranks, or else in their answers."""
    _check_number(n)
    table, columns = _with_all_columns(table)
    one, other = table.find(first), table.find(second)
    if one is other:
        raise PolarevalError(f"Name two different models: there are {listing(m.name for m in table.models)}.")
    if table.model is not None and table.id is None:
        raise PolarevalError("The rows of long data are matched by their id. Name it with id= (--id).")
    values = [_comparable(table, model, one, other) for model in (one, other)]
    sides = [
        {f"__{side}{i}": value for i, value in enumerate(own)} | {f"__{side}": _predicted(table, model)}
        for side, model, own in zip("ab", (one, other), values, strict=True)
    ]
    rows = table.rows.lazy
    if table.model is None:
        rows = rows.filter(one.keep, other.keep).with_columns(**sides[0], **sides[1])
    else:
        keys = [table.rows.column(key) for key in (table.id, table.fold if table.cluster else None) if key]
        # An id that still repeats is matched in the order of the source.
        on = {f"__on{i}": key for i, key in enumerate([*keys, pl.int_range(pl.len()).over(keys)])}
        seconds = rows.filter(other.keep).select(**on, **sides[1], __score=other.score)
        rows = rows.filter(one.keep).with_columns(**on, **sides[0]).join(seconds, on=list(on), maintain_order="left")
    gaps = [(pl.col(f"__a{i}") - pl.col(f"__b{i}")).abs() for i in range(len(values[0]))]
    difference = pl.max_horizontal(gaps) if gaps else pl.col("__a").ne_missing(pl.col("__b")).cast(pl.Float64)
    added = {"actual": _actual(table), f"{one.name}_predicted": pl.col("__a"), f"{other.name}_predicted": pl.col("__b")}
    if table.model is not None and other.score is not None:  # the source's columns are the first model's
        added[f"{other.name}_score"] = pl.col("__score")
    return _top(table, rows.filter(difference > 0), columns, added | {"difference": difference}, n)


def _with_all_columns(table: Table) -> tuple[Table, dict[str, pl.Expr]]:
    if not table.rows.local:
        raise NeedsRows("These rows stay in Spark, which sends only tallies. Filter the DataFrame there.")
    names = [name for name in dict.fromkeys(table.rows.origin.source.columns) if name]
    table = table.including(dict.fromkeys(names, "id"))
    return table, {name: table.rows.column(name) for name in names}


def _top(
    table: Table, rows: pl.LazyFrame, columns: Mapping[str, pl.Expr], added: Mapping[str, pl.Expr], n: int
) -> pl.DataFrame:
    """The rows that are highest in the last added column. An added name that the source has takes an underscore."""
    named = dict(columns)
    for name, column in added.items():
        while name in named:
            name += "_"
        named[name] = column
    ordered = rows.sort(list(added.values())[-1], descending=True, nulls_last=True, maintain_order=True)
    return table.rows.collect(ordered.head(n).select(**named))


def _check_number(n: int) -> None:
    if not isinstance(n, int) or n < 1:
        raise PolarevalError(f"n must be a whole number of rows, 1 or more, not {n!r}.")


def _named(table: Table, codes: pl.Expr) -> pl.Expr:
    return codes.cast(pl.Int64).replace_strict(dict(enumerate(table.classes)), default=None, return_dtype=pl.String)


def _tags(table: Table, flags: list[pl.Expr]) -> pl.Expr:
    named = (pl.when(flag).then(pl.lit(name)) for name, flag in zip(table.classes, flags, strict=True))
    return pl.concat_list(named).list.drop_nulls()


def _actual(table: Table) -> pl.Expr:
    return _tags(table, list(table.tags)) if table.multilabel else _named(table, table.actual)


def _predicted(table: Table, model: Model) -> pl.Expr:
    if table.multilabel and model.decides:
        return _tags(table, list(map(model.predicts_tag, range(len(table.classes)))))
    return pl.lit(None, pl.String) if model.predicted is None else _named(table, model.predicted)


def _error(table: Table, model: Model) -> pl.Expr:
    """How wrong a row is: how far its score is past the threshold, or the wrong class's is over the true one's."""
    if not model.scored:
        return pl.repeat(None, pl.len(), dtype=pl.Float64)
    threshold = 0.5 if model.threshold is None else model.threshold
    if table.binary or table.multilabel:
        rows = Row(table, model, 0).classes
        return pl.max_horizontal(
            pl.when(row.hit).then(threshold - row.risk).otherwise(row.risk - threshold) for row in rows
        )
    return pl.max_horizontal(model.probabilities) - Row(table, model, 0).true_probabilities[0]


def _comparable(table: Table, model: Model, *both: Model) -> list[pl.Expr]:
    if not all(each.scored for each in both):
        return []
    scores = [row.risk for row in Row(table, model, 0).classes]
    return scores if all(each.probabilistic for each in both) else [score.rank() / pl.len() for score in scores]
