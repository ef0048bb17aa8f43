"""One audited night among the measured ones: what every kind of check is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from polareval.audit.config import Config, Rule
from polareval.audit.history.memory import Memory
from polareval.audit.nights import By, Grid, Nights, Place
from polareval.audit.ordinary import Series, restlessness
from polareval.audit.result import Check
from polareval.audit.window import DAY, Days, Window
from polareval.engine.stats.intervals import Array

RUNS = (2, 3, 5, 9, 14)  # the numbers of nights over which evidence is gathered
LONGEST_RUN = RUNS[-1]


def periods(window: Window, day: date) -> list[Days]:
    """The reference in pieces as long as the window, any nights since a fixed one, and last the window."""
    tonight, reference, length = window.days(day), window.reference_days(day), window.length
    ends = list(reference)[::-length][::-1]
    pieces = [Days(max(reference.first, end - (length - 1) * DAY), end) for end in ends]
    since = [window.days(day - back * length * DAY) for back in range(LONGEST_RUN - 1, 0, -1)]
    apart = [piece for piece in pieces if piece.last < tonight.first or piece.first > day]
    return [*apart, *(days for days in since if days.first > reference.last), tonight]


@dataclass(eq=False)
class Night:
    """Its arrays have an entry for each of `periods`, of which the last is tonight."""

    nights: Nights
    periods: list[Days]
    reference_days: Days | None
    accepted: Days | None
    memory: Memory
    labelled: Array  # whether the labels are fit to judge
    watched: int = 0  # data checks made

    @property
    def config(self) -> Config:
        return self.nights.config

    @cached_property
    def columns(self) -> Array:
        return np.array([self.nights.columns[period.last] for period in self.periods])

    @cached_property
    def column(self) -> int:
        return int(self.columns[-1])

    @cached_property
    def weekdays(self) -> Array:
        """All the same where a window is no single day."""
        return np.array([period.last.weekday() if self.config.window.length == 1 else 0 for period in self.periods])

    @cached_property
    def current(self) -> Array:
        """The nights with rows, since any acceptance."""
        start = self.accepted.first if self.accepted else date.min
        return self._with_rows([period.first >= start for period in self.periods])

    @cached_property
    def reference(self) -> Array:
        days = self.reference_days
        inside = [bool(days and period.first in days and period.last in days) for period in self.periods[:-1]]
        return self._with_rows([*inside, False])

    def is_fresh(self, rule: Rule) -> bool:
        """Whether a level was accepted so lately that there is no reference yet."""
        return self.accepted is not None and not (self.reference & (self.labelled | (not rule.needs_labels))).any()

    @cached_property
    def restless(self) -> dict[int, float]:
        """For each length of run, whether the nights before it are more than samples of one population.

        That shows in the shares of rows that are labelled and predicted positive, on nights when nothing failed.
        """
        grids = [(self.nights.sizes(()), np.array(True)), (self.nights.tested("prevalence", ()), self.labelled)]
        shares = [
            Series.of_shares(np.where(fit, grid.on("value", self.columns), np.nan), grid.on("n", self.columns))
            for grid, fit in grids
        ]
        rows, lengths = sum(len(part.value) for part in shares), (1, *RUNS)
        whole = self.outside([days for held in self.memory.holding() for days in held.broken])
        usable = np.repeat([whole & (self.age >= length) for length in lengths], rows, axis=0)
        found = restlessness(Series.stacked(shares * len(lengths)), usable, self.weekdays)
        return dict(zip(lengths, found.reshape(len(lengths), rows).max(axis=1).tolist(), strict=True))

    @property
    def age(self) -> Array:
        """In periods before tonight."""
        return np.arange(len(self.periods))[::-1]

    def outside(self, spans: Sequence[Days]) -> Array:
        """The periods that share no day with any span."""
        return np.array([all(one.last < days.first or one.first > days.last for days in spans) for one in self.periods])

    def sound(self, checks: Sequence[Check], *, labels: bool = False) -> Array:
        """For each check, the nights on which it was not broken. A feature's fault spoils it in every segment."""
        sound = np.tile(self.labelled if labels else True, (len(checks), 1 if labels else len(self.periods)))
        for held in self.memory.holding(checks[0].kind) if checks else []:
            old = held.check
            rows = [
                row
                for row, check in enumerate(checks)
                if check.key == old.key or (old.feature and (check.feature, check.metric) == (old.feature, old.metric))
            ]
            if rows:
                sound[rows, :-1] &= self.outside(held.broken)[:-1]
        return sound

    def of_rule(self, rule: Rule) -> Iterator[tuple[Check, Place]]:
        """A check for each model, class and segment with rows tonight. One that has too few has its reason set."""
        sizes = self.nights.sizes(rule.by)
        grid = self.nights.scores(rule.by) if rule.kind == "drift" else self.nights.shown(rule.metric, rule.by)
        measured = {(model, levels) for model, _, levels in grid.rows}
        unlabelled = [place for place in sizes.rows if (place[0], place[2]) not in measured]
        tonight = sizes.cells["n"][:, self.column].tolist()
        for place in [*grid.rows, *unlabelled]:
            model, class_, levels = place
            rows = tonight[sizes.rows.get((model, None, levels), -1)]
            if not rows > 0 or model == rule.baseline or model not in (rule.models or [model]):
                continue
            segment = dict(zip(rule.by, levels, strict=True))
            check = Check(
                rule.kind, rule.metric, model, class_, segment, rule.baseline, None, rule.number, rule.severity
            )
            if rule.needs_labels and not self.labelled[-1]:
                check.status, check.reason = "pending", f"{check.subject} is waiting for labels."
            elif rule.kind == "drift":
                check.n = int(rows)
            else:
                _fill(check, grid, grid.rows.get(place, -1), self.column)
            if check.status != "pending" and check.n < rule.min_rows:
                too_few(check, rule, check.n)
            yield check, place

    def suspects(self, blank: Check, by: By, grid: Grid, suspect: Array) -> tuple[list[Check], list[Place]]:
        """Data checks like `blank`: for the grid's suspect places, and for any that is failing."""
        self.watched += len(suspect)
        places = [place for place, row in grid.rows.items() if suspect[row]] if suspect.any() else []
        made = [replace(blank, model=p[0], class_=p[1], segment=dict(zip(by, p[2], strict=True))) for p in places]
        for old in self.memory.failing(blank.kind):
            alike = (old.metric, old.feature, set(old.segment)) == (blank.metric, blank.feature, set(by))
            if alike and (old.class_ is None) == (blank.class_ is None) and all(old.key != new.key for new in made):
                made.append(replace(blank, model=old.model, class_=old.class_, segment=old.segment))
                places.append((old.model, old.class_, tuple(old.segment[column] for column in by)))
        return made, places

    def _with_rows(self, chosen: Sequence[bool]) -> Array:
        return np.asarray(np.array(chosen) & (self.nights.rows[self.columns] > 0))


def too_few(check: Check, rule: Rule, rows: float, whose: str = "it") -> None:
    kind = "labelled rows" if rule.needs_labels else "rows"
    check.skip(f"{whose} has {rows:,.0f} {kind}, and min_rows is {rule.min_rows:,}")


def _fill(check: Check, grid: Grid, row: int, column: int) -> None:
    numbers = (grid.cells[name].item(row, column) for name in ("value", "lower", "upper", "n"))
    check.value, check.lower, check.upper, rows = (None if number != number else number for number in numbers)
    check.n = int(rows or 0)
    if check.value is None:
        check.skip(grid.cells["note"][row, column] or "it is undefined")
