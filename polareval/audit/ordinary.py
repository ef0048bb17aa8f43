"""Learn what is ordinary from the reference nights, and say how far beyond it some nights lie.

A night's value is the usual level, plus its weekday's effect, plus movement between nights, plus sampling
noise. Arrays have a row for each check and a column for each night, and NaN where nothing was measured.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from polareval.audit.result import Reference
from polareval.engine.stats.intervals import Array, quiet, wilson

# Sampling noise is read from intervals this wide, so that its skew is right far out in the tail.
TEST_Z = 3.0
TEST_CONFIDENCE = 2 * NormalDist().cdf(TEST_Z) - 1
ENOUGH_NIGHTS = 7

_OUTLIER = 4  # a reference night counts as if it lay at most so many robust deviations out
_PATTERN = 3  # a weekday has a level of its own if it stands out by so many standard errors
_MAD, _MEDIAN_STEP = 0.6745, 0.9539  # of a standard normal: the median size, and that of a difference of two


@dataclass(frozen=True)
class Scale:
    """The scale on which a value's noise hardly depends on its level: the arcsine or square root, if it is bounded."""

    low: float = -math.inf
    high: float = math.inf

    def to(self, value: Array) -> Array:
        if math.isinf(self.low):
            return value
        above = np.minimum(np.maximum(value, self.low), self.high) - self.low
        return np.asarray(np.sqrt(above) if math.isinf(self.high) else np.arcsin(np.sqrt(above / self._width)))

    def back(self, scaled: Array) -> Array:
        if math.isinf(self.low):
            return scaled
        if math.isinf(self.high):
            return np.asarray(self.low + np.maximum(scaled, 0) ** 2)
        return np.asarray(self.low + self._width * np.sin(np.clip(scaled, 0, math.pi / 2)) ** 2)

    @property
    def _width(self) -> float:
        return self.high - self.low


@dataclass(frozen=True, eq=False)
class Series:
    """Values with their intervals at `TEST_Z`, and their numbers of rows."""

    value: Array
    lower: Array
    upper: Array
    n: Array
    scale: Scale = Scale()
    fewest: Array | None = None  # the rows that an interval's own width was estimated from, where these can be few

    @classmethod
    def around(cls, value: Array, error: Array, n: Array, scale: Scale = Scale()) -> "Series":
        """From a standard error on the scale."""
        scaled = scale.to(value)
        return cls(value, scale.back(scaled - TEST_Z * error), scale.back(scaled + TEST_Z * error), n, scale)

    @classmethod
    @quiet
    def of_shares(cls, share: Array, rows: Array) -> "Series":
        return cls(share, *wilson(share, rows, TEST_Z), np.nan_to_num(rows), Scale(0, 1))

    @classmethod
    def stacked(cls, parts: Sequence["Series"]) -> "Series":
        value, lower, upper, n = (np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS)
        fewest = None if parts[0].fewest is None else np.concatenate([np.asarray(part.fewest) for part in parts])
        return cls(value, lower, upper, n, parts[0].scale, fewest)

    @cached_property
    def known(self) -> Array:
        return np.asarray(np.isfinite(self.value + self.lower + self.upper) & (self.n > 0))

    @cached_property
    def scaled(self) -> Array:
        return np.where(self.known, self.scale.to(self.value), np.nan)

    @cached_property
    @quiet
    def errors(self) -> tuple[Array, Array]:
        """The sampling error below and above each value."""
        return (self.scaled - self.scale.to(self.lower)) / TEST_Z, (self.scale.to(self.upper) - self.scaled) / TEST_Z

    @cached_property
    @quiet
    def step(self) -> Array:
        """How far one row moves a value that is like a proportion: a continuity correction for small counts."""
        middle, scale = (self.lower + self.upper) / 2, self.scale
        step = ((self.upper - middle) / TEST_Z) ** 2 * (1 / (middle - scale.low) + 1 / (scale.high - middle))
        return np.where(np.isfinite(step) & math.isfinite(scale.high), step, 0)


_ARRAYS = [part.name for part in fields(Series)][:4]


