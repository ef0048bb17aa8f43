"""The results that findings and sections draw on, each computed once and only when it is used."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polareval.analysis import calibration, comparison, results, segments, thresholds, trend, weakness
from polareval.analysis.constraints import Require, Requirement, parse
from polareval.engine.measure import obstacle
from polareval.engine.metric import CELLS, AnyMetric, Metric
from polareval.engine.metrics import registry
from polareval.engine.metrics.registry import Name
from polareval.errors import NeedsRows
from polareval.inputs.roles import as_list
from polareval.inputs.table import Table
from polareval.report.style import pens

log = logging.getLogger(__name__)

Row = dict[str, Any]
MOST_PERIODS = 400
AT_A_THRESHOLD = ("selection_rate", "recall", "fpr", "precision", "f1", "accuracy")

# An extreme threshold always wins these, so a search for one means something only under a requirement.
_ONE_SIDED = {*CELLS, *registry.ALIASES, "precision", "recall", "specificity", "npv", "fpr", "fnr"}
_ONE_SIDED |= {"lr_positive", "lr_negative"}
# Any other metric would take a segment with a different prevalence for a weak one.
_BLIND_TO_PREVALENCE = {"recall", "sensitivity", "tpr", "specificity", "tnr", "fpr", "fnr", "youden"}
_BLIND_TO_PREVALENCE |= {"roc_auc", "gini"}
_SHARE = pl.col("support") / pl.col("support").sum()


class Study:
    """A table, seen through the metric that matters and the requirements that a model must meet."""

    def __init__(self, table: Table, metric: Name | None = None, require: Require = ()) -> None:
        self.table, self.pens = table, pens(model.name for model in table.models)
        self.named = None if metric is None else registry.single(metric, table)
        self.require = [str(text) for text in as_list(require)]
        self.rules = parse(self.require, self.named)
        pairs = zip(self.require, self.rules, strict=True)
        self.count_rules = [text for text, rule in pairs if isinstance(rule.metric, Metric)]
        self.suffix = "_macro" if table.positive is None else ""
        self.alpha = 1 - (table.confidence or 0.95)
        self.left_out: list[str] = []

    @cached_property
    def usual(self) -> AnyMetric:
        """ROC AUC where every model has scores, unless requirements make the threshold matter; else F1."""
        models = self.table.models
        decided = any(model.decides for model in models)
        by_scores = self.table.binary and all(model.scored for model in models) and not self.count_rules
        metric = registry.resolve("roc_auc" if by_scores or not decided else f"f1{self.suffix}")
        return registry.resolve("accuracy") if decided and self.labelled < 2 else metric

    @property
    def metric(self) -> AnyMetric:
        return self.named or self.usual

    @cached_property
    def group_metric(self) -> AnyMetric:
        """What groups are compared on. A total, such as a cost, would only tell their sizes apart."""
        total = isinstance(self.metric, Metric) and self.metric.is_total
        return self.usual if total else self.metric

    @cached_property
    def decision_metrics(self) -> list[AnyMetric]:
        rates = [f"{name}{self.suffix}" for name in ("precision", "recall", "f1")]
        return self._possible("accuracy", "accuracy_gain", "balanced_accuracy", *rates, "mcc")

    @cached_property
    def score_metrics(self) -> list[AnyMetric]:
        last = "ks" if not self.suffix else "top5_accuracy" if len(self.table.classes) > 10 else "roc_auc_ovo"
        ranking = f"roc_auc{self.suffix}", f"average_precision{self.suffix}"
        return self._possible(*ranking, last, "brier", "log_loss", "ece")

    @cached_property
    def metrics(self) -> list[AnyMetric]:
        """Every metric that is given for the whole table."""
        others = [*self.decision_metrics, *self.score_metrics, registry.resolve("baseline_accuracy")]
        return list({m.name: m for m in [*others, *(rule.metric for rule in self.rules), self.metric]}.values())

    @cached_property
    def overall(self) -> dict[str, dict[str, Row]]:
        """Estimates by model and metric."""
        log.info("Computing the metrics")
        return by_model(results.metrics(self.table, self.metrics), "metric")

    @cached_property
    def ranking(self) -> list[Row]:
        self.overall  # noqa: B018 - metrics that are measured together share their passes
        return comparison.rank(self.table, self.metric, self.require).to_dicts()

    @property
    def names(self) -> list[str]:
        """The models, best first."""
        return [row["model"] for row in self.ranking]

    @property
    def leader(self) -> str:
        return self.names[0]

    def missed(self, name: str) -> list[Requirement]:
        """The requirements that a model does not meet as it stands."""
        values = self.overall[name]
        return [r for r in self.rules if not r.met_by(np.array(values[r.metric.name]["value"], float))]

    @cached_property
    def differences(self) -> dict[str, Row]:
        """Each other model minus the leader."""
        if len(self.names) < 2:
            return {}
        log.info("Comparing the models")
        try:
            return first_of(comparison.compare(self.table, [self.metric], self.leader))
        except NeedsRows as error:
            self.left_out.append(f"The models are not compared pair by pair. {error}")
            return {}

    @cached_property
    def per_class(self) -> pl.DataFrame:
        return results.per_class(self.table)

    @cached_property
    def supports(self) -> pl.DataFrame:
        """Each class's `support` and `share`, from the model with the most rows."""
        fullest = max(self.table.models, key=lambda model: model.rows).name
        found = self.per_class.filter(model=fullest).select("class", "support")
        return found.with_columns(share=_SHARE)

    @property
    def labelled(self) -> int:
        """How many classes occur as a label."""
        return self.supports.filter(pl.col("support") > 0).height

    def commonest(self, name: str) -> Row:
        """The `class` with the most of a model's rows, with its `support` and `share`."""
        found = self.per_class.filter(model=name).with_columns(share=_SHARE)
        return found.sort("support", descending=True, maintain_order=True).row(0, named=True)

    @cached_property
    def by_class(self) -> dict[str, dict[str, Row]]:
        """The leader's estimates by reported class and metric."""
        leader = self.table.only(self.leader)
        names = ("prevalence", "precision", "recall", "f1", "roc_auc", "average_precision")
        wanted = [metric for metric in map(registry.resolve, names) if not obstacle(leader.models[0], metric)]
        return by_model(results.metrics(leader, wanted).with_columns(model="class"), "metric")

    @cached_property
    def confusion(self) -> pl.DataFrame:
        """The cells that hold rows, with their `share` of the actual class."""
        found = results.confusion(self.table, zeros=False).drop_nulls("count")
        share = pl.col("count") / pl.col("count").sum().over("model", "actual")
        return found.with_columns(share=share.fill_nan(None))

    @cached_property
    def threshold_metric(self) -> Metric:
        metric = self.metric
        chosen = self.count_rules or (self.named and metric.name not in _ONE_SIDED)
        return metric if chosen and isinstance(metric, Metric) else registry.counted("youden")

    @cached_property
    def best(self) -> dict[str, Row]:
        """Each scored model's best threshold. The leader's is also tried on held-out folds."""
        names = [name for name in self.names if self.table.binary and self.table.find(name).score is not None]
        if names:
            log.info("Searching the thresholds")
        search = self.threshold_metric, self.count_rules
        return {
            name: {"held_out": None}
            | thresholds.best_threshold(self.table.only(name), *search, held_out=name == self.leader).row(0, named=True)
            for name in names
        }

    @cached_property
    def at_threshold(self) -> dict[bool, dict[str, dict[str, Row]]]:
        """Estimates by model and metric, at the best thresholds (True) and at those in use (False)."""
        chosen = {name: row["threshold"] for name, row in self.best.items() if row["threshold"] is not None}
        wanted = list(
            {m.name: m for m in [*map(registry.resolve, CELLS + AT_A_THRESHOLD), self.threshold_metric]}.values()
        )
        tables = {False: self.table, True: self.table.with_threshold(chosen)}
        return {best: by_model(results.metrics(table, wanted), "metric") for best, table in tables.items()}

    @cached_property
    def calibration(self) -> pl.DataFrame | None:
        able = any(model.probabilistic for model in self.table.models)
        return calibration.calibration(self.table) if able else None

    @cached_property
    def folds(self) -> pl.DataFrame | None:
        """The group metric by `model` and `group`, the fold."""
        if self.table.fold is None:
            return None
        log.info("Measuring the folds")
        found = results.metrics(self.table, [self.group_metric], self.table.fold)
        return found.rename({found.columns[1]: "group"}).drop_nulls("group")

    @cached_property
    def trend(self) -> pl.DataFrame | None:
        """The group metric by `model` and `group`, the period, for the latest periods."""
        if self.table.time is None:
            return None
        log.info("Measuring the trend")
        found = trend.trend(self.table, [self.group_metric]).rename({"period": "group"}).drop_nulls("group")
        return found.filter(pl.col("group").rank("dense", descending=True) <= MOST_PERIODS)

    @cached_property
    def fairness_metrics(self) -> list[AnyMetric]:
        if not self.table.find(self.leader).decides:
            return []
        names = ("accuracy", "balanced_accuracy") if self.suffix else ("selection_rate", "recall", "fpr", "precision")
        return [registry.resolve(name) for name in names]

    def gaps(self, column: str, *, clearest: bool = False) -> list[Row]:
        """The leader's gaps between the groups of a segment column."""
        wanted = self.fairness_metrics or [self.group_metric]
        found = segments.gaps(self.table.only(self.leader), column, wanted, clearest=clearest)
        return found.drop_nulls("difference").to_dicts()

    @cached_property
    def weakness_metric(self) -> AnyMetric:
        leader = self.table.find(self.leader)
        if self.named and self.named.name in _BLIND_TO_PREVALENCE and not obstacle(leader, self.named):
            return self.named
        return registry.resolve("balanced_accuracy" if leader.decides else "roc_auc")

    @cached_property
    def weak(self) -> list[Row]:
        """The leader's weak segments, worst first."""
        if not self.table.segments:
            return []
        log.info("Searching the segments")
        return weakness.weak_segments(self.table.only(self.leader), self.weakness_metric).to_dicts()

    def _possible(self, *names: str) -> list[AnyMetric]:
        """The metrics that at least one model can have."""
        metrics = map(registry.resolve, names)
        return [metric for metric in metrics if not all(obstacle(model, metric) for model in self.table.models)]


def first_of(frame: pl.DataFrame) -> dict[str, Row]:
    """A result with one row for each model, by model."""
    return {row["model"]: row for row in frame.iter_rows(named=True)}


def by_model(frame: pl.DataFrame, key: str) -> dict[str, dict[Any, Row]]:
    """A result's rows by model, and within a model by one more column."""
    found: dict[str, dict[Any, Row]] = {}
    for row in frame.iter_rows(named=True):
        found.setdefault(row["model"], {})[row[key]] = row
    return found
