"""P-values, and their adjustment for many tests. An undefined p-value is NaN and counts as no test."""

import math
from statistics import NormalDist

import numpy as np

from polareval.engine.intervals import Array, quiet

# Tests read standard errors from 95% bounds where the user has turned intervals off.
USUAL_Z = NormalDist().inv_cdf(0.975)


def normal_tail(statistic: Array) -> Array:
    """The chance that a standard normal exceeds the statistic."""
    return np.asarray(np.vectorize(math.erfc, otypes=[float])(statistic / math.sqrt(2)) / 2)


def student(statistic: float, freedom: float) -> float:
    """The two-sided p-value of Student's t."""
    from scipy.special import stdtr

    return float(2 * stdtr(freedom, -abs(statistic)))


def student_quantile(confidence: float, freedom: Array | float) -> Array:
    from scipy.special import stdtrit

    return np.asarray(stdtrit(freedom, (1 + confidence) / 2))


def mcnemar(wins: float, losses: float) -> float:
    """McNemar's exact two-sided test on the discordant rows, whose numbers need not be whole."""
    from scipy.special import betainc

    fewer, more = sorted((wins, losses))
    return min(1.0, 2 * float(betainc(more, fewer + 1, 0.5))) if more else 1.0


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
    """Holm's (1979) adjustment, which bounds the chance of any false rejection."""
    order, ascending = _ranked(p_values)
    return _placed(p_values, order, np.maximum.accumulate(ascending * np.arange(len(order), 0, -1)))


def benjamini_hochberg(p_values: Array) -> Array:
    """Benjamini and Hochberg's (1995) adjustment, which bounds the false discovery rate."""
    order, ascending = _ranked(p_values)
    scaled = ascending * len(order) / np.arange(1, len(order) + 1)
    return _placed(p_values, order, np.minimum.accumulate(scaled[::-1])[::-1])


def _ranked(p_values: Array) -> tuple[Array, Array]:
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    return order, p_values[order]


def _placed(p_values: Array, order: Array, adjusted: Array) -> Array:
    result = np.full(len(p_values), np.nan)
    result[order] = np.minimum(adjusted, 1)
    return result