@dataclass(eq=False)
class Ordinary:
    """`level` is in the value's own units, and the rest on its scale."""

    level: Array
    error: Array  # of the level
    movement: Array  # the standard deviation between nights, beyond sampling
    nights: Array  # that the movement was learnt from
    weekly: Array  # each weekday's effect
    n: Array

    def bounds(self, scale: Scale) -> Array:
        """Those of each level, at `TEST_Z`."""
        return scale.back(scale.to(self.level)[:, None] + TEST_Z * self.error[:, None] * np.array([-1, 1]))

    def stored(self, row: int, bounds: Array) -> Reference:
        lower, upper = bounds.tolist()
        weekly = self.weekly[row].tolist() if self.weekly[row].any() else []
        level, movement = float(self.level[row]), float(self.movement[row])
        return Reference(int(self.n[row]), level, lower, upper, movement, int(self.nights[row]), weekly)

    def restore(self, kept: Mapping[int, Reference], scale: Scale) -> None:
        """Put stored references in the place of some rows."""
        rows, stored = list(kept), kept.values()
        if not rows:
            return
        numbers = [(one.value, one.lower, one.upper, one.movement, one.nights, one.n) for one in stored]
        level, lower, upper, self.movement[rows], self.nights[rows], self.n[rows] = np.array(numbers, float).T
        self.level[rows], self.error[rows] = level, np.nan_to_num(scale.to(upper) - scale.to(lower)) / (2 * TEST_Z)
        self.weekly[rows] = [one.weekly or [0.0] * 7 for one in stored]

    def expected(self, weekdays: Array, scale: Scale) -> Array:
        """The usual value on each night."""
        effect = self.weekly[:, weekdays]
        return np.where(effect == 0, self.level[:, None], scale.back(scale.to(self.level)[:, None] + effect))


