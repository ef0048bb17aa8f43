"""What the results support saying, in sentences that carry their evidence."""

from collections.abc import Iterator

import polars as pl

from polareval.analysis.constraints import Require
from polareval.analysis.levels import FEW_ROWS
from polareval.engine.metrics.ranking import APPROXIMATE
from polareval.engine.metrics.registry import Name
from polareval.inputs.table import Table
from polareval.report import group_findings, model_findings, verdict
from polareval.report.study import Study
from polareval.report.style import count, percent
from polareval.report.wording import Finding, Severity, quoted

_ORDER = ("critical", "warning", "info")


def findings(table: Table, metric: Name | None = None, require: Require = ()) -> pl.DataFrame:
    rows = [(f.code, f.severity, f.model, f.text) for f in found_in(Study(table.held(), metric, require))]
    return pl.DataFrame(rows, dict.fromkeys(("code", "severity", "model", "text"), pl.String), orient="row")


def found_in(study: Study) -> list[Finding]:
    """The verdict, then the rest by severity. Within one severity the leader's come first."""
    first = verdict.verdict(study)
    found = [*verdict.requirements(study), *_few_rows(study)]
    for name in study.names:
        found += [*_dropped(study, name), *model_findings.found_in(study, name)]
        if name == study.leader:
            found += group_findings.found_in(study)
    found += _caveats(study)
    return [first, *sorted(found, key=lambda finding: _ORDER.index(finding.severity))]


def _few_rows(study: Study) -> Iterator[Finding]:
    sizes = {name: rows["prevalence"]["positives"] for name, rows in study.by_class.items()}
    rows = study.overall[study.leader]["baseline_accuracy"]["n"]
    if study.table.binary:
        sizes[study.table.classes[0]] = rows - sum(sizes.values())
    few = sorted((name for name in sizes if sizes[name] < FEW_ROWS), key=sizes.__getitem__)
    if few:
        claim = f"There are too few rows for firm conclusions{' on some classes' if study.suffix else ''}."
        others = f", and {len(few):,} classes have under {FEW_ROWS}" if few[2:] else ""
        evidence = f"Class {quoted(few[0])} has {count(sizes[few[0]])} of the {count(rows)} rows{others}."
        yield Finding("few_rows", "warning", None, claim, evidence, "data")


def _dropped(study: Study, name: str) -> Iterator[Finding]:
    model = study.table.find(name)
    if model.dropped:
        given = model.rows + model.dropped
        severity: Severity = "warning" if model.dropped >= 0.01 * given else "info"
        claim = f"{quoted(name)} is judged without its incomplete rows."
        evidence = (
            f"That leaves out {count(model.dropped)} of {count(given)} ({percent(model.dropped / given)}), "
            "which may differ from the rest."
        )
        yield Finding("rows_dropped", severity, name, claim, evidence, "data")


def _caveats(study: Study) -> Iterator[Finding]:
    auc = study.overall[study.leader].get(f"roc_auc{study.suffix}")
    if study.table.approximate and auc:
        bound = (auc["note"] or "").partition(f"{APPROXIMATE}, ")[2].partition(";")[0]
        evidence = (
            "Scores were tallied on a grid. "
            + (f"The ROC AUC of {quoted(study.leader)} is {bound}. " if bound else "")
            + "Counts at the threshold in use, Brier score and log loss are exact."
        )
        claim = "Curves and ranking metrics are approximate."
        yield Finding("approximate", "info", None, claim, evidence, "methods")
    if study.table.confidence is None:
        evidence = "So nothing is concluded about thresholds, calibration, classes, folds or periods."
        yield Finding("no_intervals", "info", None, "Intervals are turned off.", evidence, "methods")
    for reason in study.left_out:
        yield Finding("left_out", "info", None, "Part of the analysis is left out.", reason, "methods")
