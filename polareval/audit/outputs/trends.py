"""Charts of an audit: each rule's metric from night to night, and a failing night's scores beside its reference's."""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import TypeAlias

import altair as alt
import numpy as np
import polars as pl
from msgspec.structs import replace

from polareval.analysis.drift import Scores
from polareval.audit.checks.drift import Binned
from polareval.audit.checks.night import Night
from polareval.audit.diagnosis import Case
from polareval.audit.history.store import History
from polareval.audit.result import AuditResult, Check
from polareval.audit.window import DAY, Days
from polareval.findings.formats import printable
from polareval.report import charts, style
from polareval.report.figures import Figure

MOST_CHARTS, MOST_NIGHTS = 6, 90
_BINS = 25
_POINT = {"series": pl.String, "x": pl.Date, **dict.fromkeys(["y", "lower", "upper"], pl.Float64), "failed": pl.Boolean}
_ALARM = "a single night fails past here"
_Topic: TypeAlias = tuple[str, str | None, str]


def figures(history: History, latest: AuditResult, night: Night | None = None) -> Iterator[Figure]:
    """What fails, then what failed lately, then whole models. Days never audited come from the `night`'s reference."""
    days = Days.ending(latest.date - DAY, MOST_NIGHTS - 1)
    results = [*filter(None, map(history.get, days)), latest]
    whole = next((result for result in reversed(results) if result.status not in ("error", "pending")), latest)
    leading = [latest.diagnosis.check] if latest.diagnosis else []
    broken = [*leading, *latest.failed, *(held.check for held in latest.held if not held.dropped)]
    examples: dict[_Topic, Check] = {}
    segments = [{}, *(check.segment for check in leading)]  # a fault in the data has no chart, but its segment has
    for check in [*broken, *(check for check in whole.judged if check.segment in segments)]:
        if check.rule:
            examples.setdefault(_topic(check), check)
    seen: dict[_Topic, list[tuple[date, Check]]] = {topic: [] for topic in list(examples)[:MOST_CHARTS]}
    for result in results:
        for check in result.judged:
            if check.value is not None and check.rule and (topic := _topic(check)) in seen:
                seen[topic].append((result.date, check))
    pens = style.pens(dict.fromkeys(check.model or "" for check in [*whole.judged, *broken] if check.rule))
    for topic, checks in seen.items():
        example = examples[topic]
        frame = _points([*(_unaudited(night, example) if night else []), *checks], example, pens)
        if frame["x"].n_unique() > 1:
            yield _figure(example, frame, pens)


def scores(night: Night, result: AuditResult) -> Iterator[Figure]:
    """The scores behind the leading failure, tonight and on its reference nights."""
    if not result.diagnosis:
        return
    case = Case.of(night, result, result.diagnosis.check)
    nightly = case.scores()
    earlier = [one for one in nightly[case.usable] if one is not None]
    if nightly[-1] is None or not earlier:
        return
    both = {"Reference nights": Scores.pooled(earlier), "This night": nightly[-1]}
    finite = np.concatenate([one.values[np.isfinite(one.values)] for one in both.values()])
    edges = np.histogram_bin_edges(finite.astype(float), _BINS)
    parts = []
    for name, one in both.items():
        shares = np.histogram(one.values.clip(edges[0], edges[-1]), edges, weights=np.diff(one.below))[0]
        parts.append(pl.DataFrame({"series": name, "x": edges, "y": [*shares, shares[-1]]}))
    pens = dict(zip(both, (style.Pen(style.MUTED), style.Pen(style.PALETTE[1])), strict=True))
    title = f"Scores of {printable(case.place[0])}{f' in {case.check.where}' if case.check.segment else ''}"
    axes = charts.axis("Score", nice=False), charts.axis("Share of rows", percent=True, zero=True)
    chart = charts.lines(pl.concat(parts), pens, *axes, size={**charts.WIDE, "height": 130}, interpolate="step-after")
    yield Figure(title, chart, f"{title}, on this night and on the reference nights.", "", pens)


