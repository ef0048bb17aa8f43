"""Run an audit for a day, or for several in order: read, judge, store, then tell."""

import datetime as dt
import logging
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version

import polars as pl

from polareval.atomic import write_whole
from polareval.audit import report
from polareval.audit.config import Config, ConfigError, load_config
from polareval.audit.history import History
from polareval.audit.measure import Period
from polareval.audit.memory import Memory
from polareval.audit.outputs.alerts import Outbox, news
from polareval.audit.result import AuditResult
from polareval.audit.rules import judge
from polareval.audit.sources.loading import load
from polareval.audit.window import DAY, Days
from polareval.errors import PolarevalError
from polareval.inputs.table import Table

log = logging.getLogger(__name__)

_RETRY_DAYS = 28  # how long catching up keeps trying a night that could not run
_FAULTS = (Exception, pl.exceptions.PanicException)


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
    new normal. A faulty config raises; whatever else stops the audit gives a result of status "error".
    """
    return run_audits(config, date, since=since, catch_up=catch_up, accept=accept, data=data)[-1]


def run_audits(
    path: str | os.PathLike[str],
    date: dt.date | str | None = None,
    *,
    since: dt.date | str | None = None,
    catch_up: bool = False,
    accept: bool = False,
    data: object = None,
) -> list[AuditResult]:
    """As `run_audit`, with the result of every day that was run, oldest first."""
    try:
        config = load_config(path)
    except ConfigError as error:  # a slip in the file must not silence a nightly audit
        _tell(Outbox(error.name, error.urls_env), dt.date.today(), error)
        raise
    window, timed = config.window, config.roles.time is not None
    last = _day(date) or (window.default_day() if timed else window.today())
    first = _day(since) or last
    if first > last:
        raise PolarevalError(f"There are no days since {first}: the audited day is {last}.")
    if first < last and not timed:
        raise PolarevalError("Only an audit with a `time` column has earlier days to fill.")
    try:
        with History.locked(config.output, config.name) as history:
            outbox = Outbox(config.name, config.urls_env, config.output)
            if catch_up and timed and history.results:
                recent = max(history.results[0].date, last - _RETRY_DAYS * DAY)
                first = min(first, recent, history.results[-1].date + DAY)
            results = list(_nights(config, history, outbox, Days(first, last), accept, since is not None, data))
            try:
                write_whole({config.output / "index.html": report.index(config, history).encode()})
            except _FAULTS as error:
                log.warning("index.html was not renewed. %s", _explained(error))
            for problem in outbox.send():
                log.warning("%s", problem)
                results[-1].notes.append(problem)
            return results
    except PolarevalError as error:
        _tell(Outbox(config.name, config.urls_env), last, error)
        failed = _blank(config, last)
        failed.errors.append(str(error))
        return [failed]


def _nights(
    config: Config, history: History, outbox: Outbox, days: Days, accept: bool, asked: bool, data: object
) -> Iterator[AuditResult]:
    """Run the last day, and before it those that need it."""
    filled = False
    for day in days:
        stored, before = history.get(day), history.before(day)
        # A failure found in a filled day changes the reference of the days after it.
        stale = filled and before is not None and bool(before.held)
        if day < days.last and stored and stored.status != "error" and not stale:
            continue
        log.info("Auditing %s", day)
        result, files = _night(config, history, day, accept and day == days.last, data)
        outbox.add(news(result, history))
        if history.keeps(result):
            result.notes.append(f"The earlier result of {day} is kept.")
        try:
            history.store(result, files)
        except PolarevalError as error:
            result.errors.append(str(error))
            outbox.add([["warning", str(day), f"Error: {error}"]])
        # A night that still cannot run was reported when it first could not.
        if asked or day == days.last or not (stored and stored.status == result.status == "error"):
            filled = True
            for note in result.notes:
                log.warning("%s", note)
            yield result


def _night(
    config: Config, history: History, day: dt.date, accept: bool, data: object
) -> tuple[AuditResult, dict[str, bytes]]:
    result, stored, before = _blank(config, day), history.get(day), history.before(day)
    accept = accept or bool(stored and stored.accepted)
    accepted = result.window if accept else history.accepted(day - DAY)
    if result.window:
        compares = any(rule.kind in ("change", "drift") for rule in config.rules)
        if compares or config.roles.model or config.groupings():
            result.reference_days = config.window.reference_days(day, accepted)
        if before and before.date + DAY < result.window.first:
            missed = Days(before.date + DAY, result.window.first - DAY)
            result.notes.append(f"Nothing is stored for {missed}. Fill that in with --since {missed.first}.")
    if accept and isinstance(config.window.reference, Days):
        result.notes.append("The reference days are fixed: to move them, change `reference` in the config.")
    # Until the rules have been judged, the night passes on what it was given.
    result.held = before.held if before else []
    try:
        with load(config, [days for days in (result.window, result.reference_days) if days], data) as loaded:
            memory = Memory(result.held, day, config, accepted, accept=accept)
            tonight = Period(loaded, result.window)
            reference = Period(loaded, result.reference_days, lenient=True) if result.reference_days else None
            _judge(config, result, tonight, reference, memory)
            result.accepted = accept and not result.errors
            return result, _reports(config, history, result, tonight.table, reference)
    except _FAULTS as error:
        result.errors.append(_explained(error))
        return result, _reports(config, history, result, None, None)


def _judge(config: Config, result: AuditResult, tonight: Period, reference: Period | None, memory: Memory) -> None:
    result.rows = {"total": tonight.rows + tonight.dropped}
    if tonight.dropped:
        result.rows["dropped"] = tonight.dropped
    if not tonight.rows:
        raise PolarevalError(f"There are no rows on {result.window}." if result.window else "There are no rows.")
    least, counted, what = config.window.min_rows, tonight.rows, "rows"
    if config.roles.label:
        result.rows |= {"labelled": tonight.labelled, "waiting": tonight.rows - tonight.labelled}
    if config.needs_labels:
        counted, what = tonight.labelled, "labelled rows"
    if counted < least:
        waiting = f" {tonight.rows - counted:,} rows are waiting for a label." if counted < tonight.rows else ""
        result.errors.append(f"There are {counted:,} {what}, and min_rows asks for {least:,}.{waiting}")
    if reference:
        with suppress(PolarevalError):  # the rules that need the reference report its faults
            result.rows["reference"] = reference.rows
    rules = [rule for rule in config.rules if not result.errors or (rule.kind == "drift" and tonight.rows >= least)]
    result.judged, errors = judge(config, rules, tonight, reference, memory)
    result.errors += errors
    held, recovered = memory.after(result.judged)
    if not (result.errors and memory.accept):  # a night that could not run accepts nothing
        result.held, result.recovered = held, recovered


def _reports(
    config: Config, history: History, result: AuditResult, table: Table | None, reference: Period | None
) -> dict[str, bytes]:
    """The night's files. A report that cannot be made costs neither the verdict nor the alert."""
    files: dict[str, bytes] = {}
    if history.keeps(result):
        return files
    try:
        for name, content in report.files(config, history, result, table, reference):
            files[name] = content
    except _FAULTS as error:
        result.notes.append(f"A report could not be made. {_explained(error)}")
    result.reports = [name for name in files if name.startswith("report.")]
    return files


def _blank(config: Config, day: dt.date) -> AuditResult:
    versions = {"python": platform.python_version()} | {name: version(name) for name in ("polareval", "polars")}
    window = config.window.days(day) if config.roles.time else None
    return AuditResult(config.name, day, config.stated, versions, config.window.timezone, window)


def _tell(outbox: Outbox, day: dt.date, error: PolarevalError) -> None:
    outbox.add([["warning", str(day), f"Error: {error}"]])
    for problem in outbox.send():
        log.warning("%s", problem)


def _explained(error: BaseException) -> str:
    """Left to Python, a fault of ours would exit with 1, which means that the model failed."""
    log.debug("The cause of the error", exc_info=error)
    if isinstance(error, PolarevalError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"


def _day(day: dt.date | str | None) -> dt.date | None:
    if isinstance(day, dt.datetime):
        return day.date()
    try:
        return dt.date.fromisoformat(day) if isinstance(day, str) else day
    except ValueError:
        raise PolarevalError(f'"{day}" is not a day. Write it as in 2026-04-20.') from None
