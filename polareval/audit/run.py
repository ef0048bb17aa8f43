"""Run an audit for a day, and for every other day that needs it: judge, store, then tell."""

import datetime as dt
import logging
import os
from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from polareval.audit.auditor import FAULTS, Auditor, blank, explained
from polareval.audit.checks.night import Night
from polareval.audit.config import Config, load_config
from polareval.audit.history import marker
from polareval.audit.history.memory import fingerprint, with_failures
from polareval.audit.history.store import History
from polareval.audit.outputs import pages
from polareval.audit.outputs.alerts import Outbox
from polareval.audit.outputs.news import News
from polareval.audit.result import AuditResult
from polareval.audit.schema import ConfigError
from polareval.audit.window import DAY, Days
from polareval.errors import PolarevalError

log = logging.getLogger(__name__)

_RETRY = 28 * DAY  # how long a night that could not run, or whose result is lost, is tried again
_IN_FULL = 7 * DAY  # further back, --since writes a full report only where a failure begins
_WAIT = 90 * DAY  # and one that waits for its labels


def run_audit(
    config: str | os.PathLike[str],
    date: dt.date | str | None = None,
    *,
    since: dt.date | str | None = None,
    catch_up: bool = False,
    accept: bool = False,
    data: object = None,
) -> AuditResult:
    """Audit a day by the TOML file `config`, store the result, send any alerts, and return it.

    `date` is yesterday, less `label_delay`, unless given. `since` first fills the days from then on that
    have no verdict, and `catch_up` those since the audit last ran. `accept` takes the day's level as the
    new normal. `data` is a frame of the day's rows and those of its reference, in place of the source.

    The run also judges earlier days whose labels have now come. They are in the result's `others`, and its
    `exit_code` covers them all. A faulty config raises; whatever else stops the audit gives the status "error".
    """
    try:
        checked = load_config(config)
    except ConfigError as error:  # a slip in the file must not silence a nightly audit
        _tell(Outbox(error.name, error.urls_env), dt.date.today(), error)
        raise
    window, timed = checked.window, checked.roles.time is not None
    last = _day(date) or (window.default_day() if timed else window.today())
    first = _day(since) or last
    if first > last:
        raise PolarevalError(f"There are no days since {first}: the audited day is {last}.")
    if first < last and not timed:
        raise PolarevalError("Only an audit with a `time` column has earlier days to fill.")
    try:
        with History.locked(checked.output, checked.name) as history:
            note = marker.check(checked, history, last) if timed and since is None and not accept else None
            if catch_up and timed and (nights := history.nights):
                first = min(first, max(nights[0].day, last - _RETRY), nights[-1].day + DAY)
            elif catch_up and timed:
                note = note or f'This is the first night: "{checked.output}" holds no history.'
            run = _Run(checked, history, Days(first, last), accept=accept, asked=since is not None, note=note)
            return run.finished({result.date: result for result in run.nights(data)})
    except PolarevalError as error:
        _tell(Outbox(checked.name, checked.urls_env), last, error)
        return replace(blank(checked, last), errors=[str(error)])


