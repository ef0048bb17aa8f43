"""An estimate with its interval, and the ways to put an interval around a number."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bounds: TypeAlias = tuple[Array, Array]
Binomial: TypeAlias = Callable[[Array, Array, float], Bounds]  # from a share, its number of rows and z

# Undefined results travel as NaN through the arithmetic, and become null with a reason at the end.
quiet = np.errstate(all="ignore")

_KISH_SLACK = 1.2


@dataclass
class Estimate:
    """A metric over many groups or thresholds at once. NaN stands for undefined."""

    value: Array
    lower: Array
    upper: Array
    notes: list[tuple[Array, str | Array]] = field(default_factory=list)

    @classmethod
    def of(
        cls, value: Array, bounds: Bounds | None = None, limits: tuple[float, float] = (-np.inf, np.inf)
    ) -> "Estimate":
        if bounds is None:
            nothing = np.broadcast_to(np.nan, value.shape)
            return cls(value, nothing, nothing)
        lower, upper = np.minimum(bounds[0], value), np.maximum(bounds[1], value)
        return cls(value, np.maximum(lower, limits[0]), np.minimum(upper, limits[1]))

    def take(self, places: Array) -> "Estimate":
        return Estimate(self.value[places], self.lower[places], self.upper[places])

    def noting(self, where: Array | np.bool | bool, text: str | Array) -> "Estimate":
        if np.any(where):
            self.notes.append((np.broadcast_to(where, self.value.shape), text))
        return self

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
def wilson(share: Array, size: Array, z: float) -> Bounds:
    """Wilson's (1927) score interval."""
    spread = z * z / size
    centre = (share + spread / 2) / (1 + spread)
    half = np.sqrt(spread * (share * (1 - share) + spread / 4)) / (1 + spread)
    return np.where(share <= 0, 0.0, centre - half), np.where(share >= 1, 1.0, centre + half)


@quiet
def clopper_pearson(share: Array, size: Array, z: float) -> Bounds:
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
def log_ratio(top: Bounds, bottom: Bounds, z: float) -> Bounds:
    """The log method (Katz 1978) for a ratio of two (share, size); an empty cell adds a half to each."""
    empty = np.isin(top[0], (0, 1)) | np.isin(bottom[0], (0, 1))
    extra = np.where(empty, 0.5, 0.0)
    (a, first), (b, second) = ((share * size + extra, size + 2 * extra) for share, size in (top, bottom))
    ratio = (a / first) / (b / second)
    factor = np.exp(z * np.sqrt(1 / a - 1 / first + 1 / b - 1 / second))
    return ratio / factor, ratio * factor


@quiet
def on_logit_scale(share: Array, variance: Array, size: Array, z: float) -> Bounds:
    """A normal interval for the logit of a share; Wilson's on `size` rows where the variance is zero."""
    odds, factor = share / (1 - share), np.exp(z * np.sqrt(variance) / (share * (1 - share)))
    flat = (variance < 1e-24) | (share <= 0) | (share >= 1)
    plain = wilson(share, size, z)
    return (
        np.where(flat, plain[0], 1 / (1 + factor / odds)),
        np.where(flat, plain[1], 1 / (1 + 1 / (odds * factor))),
    )


@quiet
def as_proportion(share: Array, variance: Array, size: Array, z: float) -> Bounds:
    """Wilson's interval on the number of rows that a variance implies; on `size` rows where it is zero."""
    implied = share * (1 - share) / variance
    return wilson(share, np.where((variance < 1e-16 / size) | (implied <= 1e-9), size, implied), z)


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
