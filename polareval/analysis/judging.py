"""What is judged by default: which rows, on which metric, and as decisions or as risks."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Literal

import polars as pl

from polareval.analysis.constraints import Requirement
from polareval.analysis.grouping import grouping
from polareval.analysis.levels import levels_of
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric
from polareval.inputs.survey import totals
from polareval.inputs.table import Model, Table

Overlap = Literal["same", "shared", "different"]

_AMPLE_ROWS = 100_000  # of each class; the optimism of a best threshold is then about 0.0005
_TRAINING = re.compile(r"train(ing)?([ _-]?(set|data))?", re.IGNORECASE)
_TESTING = re.compile(r"test|val(id|\b)|dev\b|eval|hold[ _-]?out|held[ _-]?out|oot\b|out[ _-]?of", re.IGNORECASE)


def deciders(table: Table) -> frozenset[str]:
    """The models whose decisions are the user's own. The others give risks, and no verdict rests on their 0.5.

    Among many classes, the likeliest is the decision. A score of only 0 and 1 is a prediction.
    """
    unsure = [model for model in table.models if (table.binary or table.multilabel) and not model.chosen]
    risks = {model.name for model in unsure} - only_zero_and_one(table, unsure)
    return frozenset(model.name for model in table.models if model.name not in risks)


def only_zero_and_one(table: Table, models: Sequence[Model]) -> set[str]:
    """Those of the models whose score is never anything else."""

    def between(model: Model) -> int:
        assert model.score is not None
        inside = model.keep & (model.score > 0) & (model.score < 1)
        return int(totals(table.rows, pl.lit(True), {}, {"rows": inside.sum().cast(pl.Int64)}).item())

    able = [model for model in models if model.score is not None and model.probabilistic]
    return {model.name for model in able if not model.cache.get("between 0 and 1", partial(between, model))}


def stated_costs(model: Model) -> float | None:
    """How many false alarms are as bad as one miss, where a threshold on probabilities says so."""
    threshold = model.threshold if model.chosen and model.probabilistic and not model.multilabel else None
    return (1 - threshold) / threshold if threshold is not None and 0 < threshold < 1 else None


def default_metric(table: Table, decided: frozenset[str], rules: Sequence[Requirement] = ()) -> AnyMetric:
    """ROC AUC for risks, net benefit at a threshold that the user gave to all models, and otherwise F1."""
    if table.multilabel and all(model.scored for model in table.models) and len(decided) < len(table.models):
        return registry.resolve("roc_auc_macro")
    if table.positive is None:
        return registry.over_labelled(registry.resolve("f1_macro"))
    if any(rule.metric.needs_threshold for rule in rules):
        return registry.resolve("f1")
    if all(model.scored for model in table.models) and len(decided) < len(table.models):
        return registry.resolve("roc_auc")
    costs = set(map(stated_costs, table.models))
    return registry.resolve("net_benefit" if len(costs) == 1 and None not in costs else "f1")


def worth_holding_out(table: Table) -> bool:
    """Whether there are folds, and rows few enough that a threshold chosen on them could flatter a model."""
    if table.fold is None:
        return False
    (view,) = grouping(table.only(table.models[0].name)).views
    return bool(view.tally.class_rows.min() < _AMPLE_ROWS)


def weakness_metric(table: Table, decided: bool) -> AnyMetric:
    """What segments are searched on. Both are blind to a segment's prevalence."""
    if table.multilabel:
        return registry.resolve("youden_macro" if decided else "roc_auc_macro")
    return registry.resolve("balanced_accuracy" if decided else "roc_auc")


def training_levels(table: Table) -> dict[str, tuple[str, bool]]:
    """Segment columns with a level named for training: the level, and whether another is named for testing."""
    found = {}
    for column in table.segments:
        if table.rows.dtype(table.rows.column(column)) in (pl.String, pl.Categorical, pl.Enum):
            names = levels_of(table, column).names
            if level := next(filter(_TRAINING.fullmatch, names), None):
                found[column] = level, any(map(_TESTING.match, names))
    return found


def without_training(table: Table) -> Table:
    """The table with a segment column of training and test rows taken as its sample."""
    if table.sample is None:
        for column, (level, tested) in training_levels(table).items():
            if tested:
                return table.with_sample(column, [level])
    return table


def on_shared_rows(table: Table) -> tuple[Table, Overlap]:
    """The rows that every model has. Where they are `different` and cannot be paired, each keeps its own."""
    if len(table.models) == 1:
        return table, "same"
    if table.model is None:
        if not any(model.dropped for model in table.models):
            return table, "same"
        shared = pl.all_horizontal(model.keep for model in table.models)
    else:
        if _same_rows(table):
            return table, "same"
        if table.id is None or not table.rows.local:
            return table, "different"
        keys = {"id": table.rows.column(table.id), "model": table.rows.column(table.model)}
        pairs = totals(table.rows, _any_model(table), keys, {"n": pl.len()})
        ids = pairs.drop_nulls("id").group_by("id").len().filter(pl.col("len") == len(table.models))["id"]
        shared = keys["id"].is_in(ids.implode())
    sizes = {"shared": (shared & _any_model(table)).sum().cast(pl.Int64), "any": _any_model(table).sum().cast(pl.Int64)}
    common, every = totals(table.rows, pl.lit(True), {}, sizes).row(0)
    if common == every:
        return table, "same"
    return (table.where(shared), "shared") if common else (table, "different")


def _any_model(table: Table) -> pl.Expr:
    return pl.any_horizontal(model.keep for model in table.models)


def _same_rows(table: Table) -> bool:
    """Whether the models of long data have as many rows of each class, with the same ids if there are any."""
    assert table.model is not None
    sums = {"n": pl.len().cast(pl.Int64) if table.row_count is None else table.row_count.sum()}
    if table.id is not None:
        sums["ids"] = (table.rows.column(table.id).hash() % 2**20).cast(pl.Int64).sum()
    found = totals(table.rows, _any_model(table), {"model": table.rows.column(table.model), "y": table.actual}, sums)
    return bool((found.group_by("y", *sums).len()["len"] == len(table.models)).all())
