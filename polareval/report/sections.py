"""The values that each section of tables lays out."""

from datetime import UTC, datetime
from platform import python_version
from typing import Any

import numpy as np
import polars as pl

from polareval import __version__
from polareval.analysis import folds as fold_analysis
from polareval.analysis import results
from polareval.analysis import segments as segment_analysis
from polareval.analysis.levels import POOLED
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric
from polareval.report.drawings import Drawings
from polareval.report.figures import Scale
from polareval.report.study import AT_A_THRESHOLD, Row, Study, by_model, first_of
from polareval.report.style import count, percent, span
from polareval.report.wording import Finding, listed, quoted, sentence, spoken

Section = dict[str, Any]
MOST_MODELS = 12  # drawn, or given a matrix; every model is in the tables of metrics
MOST_ROWS = 20
_MATRIX_CLASSES = 12
_LEVEL_MODELS = 3
_LISTED_FOLDS = 10


def conclusions(study: Study, findings: list[Finding]) -> Section:
    """A finding that several models share is spelt out for the first of them, and names the others."""
    verdict, *rest = findings
    shown: list[Row] = []
    for finding in rest:
        first = next((item for item in shown if item["finding"].code == finding.code), None)
        if first and finding.model not in (None, first["finding"].model):
            first["others"].append(finding.model)
        elif finding.code != "beats_baseline" or finding.model == study.leader:
            aside = finding.model not in (None, study.leader) and finding.severity != "critical"
            shown.append({"finding": finding, "others": [], "aside": aside})
    # The gain over the baseline continues the verdict, so only what is critical comes before it.
    shown.sort(key=lambda item: (item["finding"].severity != "critical", item["finding"].section != "models"))
    rows = study.overall[study.leader]
    names = [
        study.metric.name,
        "accuracy",
        *(f"{name}{study.suffix}" for name in ("recall", "precision", "roc_auc")),
    ]
    names += [metric.name for metric in study.score_metrics]
    titles = {metric.name: metric.title for metric in study.metrics}
    tiles = [
        {
            "title": titles[name],
            "value": rows[name]["value"],
            "span": span(rows[name]["lower"], rows[name]["upper"]),
        }
        for name in dict.fromkeys(names)
        if name in rows and rows[name]["value"] is not None
    ]
    return {
        "verdict": verdict,
        "tiles": tiles[:4],
        "threshold": study.table.find(study.leader).threshold,
        "findings": shown,
    }


def data(study: Study) -> Section:
    table, largest = study.table, study.supports.sort("support", descending=True, maintain_order=True)
    sizes = {(model.rows, model.dropped) for model in table.models}
    rows = [
        f"{f'{quoted(model.name)}: ' if len(sizes) > 1 else ''}{count(model.rows)} used, "
        + (f"{count(model.dropped)} dropped as incomplete" if model.dropped else "none dropped")
        for model in table.models[: len(table.models) if len(sizes) > 1 else 1]
    ]
    shares = [
        f"{quoted(name)} {percent(share)}" + ("" if table.weight else f" ({count(size)})")
        for name, size, share in largest.head(8).iter_rows()
    ]
    more = f", and {largest.height - 8:,} smaller classes" if largest.height > 8 else ""
    facts = {
        "Source": table.source_name,
        "Rows": "; ".join(rows),
        "Label": table.label + ("" if table.positive is None else f", with {quoted(table.positive)} as positive"),
        "Classes, by weight" if table.weight else "Classes": ", ".join(shares) + more,
        "Models": listed(study.pens, MOST_MODELS),
        "Folds": table.fold,
        "Segments": ", ".join(table.segments),
        "Time": table.time and table.time + (f", in periods of {table.every}" if table.every else ""),
        "Weights": table.weight and f"{table.weight}; counts in matrices are sums of weights",
        "Row counts": table.count and f"{table.count}: how many rows each line of the source stands for",
    }
    return {"facts": {name: text for name, text in facts.items() if text}, "notes": table.notes}


