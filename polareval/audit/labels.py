"""Tell which nights' labels are fit to judge. Labels that come sooner for one class make any early part biased."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from polareval.audit.history.catalogue import Entry
from polareval.audit.nights import Nights
from polareval.audit.ordinary import median
from polareval.audit.result import AuditResult
from polareval.audit.sources.loading import Loaded
from polareval.audit.window import DAY, Days
from polareval.engine.stats.intervals import Array

_FEWEST_NIGHTS = 4  # with fewer, a source that labels only a sample cannot be told from one that is slow
_COMPLETE = 0.9  # a source that settles below this share labels a sample
_LOOKS_BACK = (14, 28, 56, 90)


@dataclass(frozen=True, eq=False)
class Coverage:
    """The share of each measured night's rows that has a label, beside the share at which older nights settled."""

    share: Array
    settled: float
    fit: Array
    overdue: Array  # nights far later are fit, so its labels will not be coming


def coverage(
    nights: Nights, first: date, accepted: Days | None, older: Callable[[], list[tuple[date, float]]]
) -> Coverage:
    """Learnt from the oldest nights from `first` on, and from `older` ones if these are incomplete."""
    rows, ends = nights.count(False), np.array([period.last for period in nights.periods])
    share = nights.count(True) / rows
    if not nights.config.roles.time:
        return Coverage(share, float(share[0]), np.ones(1, bool), np.zeros(1, bool))
    patience = nights.config.window.label_patience * DAY
    # An acceptance may be of fewer labels than before. That shows once its day has had the time to get them.
    start = accepted.first if accepted and accepted.last + patience <= ends.max() else date.min
    known = share[(rows > 0) & (ends >= max(first, start))]
    settled, spread = 1.0, 0.0
    if len(known) >= _FEWEST_NIGHTS:
        oldest = known[: max(2, min(len(known) // 3, 9))]
        settled = float(median(oldest))
        spread = 1.4826 * float(median(np.abs(oldest - settled)))
    if settled < _COMPLETE:
        earlier = max((seen for day, seen in older() if day >= start), default=0)
        settled, spread = (earlier, 0) if earlier > 1.25 * settled + 3 * spread else (settled, spread)
    # A tenth of the rarest class may be missing, as that could be the slow one. Of a sample, a twentieth may.
    slack = 0.1 * settled * (_rarest(nights) if settled >= _COMPLETE else 0.5)
    noise = np.maximum(spread, np.sqrt(settled * (1 - settled) / rows))
    fit = (share > 0) & (share >= settled - np.minimum(slack + 3 * noise, settled / 2))
    overdue = ~fit & (ends + patience <= max(ends[fit], default=date.min))
    return Coverage(share, settled, fit | (overdue & (share > 0) & (share >= 0.8 * settled)), overdue)


def days_to_look_back(first: date, last: date) -> list[Days]:
    """A few days at several ages, for labels that take longer than the reference is long."""
    ends = sorted({first - DAY, *(last - age * DAY for age in _LOOKS_BACK if last - age * DAY < first - 3 * DAY)})
    return [Days.ending(end, 3) for end in ends]


def shares_on(loaded: Loaded, spans: Sequence[Days]) -> list[tuple[date, float]]:
    """The share of rows with a label in each span that has rows: that of its middling day."""
    days = [day for span in spans for day in span]
    nights = Nights(loaded, [Days(day, day) for day in dict.fromkeys(days)], [])
    shares = median((nights.count(True) / nights.count(False))[[nights.columns[day] for day in days]].reshape(-1, 3))
    return [(span.first, float(share)) for span, share in zip(spans, shares, strict=True) if share == share]


def require_progress(nights: Nights, coverage: Coverage, result: AuditResult, runs: Sequence[Entry]) -> None:
    """Make it an error of a waiting night that labels have stopped coming, as the earlier `runs` show."""
    patience, day = nights.config.window.label_patience, result.date
    ends = np.array([period.last for period in nights.periods])
    fit_to = result.labelled_to = max(ends[coverage.fit & (ends <= day)], default=date.min)
    last_label = max(ends[coverage.share > 0], default=min(ends[nights.rows > 0], default=day) - DAY)
    marks = {entry.day: entry.labelled_to for entry in runs if entry.labelled_to and entry.day < day}
    old = [mark for then, mark in marks.items() if then <= day - patience * DAY]
    moving = any(mark < fit_to for then, mark in marks.items() if then >= day - patience * DAY)
    moving |= result.accepted or any(entry.accepted and entry.day > day - patience * DAY for entry in runs)
    silent = (day - last_label).days > patience
    if result.waiting and not moving and (silent or (old and old[-1] >= fit_to)):
        last = (
            f"The last day with its usual labels is {fit_to}" if fit_to > date.min else "No recent day has its labels"
        )
        result.errors.append(
            f"Labels have stopped coming. {last}, and {result.rows['waiting']:,} rows are waiting on this one. "
            "If labels take this long, set label_delay or label_patience. If fewer rows get one now, use --accept."
        )


def _rarest(nights: Nights) -> float:
    """The share of the rarest class, up to a half and down to 1%."""
    cells = nights.tested("prevalence", ()).cells
    shares = np.nansum(cells["positives"][:-1], axis=1) / np.nansum(cells["n"][:-1], axis=1)
    return float(np.clip(np.fmin(shares, 1 - shares).min(initial=0.5), 0.01, 0.5)) if len(shares) else 0.5
