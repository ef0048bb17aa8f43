"""Whether probabilities come true as often as they say: in bins, and as a smooth curve."""

from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from polareval.analysis.grouping import By, class_names, grouping, stacked
from polareval.analysis.results import scored
from polareval.engine.metrics.calibration import stated, uniform_bin
from polareval.engine.reduce.sides import first_within, of_groups
from polareval.engine.reduce.sweep import sweep_over
from polareval.engine.reduce.view import View
from polareval.engine.smoothing import smoothed
from polareval.engine.stats import intervals
from polareval.engine.stats.influence import Influence
from polareval.engine.stats.intervals import Array, Estimate, Noise, quiet
from polareval.engine.stats.variance import clustered
from polareval.errors import PolarevalError
from polareval.inputs.survey import totals
from polareval.inputs.table import Table

_MOST_BINS, _MOST_QUANTILES = 100_000, 1_000


def check_bins(bins: int, most: int = _MOST_BINS) -> None:
    if not isinstance(bins, int | np.integer) or not 1 <= bins <= most:
        raise PolarevalError(f"bins must be a whole number from 1 to {most:,}, not {bins!r}.")


def calibration(
    table: Table, bins: int = 10, strategy: Literal["uniform", "quantile"] = "uniform", by: By = None
) -> pl.DataFrame:
    """Bins of equal width or of equal size, numbered from 1. A bin with no rows is left out."""
    if strategy not in ("uniform", "quantile"):
        raise PolarevalError(f'strategy must be "uniform" or "quantile", not "{strategy}".')
    check_bins(bins, _MOST_BINS if strategy == "uniform" else _MOST_QUANTILES)
    able = [model.name for model in table.models if model.probabilistic or model.top is not None]
    if not able:
        raise PolarevalError(f"Calibration needs probabilities, but {table.models[0].not_probabilities}.")
    groups, frames = grouping(table.only(*able), by), []
    for view in groups.views:
        parts = []
        for code, (score, hit) in _stated_by_class(view).items():
            if strategy == "uniform":
                binned = replace(view, by=[*view.by, uniform_bin(score, bins)], name=None)
            else:
                binned = _by_quantile(view, score, bins)
            parts.append(_bins(view, binned, code, score, hit))
        found = pl.concat(parts).sort("g", maintain_order=True)
        frames.append(groups.frame(view, found["g"].to_numpy(), found.drop("g").to_dict()))
    return stacked(frames)


def calibration_curve(table: Table, by: By = None) -> pl.DataFrame:
    """The share of positives as a smooth function of the risk, over all but the outermost risks."""
    groups, frames = grouping(scored(table, "A calibration curve", probabilities=True), by), []
    for view in groups.views:
        parts = []
        for code in table.reported:
            group, risks, observed = smoothed(view, code)
            columns = {"score": risks, "observed": observed.value, "lower": observed.lower, "upper": observed.upper}
            parts.append(pl.DataFrame({"g": group, "class": class_names(table, np.full(len(group), code)), **columns}))
        found = pl.concat(parts).sort("g", maintain_order=True).fill_nan(None)
        frames.append(groups.frame(view, found["g"].to_numpy(), found.drop("g").to_dict()))
    return stacked(frames)


def _stated_by_class(view: View) -> dict[int, tuple[pl.Expr, pl.Expr]]:
    """The probability of the predicted class stands under the number after the last class."""
    table, model = view.table, view.model
    if not model.probabilistic:
        return {len(table.classes): stated(view)}
    return {code: (model.score_for(code), table.is_class(code)) for code in table.reported}


@quiet
def _by_quantile(view: View, score: pl.Expr, bins: int) -> View:
    """Each group has its own edges. A bin includes its upper edge, so tied scores stay together."""
    side, each = sweep_over(view, [(score, score.is_not_null())]).positives, np.arange(view.group_count + 1)
    total = side.total()
    below = np.arange(1, bins)[:, None] / bins * (total - total / view.tally.rows)
    past = first_within(
        lambda at: side.weight_from(at, each), side.starts[:-1], side.starts[1:] - 1, (total - below) * (1 - 1e-12)
    )
    edges = side.scores[np.maximum(past - 1, side.starts[:-1])]

    def place(group: Array, scores: Array) -> Array:
        places = np.zeros(len(scores), np.uint16)
        for edge in edges:
            places += scores > of_groups(edge, group)
        return places

    return view.split_by(place, score)


@quiet
def _bins(view: View, binned: View, code: int, score: pl.Expr, hit: pl.Expr) -> pl.DataFrame:
    """`binned` has the view's keys, and then the bin."""
    table, keys = binned.table, list(binned.keys)
    sums = {
        "rows": view.sum(power=0),
        "weight": view.sum(),
        "square": view.sum(power=2),
        "hits": view.sum(hit),
        "hit_squares": view.sum(hit, 2),
        "scores": view.sum(score.cast(pl.Float64)),
    }
    found = totals(table.rows, view.model.keep, binned.keys, sums).sort(keys, nulls_last=True)
    rows, weight, square, hits, hit_squares, scores = (found[name].cast(pl.Float64).to_numpy() for name in sums)
    share, bounds = hits / weight, None
    if table.z is not None:
        noise = Noise(table.z)
        if table.cluster:
            influence = Influence(
                lambda group, given: np.nan_to_num((given - share[group]) / weight[group]), [hit], True
            )
            (noise,) = clustered(binned, [influence], [None], table.z)
        bounds = noise.if_known(noise.around(share, intervals.effective_size(hits, weight, hit_squares, square)))
    observed = Estimate.of(share, bounds)
    columns = {
        "g": view.numbered(found.select(keys))["g"],
        "class": class_names(table, np.full(found.height, code)),
        "bin": found[keys[-1]].cast(pl.Int64) + 1,
        "mean_score": scores / weight,
        "observed": observed.value,
        "lower": observed.lower,
        "upper": observed.upper,
        "n": rows.round().astype(np.int64),
    }
    return pl.DataFrame(columns).fill_nan(None).filter(pl.Series(weight > 0))
