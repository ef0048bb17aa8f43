"""Two models on the rows that both have."""

from dataclasses import replace

import polars as pl

from polareval.engine.reduce.view import View
from polareval.errors import NeedsRows, PolarevalError
from polareval.inputs.rows import Rows
from polareval.inputs.sources import FileOptions
from polareval.inputs.table import Model, Table


def paired(first: View, second: View) -> tuple[View, View] | None:
    """Two views with the same rows, and so the same groups; None for long data without an id."""
    table, one, other = first.table, first.model, second.model
    if table.model is not None:
        return None if table.id is None else first.remembered(("pair", other), lambda: _side_by_side(first, second))
    if not (one.dropped or other.dropped):
        return first, second
    return replace(first, model=one.where(other.keep)), replace(second, model=other.where(one.keep))


def _side_by_side(first: View, second: View) -> tuple[View, View]:
    """Join two models of long data into a wide table.

    The rows of an id that repeats are matched within its fold, in order of their labels. Which of them
    meet hardly matters, because they are one cluster. An id with more rows for one model is left out.
    """
    table, rows, names = first.table, first.table.rows, [first.model.name, second.model.name]
    assert table.id is not None
    if not rows.local:
        raise NeedsRows(
            "Pairing long data by id needs the rows themselves, not tallies. "
            "Pivot in Spark to a column per model, or leave out id for an unpaired comparison."
        )
    facts, keys = _facts(table), {"id": rows.column(table.id), **first.keys}
    fold = {} if table.fold is None else {"fold": rows.column(table.fold)}
    sides, models = [], []
    for prefix, model in (("a", first.model), ("b", second.model)):
        answers, renamed = _answers(model, prefix)
        columns = {**keys, **fold, **{prefix + name: fact for name, fact in facts.items()}, **answers}
        side = rows.lazy.select(**columns, keep=model.keep).filter("keep", pl.col("id").is_not_null())
        sides.append(side.drop("keep"))
        models.append(renamed)

    on = list(keys)
    if table.cluster is not None and _ids_repeat(table, sides, names):
        on += [*fold, "turn", "turns"]
        within = [*keys, *fold]
        sides = [
            side.sort(pl.exclude(*keys, *fold)).with_columns(
                turn=pl.int_range(pl.len()).over(within), turns=pl.len().over(within)
            )
            for side in sides
        ]
    joined = sides[0].join(sides[1], on=on, nulls_equal=True, maintain_order="left")
    source = rows.collect(joined, stream=not rows.few) if rows.held else joined
    wide = Rows.open(source, dict.fromkeys(joined.collect_schema().names(), "id"), FileOptions())
    differing = {name: (pl.col(f"a{name}") != pl.col(f"b{name}")).sum() for name in facts}
    for name, clashes in wide.collect(wide.lazy.select(**differing)).row(0, named=True).items():
        if clashes:
            raise PolarevalError(
                f'Cannot pair "{names[0]}" with "{names[1]}": for {clashes:,} of the values of "{table.id}" '
                f"their rows have a different {name.rstrip('0123456789')}."
            )
    shared = replace(
        table,
        rows=wide,
        models=tuple(models),
        actual=pl.col("alabel0"),
        tags=tuple(pl.col(f"alabel{code}") for code in range(len(table.tags))),
        row_weight=pl.col("aweight") if "weight" in facts else None,
        row_count=pl.col("acount") if "count" in facts else None,
        cluster="acluster" if "cluster" in facts else None,
    )
    one, other = (View(shared, model, list(map(pl.col, first.keys)), "pair", first.in_folds) for model in models)
    return one, other


def _facts(table: Table) -> dict[str, pl.Expr]:
    """What two models must agree on about a row."""
    facts = {f"label{code}": label for code, label in enumerate(table.tags or [table.actual])}
    cluster = None if table.cluster is None else table.rows.column(table.cluster)
    others = {"weight": table.row_weight, "count": table.row_count, "cluster": cluster}
    return facts | {name: fact for name, fact in others.items() if fact is not None}


def _answers(model: Model, prefix: str) -> tuple[dict[str, pl.Expr], Model]:
    """The model's columns under new names, and the model that reads them there."""
    columns: dict[str, pl.Expr] = {}

    def moved(column: pl.Expr) -> pl.Expr:
        name = f"{prefix}answer{len(columns)}"
        columns[name] = column
        return pl.col(name)

    return columns, replace(
        model,
        score=None if model.score is None else moved(model.score),
        prediction=None if model.prediction is None else moved(model.prediction),
        top=None if model.top is None else moved(model.top),
        probabilities=tuple(map(moved, model.probabilities)),
        tags=tuple(map(moved, model.tags)),
        keep=pl.lit(True),
        keep_training=None,
    )


def _ids_repeat(table: Table, sides: list[pl.LazyFrame], names: list[str]) -> bool:
    """Ids that repeat for only one of the models are more likely rows entered twice than clusters."""
    counted = (side.group_by("id").len().filter(pl.col("len") > 1).sort("id") for side in sides)
    repeated = [table.rows.collect(plan, stream=True)["id"] for plan in counted]
    for ids, others, name in zip(repeated, repeated[::-1], names, strict=True):
        if len(ids) and not len(others):
            raise PolarevalError(
                f'Cannot pair rows by "{table.id}": {len(ids):,} of its values, such as "{ids[0]}", '
                f'occur more than once for the model "{name}", and none does for the other.'
            )
    return len(repeated[0]) > 0
