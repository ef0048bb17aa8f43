"""Put the findings and the sections together as one report, and write it in any format."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from polareval.analysis import results
from polareval.analysis.constraints import Require
from polareval.atomic import write_whole
from polareval.engine.metrics import registry
from polareval.engine.metrics.base import AnyMetric
from polareval.engine.metrics.registry import Name
from polareval.findings.collect import found_in
from polareval.findings.results import Estimates, Row, by_model, unique
from polareval.findings.study import Study
from polareval.findings.wording import Finding, quoted
from polareval.inputs.table import Table
from polareval.report import render
from polareval.report.blocks import Section
from polareval.report.sections.conclusions import Conclusions, conclusions
from polareval.report.style import Pen, pens

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """Everything that a report says, as plain data. Templates know it as `report`."""

    source: str | None
    label: str
    classes: Sequence[str]
    positive: str | None
    rows: int
    confidence: str | None
    metric: AnyMetric
    models: Sequence[str]  # best first
    leader: str
    pens: Mapping[str, Pen]
    ranking: Sequence[Row]
    estimates: Estimates
    findings: Sequence[Finding]
    conclusions: Conclusions
    sections: Mapping[str, Section]  # by anchor


def write(
    table: Table,
    paths: Sequence[Path],
    *,
    title: str | None = None,
    metric: Name | None = None,
    require: Require = (),
    paper: str = "A4",
    templates: str | os.PathLike[str] | None = None,
) -> None:
    """Write the same report to each path, in the format that its ending names."""
    folder = None if templates is None else Path(templates).expanduser()
    render.check(paths, paper, folder)
    edition = render.Edition(title or _title(table), context(table, metric, require), paper, folder)
    write_whole({path: edition.content(render.FORMATS[path.suffix.lower()]) for path in paths})


def text(
    table: Table, form: str, *, title: str | None = None, metric: Name | None = None, require: Require = ()
) -> str:
    """The report as "markdown", "json" or "html"."""
    return render.Edition(title or _title(table), context(table, metric, require)).content(form).decode()


def context(table: Table, metric: Name | None = None, require: Require = ()) -> Report:
    study = Study(table.held(), metric, require)
    findings, table = found_in(study), study.table
    listed = [*study.decision_metrics, *study.score_metrics, *(rule.metric for rule in study.rules), study.metric]
    return Report(
        source=table.source_name,
        label=table.label,
        classes=table.classes,
        positive=table.positive,
        rows=max(map(study.rows, study.names)),
        confidence=_confidence(table),
        metric=study.metric,
        models=study.names,
        leader=study.leader,
        pens=pens(model.name for model in table.models),
        ranking=list(study.standings.values()),
        estimates=study.overall | study.estimates(study.names[len(study.shown) :], unique(listed)),
        findings=findings,
        conclusions=conclusions(study, findings),
        sections=_sections(study),
    )


def _sections(study: Study) -> dict[str, Section]:
    # These import Altair, which a notebook's table need not wait for.
    from polareval.report.sections import about, classes, models, scores, segments, stability, thresholds

    log.info("Drawing the charts")
    drawings = scores.scored(study)
    found = {
        "data": about.data(study),
        "models": models.models(study),
        "samples": stability.samples(study),
        "answers": classes.answers(study),
        "confusion": classes.confusion(study),
        "order": classes.order(study),
        "tags": classes.tags(study),
        "curves": drawings and scores.curves(study, drawings),
        "calibration": drawings and scores.calibration(study, drawings),
        "benefit": drawings and scores.benefit(study, drawings),
        "thresholds": drawings and thresholds.thresholds(study, drawings),
        "folds": stability.folds(study),
        "segments": segments.segments(study),
        "trend": stability.trend(study),
    }
    sections = {anchor: section for anchor, section in found.items() if section}
    return sections | {"methods": about.methods(study, sections.values())}


def notebook_html(table: Table) -> str:
    """The main metrics as one small table, with no chart, search or test to wait for."""
    metrics = registry.resolve_all(None, table)
    values = {"table": table, "metrics": metrics, "estimates": by_model(results.metrics(table, metrics), "metric")}
    rows = max(model.rows for model in table.models)
    return render.page("notebook.html.j2", values | {"rows": rows, "confidence": _confidence(table)})


def _title(table: Table) -> str:
    return f"Predicting {quoted(table.label)}"


def _confidence(table: Table) -> str | None:
    return None if table.confidence is None else f"{100 * table.confidence:g}%"
