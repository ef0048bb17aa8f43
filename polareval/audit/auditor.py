"""Judge days in order, reading and measuring many of them at a time."""

import logging
import platform
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import date
from functools import cache
from importlib.metadata import version
from typing import Self

import numpy as np
import polars as pl

from polareval.audit import labels
from polareval.audit.checks.night import Night, periods
from polareval.audit.config import Config
from polareval.audit.diagnosis import diagnose
from polareval.audit.expectation import add_expected
from polareval.audit.history.catalogue import Entry
from polareval.audit.history.memory import Memory, fingerprint, with_failures
from polareval.audit.judge import judge
from polareval.audit.nights import Nights
from polareval.audit.result import AuditResult
from polareval.audit.sources.loading import Loaded, load
from polareval.audit.sources.origin import TimedOut
from polareval.audit.window import DAY, Days
from polareval.engine.stats.intervals import quiet
from polareval.errors import PolarevalError

log = logging.getLogger(__name__)

FAULTS = (Exception, pl.exceptions.PanicException)
# The days that are read and measured together: at first, and then as many as make so many rows.
_FIRST_DAYS, _MOST_DAYS, _MOST_ROWS = 14, 366, 5_000_000


class Auditor(ExitStack):
    """It holds the rows of the days in hand, and stores nothing."""

    def __init__(self, config: Config, data: object = None) -> None:
        super().__init__()
        self._config, self._data = config, data
        self._loaded: tuple[Days, Loaded] | None = None
        self._nights: Nights | None = None
        self._older: list[tuple[date, float]] | None = None
        self._singly = False
        self._timed_out: TimedOut | None = None

    def __enter__(self) -> Self:
        return self

    @quiet
    def audit(
        self,
        day: date,
        until: date,
        before: AuditResult | None,
        *,
        stored: AuditResult | None = None,
        accepted: Days | None = None,
        accept: bool = False,
        runs: Sequence[Entry] | None = None,
    ) -> tuple[AuditResult, Night | None]:
        """The day's result, and its measurements if it came that far. Days up to `until` may be asked for next.

        `stored` is the result that it is to replace, and `accepted` the last window accepted before it.
        `runs` are the earlier nights, given for the day that a run was started for.
        """
        config, result = self._config, blank(self._config, day)
        accept = accept or bool(stored and stored.accepted)
        if isinstance(config.window.reference, Days):
            accepted = None
            if accept:
                result.notes.append("The reference days are fixed: to move them, change `reference` in the config.")
        elif accept:
            accepted = result.window
        if result.window:
            result.reference_days = config.window.reference_days(day, accepted)
            if before and before.date + DAY < result.window.first:
                missed = Days(before.date + DAY, result.window.first - DAY)
                result.notes.append(f"Nothing is stored for {missed}. Fill that in with --since {missed.first}.")
        # Until the rules have been judged, the night passes on what it was given.
        result.held, result.anchors = (before.held, before.anchors) if before else ([], {})
        result.inherited, result.labelled_to = fingerprint(result.held), stored.labelled_to if stored else None
        memory = Memory(config, result, accepted, accept=accept)
        if stored:  # a rerun judges the day anew, but cannot speak for a check that the config no longer makes
            result.held = with_failures(result.held, (one for one in stored.held if not memory.watches(one.check)))
            memory = Memory(config, result, accepted, accept=accept)
        try:
            nights, own = self._measured(day, until), self._periods(day)
            coverage = (
                labels.coverage(nights, own[0].first, accepted, self._looked_back) if config.roles.label else None
            )
            night = Night(nights, own, result.reference_days, accepted, memory, np.zeros(len(own), bool))
            night.labelled = coverage.fit[night.columns] if coverage else night.labelled
            judge(night, coverage, result)
            result.accepted = accept and not result.errors
            if coverage and runs is not None and result.window:
                labels.require_progress(nights, coverage, result, runs)
        except FAULTS as error:
            result.errors.append(explained(error))
            result.waiting = bool(stored and stored.waiting)
            return result, None
        try:
            result.diagnosis = diagnose(night, result, before)
            if result.waiting and runs is not None:
                add_expected(night, result)
        except FAULTS as error:
            result.notes.append(f"The night could not be looked into further. {explained(error)}")
        return result, night

    def _periods(self, day: date) -> list[Days]:
        return periods(self._config.window, day) if self._config.roles.time else [Days(day, day)]

    def _measured(self, day: date, until: date) -> Nights:
        if self._nights and day in self._nights.audited:
            return self._nights
        if self._timed_out:  # every further day would wait as long
            raise self._timed_out
        if not (self._loaded and day in self._loaded[0]):
            days = Days(day, day if self._singly else max(day, min(until, day + (self._days_at_once() - 1) * DAY)))
            try:
                self._read(days)
            except TimedOut as error:
                self._timed_out = error
                raise
            except PolarevalError:
                if len(days) == 1:
                    raise
                self._singly = True  # a file that cannot be read should cost only the nights that need it
                self._read(Days(day, day))
        assert self._loaded
        days, loaded = self._loaded
        audited = list(days) if self._config.window.length == 1 else [day]  # longer windows overlap
        every = sorted({period for one in audited for period in self._periods(one)}, key=lambda period: period.last)
        self._nights = Nights(loaded, every, audited)
        return self._nights

    def _days_at_once(self) -> int:
        if self._nights is None or not self._nights.rows.any():
            return _FIRST_DAYS
        return int(np.clip(_MOST_ROWS * self._config.window.length / self._nights.rows.max(), _FIRST_DAYS, _MOST_DAYS))

    def _read(self, days: Days) -> None:
        self.close()
        self._loaded = self._nights = self._older = None
        spans: list[Days] = []
        for period in sorted({period for day in days for period in self._periods(day)}, key=lambda one: one.first):
            if spans and period.first <= spans[-1].last + DAY:
                spans[-1] = Days(spans[-1].first, max(spans[-1].last, period.last))
            else:
                spans.append(period)
        self._loaded = (
            days,
            self.enter_context(load(self._config, spans if self._config.roles.time else [], self._data)),
        )

    def _looked_back(self) -> list[tuple[date, float]]:
        if self._older is None and self._nights:
            self._older = []
            spans = labels.days_to_look_back(self._nights.periods[0].first, self._nights.periods[-1].last)
            with suppress(PolarevalError), load(self._config, spans, self._data) as loaded:
                self._older = labels.shares_on(loaded, spans)
        return self._older or []


def blank(config: Config, day: date) -> AuditResult:
    window = config.window.days(day) if config.roles.time else None
    return AuditResult(config.name, day, config.stated, _versions(), config.window.timezone, window)


def explained(error: BaseException) -> str:
    """Left to Python, a fault of ours would exit with 1, which means that the model failed."""
    log.debug("The cause of the error", exc_info=error)
    if isinstance(error, PolarevalError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in ("polareval", "polars")}