def models(study: Study) -> Section:
    differences = [row | {"value": row["difference"]} for name in study.names if (row := study.differences.get(name))]
    labelled = study.labelled
    guess = {"accuracy": study.overall[study.leader]["baseline_accuracy"]["value"], "accuracy_gain": 0.0}
    guess |= {"balanced_accuracy": 1 / labelled, f"roc_auc{study.suffix}": 0.5} if labelled > 1 else {}
    if not study.suffix:
        guess["average_precision"] = study.by_class[str(study.table.positive)]["prevalence"]["value"]
    return {
        "ranking": study.ranking,
        "scale": _scale(study.ranking),
        "differences": differences,
        "difference_scale": _scale(differences, 0),
        "methods": [f"Test: {method}." for method in dict.fromkeys(row["method"] for row in differences)],
        "decisions": metric_table(study, study.decision_metrics),
        "scores": metric_table(study, study.score_metrics),
        "guess": guess,
        "commonest": study.commonest(study.leader)["class"],
    }


def metric_table(study: Study, metrics: list[AnyMetric]) -> Section:
    """Models by metrics, with the best value of each metric and the engine's remarks, each said once."""
    best, remarks = {}, dict[str, dict[str, dict[str, None]]]()
    for metric in metrics:
        rows = [study.overall[name][metric.name] for name in study.names]
        values = {row["value"] for row in rows} - {None}
        best[metric.name] = (max if metric.higher_is_better else min)(values) if len(values) > 1 else None
        for row in filter(lambda row: row["note"], rows):
            about = remarks.setdefault(row["note"], {"metrics": {}, "models": {}})
            about["metrics"][spoken(metric)] = about["models"][row["model"]] = None
    notes = [
        sentence(f"{', '.join(about['metrics'])} of {listed(about['models'])}: {note}")
        for note, about in remarks.items()
    ]
    return {"metrics": metrics, "best": best, "notes": notes}


def confusion(study: Study) -> Section | None:
    table = study.table
    names = [name for name in study.names if table.find(name).decides]
    if not names:
        return None
    size = len(table.classes)
    shown = names[: MOST_MODELS if size <= 4 else 2 if size <= _MATRIX_CLASSES else 0]
    mistakes = study.confusion.filter(pl.col("actual") != pl.col("predicted"), model=names[0])
    hardest = (
        sorted(study.by_class.values(), key=lambda rows: (rows["f1"]["value"] is None, rows["f1"]["value"]))
        if study.suffix
        else []
    )
    return {
        "matrices": [matrix(study, name) for name in shown],
        "unshown": len(names) - len(shown) if shown else 0,
        "mistakes": mistakes.sort("count", descending=True, maintain_order=True).head(12 * (size > 6)).to_dicts(),
        "model": names[0],
        "hardest": hardest[:MOST_ROWS],
        "per_class": [] if study.suffix else _classic(study, names[0]),
    }


def matrix(study: Study, name: str) -> Section:
    """A model's cells by actual and predicted class, each with the CSS colour of its share."""
    found = study.confusion.filter(model=name).select("actual", "predicted", "count", "share")
    cells = {(actual, predicted): (size, share) for actual, predicted, size, share in found.iter_rows()}
    labelled = set(found["actual"])
    rows = {
        actual: [
            cell(
                *cells.get((actual, predicted), (0, 0 if actual in labelled else None)),
                right=actual == predicted,
            )
            for predicted in study.table.classes
        ]
        for actual in study.table.classes
    }
    return {"model": name, "threshold": study.table.find(name).threshold, "rows": rows}


def cell(size: float, share: float | None, *, right: bool) -> dict[str, str]:
    """Right answers are tinted blue and wrong ones orange, the more so the larger their share."""
    tint = f"rgba({'86,180,233' if right else '230,159,0'},{0.06 + 0.6 * (share or 0):.2f})"
    return {"count": count(size), "share": percent(share), "tint": tint if size else "#f4f6f8"}


def _classic(study: Study, name: str) -> list[Row]:
    """Precision, recall and F1 for each class, and their averages."""
    found = study.per_class.filter(model=name)
    largest = found.filter(pl.col("support").rank("ordinal", descending=True) <= MOST_ROWS)
    rates, kinds = ("precision", "recall", "f1"), ("macro", "weighted")
    means = results.wide_form(study.table.only(name), [f"{rate}_{kind}" for rate in rates for kind in kinds])
    return largest.to_dicts() + [
        {"class": f"{kind.capitalize()} average", "support": found["support"].sum(), "average": True}
        | {rate: means[f"{rate}_{kind}"].item() for rate in rates}
        for kind in kinds
    ]


