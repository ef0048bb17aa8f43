"""Put the findings and sections together, and write the report."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from polareval.analysis.constraints import Require
from polareval.atomic import write_whole
from polareval.engine.metrics import registry
from polareval.engine.metrics.registry import Name
from polareval.inputs.table import Table
from polareval.report import chart_sections, render, sections
from polareval.report.findings import found_in
from polareval.report.study import Study
from polareval.report.wording import quoted

log = logging.getLogger(__name__)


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
    """Write the same report to each path, as HTML or PDF by its ending."""
    folder = None if templates is None else Path(templates).expanduser()
    render.check(paths, paper, folder)
    values = {
        "title": title or f"Predicting {quoted(table.label)}",
        "report": context(table, metric, require),
    }
    log.info("Drawing the charts")
    write_whole(render.files(render.page("report.html.j2", values, paper, folder), paths))


def context(table: Table, metric: Name | None = None, require: Require = ()) -> dict[str, Any]:
    """What templates know as `report`. A section with no data is None."""
    study = Study(table.held(), metric, require)
    findings, drawings = found_in(study), chart_sections.scored(study)
    return {
        **_basics(study),
        "findings": findings,
        "study": study,
        "conclusions": sections.conclusions(study, findings),
        "data": sections.data(study),
        "comparison": sections.models(study),
        "confusion": sections.confusion(study),
        "curves": drawings and chart_sections.curves(drawings),
        "thresholds": drawings and chart_sections.thresholds(drawings),
        "calibration": drawings and chart_sections.calibration(drawings),
        "folds": sections.folds(study),
        "segments": sections.segments(study),
        "trend": chart_sections.trend(study),
        "methods": sections.methods(study),
    }


def notebook_html(table: Table) -> str:
    """The main metrics as one small table, with no chart, search or test to wait for."""
    study = Study(table)
    metrics = registry.resolve_all(None, table)
    return render.page("notebook.html.j2", {"report": _basics(study), "metrics": metrics})


def _basics(study: Study) -> dict[str, Any]:
    table = study.table
    return {
        "source": table.source_name,
        "label": table.label,
        "classes": table.classes,
        "positive": table.positive,
        "rows": max(model.rows for model in table.models),
        "confidence": table.confidence and f"{100 * table.confidence:g}%",
        "metric": study.metric,
        "models": study.names,
        "leader": study.leader,
        "pens": study.pens,
        "estimates": study.overall,
    }
