"""Weigh tonight, and the runs of nights that end with it, against what is ordinary; then decide."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np

from polareval.audit.checks.night import LONGEST_RUN, Night
from polareval.audit.history.memory import Evidence
from polareval.audit.ordinary import ENOUGH_NIGHTS, Series, Tails, excess, learn
from polareval.audit.result import Check, Held, Reference
from polareval.audit.window import Days
from polareval.engine.stats.intervals import Array
from polareval.engine.stats.significance import holm, normal_tail

# Of alpha; a run gets this over its length. Runs overlap and lose their worst night, so they use little of it.
_TONIGHT = 0.6
# The share of the movement's variance that lasts through a run of nights, as a spell of weather does. It grows by
# the night, as the season does. Months apart, levels differ by several times what one month's nights can show.
_SPELL, _DAILY, _SEASON = 1 / 3, 1 / 9, 4.0
_PLAIN = NormalDist().inv_cdf(0.95)
_MENDED = 2.5  # standard errors of evidence, summed over nights, that end any failure


@dataclass(frozen=True)
class Test:
    """How a kind of check is judged."""

    side: int  # 1 where lower is worse, -1 where higher is, and 0 where either is
    margin: Array | float = 0.0  # a drop has to pass this, which may be each check's own, beyond noise
    tolerance: float | None = None  # or, if it is beyond noise, pass this at all
    ceiling: float | None = None  # or the value has to
    ideal: float | None = None  # with side 0, what to stay near; else the usual level
    level: float | None = None  # what to compare with, if not the usual level
    freedom: float = 3  # of its tails: the heaviest with a variance, since storms and holidays move the data most
    restless: Array | float = 0.0  # what each check's own nights show of that, beside the source's
    labels: bool = False
    runs: tuple[int, ...] = ()
    slides: bool = False
    steady: bool = False  # whether most nights of a run have to show it, and not just two


@dataclass(eq=False)
class Trial:
    """A check's strongest evidence: that of tonight, or of its last `nights`."""

    check: Check
    value: float
    usual: float
    drop: float
    allowed: float
    limit: float  # the worst value allowed
    nights: int
    since: Days
    reference: Reference
    p_value: float
    mending: float  # the evidence so far that a failing check is back
    mended: bool
    alarm: Callable[[float], float]  # from the normal value that fails, tonight's value that would


def weigh(night: Night, checks: Sequence[Check], measure: Callable[[Array], Series], test: Test) -> list[Trial]:
    """`measure` gives the checks' series, and is told which nights are the reference.

    A check that has no interval tonight, or no reference, gets no trial.
    """
    return _Weighing(night, checks, measure, test).trials() if checks else []


def decide(night: Night, trials: Sequence[Trial], tests: int | None = None) -> None:
    """Pass or fail each, with Holm's allowance for their number, or Bonferroni's for so many `tests`."""
    if not trials:
        return
    p_values, alpha = np.array([trial.p_value for trial in trials]), night.config.alpha
    adjusted = holm(p_values) if tests is None else np.minimum(p_values * tests, 1)
    failing_z = -NormalDist().inv_cdf(alpha * _TONIGHT / (tests or len(trials)))
    for trial, p_adjusted in zip(trials, adjusted.tolist(), strict=True):
        check, failed = trial.check, p_adjusted < alpha
        if night.memory.is_failing(check):
            failed = not trial.mended  # want of proof is no recovery
        elif check.rule and math.isfinite(alarm := trial.alarm(failing_z)):
            check.alarm = alarm
        check.p_adjusted, check.status = p_adjusted, "fail" if failed else "pass"
        check.reference, check.reference_days = trial.usual, trial.reference.days
        night.memory.note(check, Evidence(trial.reference, trial.drop, trial.nights, trial.since.first, trial.mending))


def holds(night: Night, held: Held, sound_nights: int) -> bool:
    """Whether a check keeps the reference that it failed against: while it fails, and until enough nights follow."""
    return bool(held.failing or sound_nights < min(ENOUGH_NIGHTS, night.reference.sum()))


