"""P-values, and their adjustment for many tests. An undefined p-value is NaN and counts as no test."""

import math
from statistics import NormalDist

import numpy as np

from polareval.engine.intervals import Array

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