def folds(study: Study) -> Section | None:
    if study.folds is None:
        return None
    summary = first_of(fold_analysis.cv_summary(study.table, [study.group_metric]))
    each = by_model(study.folds, "group")
    rows: list[Row] = [
        row | {"value": row["mean"], "each": {fold: found["value"] for fold, found in each[name].items()}}
        for name in study.names
        if (row := summary.get(name))
    ]
    names = study.folds["group"].unique().sort().to_list()
    return {
        "rows": rows,
        "scale": _scale(rows, *(row[end] for row in rows for end in ("min", "max"))),
        "names": names if len(names) <= _LISTED_FOLDS else [],
    }


def segments(study: Study) -> Section | None:
    table = study.table
    if not table.segments:
        return None
    weak, drawings = study.weak, Drawings(study, study.names[:_LEVEL_MODELS])
    rates = [metric for metric in study.fairness_metrics if metric is not study.group_metric]
    rates = rates if study.suffix else [registry.resolve("prevalence"), *rates]
    leader = segment_analysis.segments(table.only(study.leader), rates or ["prevalence"])
    titles = {metric.name: metric.title for metric in (*study.fairness_metrics, study.group_metric)}
    columns = []
    for column in table.segments:
        found = drawings.levels.filter(segment=column).select(pl.exclude("model"), model="level", name="model")
        beside = by_model(leader.filter(segment=column).with_columns(model="level"), "metric")
        levels: list[Row] = [
            each[study.leader] | {"models": [each[n] for n in drawings.pens if n in each], "rates": beside[level]}
            for level, each in by_model(found, "name").items()
            if study.leader in each
        ]
        shown = levels[:MOST_ROWS]
        rows = [row for level in shown for row in level["models"]]
        whole = study.overall[study.leader].get(study.group_metric.name, {}).get("value")
        columns.append(
            {
                "name": column,
                "levels": shown,
                "total": len(levels),
                "pooled": POOLED in beside,
                "scale": _scale(rows, whole),
                "whole": whole,
                "gaps": [row | {"title": titles[row["metric"]]} for row in study.gaps(column)],
            }
        )
    return {"weak": weak[:10], "columns": columns, "rates": rates, "pens": drawings.pens}


def methods(study: Study) -> Section:
    table, used = (
        study.table,
        [study.metric, *study.metrics, *study.fairness_metrics * bool(study.table.segments)],
    )
    if study.best:
        used += [study.threshold_metric, *map(registry.resolve, AT_A_THRESHOLD)]
    metrics, intervals = {metric.name: metric for metric in used}.values(), dict[str, list[str]]()
    for metric in metrics:
        if table.confidence and metric.method != "none":
            method = metric.method.partition(";")[0] if len(table.classes) == 2 else metric.method
            intervals.setdefault(method, []).append(spoken(metric))
    cuts = {model.name: f"{model.threshold}" for model in table.models if model.threshold is not None}
    each = [f"{quoted(name)} {cut}" for name, cut in cuts.items()] if len({*cuts.values()}) > 1 else {*cuts.values()}
    versions = {
        "polareval": __version__,
        "Polars": pl.__version__,
        "NumPy": np.__version__,
        "Python": python_version(),
    }
    settings = {
        "Judged on": study.metric.title + ("" if study.named else " (the default; --metric chooses another)"),
        "Requirements": "; ".join(study.require),
        "Threshold": cuts and f"{', '.join(each)}; a score at or above it is positive",
        "Intervals": f"{100 * table.confidence:g}% confidence" if table.confidence else "none",
        "Computation": "approximate: scores were tallied on a grid" if table.approximate else "exact",
        "Written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }
    return {
        "definitions": {metric.title: metric.definition for metric in metrics},
        "intervals": [f"For {', '.join(names)}: {method}." for method, names in intervals.items()],
        "settings": {name: text for name, text in settings.items() if text},
    }


def _scale(rows: list[Row], *more: float | None) -> Scale:
    return Scale.around([*more, *(row[end] for row in rows for end in ("value", "lower", "upper"))])
