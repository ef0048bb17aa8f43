"""An estimate with its interval, and the ways to put an interval around a number."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bounds: TypeAlias = tuple[Array, Array]
Limits: TypeAlias = tuple[float, float]
Binomial: TypeAlias = Callable[[Array, Array, Array | float], Bounds]  # from a share, its number of rows and z

P = ParamSpec("P")
R = TypeVar("R")

_KISH_SLACK = 1.2


def quiet(function: Callable[P, R]) -> Callable[P, R]:
    """Undefined results travel as NaN through the arithmetic, and become null with a reason at the end."""

    @wraps(function)
    def run(*arguments: P.args, **named: P.kwargs) -> R:
        with np.errstate(all="ignore"):  # as a decorator itself, NumPy 1 shares one state among threads
            return function(*arguments, **named)

    return run


@dataclass(frozen=True, eq=False)
class Noise:
    """What an interval is made from, for many values at once."""

    z: Array | float  # the quantile: the normal's, or with clusters Student's
    inflation: Array | float = 1.0  # how many times the variance of independent rows; the design effect
    variance: Array | float = np.nan
    binomial: "Binomial | None" = None  # in place of Wilson's interval

    def if_known(self, bounds: Bounds) -> Bounds:
        """No bounds where the inflation is unknown, as within a single cluster."""
        return only_where(~np.isnan(self.inflation), bounds) if np.ndim(self.inflation) else bounds

    def around(self, share: Array, size: Array) -> Bounds:
        """The bounds of a share of so many rows."""
        return (self.binomial or wilson)(share, size / self.inflation, self.z)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A metric over many groups or thresholds at once. NaN stands for undefined."""

    value: Array
    lower: Array
    upper: Array
    notes: tuple[tuple[Array, str | Array], ...] = ()
    size: Array | None = None  # the effective number of rows that it rests on, such as those of the rarer class
    error: Array | None = None  # on the grid, the most that it can differ from the exact value

    @classmethod
    def of(
        cls, value: Array, bounds: Bounds | None = None, limits: Limits = (-np.inf, np.inf), size: Array | None = None
    ) -> "Estimate":
        nothing = np.full(value.shape, np.nan)
        plain = cls(value, nothing, nothing, size=size)
        return plain if bounds is None else plain.within(bounds, limits)

    def within(self, bounds: Bounds, limits: Limits) -> "Estimate":
        lower, upper = np.minimum(bounds[0], self.value), np.maximum(bounds[1], self.value)
        return replace(self, lower=np.maximum(lower, limits[0]), upper=np.minimum(upper, limits[1]))

    def take(self, places: Array) -> "Estimate":
        size = None if self.size is None else self.size[places]
        return Estimate(self.value[places], self.lower[places], self.upper[places], size=size)

    def noting(self, where: Array | np.bool_ | bool, text: str | Array) -> "Estimate":
        if not np.count_nonzero(where):
            return self
        return replace(self, notes=(*self.notes, (np.broadcast_to(where, self.value.shape), text)))

    def undefined(self, reason: str) -> "Estimate":
        return self.noting(np.isnan(self.value), reason)

    def remarks(self) -> Array:
        """Each value's notes as one text, or None."""
        texts = np.full(self.value.shape, None)
        written = np.zeros(self.value.shape, bool)
        for where, text in self.notes:
            new = np.broadcast_to(np.asarray(text, object), texts.shape)
            texts[where & written] += "; " + new[where & written]
            texts[where & ~written] = new[where & ~written]
            written |= where
        return texts


@quiet
def wilson(share: Array, size: Array, z: Array | float) -> Bounds:
    """Wilson's (1927) score interval."""
    pull = z * z / size
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    return np.where(share <= 0, 0.0, centre - half), np.where(share >= 1, 1.0, centre + half)


