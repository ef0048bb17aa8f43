"""The files of a night, and the index of all nights."""

import calendar
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import groupby
from typing import Any

import polars as pl
from markupsafe import Markup

from polareval.atomic import write_whole
from polareval.audit.checks.night import Night
from polareval.audit.config import Config
from polareval.audit.history.catalogue import Entry
from polareval.audit.history.store import History
from polareval.audit.nights import Nights, once
from polareval.audit.result import AuditResult, title_of
from polareval.errors import PolarevalError
from polareval.findings.formats import printable

_METRICS = pl.Schema(
    dict.fromkeys(["model", "segment", "level", "class", "metric"], pl.String)
    | dict.fromkeys(["value", "lower", "upper"], pl.Float64)
    | {"n": pl.Int64, "positives": pl.Int64, "note": pl.String}
)
_MOST_FAILURES, _MOST_CHECKS = 40, 120
_ORDER = ["fail", "warn", "waived", "pending", "pass", "skipped"]
TONES = {"pass": "good", "fail": "critical", "error": "warning", "warn": "warning"}
TONES |= dict.fromkeys(["pending", "waived", "skipped"], "info")
# A page cannot know the night after it, so that night fills in the link.
_NEXT = re.compile(rb'<a rel="next"[^>]*>[^<]*</a>')


def files(
    config: Config, history: History, result: AuditResult, night: Night | None, *, brief: bool
) -> Iterator[tuple[str, bytes]]:
    """Each file by name, cheapest first, so that one that fails takes only the later ones with it.

    A `brief` report leaves out the evaluation of the window's rows, which takes most of its time.
    """
    labelled = night if night and night.labelled[-1] and not result.idle else None
    frame = _metrics(labelled.nights).get((result.date,)) if labelled else None
    (pl.DataFrame(schema=_METRICS) if frame is None else frame).write_parquet(content := io.BytesIO())
    yield "metrics.parquet", content.getvalue()
    if not config.formats:
        return
    from polareval.audit.outputs import trends
    from polareval.report import render

    checks = sorted(result.judged, key=lambda check: _ORDER.index(check.status))
    nights = history.nights
    context: dict[str, Any] = {
        "title": f"{result.name}, {result.date}",
        "audit": result,
        "source": night.nights.loaded.source_name if night else config.data.name,
        "alpha": config.alpha,
        "previous": next((entry for entry in reversed(nights) if entry.day < result.date), None),
        "next": _next_link(next((entry for entry in nights if entry.day > result.date), None)),
        "failures": result.failed[:_MOST_FAILURES],
        "more_failures": len(result.failed[_MOST_FAILURES:]),
        "checks": checks[:_MOST_CHECKS],
        "more_checks": len(checks[_MOST_CHECKS:]),
        "scores": list(trends.scores(night, result)) if night else [],
        "trends": list(trends.figures(history, result, night)),
        "tones": TONES,
        "metric_title": title_of,
        "report": _evaluation(labelled, result) if labelled and not brief else None,
    }
    html = render.page("audit/report.html.j2", context)
    for form in sorted(config.formats):
        yield f"report.{form}", render.pdf(html) if form == "pdf" else html.encode()


def link_from_previous(history: History, day: date) -> None:
    """Let the page of the night before lead to this one."""
    previous = next((other for other in reversed(history.entries) if other < day), None)
    if previous and history.entries[previous].page == "report.html":
        path, link = history.folder / str(previous) / "report.html", _next_link(history.entries[day]).encode()
        with suppress(OSError, PolarevalError):
            if link not in (page := path.read_bytes()):
                write_whole({path: _NEXT.sub(link, page, count=1)})


def write_index(config: Config, history: History) -> None:
    """A calendar of every night, on which a missed one stands out, and what happened on each."""
    from polareval.report import render

    nights, timed = history.nights, config.roles.time is not None
    stored = {entry.day: entry for entry in nights}
    first, last = min(stored, default=date.max), max(stored, default=date.min)
    latest = history.get(last)

    def cell(day: date) -> dict[str, Any]:
        missed = "missed" if timed and first < day < last else "none"
        return {"day": day, "state": stored[day].status if day in stored else missed, "entry": stored.get(day)}

    months: list[dict[str, Any]] = [
        {
            "name": f"{calendar.month_abbr[month + 1]} {year}",
            "days": [cell(date(year, month + 1, 1 + i)) for i in range(calendar.monthrange(year, month + 1)[1])],
        }
        for year, month in (divmod(n, 12) for n in range(_month(last), _month(first) - 1, -1))
    ]
    figures = []
    if latest and config.formats:
        from polareval.audit.outputs import trends

        figures = list(trends.figures(history, latest))
    context = {
        "title": config.name,
        "latest": latest,
        "months": months,
        "totals": Counter(day["state"] for month in months for day in month["days"]),
        # Nights on which nothing new happened share a line, so that what did is not scrolled away.
        "runs": [list(run) for _, run in groupby(reversed(nights), _story)],
        "trends": figures,
        "tones": TONES,
    }
    write_whole({config.output / "index.html": render.page("audit/index.html.j2", context).encode()})


def _evaluation(night: Night, result: AuditResult) -> object:
    """The report on the window's rows: on a failing night, of the model that failed."""
    from polareval.report import document

    table = Nights(night.nights.loaded, night.periods[-1:], [result.date]).table
    failed = [check for check in result.failed if check.rule]
    lead = result.diagnosis.check if result.diagnosis and result.diagnosis.check.rule else next(iter(failed), None)
    if table and lead and lead.model in [model.name for model in table.models]:
        table = table.only(*filter(None, [lead.model, lead.baseline]))
    return table and document.context(table)


def _next_link(entry: Entry | None) -> Markup:
    if entry is None:
        return Markup('<a rel="next" hidden></a>')
    return Markup('<a rel="next" href="../{0}/{1}">{0} →</a>').format(entry.day, entry.page)


def _story(entry: Entry) -> object:
    return entry.day if entry.events or entry.accepted or entry.failed_rerun else entry.status


def _month(day: date) -> int:
    return day.year * 12 + day.month - 1


@once
def _metrics(nights: Nights) -> dict[tuple[Any, ...], pl.DataFrame]:
    """For each night, the standard metrics and those of the rules, for whole models and for each segment."""
    parts = [pl.DataFrame(schema={"night": pl.Date, **_METRICS})]
    for by in nights.config.groupings():
        found = nights.reported(by, True) if len(by) < 2 else pl.DataFrame()
        if by and found.height:
            levels = found["level0"].unique()
            names = pl.col("level0").replace_strict(levels, list(map(printable, levels)), return_dtype=pl.String)
            found = found.with_columns(segment=pl.lit(by[0]), level=names).drop("level0")
        parts.append(found)
    return pl.concat(parts, how="diagonal").partition_by("night", as_dict=True, include_key=False)
