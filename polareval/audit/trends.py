"""Charts of each rule's metric from night to night, with its band and the line that it must not cross."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from polareval.analysis.grouping import Grouping
from polareval.analysis.results import long_form
from polareval.audit import sentences
from polareval.audit.measure import Period, as_stored
from polareval.audit.result import AuditResult, Check
from polareval.audit.sources.loading import local_day
from polareval.audit.window import DAY
from polareval.engine.metrics import registry
from polareval.errors import PolarevalError
from polareval.report import charts, style
from polareval.report.figures import Figure

MOST_CHARTS, MOST_NIGHTS = 6, 90
_POINT = {"series": pl.String, "x": pl.Date, "y": pl.Float64, "lower": pl.Float64, "upper": pl.Float64}


def figures(results: Sequence[AuditResult], reference: Period | None = None) -> Iterator[Figure]:
    """Up to the last result: what fails, then whole models. Days never audited come from `reference`."""
    recent = [result for result in results if result.date > results[-1].date - MOST_NIGHTS * DAY]
    latest = recent[-1]
    whole = next((result for result in reversed(recent) if result.status != "error"), latest)
    failed = [check for check in latest.failed + latest.unjudged if check.kind != "presence"]
    judged = [check for check in whole.judged if check.kind != "presence"]
    checks = failed + [check for check in judged if check.status != "fail"]
    pens = style.pens(dict.fromkeys(check.model or "" for check in judged + failed))
    failing = set(map(_topic, failed))
    topics = {_topic(check): check for check in checks if _topic(check) in failing or not check.segment}
    for topic, example in list(topics.items())[:MOST_CHARTS]:
        own = [check for check in checks if _topic(check) == topic]
        points = {point[:2]: (*point, False) for point in (_daily(reference, example) if reference else [])}
        for result in recent:
            for check in result.judged:
                if _topic(check) == topic and check.value is not None:
                    at = check.model, result.date
                    marked = check.status == "fail" or points.get(at, [False])[-1]
                    points[at] = (*at, check.value, check.lower, check.upper, marked)
        frame = pl.DataFrame(list(points.values()), _POINT | {"marked": pl.Boolean}, orient="row")
        shown = {name: pen for name, pen in pens.items() if name in {check.model for check in own}}
        frame = frame.filter(pl.col("series").is_in(list(shown))).sort("series", "x")
        if frame["x"].n_unique() > 1:
            yield _figure(example, own, frame, shown)


def _figure(example: Check, checks: list[Check], frame: pl.DataFrame, pens: dict[str, style.Pen]) -> Figure:
    failed = [check for check in checks if check.status == "fail"]
    limits = {check.limit for check in failed or checks if check.kind in ("limit", "drift") or failed}
    guides = [{"y": limit} for limit in limits if limit is not None and abs(limit) < float("inf")]
    title = sentences.subject(Check(example.kind, example.metric, None, example.class_, example.segment))
    caption = [
        "The band is the confidence interval." * frame["lower"].is_not_null().any(),
        "A dashed line is the worst value that a rule allows." * bool(guides),
        "Dots mark failed nights." * frame["marked"].any(),
    ]
    spec = charts.lines(frame, pens, charts.time_axis(frame["x"]), charts.axis(None), guides, charts.WIDE)
    alt = f"{title}, for each day from {frame['x'].min()!s} to {frame['x'].max()!s}."
    return Figure(title, spec, alt, " ".join(filter(None, caption)), pens)


def _topic(check: Check) -> tuple[str, str | None, str]:
    return check.metric, check.class_, check.where


def _daily(period: Period, check: Check) -> list[tuple[Any, ...]]:
    """The metric on each reference day, so that the very first report has a trend."""
    window = period.loaded.config.window
    if check.kind == "drift" or window.length > 1:
        return []
    try:
        table = period.table
    except PolarevalError:  # the checks say what is wrong with these days
        return []
    if table is None or table.time is None:
        return []
    time = table.rows.column(table.time)
    day = local_day(time, table.rows.dtype(time), window)
    # Asked by segment and then picked from, as a stored level has lost its type.
    keys = [table.rows.column(column) for column in check.segment]
    groups = Grouping(table, ["day", *(f"key{i}" for i in range(len(keys)))], [day, *keys], (("days", *check.segment),))
    return [
        (row["model"], row["day"], row["value"], row["lower"], row["upper"])
        for row in long_form(groups, [registry.resolve(check.metric)], table.z).iter_rows(named=True)
        if as_stored([row[name] for name in groups.names[1:]]) == list(check.segment.values())
        and check.class_ in (None, row["class"])
        and row["day"] is not None
        and row["n"] >= window.min_rows
    ]
