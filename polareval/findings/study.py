"""The results that findings and reports draw on. Each question is asked once, for all the models that need it."""

import logging
import math
from collections.abc import Sequence
from functools import cached_property

import polars as pl

from polareval.analysis import calibration, judging, ranking, results, samples, segments, thresholds, trend, weakness
from polareval.analysis.constraints import Require, Requirement, parse
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric
from polareval.engine.metrics.counts import CountMetric
from polareval.engine.metrics.registry import Name
from polareval.errors import NeedsRows
from polareval.findings.formats import printable
from polareval.findings.results import Estimates, Row, by_fold, by_model, first_of, shares_of, unique, unit
from polareval.inputs.table import Table

log = logging.getLogger(__name__)

MOST_MODELS = 12  # measured in full; the others are ranked and checked for gross faults
MOST_CONTENDERS = 4
MOST_PERIODS = 400
_CLOSE = 0.03  # a model this near the leader may be chosen for other reasons
_LONGEST_SCALE = 12
_SHARE = pl.col("support") / pl.col("support").sum()


class Study:
    """A table, seen through the metric that matters and the requirements that a model must meet."""

    def __init__(self, table: Table, metric: Name | None = None, require: Require = ()) -> None:
        self.named = None if metric is None else registry.single(metric, table)
        self.rules = parse(require, self.named)
        self.given, self.table = table, judging.without_training(table)
        self.suffix = "_macro" if table.positive is None else ""
        self.alpha = 1 - (table.confidence or 0.95)
        self.left_out: list[str] = []

    @cached_property
    def contest(self) -> ranking.Contest:
        log.info("Computing the metrics")
        return ranking.contest(self.table, self.named, self.rules)

    @property
    def metric(self) -> AnyMetric:
        return self.contest.metric

    @cached_property
    def standings(self) -> dict[str, Row]:
        """The rows of `rank` by model, best first."""
        return first_of(self.contest.standings)

    @cached_property
    def names(self) -> list[str]:
        return list(self.standings)

    @property
    def leader(self) -> str:
        return self.names[0]

    @property
    def shown(self) -> list[str]:
        return self.names[:MOST_MODELS]

    @cached_property
    def margins(self) -> dict[str, Row]:
        """Each near rival minus the leader."""
        if self.contest.standings["value"].count() < 2 or self.contest.overlap == "different":
            return {}
        log.info("Comparing the models")
        try:
            return first_of(ranking.margins(self.contest))
        except NeedsRows as error:
            self.left_out.append(f"The models are not compared pair by pair. {error}")
            return {}

    def beaten(self, name: str) -> bool:
        """Whether the leader is ahead of this model beyond noise."""
        p_value = self.margins.get(name, {}).get("p_adjusted")
        return p_value is not None and p_value < self.alpha

    @cached_property
    def contenders(self) -> list[str]:
        """The leader, and the eligible models that it does not beat or that are close behind."""
        top = self.standings[self.leader]["value"]
        rivals = [
            name
            for name in self.shown[1:]
            if self.standings[name]["eligible"]
            and (not self.beaten(name) or abs(self.standings[name]["value"] - top) <= _CLOSE * unit(self.metric, top))
        ]
        return [self.leader, *rivals][:MOST_CONTENDERS]

    def decides(self, name: str) -> bool:
        """Whether the model's decisions are the user's own. If not, it is judged as a risk model."""
        return name in self.contest.decided

    def gives_risks(self, name: str) -> bool:
        """Whether its scores can be read as probabilities, and are more than predictions of 0 and 1."""
        return self.table.find(name).probabilistic and name not in self._hard

    @cached_property
    def _hard(self) -> set[str]:
        return judging.only_zero_and_one(self.table, [self.table.find(name) for name in self.shown])

    def rows(self, name: str) -> int:
        return int(next(iter(self.overall[name].values()))["n"])

    @property
    def event(self) -> str:
        """The positive rows, as words that follow "rows"."""
        return f"where {printable(self.table.label)} = {printable(self.table.positive)}"

    @cached_property
    def decision_metrics(self) -> list[AnyMetric]:
        rates = [f"{name}{self.suffix}" for name in ("precision", "recall", "f1")]
        if self.table.multilabel:
            return self.possible("accuracy", "hamming_loss", *rates, "f1_micro", "f1_samples")
        return self.possible("accuracy", "accuracy_gain", "balanced_accuracy", *rates, "mcc")

    @cached_property
    def score_metrics(self) -> list[AnyMetric]:
        last = "ks" if not self.suffix else "top5_accuracy" if len(self.table.classes) > 10 else "roc_auc_ovo"
        return self.possible(
            f"roc_auc{self.suffix}", f"average_precision{self.suffix}", last, "brier", "log_loss", "ece"
        )

    @cached_property
    def risk_metrics(self) -> list[AnyMetric]:
        names = ("observed_expected", "calibration_slope", "calibration_intercept", "brier_skill")
        return self.possible(*names) if self.table.binary else []

    @cached_property
    def metrics(self) -> list[AnyMetric]:
        """Every metric that is given for the whole table."""
        others = ["baseline_accuracy", *([] if self.suffix else ["prevalence", "selection_rate", "fpr"])]
        found = [
            *self.decision_metrics,
            *self.score_metrics,
            *self.risk_metrics,
            *self.order_metrics,
            *self.possible(*others),
        ]
        return unique([*found, *(rule.metric for rule in self.contest.rules), self.metric])

    @cached_property
    def overall(self) -> Estimates:
        """Estimates by model and metric, each model on its own rows. Those not `shown` have only the main ones."""
        main = self.possible(f"roc_auc{self.suffix}", "accuracy", "balanced_accuracy")
        main += self.possible("accuracy_gain", "baseline_accuracy")
        others = self.names[MOST_MODELS:]
        main = [metric for metric in main if not metric.needs_threshold or any(map(self.decides, others))]
        return self.estimates(self.shown, self.metrics) | self.estimates(others, main)

    @cached_property
    def headline(self) -> dict[str, Row]:
        """The leader's estimates on the terms of the contest."""
        found, contest = self.overall[self.leader], self.contest
        if contest.searches or contest.overlap == "shared":
            found = self.estimates([self.leader], self.metrics, contest.table)[self.leader]
        return found | contest.estimates[self.leader]

    def estimates(self, names: Sequence[str], metrics: Sequence[Name], table: Table | None = None) -> Estimates:
        return by_model(results.metrics((table or self.table).only(*names), metrics), "metric") if names else {}

    @cached_property
    def per_class(self) -> pl.DataFrame:
        return results.per_class(self.table.only(*self.shown))

    @cached_property
    def supports(self) -> pl.DataFrame:
        """Each class's `support` and `share`, from the model with the most rows."""
        fullest = max(self.table.models, key=lambda model: model.rows).name
        return results.per_class(self.table.only(fullest)).select("class", "support", share=_SHARE)

    @property
    def labelled(self) -> int:
        """How many classes occur as a label."""
        return self.supports.filter(pl.col("support") > 0).height

    def commonest(self, name: str) -> Row:
        """The `class` with the most of a model's rows, with its `support` and `share`."""
        found = self.per_class.filter(model=name).with_columns(share=_SHARE) if name in self.shown else self.supports
        return found.sort("support", descending=True, maintain_order=True).row(0, named=True)

    @cached_property
    def by_class(self) -> dict[str, Estimates]:
        """Each contender's estimates, by reported class and metric."""
        wanted = self.possible("prevalence", "precision", "recall", "f1", "roc_auc", "average_precision")
        wanted += self.possible("observed_expected") if self.table.multilabel else []
        parts = results.metrics(self.table.only(*self.contenders), wanted).partition_by("model")
        return {part["model"][0]: by_model(part.with_columns(model="class"), "metric") for part in parts}

    @cached_property
    def confusion(self) -> pl.DataFrame:
        """The cells that hold rows, with their `share` of the actual class."""
        return shares_of(results.confusion(self.table.only(*self.shown), zeros=False))

    def bins(self, name: str) -> pl.DataFrame:
        """A model's calibration in tenths of the probability scale, with all the classes together."""
        size, found = pl.col("n"), calibration.calibration(self.table.only(name))
        return (
            found.group_by("model", "bin")
            .agg((pl.col("mean_score", "observed") * size).sum() / size.sum(), size.sum())
            .sort("bin")
        )

    @property
    def count_rules(self) -> list[Requirement]:
        """The requirements that a threshold can change."""
        return [rule for rule in self.contest.rules if rule.metric.needs_threshold]

    @cached_property
    def goal(self) -> CountMetric | None:
        """What the user wants of a threshold, if they have said."""
        wanted = self.count_rules or (self.named and self.named.needs_threshold and not self.named.extreme_wins)
        return ranking.search_metric(self.metric, self.count_rules) if wanted and self.table.binary else None

    @cached_property
    def best(self) -> dict[str, Row]:
        """Each model's best threshold for the goal, or else for Youden's J. Contenders' are also held out."""
        names = [name for name in self.shown if self.table.binary and self.table.find(name).score is not None]
        found: dict[str, Row] = {}
        tried = self.contenders if names and judging.worth_holding_out(self.table) else []
        for held_out in (True, False):
            if some := [name for name in names if (name in tried) == held_out]:
                log.info("Searching the thresholds")
                table = self.contest.table if self.contest.overlap == "shared" else self.table
                search = thresholds.best_threshold(
                    table.only(*some), self.goal or "youden", self.count_rules, held_out=held_out
                )
                found |= first_of(search)
        return {name: {"held_out": None} | found[name] for name in names}

    @cached_property
    def at_threshold(self) -> dict[str, Estimates]:
        """Estimates by model and metric, at the `present` thresholds and at the `best`."""
        chosen = {name: row["threshold"] for name, row in self.best.items() if row["threshold"] is not None}
        rates = map(registry.resolve, ("recall", "fpr", "precision", "f1", "accuracy"))
        wanted = unique([*rates, self.goal or registry.resolve("youden")])
        return {
            "present": self.estimates(list(self.best), wanted),
            "best": self.estimates(list(chosen), wanted, self.table.with_threshold(chosen)),
        }

    @cached_property
    def group_metric(self) -> AnyMetric:
        """What folds, periods and segments are shown on: the contest's metric, unless that would mislead.

        A total would only tell their sizes apart, and a risk model's decisions are nobody's choice.
        """
        metric, decided = self.metric, all(map(self.decides, self.contenders))
        if not metric.is_total and (decided or not metric.needs_threshold):
            return metric
        return judging.default_metric(self.table, frozenset()) if decided else registry.resolve("roc_auc")

    @cached_property
    def steady_metric(self) -> AnyMetric:
        """What a group is blamed on. Most metrics would take a different prevalence for a weakness."""
        decided = self.decides(self.leader)
        if named := self.named:
            fit = not (named.moves_with_prevalence or named.is_total or named.inflated_by_noise)
            if fit and named.higher_is_better is not None and (decided or not named.needs_threshold):
                return self.metric
        return judging.weakness_metric(self.table, decided)

    @cached_property
    def folds(self) -> pl.DataFrame | None:
        """The group metric and the steady metric by `model` and `group`, the fold."""
        if self.table.fold is None:
            return None
        log.info("Measuring the folds")
        return by_fold(self.table.only(*self.shown), unique([self.group_metric, self.steady_metric]))

    @cached_property
    def trend(self) -> pl.DataFrame | None:
        """The same by period, for the latest periods; for risks, with observed over expected."""
        if self.table.time is None:
            return None
        log.info("Measuring the trend")
        risks = self.risk_metrics[:1] if self.gives_risks(self.leader) else []
        found = trend.trend(self.table.only(*self.shown), unique([self.group_metric, self.steady_metric, *risks]))
        found = found.rename({"period": "group"}).drop_nulls("group")
        return found.filter(pl.col("group").rank("dense", descending=True) <= MOST_PERIODS)

    @cached_property
    def samples(self) -> pl.DataFrame | None:
        """The group metric and the steady metric by `model` and `group`, the sample, with the change from training."""
        if self.table.sample is None:
            return None
        risks = self.risk_metrics[:2] if not self.decides(self.leader) else []
        found = samples.samples(self.table.only(*self.shown), unique([self.steady_metric, self.group_metric, *risks]))
        return found.rename({found.columns[1]: "group"})

    @cached_property
    def order_metrics(self) -> list[AnyMetric]:
        """`classes` is also how answers are listed, so only a few of them are likely to be a scale."""
        scale = self.table.ordered and 2 < len(self.table.classes) <= _LONGEST_SCALE
        return self.possible("kappa_quadratic", "kappa_linear", "class_distance") if scale else []

    @cached_property
    def segment_rates(self) -> list[AnyMetric]:
        """What else is shown for each level: error rates for decisions, and calibration for risks."""
        risks = ["observed_expected"] if self.table.binary and any(map(self.gives_risks, self.contenders)) else []
        if self.suffix:
            return self.possible("accuracy")
        return self.possible("prevalence", *(["recall", "fpr"] if self.decides(self.leader) else []), *risks)

    @cached_property
    def levels(self) -> pl.DataFrame:
        """The contenders' metrics for each level of each segment."""
        wanted = unique([self.steady_metric, self.group_metric, *self.segment_rates])
        return segments.segments(self.table.only(*self.contenders), wanted)

    @cached_property
    def weak(self) -> list[Row]:
        """The contenders' weak segments, each model's worst first."""
        names = [name for name in self.contenders if self.decides(name) == self.decides(self.leader)]
        if not self.table.segments or self.steady_metric.on(self.table).obstacle(self.table.find(self.leader)):
            return []
        log.info("Searching the segments")
        rates = self.possible("recall", "fpr") if self.decides(self.leader) and not self.suffix else []
        named = self.steady_metric if self.named and self.steady_metric is self.metric else None
        return weakness.weak_segments(self.table.only(*names), named, beside=rates).to_dicts()

    def possible(self, *names: str) -> list[AnyMetric]:
        """The metrics that at least one model can have, or could have once its scores are cut."""
        metrics = [registry.over_labelled(registry.resolve(name)) for name in names]
        table = self.table
        return [
            m
            for m in metrics
            if (table.binary and m.needs_threshold) or not all(map(m.on(table).obstacle, table.models))
        ]

    def chance(self, row: Row, null: float, tests: int = 1) -> float:
        """The p-value that an estimate's interval implies against a value, among so many tests; 1 with no interval."""
        if self.table.z is None or None in (row["value"], row["lower"], row["upper"]) or row["value"] == null:
            return 1.0
        reach = abs(row["value"] - (row["lower"] if row["value"] > null else row["upper"]))
        statistic = self.table.z * abs(row["value"] - null) / max(reach, 1e-300)
        return min(1.0, tests * math.erfc(statistic / math.sqrt(2)))

    @property
    def blame(self) -> float:
        """The level of a test that finds fault. A sound model faces about five of them."""
        return self.alpha / 5