def median(values: Array) -> Array:
    """Along the last axis, passing over NaN, and many times quicker than NumPy's on small arrays."""
    if not values.shape[-1]:
        return np.full(values.shape[:-1], np.nan)
    ordered = np.sort(values, axis=-1).reshape(-1, values.shape[-1])
    count, rows = (ordered == ordered).sum(axis=1), np.arange(len(ordered))
    return np.asarray((ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2).reshape(values.shape[:-1])


@quiet
def learn(series: Series, usable: Array, weekdays: Array) -> Ordinary:
    """From the usable nights, of which a few may be storms or breaks. The last column is the night to be judged."""
    usable = usable & series.known
    values, sampling = np.where(usable, series.scaled, np.nan), ((series.errors[0] + series.errors[1]) / 2) ** 2
    weekly, days_like_tonight = _weekly(values, sampling, weekdays)
    values = values - weekly[:, weekdays]
    centre = median(values)[:, None]
    reach = _OUTLIER * np.sqrt(np.maximum((median(np.abs(values - centre))[:, None] / _MAD) ** 2, sampling))
    values = np.clip(values, centre - reach, centre + reach)

    sizes, nights = np.where(usable, series.n, 0.0), usable.sum(axis=1)
    shares = sizes / sizes.sum(axis=1, keepdims=True)

    def mean(of: Array, weights: Array = shares) -> Array:
        return np.asarray((weights * np.where(usable, of, 0)).sum(axis=1))

    # The method of moments (DerSimonian and Laird 1986), less one standard error, so that nights which
    # differ by sampling alone seldom show any movement.
    spread = mean((values - mean(values)[:, None]) ** 2) / (1 - (shares**2).sum(axis=1))
    moving = np.where(nights > 1, spread - mean(sampling) * (1 + np.sqrt(2 / (nights - 1))), 0).clip(0)
    if (few := nights < ENOUGH_NIGHTS).any():
        # As after an acceptance. Steps from one night to the next hardly feel a change of level.
        steps = np.abs(np.diff(series.scaled[:, :-1], axis=1))
        count = np.isfinite(steps).sum(axis=1)
        stepping = (median(steps) / _MEDIAN_STEP) ** 2 - median(sampling) * (1 + np.sqrt(5 / count))
        few &= (count >= ENOUGH_NIGHTS) & (stepping > moving)
        moving, nights = np.where(few, stepping, moving), np.where(few, count, nights)
    error = mean(sampling + moving[:, None], shares**2)
    error += np.where(weekly[:, weekdays[-1]] != 0, (mean(sampling) + moving) / days_like_tonight, 0)
    level = mean(series.scale.back(values))  # a mean of roots would be too low for rare events
    return Ordinary(level, np.sqrt(error), np.sqrt(moving), nights, weekly, sizes.sum(axis=1))


def _weekly(values: Array, sampling: Array, weekdays: Array) -> tuple[Array, Array]:
    """Each weekday's effect, shrunk to nothing unless it is clear (Breiman's garrote), and the nights of the last."""
    week = np.equal.outer(weekdays, np.arange(7)).cumsum(axis=0)[np.arange(len(weekdays)), weekdays] - 1
    weeks = np.full((len(values), 7, week.max() + 1), np.nan)
    weeks[:, weekdays, week] = values
    count = np.isfinite(weeks).sum(axis=2)
    within = np.fmax((median(np.abs(np.diff(weeks)).reshape(len(values), -1)) / _MEDIAN_STEP) ** 2, median(sampling))
    apart = median(weeks) - median(values)[:, None]
    effect = apart - _PATTERN**2 * within[:, None] / count / apart
    clear = (count > 1) & (effect * apart > 0)
    return np.where(clear, effect, 0), count[:, weekdays[-1]]


@dataclass(frozen=True)
class Tails:
    """Nights that differ by more than sampling follow Student's t, with so many degrees of `freedom`."""

    freedom: float
    restless: Array  # the source's `restlessness`
    steady: bool  # whether a run counts as little as its middle night


@dataclass(frozen=True, eq=False)
class Excess:
    """How far some nights lie past an edge on average, on the scale."""

    size: Array
    noise: Array
    freedom: Array

    @cached_property
    @quiet
    def z(self) -> Array:
        """The standard normal value that is as rare as its Student's t (Wallace 1959)."""
        t, freedom = self.size / self.noise, self.freedom
        z = np.sign(t) * np.sqrt(freedom * np.log1p(t * t / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
        return np.where(self.size == 0, 0, z)

    @quiet
    def needed(self, z: float) -> Array:
        """The size that would be as rare as this normal value."""
        plain = z * (8 * self.freedom + 3) / (8 * self.freedom + 1)
        return np.asarray(self.noise * np.sqrt(self.freedom * np.expm1(plain**2 / self.freedom)))


@quiet
def excess(
    series: Series, ordinary: Ordinary, edge: Array, sign: Array, run: Array, lasting: Array, tails: Tails
) -> Excess:
    """Over the nights of each row's `run`, where a `sign` of 1 means that lower is worse.

    `lasting` is the share of the movement's variance that the nights of a run have in common.
    """
    run, sign = run & series.known, sign[:, None]
    nights = run.sum(axis=1).clip(1)
    past = np.where(run, sign * (series.scale.to(edge - sign * series.step / nights[:, None]) - series.scaled), -np.inf)
    storms = nights // 2 if tails.steady else np.minimum(nights - 1, 1)  # so many count as the next worst night
    past = np.minimum(past, np.take_along_axis(np.sort(past, axis=1), -1 - storms[:, None], axis=1))
    shares = np.where(run, series.n, 0.0)
    shares /= shares.sum(axis=1, keepdims=True)
    facing = np.where(run, np.where(sign > 0, series.errors[1], series.errors[0]), 0)
    # In a source that moves, so does every check, though a month of nights may hide a movement of half its noise.
    movement = np.maximum(ordinary.movement**2, tails.restless * (shares * facing**2).sum(axis=1) / 4)
    moving = movement * (lasting + (1 - lasting).clip(0) * (shares**2).sum(axis=1))
    sampling = ((shares * facing) ** 2).sum(axis=1)
    variance = np.maximum(sampling + moving + ordinary.error**2, 1e-24)  # two models may agree on every row
    # Sampling noise is known and has light tails. Movement is estimated (Satterthwaite 1946), and where there is
    # any, there are storms, which a month of nights need not have shown. The mean of a run has lighter tails.
    share = np.nan_to_num(moving / variance)
    heavy = np.maximum(_storminess(share), tails.restless) / (tails.freedom * nights)
    if series.fewest is not None:
        heavy = np.maximum(heavy, (sampling / variance) ** 2 / np.where(run, series.fewest - 1, 0).sum(axis=1))
    heavy = np.maximum(heavy, share**2 / np.maximum(ordinary.nights - 1, 1))
    return Excess((shares * np.where(run, past, 0)).sum(axis=1), np.sqrt(variance), 1 / np.maximum(heavy, 1e-6))


@quiet
def restlessness(series: Series, usable: Array, weekdays: Array) -> Array:
    """From 0 for a series that differs between nights by sampling alone, to 1 for one that clearly moves."""
    ordinary = learn(series, usable, weekdays)
    share = ordinary.movement**2 / (ordinary.movement**2 + median((series.errors[0] + series.errors[1]) / 2) ** 2)
    return np.where(ordinary.nights >= ENOUGH_NIGHTS, _storminess(np.nan_to_num(share)), 0)


def _storminess(share: Array) -> Array:
    """From movement's share of the variance, of which chance alone can give a quarter."""
    return np.asarray(np.clip(4 * share - 1, 0, 1))


def with_nights(series: Series, other: Series, where: Array) -> Series:
    """The series, with the other's values in some places."""
    names = _ARRAYS if series.fewest is None else [*_ARRAYS, "fewest"]
    mixed: dict[str, Any] = {name: np.where(where, getattr(other, name), getattr(series, name)) for name in names}
    return replace(series, **mixed)
