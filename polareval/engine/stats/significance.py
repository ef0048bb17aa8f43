"""P-values, and their adjustment for many tests. An undefined p-value is NaN and counts as no test."""

import math
from statistics import NormalDist

import numpy as np

from polareval.engine.stats.intervals import Array, quiet

# Tests read standard errors from 95% bounds where the user has turned intervals off.
USUAL_Z = NormalDist().inv_cdf(0.975)


def normal_tail(statistic: Array) -> Array:
    """The chance that a standard normal exceeds the statistic."""
    return np.asarray(np.vectorize(math.erfc, otypes=[float])(statistic / math.sqrt(2)) / 2)


def student(statistic: Array, freedom: Array) -> Array:
    """The two-sided p-value of Student's t."""
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(freedom, -np.abs(statistic)))


def student_quantile(confidence: float, freedom: Array | float) -> Array:
    from scipy.special import stdtrit

    return np.asarray(stdtrit(freedom, (1 + confidence) / 2))


def as_student(z: Array | float, freedom: Array) -> Array:
    """The quantile of Student's t that leaves the tail which the normal leaves beyond z."""
    if np.all(freedom > 1000):  # Fisher's series is then right to eight digits, and spares the wait for SciPy to load
        return np.asarray(z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2))
    from scipy.special import ndtr, stdtrit

    return np.asarray(-stdtrit(freedom, ndtr(-z)))


def mcnemar(wins: Array, losses: Array) -> Array:
    """McNemar's exact two-sided test on the discordant rows, whose numbers need not be whole."""
    from scipy.special import betainc

    fewer, more = np.minimum(wins, losses), np.maximum(wins, losses)
    return np.where(more > 0, np.minimum(1, 2 * betainc(more, fewer + 1, 0.5)), 1)


@quiet
def binomial_sum_tail(weights: Array, shares: Array, sizes: Array, expected: Array) -> Array:
    """For each row, the chance that a weighted sum of binomial shares is as low as the one seen.

    This is the signed root of the likelihood ratio, with half a step for continuity. It stays true
    when some shares rest on a row or two, where a normal tail is wrong by orders of magnitude.
    """
    from scipy.special import expit, logit, rel_entr

    steps = np.where(sizes > 0, weights / sizes, 0)
    largest = np.abs(steps).max(axis=1, initial=0)
    seen = (weights * shares).sum(axis=1) + largest / 2
    odds, low, high = logit(expected), np.full(len(seen), -20.0), np.full(len(seen), 20.0)
    for _ in range(30):  # bisect for the likeliest shares that give the sum seen
        middle = (low + high) / 2
        tilted = expit(odds - (np.exp(middle) / largest)[:, None] * steps)
        above = (weights * tilted).sum(axis=1) > seen
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    deviance = 2 * (sizes * (rel_entr(tilted, expected) + rel_entr(1 - tilted, 1 - expected))).sum(axis=1)
    return np.where((weights * expected).sum(axis=1) > seen, normal_tail(np.sqrt(deviance.clip(0))), 1)


def holm(p_values: Array) -> Array:
    """Holm's (1979) adjustment along the first axis, which bounds the chance of any false rejection."""
    order, adjusted = p_values.argsort(axis=0), np.empty(p_values.shape)
    remaining = (~np.isnan(p_values)).sum(axis=0) - np.indices(p_values.shape)[0]
    scaled = np.take_along_axis(p_values, order, 0) * remaining
    np.put_along_axis(adjusted, order, np.minimum(np.maximum.accumulate(scaled), 1), 0)
    return adjusted


def benjamini_hochberg(p_values: Array) -> Array:
    """Benjamini and Hochberg's (1995) adjustment, which bounds the false discovery rate."""
    order, adjusted = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))], np.full(len(p_values), np.nan)
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    adjusted[order] = np.minimum(np.minimum.accumulate(scaled[::-1])[::-1], 1)
    return adjusted