class _Weighing:
    """Its arrays have a block of rows for each length of run, and in each block a row for each check.

    The first block is tonight alone. A run is held against the reference nights before it, and the block for
    a slide, which comes last, against the check's first reference.
    """

    def __init__(self, night: Night, checks: Sequence[Check], measure: Callable[[Array], Series], test: Test) -> None:
        self.night, self.checks, self.test, self.count = night, checks, test, len(checks)
        age, sound = night.age, night.sound(checks, labels=test.labels)
        self.lengths = [1, *(run for run in test.runs if (night.reference & (age >= run)).sum() >= ENOUGH_NIGHTS)]
        references = [sound & night.reference & (age >= length) for length in self.lengths]
        lasting = [max(_SPELL, length * _DAILY) for length in self.lengths]
        if test.slides:
            self.lengths.append(LONGEST_RUN)
            references.append(references[0])
            lasting.append(_SEASON)
        self.series = series = Series.stacked([measure(reference) for reference in references])
        self.usable = np.concatenate(references) & series.known
        self.ordinary = learn(series, self.usable, night.weekdays)

        # A run reaches back no further than the check's last failure.
        since_failure = np.logical_and.accumulate(night.sound(checks)[:, ::-1], axis=1)[:, ::-1]
        recent = sound & since_failure & (night.current | (age == 0))
        self.run = np.concatenate([recent & (age < length) for length in self.lengths]) & series.known
        self.able = self.run[:, -1] & (self.usable.any(axis=1) | (test.level is not None))
        self.able[self.count :] &= ((self.run.sum(axis=1) > 1) & (self.ordinary.nights >= ENOUGH_NIGHTS))[self.count :]
        self._bounds = self.ordinary.bounds(series.scale)
        self.held = [night.memory.get(check) for check in checks]
        self.kept = self._recalled()
        if test.slides:
            self.kept |= self._anchored()
        self._compare(np.repeat(lasting, self.count))

    def trials(self) -> list[Trial]:
        count, test, z = self.count, self.test, self.past.z
        share = (_TONIGHT if test.runs else 1) / np.repeat(self.lengths, count) / (1 if test.side else 2)
        beyond = self.drop > self.allowed
        counts = self.able & beyond & np.tile(beyond[:count], len(self.lengths)) & (z > 0)
        p_values = np.ones(len(z))
        p_values[counts] = np.minimum(normal_tail(z[counts]) / share[counts], 1)
        strongest = p_values.reshape(-1, count).argmin(axis=0) * count + np.arange(count)
        trials = []
        for row in np.flatnonzero(self.able[:count] & np.isfinite(z[:count])).tolist():
            at = int(strongest[row]) if p_values[strongest[row]] < 0.05 else row
            mending, mended = self._mending(row)
            trial = Trial(
                check=self.checks[row],
                value=float(self.value[at]),
                usual=float(self.usual[at]),
                drop=float(self.drop[at]),
                allowed=float(self.allowed[at]),
                limit=float(self.limit[at]),
                nights=int(self.run[at].sum()),
                since=Days(self.night.periods[self.run[at].argmax()].first, self.night.periods[-1].last),
                reference=self.kept.get(at) or self._learnt(at),
                p_value=float(p_values[at]),
                mending=mending,
                mended=mended,
                alarm=partial(self._alarm, row),
            )
            trials.append(trial)
        return trials

    def _compare(self, lasting: Array) -> None:
        series, ordinary, test = self.series, self.ordinary, self.test
        if test.level is not None:
            ordinary.level[:], ordinary.error[:], ordinary.weekly[:] = test.level, 0, 0
            ordinary.movement = np.nan_to_num(ordinary.movement)
        usual = ordinary.expected(self.night.weekdays, series.scale)
        ideal = usual if test.ideal is None else np.full_like(usual, test.ideal)
        self.sign = np.full(len(usual), test.side) if test.side else np.where(series.value[:, -1] < ideal[:, -1], 1, -1)
        level = ideal - self.sign[:, None] * np.abs(usual - ideal)  # as far from the ideal, on tonight's side of it
        margin = np.resize(test.margin, len(usual))
        self.edge = level - (self.sign * margin)[:, None]
        restless = np.repeat([self.night.restless[length] for length in self.lengths], self.count)
        tails = Tails(test.freedom, np.maximum(restless, np.resize(test.restless, len(usual))), test.steady)
        self.past = excess(series, ordinary, self.edge, self.sign, self.run, lasting, tails)
        rows = np.where(self.run, series.n, 0.0)
        self.value, self.usual, self.level = (
            (rows * np.where(self.run, each, 0)).sum(axis=1) / rows.sum(axis=1) for each in (series.value, usual, level)
        )
        allowed = margin if test.tolerance is None else np.full(len(rows), test.tolerance)
        self.allowed = allowed if test.ceiling is None else test.ceiling - self.level
        self.drop, self.limit = self.sign * (self.level - self.value), self.level - self.sign * self.allowed
        self._alarms: dict[float, Array] = {}

    def _recalled(self) -> dict[int, Reference]:
        kept = {}
        for row, held in enumerate(self.held):
            if held and held.reference and holds(self.night, held, self.usable[row].sum()):
                kept[row] = held.reference
                kept[row].days = held.reference.days or held.check.reference_days  # where format 1 has them
                self.able[row :: self.count] = False
                self.able[row] = self.run[row, -1]
        self.ordinary.restore(kept, self.series.scale)
        return kept

    def _anchored(self) -> dict[int, Reference]:
        """Each check's first full reference, since a rolling one slides along with a slide."""
        anchors, ordinary, kept = self.night.memory.anchors, self.ordinary, {}
        start, full = len(self.able) - self.count, min(LONGEST_RUN, len(self.night.periods) - 1)
        lately, nights = ordinary.movement.copy(), self.run.sum(axis=1)
        for row, (check, held) in enumerate(zip(self.checks, self.held, strict=True), start):
            name, free = repr(check.key), row - start not in self.kept
            self.able[row] = name in anchors and free and self.run[row, -1] and nights[row] >= min(ENOUGH_NIGHTS, full)
            if name in anchors:
                kept[row] = anchors[name]
            elif self.usable[row].sum() >= max(full, 1) and not held:
                anchors[name] = self._learnt(row - start)
        ordinary.restore(kept, self.series.scale)
        ordinary.movement = np.fmax(ordinary.movement, lately)
        return kept

    def _learnt(self, row: int) -> Reference:
        reference, days = self.ordinary.stored(row, self._bounds[row]), self.night.reference_days
        if days and row >= self.count:
            days = Days(days.first, self.night.periods[np.flatnonzero(self.usable[row])[-1]].last)
        reference.days = days
        return reference

    def _mending(self, row: int) -> tuple[float, bool]:
        """A failing check has to come at least half of the way back: the evidence so far, and whether it is enough.

        This is a CUSUM in standard errors (Page 1954). It needs more the longer the failure has lasted and,
        where storms cannot be to blame, the nearer the broken level lies.
        """
        held, sign, scale = self.held[row], self.sign[row], self.series.scale
        if not (held and held.failing) or (self.drop[row] > self.allowed[row] and self.past.z[row] > _PLAIN):
            return 0.0, False
        drops = np.array([max(self.allowed[row], held.mean_drop / 2), held.mean_drop])
        middle, broken = sign * scale.to(self.level[row] - sign * drops) / (noise := self.past.noise[row])
        evidence = max(0.0, held.mending + float(sign * self.series.scaled[row, -1] / noise - middle))
        doubt = (1 - self.night.restless[1]) * _MENDED / max(middle - broken, 1)
        return evidence, bool(evidence > min(_MENDED, max((held.drops - 1) / 4, doubt)))

    def _alarm(self, row: int, z: float) -> float:
        if z not in self._alarms:
            scale, sign = self.series.scale, self.sign
            edge = scale.to(self.edge[:, -1] - sign * self.series.step[:, -1])
            self._alarms[z] = sign * np.minimum(sign * scale.back(edge - sign * self.past.needed(z)), sign * self.limit)
        return float(self._alarms[z][row])