class _Run:
    def __init__(
        self, config: Config, history: History, days: Days, *, accept: bool, asked: bool, note: str | None
    ) -> None:
        self.config, self.history, self.days = config, history, days
        self.accept, self.asked, self.note = accept, asked, note
        self.outbox, self.news = Outbox(config.name, config.urls_env, config.output), News(history)

    def nights(self, data: object) -> Iterator[AuditResult]:
        """The results that are news: not that of a day which still waits, or still cannot run."""
        history, last = self.history, self.days.last
        days = sorted({*self.days, *history.entries}) if self.config.roles.time else [last]
        with Auditor(self.config, data) as auditor:
            for previous, day in pairwise([dt.date.min, *days]):
                if not self._is_due(day, previous):
                    continue
                log.info("Auditing %s", day)
                stored, before = history.get(day), history.before(day)
                result, night = auditor.audit(
                    day,
                    last if day <= last else days[-1],
                    before,
                    stored=stored,
                    accepted=history.accepted(day - DAY),
                    accept=self.accept and day == last,
                    runs=history.nights if day == last else None,
                )
                if day == last:
                    result.notes += [*filter(None, [self.note]), *history.damaged]
                if self._store(result, night, stored, before):
                    for note in result.notes:
                        if note not in history.damaged:
                            log.warning("%s", note)
                    yield result

    def finished(self, results: dict[dt.date, AuditResult]) -> AuditResult:
        result = results.pop(self.days.last)
        self.outbox.add(self.news.at_the_end())
        try:
            marker.renew(self.config, self.history)
            self.history.write_catalogue()
            pages.write_index(self.config, self.history)
        except FAULTS as error:
            log.warning("index.html was not renewed. %s", explained(error))
        for problem in self.outbox.send():
            log.warning("%s", problem)
            result.notes.append(problem)
        return replace(result, others=list(results.values()))

    def _is_due(self, day: dt.date, previous: dt.date) -> bool:
        entries, last = self.history.entries, self.days.last
        entry, earlier = entries.get(day), entries.get(previous)
        if entry is None or day == last or (day in self.days and entry.status in ("error", "lost")):
            return True
        if entry.status == "lost":  # a failure may have begun on it
            return day < last and (
                day >= last - _RETRY or day > max((one.day for one in self.history.nights), default=day)
            )
        # A night that started from other failures than its predecessor now hands on was judged on a false past.
        stale = earlier is not None and earlier.status != "lost" and entry.inherited != earlier.standing
        return stale or (entry.waiting and last - _WAIT <= day < last)

    def _store(
        self, result: AuditResult, night: Night | None, stored: AuditResult | None, before: AuditResult | None
    ) -> bool:
        """Whether the result is worth telling."""
        history, unasked = self.history, result.date != self.days.last and not (self.asked and result.date in self.days)
        try:
            if stored and unasked and stored.waiting and result.waiting and _outcome(stored) == _outcome(result):
                history.amend(replace(result, errors=stored.errors, reports=stored.reports))
                return False
            kept = history.keeps(result)
            if not (kept and unasked):
                self.outbox.add(self.news.of(result))
                history.store(result, {} if kept else self._reports(result, night))
                pages.link_from_previous(history, result.date)
            if stored and kept:
                result.notes.append(f"The earlier result of {result.date} is kept.")
                if before and fingerprint(before.held) != history.entries[result.date].inherited:
                    held = with_failures(stored.held, before.held)  # it must not break the chain of failures
                    history.amend(replace(stored, held=held, inherited=fingerprint(before.held)))
        except PolarevalError as error:
            result.errors.append(str(error))
            self.outbox.add([["warning", str(result.date), f"Error: {error}"]])
            return True
        # A night that still cannot run was reported when it first could not.
        return not (unasked and stored and (kept or stored.status == result.status == "error"))

    def _reports(self, result: AuditResult, night: Night | None) -> dict[str, bytes]:
        """The night's files. A report that cannot be made costs neither the verdict nor the alert."""
        files: dict[str, bytes] = {}
        backfill = self.asked and result.date in self.days and result.date <= self.days.last - _IN_FULL
        brief = backfill and all(check.since != result.date for check in result.failed)
        try:
            for name, content in pages.files(self.config, self.history, result, night, brief=brief):
                files[name] = content
        except FAULTS as error:
            result.notes.append(f"A report could not be made. {explained(error)}")
        result.reports = [name for name in files if name.startswith("report.")]
        return files


def _outcome(result: AuditResult) -> tuple[object, ...]:
    return fingerprint(result.held), [check.key for check in result.failed]


def _tell(outbox: Outbox, day: dt.date, error: PolarevalError) -> None:
    outbox.add([["warning", str(day), f"Error: {error}"]])
    for problem in outbox.send():
        log.warning("%s", problem)


def _day(day: dt.date | str | None) -> dt.date | None:
    if isinstance(day, dt.datetime):
        return day.date()
    try:
        return dt.date.fromisoformat(day) if isinstance(day, str) else day
    except ValueError:
        raise PolarevalError(f'"{day}" is not a day. Write it as in 2026-04-20.') from None