def _points(checks: Sequence[tuple[date, Check]], example: Check, pens: dict[str, style.Pen]) -> pl.DataFrame:
    """A point for every series and day, which is empty on a missed night so that lines break there."""
    points: dict[tuple[str, date], tuple[float | None, float | None, float | None, bool]] = {}
    for day, check in checks:
        name = check.model or ""
        failed = check.status in ("fail", "warn", "waived") or points.get((name, day), [False])[-1]
        points[name, day] = check.value, check.lower, check.upper, bool(failed)
        if check.model == example.model and check.alarm is not None and check.value is not None:
            alarms = [check.alarm, *filter(None, points.get((_ALARM, day), [None])[:1])]
            points[_ALARM, day] = min(alarms, key=lambda alarm: abs(alarm - (check.value or 0))), None, None, False
    days = [day for _, day in points]
    names = [name for name in [*pens, _ALARM] if any(name == other for other, _ in points)]
    span = list(Days(min(days), max(days))) if days else []
    rows = [(name, day, *points.get((name, day), (None, None, None, False))) for name in names for day in span]
    numbers = pl.col("y", "lower", "upper")
    return pl.DataFrame(rows, _POINT, orient="row").with_columns(pl.when(numbers.is_finite()).then(numbers))


def _figure(example: Check, frame: pl.DataFrame, pens: dict[str, style.Pen]) -> Figure:
    pens = {name: pen for name, pen in pens.items() if name in frame["series"]}
    title, caption = replace(example, model=None).subject, []
    if frame["lower"].count():
        caption.append("The band is the confidence interval.")
    if _ALARM in frame["series"]:
        pens[_ALARM] = style.Pen(pens[example.model or ""].colour, "dotted")
        caption.append(f"The dotted line is for {printable(example.model)}; a run of nights can fail before it.")
    if frame["failed"].any():
        caption.append("Crosses mark failed nights.")
    across, up = charts.time_axis(frame["x"]), charts.axis(None)
    chart = charts.lines(frame, pens, across, up, size=charts.WIDE)
    failed = alt.Chart().transform_filter(alt.datum.failed)
    crosses = failed.mark_point(shape="cross", angle=45, size=90, filled=True, opacity=1, color=style.INK)
    chart += crosses.encode(alt.X(field="x", **across), alt.Y(field="y", **up))
    described = f"{title}, for each day from {frame['x'].min()!s} to {frame['x'].max()!s}."
    return Figure(title, chart, described, " ".join(caption), pens)


def _topic(check: Check) -> _Topic:
    return check.metric, check.class_, check.where


def _unaudited(night: Night, example: Check) -> Iterator[tuple[date, Check]]:
    """The metric on each reference night, so that the very first report has a trend."""
    rule = night.memory.rule_of(example)
    if rule is None or night.config.window.length > 1:
        return
    grid = night.nights.scores(rule.by) if rule.kind == "drift" else night.nights.intervals(rule.metric, rule.by)
    usable = night.reference & night.sound([example], labels=rule.needs_labels)[0]
    recent = [
        at for at in np.flatnonzero(usable) if night.periods[-1].last - night.periods[at].last < MOST_NIGHTS * DAY
    ]
    for (model, class_, levels), row in grid.rows.items():
        if (class_, levels) != (example.class_, tuple(example.segment[column] for column in rule.by)):
            continue
        if rule.kind != "drift":
            value, lower, upper, rows = (
                grid.cells[name][row, night.columns] for name in ("value", "lower", "upper", "n")
            )
        elif binned := Binned.of(grid.cells["scores"][row, night.columns], usable):
            value, rows = binned.against(usable)[0], binned.sizes
            lower = upper = value * np.nan
        else:
            continue
        for at in (at for at in recent if rows[at] >= rule.min_rows):
            numbers = {"value": value[at], "lower": lower[at], "upper": upper[at]}
            yield night.periods[at].last, Check(rule.kind, rule.metric, model, **numbers)