@quiet
def clopper_pearson(share: Array, size: Array, z: Array | float) -> Bounds:
    """The exact interval. Unlike Wilson's it holds far out in the tail of a small count, where searches decide."""
    from scipy.special import betaincinv, ndtr

    hits, misses = share * size, (1 - share) * size
    lower, upper = betaincinv(hits, misses + 1, ndtr(-z)), 1 - betaincinv(misses, hits + 1, ndtr(-z))
    return np.where(share <= 0, 0.0, lower), np.where(share >= 1, 1.0, upper)


@quiet
def effective_size(hits: Array, out_of: Array, hit_squares: Array, squares: Array) -> Array:
    """Kish's (1965) effective size of a weighted proportion; without weights, its number of rows.

    Kish assumes that weights are unrelated to the outcome. Where they clearly are related, as after
    downsampling negatives, the size that the linearised variance implies is taken instead.
    """
    kish = out_of * out_of / squares
    share = hits / out_of
    variance = (hit_squares * (1 - share) ** 2 + (squares - hit_squares) * share**2) / out_of**2
    linearised = share * (1 - share) / variance
    overstated = (kish > _KISH_SLACK * linearised) & (share * (1 - share) > 1e-12)
    return np.asarray(np.where(overstated, linearised, kish))


@quiet
def log_ratio(top: Bounds, bottom: Bounds, z: Array | float) -> Bounds:
    """The log method (Katz 1978) for a ratio of two (share, size); an empty cell adds a half to each."""
    empty = np.isin(top[0], (0, 1)) | np.isin(bottom[0], (0, 1))
    extra = np.where(empty, 0.5, 0.0)
    (a, first), (b, second) = ((share * size + extra, size + 2 * extra) for share, size in (top, bottom))
    ratio = (a / first) / (b / second)
    factor = np.exp(z * np.sqrt(1 / a - 1 / first + 1 / b - 1 / second))
    return ratio / factor, ratio * factor


@quiet
def normal(value: Array, noise: Noise) -> Bounds:
    reach = noise.z * np.sqrt(noise.variance)
    return value - reach, value + reach


@quiet
def on_logit_scale(share: Array, size: Array, noise: Noise) -> Bounds:
    """A normal interval for the logit of a share; Wilson's on `size` rows where the variance is zero."""
    odds, factor = share / (1 - share), np.exp(noise.z * np.sqrt(noise.variance) / (share * (1 - share)))
    flat = (noise.variance < 1e-24) | (share <= 0) | (share >= 1)
    plain = noise.around(share, size)
    return np.where(flat, plain[0], 1 / (1 + factor / odds)), np.where(flat, plain[1], 1 / (1 + 1 / (odds * factor)))


@quiet
def as_proportion(share: Array, size: Array, noise: Noise) -> Bounds:
    """Wilson's interval on the number of rows that the variance implies; on `size` rows where it is zero."""
    implied = share * (1 - share) / noise.variance
    flat = (noise.variance < 1e-16 / size) | (implied <= 1e-9)
    return wilson(share, np.where(flat, size / noise.inflation, implied), noise.z)


def widest(first: Bounds, second: Bounds) -> Bounds:
    return np.minimum(first[0], second[0]), np.maximum(first[1], second[1])


def only_where(possible: Array, bounds: Bounds) -> Bounds:
    return np.where(possible, bounds[0], np.nan), np.where(possible, bounds[1], np.nan)


@quiet
def difference(first: Estimate, second: Estimate, z: float) -> tuple[Estimate, Array]:
    """First minus second for independent samples (Zou and Donner 2008), and its normal test statistic.

    Both intervals must be at the quantile `z`. Each side uses the bounds that face it, so the
    statistic keeps their skew and passes `z` exactly where the interval leaves zero.
    """
    value = first.value - second.value
    down = np.hypot(first.value - first.lower, second.upper - second.value)
    up = np.hypot(first.upper - first.value, second.value - second.lower)
    statistic = z * value / np.where(value > 0, down, up)
    return Estimate(value, value - down, value + up), np.where((value == 0) & (up == 0), 0.0, statistic)
