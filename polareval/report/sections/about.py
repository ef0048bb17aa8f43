"""The sections that say what was evaluated, and how."""

from collections.abc import Iterable
from datetime import UTC, datetime
from platform import python_version

import numpy as np
import polars as pl

from polareval import __version__
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric
from polareval.findings.formats import count, cutoff, percent
from polareval.findings.results import unique
from polareval.findings.study import MOST_MODELS, Study
from polareval.findings.wording import all_of, listed, quoted, spoken
from polareval.report.blocks import Block, Facts, Section, Table

_MOST_CLASSES = 8


def data(study: Study) -> Section:
    table, largest = study.table, study.supports.sort("support", descending=True, maintain_order=True)
    largest, kind = largest.filter(pl.col("support") > 0), "Tags" if table.multilabel else "Classes"
    if table.multilabel:  # a row has any number of them
        prevalences = {tag: rows["prevalence"]["value"] for tag, rows in study.by_class[study.leader].items()}
        largest = largest.with_columns(share=pl.col("class").replace_strict(prevalences))
    sizes = {(model.rows, model.dropped) for model in table.models}
    rows = [
        f"{f'{quoted(model.name)}: ' if len(sizes) > 1 else ''}{count(model.rows)} used, "
        + (f"{count(model.dropped)} dropped as incomplete" if model.dropped else "none dropped")
        for model in map(table.find, study.shown if len(sizes) > 1 else [study.leader])
    ]
    shares = [
        f"{quoted(name)} {percent(share)}" + ("" if table.weight else f" ({count(size)})")
        for name, size, share in largest.head(_MOST_CLASSES).iter_rows()
    ]
    if largest.height > _MOST_CLASSES:
        shares.append(f"and {largest.height - _MOST_CLASSES:,} more")
    facts = {
        "Source": table.source_name,
        "Rows": "; ".join(rows),
        "Label": table.label + ("" if table.positive is None else f", with {quoted(table.positive)} as positive"),
        f"{kind}, by weight" if table.weight else kind: ", ".join(shares),
        "Models": listed((model.name for model in table.models), MOST_MODELS),
        "Clusters": table.cluster and f"{table.cluster}; its rows are not taken as independent",
        "Samples": table.sample and f"{table.sample}; training rows are only compared, never judged",
        "Folds": table.fold,
        "Segments": ", ".join(table.segments),
        "Time": table.time and table.time + (f", in periods of {table.every}" if table.every else ""),
        "Weights": table.weight and f"{table.weight}; counts in matrices are sums of weights",
        "Row counts": table.count and f"{table.count}: how many rows each line of the source stands for",
    }
    return Section("Data", [Facts(facts={name: text for name, text in facts.items() if text}, notes=table.notes)])


def methods(study: Study, sections: Iterable[Section]) -> Section:
    """Defines each metric that heads a column in the other sections."""
    table, known = study.table, {metric.name: metric for metric in study.metrics}
    tables = [block for section in sections for block in section.blocks if isinstance(block, Table)]
    keys = [study.metric.name, *(column.key for block in tables for column in block.columns if column.metric)]
    metrics = unique(known.get(key) or _resolved(study, key) for key in keys)
    intervals: dict[str, list[str]] = {}
    for metric in metrics:
        if table.confidence and metric.method != "none":
            method = metric.method.partition(";")[0] if len(table.classes) == 2 else metric.method
            intervals.setdefault(method, []).append(spoken(metric))
    units = f"the clusters of {quoted(table.cluster)}" if table.cluster else "the rows"
    assumptions = (
        f"They take {units} to be independent, unseen in training, and like those that the model will meet. "
        "They cover sampling noise alone, not a change in the population. A dash stands for a value that is "
        "undefined, such as a ratio of 0 to 0."
    )
    notes = [f"For {', '.join(names)}: {method}." for method, names in intervals.items()]
    if study.margins:
        notes.append("P-values between models are adjusted by Holm’s method.")
    if table.fold:
        notes.append("The interval of a mean over folds uses Nadeau and Bengio’s correction.")
    if table.segments:
        notes.append(
            "The search for weak segments holds the false discovery rate to 5% (Benjamini and Hochberg). "
            "Gaps between groups are adjusted by Bonferroni’s method."
        )
    return Section(
        "Definitions and methods",
        [
            Facts(facts={metric.title: metric.definition for metric in metrics}),
            Block(title="Intervals and tests", intro=assumptions, notes=notes),
            Facts(title="Settings", facts=_settings(study)),
        ],
    )


def _resolved(study: Study, key: str) -> AnyMetric:
    return study.goal if study.goal and study.goal.name == key else registry.resolve(key)


def _settings(study: Study) -> dict[str, str]:
    table = study.table
    models = [model for model in map(table.find, study.shown) if model.chosen and model.threshold is not None]
    cuts = {model.name: cutoff(model.threshold) for model in models}
    each = [f"{quoted(name)} {cut}" for name, cut in cuts.items()] if len({*cuts.values()}) > 1 else {*cuts.values()}
    versions = {"polareval": __version__, "Polars": pl.__version__, "NumPy": np.__version__, "Python": python_version()}
    settings = {
        "Judged on": study.metric.title + ("" if study.named else " (the default; --metric chooses another)"),
        "Requirements": all_of(study.rules),
        "Threshold": f"{', '.join(each)}; a score at or above it is positive" if cuts else "",
        "Intervals": f"{100 * table.confidence:g}% confidence" if table.confidence else "none",
        "Computation": "approximate: scores were tallied on a grid" if table.approximate else "exact",
        "Written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }
    return {name: text for name, text in settings.items() if text}
