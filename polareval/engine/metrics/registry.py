"""Every built-in metric, and the names that are made from them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeAlias, cast

from polareval.engine.metrics import calibration, confusion, losses, means, ordered, ranking
from polareval.engine.metrics.base import AnyMetric, Average
from polareval.engine.metrics.counts import CountMetric
from polareval.engine.metrics.operating import at_point
from polareval.errors import PolarevalError, unknown
from polareval.inputs.roles import as_list
from polareval.inputs.table import Table

Name: TypeAlias = str | AnyMetric
Names: TypeAlias = Name | Iterable[Name] | None

REGISTRY: dict[str, AnyMetric] = {
    metric.name: metric for family in (confusion, ranking, losses, calibration, ordered) for metric in family.ENTRIES
}
ALIASES = {"sensitivity": "recall", "tpr": "recall", "ppv": "precision", "tnr": "specificity"}
# Names from other tools, for which the nearest spelling would be the wrong hint.
_ELSEWHERE = {"auc": "roc_auc", "auroc": "roc_auc", "pr_auc": "average_precision", "f1_score": "f1"}
_AVERAGED = {
    "macro": "Averaged over the classes.",
    "weighted": "Averaged over the classes, by their sizes.",
    "micro": "With the classes pooled.",
    "samples": "Taken over each row's tags, and averaged over the rows.",
}
_RULES = ("fpr", "specificity", "recall", "top", "threshold")


def resolve(name: Name) -> AnyMetric:
    """The metric behind a name such as `f1`, `f1.5`, `recall_macro`, `top5_accuracy` or `recall@fpr=0.01`."""
    return name if isinstance(name, AnyMetric) else _named(str(name))


def resolve_all(names: Names, table: Table) -> list[AnyMetric]:
    """The metrics asked for, each once; with no names, a short set that suits the table."""
    metrics: dict[str, AnyMetric] = {}
    for metric in map(resolve, as_list(names) or standard(table)):
        if metrics.setdefault(metric.name, metric) is not metric:
            raise PolarevalError(f'Two different metrics are both named "{metric.name}".')
    return list(metrics.values())


def standard(table: Table) -> list[str]:
    suffix = "" if table.positive is not None else "_macro"
    names = []
    if any(model.decides for model in table.models):
        names += ["accuracy", "hamming_loss" if table.multilabel else "balanced_accuracy"]
        names += [f"precision{suffix}", f"recall{suffix}", f"f1{suffix}", "f1_micro" if table.multilabel else "mcc"]
    if any(model.unanswered for model in table.models):
        names.append("answer_rate")
    if any(model.scored for model in table.models):
        names += [f"roc_auc{suffix}", f"average_precision{suffix}"]
    if any(model.probabilistic for model in table.models):
        names += ["brier", "log_loss"]
    return names


def single(name: Name, table: Table) -> AnyMetric:
    """A metric that gives one number for each model and group."""
    metric = resolve(name)
    if metric.per_class and table.positive is None:
        advice = "Name a class with positive= (--positive)"
        with suppress(PolarevalError):
            average = _averaged(metric, "macro").name if metric.name in REGISTRY else "f1_macro"
            advice += f', or use an average such as "{average}"'
        raise PolarevalError(f'"{metric.name}" has a value for each class. {advice}.')
    return metric


def counted(name: Name) -> CountMetric:
    """A metric that is a formula over counts, and so has a value at each threshold."""
    metric = resolve(name)
    if not isinstance(metric, CountMetric):
        raise PolarevalError(f'"{metric.name}" does not depend on the threshold. Use a metric such as "f1".')
    return metric


def for_groups(metric: AnyMetric) -> AnyMetric:
    """The metric, if it can be compared between groups of different sizes."""
    if metric.is_total:
        raise PolarevalError(
            f'"{metric.name}" is a total, so it would only tell the groups\' sizes apart. '
            "Use a rate, or divide your formula by c.total."
        )
    return metric


def over_labelled(metric: AnyMetric) -> AnyMetric:
    return metric.over_labelled()


def direction(metric: AnyMetric) -> int:
    """1 where higher is better and -1 where lower is."""
    if metric.ideal is not None:
        raise PolarevalError(f'"{metric.name}" is best at {metric.ideal:g}, so neither higher nor lower is better.')
    return int(metric.merit(1))


@lru_cache(maxsize=1024)
def _named(name: str) -> AnyMetric:
    if name in REGISTRY:
        return REGISTRY[name]
    if name in ALIASES:
        return replace(REGISTRY[ALIASES[name]], name=name)
    if "@" in name:
        return _at_point(name)
    if re.fullmatch(r"f\d*\.?\d+", name) and float(name[1:]) > 0:
        return confusion.f_beta(name, float(name[1:]))
    if top := re.fullmatch(r"top([1-9]\d*)_accuracy", name):
        return means.top_accuracy(name, int(top[1]))
    stem, _, suffix = name.rpartition("_")
    if suffix in _AVERAGED and stem:
        return _averaged(_named(stem), cast(Average, suffix))
    averages = [f"{entry.name}_{kind}" for entry in REGISTRY.values() if entry.per_class for kind in _AVERAGED]
    if name.lower() in _ELSEWHERE:
        raise PolarevalError(f'There is no metric "{name}". Did you mean "{_ELSEWHERE[name.lower()]}"?')
    raise unknown("metric", name, [*REGISTRY, *ALIASES, "top5_accuracy", *averages])


def _averaged(base: AnyMetric, kind: Average) -> AnyMetric:
    if not base.per_class:
        raise PolarevalError(f'"{base.name}" already describes the whole table, so it takes no _{kind}.')
    words: dict[str, Any] = {
        "name": f"{base.name}_{kind}",
        "title": f"{base.title} ({kind})",
        "definition": f"{base.definition} {_AVERAGED[kind]}",
    }
    if kind != "samples":
        return base.averaged(kind, **words)
    if not isinstance(base, CountMetric) or base.reads_threshold:
        raise PolarevalError(f'"{base.name}" takes no _samples. Use a count metric, such as "f1_samples".')
    return means.over_tags(formula=base.formula, limits=base.limits, higher_is_better=base.higher_is_better, **words)


def _at_point(name: str) -> AnyMetric:
    stem, _, point = name.partition("@")
    rule, _, given = (part.strip() for part in point.partition("="))
    rule, base = ALIASES.get(rule, rule), _named(stem.strip())
    try:
        limit = float(given.removesuffix("%")) / (100 if given.endswith("%") else 1)
    except ValueError:
        limit = math.nan
    if rule not in _RULES or not math.isfinite(limit):
        raise PolarevalError(
            f'Cannot read the operating point in "{name}". Write @fpr=0.01, @specificity=0.99, @recall=0.9, '
            "@top=500, @top=1% or @threshold=0.1."
        )
    if rule == "top" and not given.endswith("%"):
        if limit < 1 or not limit.is_integer():
            raise PolarevalError(f'In "{name}", top must be a whole number of rows, or a share such as top=1%.')
    elif rule != "threshold" and (not 0 <= limit <= 1 or (rule == "top" and not limit)):
        raise PolarevalError(f'In "{name}", the limit must lie between 0 and 1, or between 0% and 100%.')
    if isinstance(base, CountMetric):
        return at_point(base, name, rule, limit, given)
    return base.at(rule, limit, name=name, title=f"Partial {base.title} ({rule.replace('fpr', 'FPR')} {given})")
