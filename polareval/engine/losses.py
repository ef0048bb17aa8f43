"""Metrics that are a mean over rows, and the bins of probabilities behind calibration."""

import sys
from collections.abc import Sequence

import numpy as np
import polars as pl

from polareval.engine import intervals
from polareval.engine.intervals import Array, Estimate, quiet
from polareval.engine.metric import ScoreMetric
from polareval.engine.spread import unbiased
from polareval.engine.sweep import is_class
from polareval.engine.tally import Tally
from polareval.engine.view import View, per_row

_ECE_BINS = 10


@quiet
def estimates(metrics: Sequence[ScoreMetric], view: View, z: float | None) -> list[Estimate]:
    means = {metric: f"__loss{i}" for i, metric in enumerate(metrics) if metric.kernel != "ece"}
    sums: dict[str, pl.Expr] = {}
    for name in means.values():
        loss = pl.col(name)
        sums |= {
            f"{name}a": view.sum(loss),
            f"{name}b": view.sum(loss, 2),
            f"{name}c": view.sum(loss * loss, 2),
        }
    if z is not None and view.model.probabilistic:
        sums["doubt"] = view.sum(1 - _likeliest(view))
    if means:
        found = view.totals(sums, columns={name: _loss(metric, view) for metric, name in means.items()})
    tally = view.tally
    weight, square = tally.by_group(tally.weight), tally.by_group(tally.square)
    results = []
    for metric in metrics:
        if metric.kernel == "ece":
            results.append(_ece(view, z)[0])
            continue
        total, cross, second = (view.dense(found, means[metric] + part) for part in "abc")
        value, bounds = (total / weight).clip(*metric.limits), None
        if z is not None and metric.kernel == "top":
            bounds = intervals.wilson(value, intervals.effective_size(total, weight, cross, square), z)
        elif z is not None:
            variance = (second - 2 * value * cross + value**2 * square).clip(0) / weight**2 * unbiased(tally.sizes)
            # Losses are skewed to the right, which the log scale allows for.
            factor = np.where(tally.sizes > 1 + 1e-9, np.exp(z * np.nan_to_num(np.sqrt(variance) / value)), np.nan)
            # Rare misses may not have happened yet. As in Wilson's interval, allow for about z squared of them.
            room = z * z * _miss(metric, view.dense(found, "doubt") / weight, tally) / (2 * tally.sizes)
            bounds = value / factor, np.maximum(value * factor, value + room + np.sqrt(z * z * variance + room**2))
        limits = (0, 1) if metric.kernel == "brier" and tally.classes == 2 else metric.limits
        results.append(Estimate.of(value, bounds, limits))
    return [estimate.undefined(metric.undefined) for metric, estimate in zip(metrics, results, strict=True)]


def _miss(metric: ScoreMetric, doubt: Array, tally: Tally) -> Array:
    """The skew of a row's loss (third moment over second), if the likeliest class is missed at this rate."""
    rate = doubt.clip(1 / (tally.sizes + 1), 0.5)
    jump = np.log((1 - rate) / rate) if metric.kernel == "log_loss" else (1 - 2 * rate) * (1 + (tally.classes > 2))
    return np.asarray((1 - 2 * rate) * jump)


def _likeliest(view: View) -> pl.Expr:
    score = view.model.score
    return pl.max_horizontal(view.model.probabilities if score is None else [score, 1 - score]).cast(pl.Float64)


def influence(metric: ScoreMetric, view: View) -> pl.Expr:
    """Each row's influence, up to a constant, in a view without groups."""
    weight = float(view.tally.weight.sum()) or 1.0
    if metric.kernel != "ece":
        return _loss(metric, view) / weight
    signs = _ece(view, None)[1][0]
    score, hit = _confidence(view)
    return per_row(lambda place: signs[place], _bin(score, _ECE_BINS)) * (hit - score.cast(pl.Float64)) / weight


