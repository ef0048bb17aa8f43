"""The files of a night, and the index of all nights."""

import calendar
import io
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from polareval.analysis import results, segments
from polareval.audit import sentences, trends
from polareval.audit.config import Config
from polareval.audit.history import FAILED_RERUN, History
from polareval.audit.measure import Period
from polareval.audit.result import AuditResult
from polareval.engine.metrics import registry
from polareval.inputs.table import Table
from polareval.report import render

_MOST_FAILURES, _MOST_CHECKS = 40, 120
_TONES = {"pass": "good", "fail": "critical", "error": "warning", "skipped": "info"}
_METRICS = pl.Schema(
    dict.fromkeys(["model", "segment", "level", "class", "metric"], pl.String)
    | dict.fromkeys(["value", "lower", "upper"], pl.Float64)
    | {"n": pl.Int64, "positives": pl.Int64, "note": pl.String}
)


def files(
    config: Config, history: History, result: AuditResult, table: Table | None, reference: Period | None
) -> Iterator[tuple[str, bytes]]:
    """Each file by name, cheapest first, so that one that fails takes only the later ones with it."""
    yield "metrics.parquet", _metrics(config, table)
    if not config.formats:
        return
    nights = [*(stored for stored in history.results if stored.date < result.date), result]
    order = {"fail": 0, "pass": 1, "skipped": 2}
    checks = sorted(result.judged, key=lambda check: order[check.status])
    context: dict[str, Any] = {
        "title": f"{result.name}, {result.date}",
        "audit": result,
        "source": config.data.name,
        "alpha": config.alpha,
        "failures": result.failed[:_MOST_FAILURES],
        "more_failures": len(result.failed[_MOST_FAILURES:]),
        "checks": checks[:_MOST_CHECKS],
        "more_checks": len(checks[_MOST_CHECKS:]),
        "trends": list(trends.figures(nights, reference)),
        "tones": _TONES,
        "metric_title": sentences.title,
        "noisy": lambda check: sentences.NOISE in check.reason,
        "report": None,
    }
    if table:
        from polareval.report import document

        context["report"] = document.context(replace(table, time=None, every=None))  # the trends are above
    html = render.page("audit/report.html.j2", context)
    for form in sorted(config.formats):
        yield f"report.{form}", render.pdf(html) if form == "pdf" else html.encode()


def index(config: Config, history: History) -> str:
    """A calendar of every night, on which a missed one stands out, and what happened on each."""
    nights = history.results
    audited = {result.date for result in nights}
    first, last = min(audited, default=date.max), max(audited, default=date.min)
    timed = config.roles.time is not None

    def cell(day: date) -> dict[str, Any]:
        result = history.get(day)
        missed = "missed" if timed and first < day < last else "none"
        return {"day": day, "state": result.status if result else missed, "result": result}

    months: list[dict[str, Any]] = [
        {
            "name": f"{calendar.month_abbr[month + 1]} {year}",
            "days": [cell(date(year, month + 1, 1 + i)) for i in range(calendar.monthrange(year, month + 1)[1])],
        }
        for year, month in (divmod(n, 12) for n in range(_month(last), _month(first) - 1, -1))
    ]
    states = [day["state"] for month in months for day in month["days"]]
    # Nights on which nothing new happened share a line, so that what did is not scrolled away.
    runs = [list(run) for _, run in groupby(reversed(nights), _story)]
    context = {
        "title": config.name,
        "latest": nights[-1] if nights else None,
        "months": months,
        "totals": {state: states.count(state) for state in ("pass", "fail", "error", "missed")},
        "runs": runs,
        "failed_reruns": {path.parent.name for path in history.folder.glob(f"*/{FAILED_RERUN}")},
        "trends": list(trends.figures(nights)) if nights and config.formats else [],
        "tones": _TONES,
        "link": lambda result: f"{result.date}/{result.page}",
    }
    return render.page("audit/index.html.j2", context)


def _story(result: AuditResult) -> object:
    rerun = result.folder is not None and Path(result.folder, FAILED_RERUN).exists()
    new = any(check.since == result.date for check in result.failed)
    return result.date if new or result.errors or result.recovered or result.accepted or rerun else result.status


def _month(day: date) -> int:
    return day.year * 12 + day.month - 1


def _metrics(config: Config, table: Table | None) -> bytes:
    """The standard metrics and those of the rules, for whole models and for each segment."""
    parts = [pl.DataFrame(schema=_METRICS)]
    if table:
        names = [*registry.standard(table), *(rule.metric for rule in config.rules if rule.kind != "drift")]
        parts.append(results.metrics(table, names))
        parts += [segments.segments(table, names)] if table.segments else []
    pl.concat(parts, how="diagonal").write_parquet(content := io.BytesIO())
    return content.getvalue()