def bins_of(view: View, score: pl.Expr, hit: pl.Expr, bins: int) -> dict[str, Array]:
    """Sums by group and equal-width bin of the score; the last bin is closed."""
    exact = score.cast(pl.Float64)
    gap = hit.cast(pl.Float64) - exact
    sums = {
        "rows": view.sum(power=0),
        "weight": view.sum(),
        "square": view.sum(power=2),
        "hits": view.sum(hit),
        "hit_squares": view.sum(hit, 2),
        "scores": view.sum(exact),
        "gaps": view.sum(gap, 2),
        "gap_squares": view.sum(gap * gap, 2),
    }
    found = view.totals(sums, {"bin": _bin(score, bins)})
    places = (found["g"] * bins + found["bin"]).to_numpy()
    size = view.tally.groups * bins
    return {name: np.bincount(places, found[name].to_numpy(), size).reshape(-1, bins) for name in sums}


def _bin(score: pl.Expr, bins: int) -> pl.Expr:
    # The nudge keeps a score such as 0.29 in the bin that starts there, whichever way it was rounded.
    return (score * bins + 1e-12).floor().clip(0, bins - 1).cast(pl.Int32, strict=False)


@quiet
def _ece(view: View, z: float | None) -> tuple[Estimate, Array]:
    sums = bins_of(view, *_confidence(view), _ECE_BINS)
    weight, gaps = sums["weight"].sum(axis=1), sums["hits"] - sums["scores"]
    value, signs = np.abs(gaps).sum(axis=1) / weight, np.sign(gaps)
    if z is None:
        return Estimate.of(value), signs
    mean = value[:, None]
    variance = (sums["gap_squares"] - 2 * mean * signs * sums["gaps"] + mean**2 * sums["square"]).sum(axis=1)
    error = np.where(view.tally.sizes > 1 + 1e-9, np.sqrt(variance.clip(0)) / weight, np.nan)
    # Noise alone leaves each bin a gap, whose mean size is at most that of a half-normal.
    stated = np.nan_to_num(sums["scores"] / sums["weight"])
    noise = np.maximum(sums["gap_squares"], stated * (1 - stated) * sums["square"])  # also before any rare miss
    bias = np.sqrt(2 / np.pi * noise).sum(axis=1) / weight
    return Estimate.of(value, (value - np.hypot(bias, z * error) - bias / 2, value + z * error), (0, 1)), signs


def _confidence(view: View) -> tuple[pl.Expr, pl.Expr]:
    """A probability and whether it came true: the positive class's, or the likeliest class's."""
    if view.model.score is not None:
        return view.model.score, view.table.actual
    return pl.max_horizontal(view.model.probabilities), _rank(view) == 0


def _loss(metric: ScoreMetric, view: View) -> pl.Expr:
    model = view.model
    if metric.kernel == "top":
        return (_rank(view) < metric.k).cast(pl.Float64)
    true = _true_probability(view)
    if metric.kernel == "log_loss":
        return -true.clip(sys.float_info.epsilon, 1 - sys.float_info.epsilon).log()
    if len(view.table.classes) == 2:
        return (1 - true) ** 2
    return pl.sum_horizontal((p.cast(pl.Float64) - is_class(view, k)) ** 2 for k, p in enumerate(model.probabilities))


def _true_probability(view: View) -> pl.Expr:
    model, actual = view.model, view.table.actual
    if model.score is not None:
        score = model.score.cast(pl.Float64)
        return pl.when(actual).then(score).otherwise(1 - score)
    return pl.concat_arr(model.probabilities).arr.get(actual).cast(pl.Float64)


def _rank(view: View) -> pl.Expr:
    """How many classes are put before the true one. A tie goes as it does for the prediction."""
    model, actual = view.model, view.table.actual
    if model.score is not None:
        return ((model.score >= 0.5) != actual).cast(pl.Int32)

    def ahead(true: Array, *columns: Array) -> Array:
        given = np.array(columns)
        own = given[true, np.arange(len(true))]
        earlier = np.arange(len(columns))[:, None] < true
        return np.asarray(((given > own) | ((given == own) & earlier)).sum(axis=0))

    return per_row(ahead, actual, *model.probabilities)
